"""Counts, areas and sizes per region, in a form that adds up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Annotated

import numpy as np
import shapely

from somapoint.cells.measurements import length_unit
from somapoint.cells.regions import BOTH, NOWHERE, RegionAreas, RegionTree
from somapoint.serialization import Key

#: Diameters are counted in bins that are 1.5% wide, so that distributions can be pooled.
BINS_PER_OCTAVE = 48
ALL_CLASSES = "all classes"
_BIN_COUNT, _FIRST_BIN = 1024, -6 * BINS_PER_OCTAVE
#: Stored as [bin, count] pairs, since JSON has no integer keys.
_DIAMETERS_KEY = Key(
    "diameters",
    encoder=lambda histogram: sorted(histogram.items()),
    decoder=lambda pairs: Counter({int(index): int(count) for index, count in pairs}),
)


@dataclass(frozen=True)
class RegionCount:
    """A region with all those in it. Sizes are in µm, or in px if the pixel size is unknown."""

    region: Annotated[str, Key("region")]
    region_id: Annotated[str, Key("region_id")]
    parent_id: Annotated[str, Key("parent_id")] = ""
    side: Annotated[str, Key("side")] = BOTH
    count: Annotated[int, Key("count")] = 0
    #: The cells that are in none of its children.
    own_count: Annotated[int, Key("own_count")] = 0
    positive_count: Annotated[int, Key("positive_count")] = 0
    area_px2: Annotated[float, Key("area_px2")] = 0.0
    area_mm2: Annotated[float, Key("area_mm2")] = 0.0
    #: The sum of the cells' areas.
    cell_area: Annotated[float, Key("cell_area")] = 0.0
    #: The number of cells by bin of the diameter of a disk of their area.
    diameters: Annotated[Counter[int], _DIAMETERS_KEY] = field(default_factory=Counter, repr=False)
    class_name: Annotated[str, Key("class_name")] = ALL_CLASSES
    #: Less the artefacts. These four are None in results of release 0.1.0.
    tissue_area_px2: Annotated[float | None, Key("tissue_area_px2")] = None
    tissue_area_mm2: Annotated[float | None, Key("tissue_area_mm2")] = None
    #: What was left out of `area_px2` and `area_mm2` as folded, out of focus or inked.
    artefact_area_px2: Annotated[float | None, Key("artefact_area_px2")] = None
    artefact_area_mm2: Annotated[float | None, Key("artefact_area_mm2")] = None

    def __add__(self, other: RegionCount) -> RegionCount:
        """Another part of the same region, whose names are this one's."""
        return replace(
            self,
            count=self.count + other.count,
            own_count=self.own_count + other.own_count,
            positive_count=self.positive_count + other.positive_count,
            area_px2=self.area_px2 + other.area_px2,
            area_mm2=self.area_mm2 + other.area_mm2,
            cell_area=self.cell_area + other.cell_area,
            diameters=self.diameters + other.diameters,
            tissue_area_px2=_add_optional(self.tissue_area_px2, other.tissue_area_px2),
            tissue_area_mm2=_add_optional(self.tissue_area_mm2, other.tissue_area_mm2),
            artefact_area_px2=_add_optional(self.artefact_area_px2, other.artefact_area_px2),
            artefact_area_mm2=_add_optional(self.artefact_area_mm2, other.artefact_area_mm2),
        )

    @property
    def is_left_out(self) -> bool:
        """Whether all of its tissue lies in artefacts, so that its count says nothing."""
        return bool(self.artefact_area_px2) and not self.tissue_area_px2

    @property
    def density_per_mm2(self) -> float | None:
        return self.compute_density_per_mm2(self.count)

    def compute_density_per_mm2(self, cell_count: int) -> float | None:
        return cell_count / self.area_mm2 if self.area_mm2 and not self.is_left_out else None

    def diameter_quantiles(self, shares: Sequence[float]) -> list[float | None]:
        if not self.count:
            return [None] * len(shares)
        bins, counts = np.transpose(sorted(self.diameters.items()))
        holding = bins[np.searchsorted(np.cumsum(counts), np.multiply(shares, self.count))]
        return (2 ** ((holding + 0.5) / BINS_PER_OCTAVE)).tolist()


def _add_optional(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first + second


def pooled(counts: Iterable[RegionCount]) -> list[RegionCount]:
    """One for each region, side and class, in the order of first mention."""
    sums: dict[tuple[str, str, str], RegionCount] = {}
    for each in counts:
        key = (each.region_id, each.side, each.class_name)
        sums[key] = sums[key] + each if key in sums else each
    return list(sums.values())


class RegionTally:
    """Takes cells batch by batch, in memory that does not grow with their number."""

    def __init__(
        self, tree: RegionTree, pixel_size_um: float | None, class_name: str = ALL_CLASSES
    ) -> None:
        self._tree, self._pixel_size_um, self._class_name = tree, pixel_size_um, class_name
        self._histograms = np.zeros((len(tree.regions), _BIN_COUNT), np.int64)
        self._positives, self._cell_areas = np.zeros((2, len(tree.regions)))

    def add(self, owners: np.ndarray, areas_px2: np.ndarray, positive: np.ndarray) -> None:
        """`owners` are the cells' places in the tree."""
        placed = owners != NOWHERE
        places, areas = owners[placed], areas_px2[placed] * length_unit(self._pixel_size_um)[1] ** 2
        octaves = np.log2(2 * np.sqrt(np.maximum(areas, 1e-12) / np.pi))
        bins = np.clip(np.floor(BINS_PER_OCTAVE * octaves) - _FIRST_BIN, 0, _BIN_COUNT - 1)
        np.add.at(self._histograms, (places, bins.astype(int)), 1)
        self._positives += np.bincount(places, positive[placed], len(self._positives))
        self._cell_areas += np.bincount(places, areas, len(self._positives))

    def counts(self, areas: Sequence[RegionAreas] | None = None) -> list[RegionCount]:
        """Parents before children, and each region as both sides before left and right.

        Args:
            areas: Each region's, outside its children. By default, those of the outlines.
        """
        if areas is None:
            outlines_px2 = shapely.area(self._tree.counted_geometries)
            areas = list(map(RegionAreas, self._tree.subtract_children(outlines_px2).tolist()))
        regions, parts = self._tree.regions, []
        children: dict[int | None, list[int]] = defaultdict(list)
        for place, region in enumerate(regions):
            children[region.parent].append(place)

        def add_below(parent: int | None, ancestors: dict[str, RegionCount]) -> None:
            for place in sorted(children[parent], key=lambda place: regions[place].id):
                own = self._own(place, areas[place])
                chain = ancestors | {own.region_id: ancestors.get(own.region_id, own)}
                for side, holder in product({BOTH, own.side}, chain.values()):
                    names = {n: getattr(holder, n) for n in ("region", "region_id", "parent_id")}
                    own_count = own.count * (holder.region_id == own.region_id)
                    parts.append(replace(own, **names, side=side, own_count=own_count))
                add_below(place, chain)

        add_below(None, {})
        order = {key: n for n, key in enumerate(dict.fromkeys(part.region_id for part in parts))}
        return sorted(pooled(parts), key=lambda row: (order[row.region_id], row.side))

    def _own(self, place: int, areas: RegionAreas) -> RegionCount:
        regions, histogram = self._tree.regions, self._histograms[place]
        region, pixel_mm2 = regions[place], ((self._pixel_size_um or 0) / 1000) ** 2
        count, bins = int(histogram.sum()), np.flatnonzero(histogram)
        return RegionCount(
            region.name,
            region.id,
            "" if region.parent is None else regions[region.parent].id,
            region.side,
            count,
            count,
            int(self._positives[place]),
            areas.counted_px2,
            areas.counted_px2 * pixel_mm2,
            float(self._cell_areas[place]),
            Counter(dict(zip((bins + _FIRST_BIN).tolist(), histogram[bins].tolist(), strict=True))),
            self._class_name,
            areas.tissue_px2,
            areas.tissue_px2 and areas.tissue_px2 * pixel_mm2,
            areas.artefact_px2,
            areas.artefact_px2 and areas.artefact_px2 * pixel_mm2,
        )
