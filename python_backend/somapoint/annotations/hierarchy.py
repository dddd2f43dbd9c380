"""Nesting area annotations into trees of regions: by an atlas's ids, or else by where they lie."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import shapely

from somapoint.annotations.model import Area, class_key
from somapoint.cells.regions import BOTH, Region, RegionTree
from somapoint.cells.table import points_inside
from somapoint.errors import InputError

TOTAL = "All regions"
TOTAL_ID = f"({TOTAL})"
#: Hand-drawn borders are never exact, so a region this far inside another counts as its child.
_NESTED_SHARE = 0.9
_SAMPLE_POINTS = 2000
#: The Allen atlas is about ten deep.
MAX_NESTING = 100
_SIDE = re.compile(r"\s*(left|right)\s*(?::\s*(.*))?", re.IGNORECASE)


def check_single_atlas(areas: Sequence[Area], source: str) -> None:
    """Raise InputError if the areas come from two atlases, whose ids would be merged."""
    remedy = "Delete the regions of all but one atlas"
    # ABBA classes `Root` with the atlas's name. The `root` under it has only its name and side.
    root_classes = {
        area.class_name
        for area in areas
        if class_key(area.name) == "root"
        and area.class_name
        and class_key(area.class_name) != "root"
        and not (area.class_name.endswith("*") or _SIDE.fullmatch(area.class_name))
    }
    if len(root_classes) > 1:
        names = " and ".join(f'"{name}"' for name in sorted(root_classes))
        raise InputError(source, f"has regions of several atlases: {names}", remedy)
    # If the `Root` annotations were not exported, an id with two parents still shows it.
    first_by_id: dict[int, Area] = {}
    for area in areas:
        if area.atlas_id is None or area.atlas_parent_id is None:
            continue
        first = first_by_id.setdefault(area.atlas_id, area)
        if first.atlas_parent_id != area.atlas_parent_id:
            raise InputError(
                source,
                f"has regions of several atlases: the {first.place} and the {area.place} both "
                f"have the ID {area.atlas_id}, but their Parent IDs are {first.atlas_parent_id} "
                f"and {area.atlas_parent_id}",
                remedy,
            )


def region_trees(areas: Sequence[Area], counted: shapely.Geometry) -> list[RegionTree]:
    """An atlas, if there is one, then all other areas: these must not take cells from the atlas.

    Each tree has a single root, and counts each of its cells once.
    """
    has_atlas = any(area.atlas_parent_id is not None for area in areas)
    pieces: dict[tuple[int | None, str | None], list[Area]] = defaultdict(list)
    others = []
    for index, area in enumerate(areas):
        if has_atlas and (area.atlas_id is not None or (area.name or "").casefold() == "root"):
            pieces[area.atlas_id, _side_and_name(area, index)[0]].append(area)
        else:
            others.append(replace(area, atlas_id=None))
    # A region that is in pieces, or that was imported twice, is still one region.
    atlas = [
        replace(own[0], geometry=shapely.union_all([piece.geometry for piece in own]))
        for own in pieces.values()
    ]
    trees = [_regions(atlas or others, TOTAL, ())]
    if atlas and others:
        # With a path of their own, an area named 8 is not taken for the atlas's region 8.
        trees.append(_regions(others, "All other regions", ("Other",)))
    return [RegionTree(regions, counted) for regions in trees]


def _regions(areas: Sequence[Area], total_name: str, top_path: tuple[str, ...]) -> list[Region]:
    children: dict[int | None, list[int]] = defaultdict(list)
    for index, parent in enumerate(_parents(areas)):
        children[parent].append(index)

    def below(parent: int | None, path: tuple[str, ...], side: str) -> Iterator[list[Region]]:
        """Each child's subtree. The smaller comes first, and so has any overlap."""
        for index in sorted(children[parent], key=lambda index: areas[index].geometry.area):
            area = areas[index]
            own_side, name = _side_and_name(area, index)
            # A hemisphere is no step in the path, so that left and right have the same ids.
            own_path = (*path, name) if name else path
            own_id = "/".join((*path, name or "Hemisphere"))
            own_id = own_id if area.atlas_id is None else str(area.atlas_id)
            region = Region(own_id, name or "Hemisphere", own_side or side, area.geometry)
            yield _joined(list(below(index, own_path, region.side)), region)

    subtrees = list(below(None, top_path, BOTH))
    if len(subtrees) == 1:
        return subtrees[0]
    return _joined(subtrees, Region(f"({total_name})", total_name, BOTH, shapely.Polygon()))


def _joined(subtrees: list[list[Region]], root: Region) -> list[Region]:
    root_place = sum(map(len, subtrees))
    regions: list[Region] = []
    for subtree in subtrees:
        offset = len(regions)
        regions += [
            replace(r, parent=root_place if r.parent is None else r.parent + offset)
            for r in subtree
        ]
    return [*regions, root]


def _parents(areas: Sequence[Area]) -> list[int | None]:
    sides = [_side_and_name(area, index)[0] for index, area in enumerate(areas)]
    by_id = {(area.atlas_id, sides[index]): index for index, area in enumerate(areas)}
    # Of two equal shapes, the one without an id, or else the earlier, is the outer.
    ranks = [(-a.geometry.area, a.atlas_id is not None, index) for index, a in enumerate(areas)]
    lookup = shapely.STRtree([area.geometry for area in areas])
    parents: list[int | None] = [None] * len(areas)

    def is_under(index: int | None, ancestor: int | None) -> bool:
        for _ in range(MAX_NESTING + 1):
            if index is None or index == ancestor:
                return index == ancestor
            index = parents[index]
        raise InputError(
            "The regions",
            f"lie inside one another more than {MAX_NESTING} deep",
            "Delete any that were imported many times",
        )

    for index, area in enumerate(areas):
        named = by_id.get((area.atlas_parent_id, sides[index]))
        if area.atlas_parent_id is not None and not is_under(named, index):
            parents[index] = named
    for index, area in enumerate(areas):
        if parents[index] is not None:
            continue
        larger = [int(i) for i in lookup.query(area.geometry) if ranks[i] < ranks[index]]
        points_xy = _spread_over(area.geometry)
        for other in sorted(larger, key=ranks.__getitem__, reverse=True):
            share = points_inside(points_xy, areas[other].geometry).mean()
            if share >= _NESTED_SHARE and not is_under(other, index):
                parents[index] = other
                break
    for index in range(len(areas)):
        is_under(index, None)  # Only now is each chain of parents whole.
    return parents


def _spread_over(shape: shapely.Geometry) -> np.ndarray:
    """Points that stand in for a shape: cutting ragged outlines against each other is slow."""
    left, top, right, bottom = shape.bounds
    # Golden-ratio steps fill a square evenly, with no rows for a thin layer to slip between.
    steps = np.arange(_SAMPLE_POINTS) + 0.5
    shares = np.column_stack([steps / _SAMPLE_POINTS, steps * (5**0.5 - 1) / 2 % 1])
    points_xy = (left, top) + shares * (right - left, bottom - top)
    inner_xy = shapely.get_coordinates(shape.point_on_surface())
    return np.concatenate([inner_xy, points_xy[points_inside(points_xy, shape)]])


def _side_and_name(area: Area, index: int) -> tuple[str | None, str]:
    """ABBA names a region `CA1` and classes it `Left: CA1`. A bare hemisphere has no name."""
    # A class that ends in a star is QuPath's mark for one that names nothing.
    class_name = None if (area.class_name or "*").endswith("*") else area.class_name
    side, names = None, []
    for text in filter(None, (area.name, class_name)):
        sided = _SIDE.fullmatch(text)
        side = side or (sided[1].lower() if sided else None)
        names.append(sided[2] if sided else text)
    name = next(filter(None, names), "" if side else f"Region {index + 1}")
    return side, name.strip()
