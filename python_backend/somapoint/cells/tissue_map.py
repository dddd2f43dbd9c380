"""Which patches of an image are tissue, and the exact area of tissue inside any polygon."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Annotated, Any

import numpy as np
import shapely

from somapoint.cells.artefacts import Artefact
from somapoint.cells.regions import polygons_of
from somapoint.cells.table import BORDER_OFFSET_XY
from somapoint.serialization import Key, decode_record

#: An image of the maximum size in patches of 16 px.
_MAX_PATCH_COUNT = 1 << 32
#: A cell's middle reaches this far from its centroid. An audit's click on it must be in a frame.
_MIDDLE_RADII = 0.5


def _encode_mask(mask: np.ndarray) -> dict[str, Any]:
    bits = base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()
    return {"rows": mask.shape[0], "columns": mask.shape[1], "bits": bits}


def _decode_mask(stored: dict[str, Any]) -> np.ndarray:
    shape = int(stored["rows"]), int(stored["columns"])
    patch_count = shape[0] * shape[1]
    if min(shape) < 0 or patch_count > _MAX_PATCH_COUNT:
        raise ValueError(f"the tissue mask has the invalid shape {shape}")
    try:
        bits = zlib.decompressobj().decompress(base64.b64decode(stored["bits"]), patch_count + 1)
    except zlib.error as error:
        raise ValueError(f"the tissue mask is damaged: {error}") from error
    return np.unpackbits(np.frombuffer(bits, np.uint8))[:patch_count].view(bool).reshape(shape)


@dataclass(frozen=True, eq=False)
class TissueMap:
    """A window of the patch grid, which is fixed to the image's origin. Outside it is no tissue."""

    #: The side of a patch in full-resolution pixels.
    patch_px: Annotated[float, Key("patch_px")]
    #: The column and row of the window's first patch.
    origin_xy: Annotated[tuple[int, int], Key("origin")]
    #: Boolean, of shape (row_count, column_count). It is also True under the artefacts.
    mask: Annotated[np.ndarray, Key("mask", _encode_mask, _decode_mask)] = field(repr=False)
    artefacts: Annotated[list[Artefact], Key("artefacts")] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 1 / 32 <= self.patch_px < float("inf"):
            raise ValueError(f"patch_px must be positive and finite, got {self.patch_px}")

    def contains(self, points_xy: np.ndarray) -> np.ndarray:
        is_inside, indices = self._locate(points_xy)
        is_inside[is_inside] = self.mask[indices]
        return is_inside

    def mark_cells(self, centroids_xy: np.ndarray, areas_px2: np.ndarray) -> None:
        """Set each patch that holds part of a cell's middle to tissue, in place."""
        steps_px = _MIDDLE_RADII * np.sqrt(areas_px2 / np.pi)[:, None]
        for direction_xy in product((-1, 0, 1), repeat=2):
            self.mask[self._locate(centroids_xy + steps_px * direction_xy)[1]] = True

    def compute_polygons(self) -> shapely.Geometry:
        return polygonise_mask(self.mask, self.origin_xy, self.patch_px)

    def compute_areas_px2(self, geometries: Sequence[shapely.Geometry] | np.ndarray) -> np.ndarray:
        """Return the tissue area inside each geometry, in time proportional to its perimeter.

        By Green's theorem, it is the integral along the outline, over y, of the length of tissue
        to the left of each point. That length is linear within a patch, so midpoints are exact.
        """
        row_count, column_count = self.mask.shape
        # Positions along the concatenated rows, and the length of tissue before each.
        run_bounds = np.append(0.0, _find_runs(self.mask))
        run_lengths = np.diff(run_bounds, prepend=0) * (np.arange(len(run_bounds)) % 2 == 0)
        cumulative_lengths = np.cumsum(run_lengths)
        areas = np.zeros(len(geometries))
        for index, geometry in enumerate(geometries):
            midpoints_xy, heights = self._split_outline(geometry)
            rows = np.floor(midpoints_xy[:, 1])
            row_starts = rows * (column_count + 1)
            positions = row_starts + midpoints_xy[:, 0].clip(0, column_count)
            before, until = np.interp([row_starts, positions], run_bounds, cumulative_lengths)
            areas[index] = ((until - before) * heights)[(rows >= 0) & (rows < row_count)].sum()
        return areas * self.patch_px**2

    def _split_outline(self, geometry: shapely.Geometry) -> tuple[np.ndarray, np.ndarray]:
        """Cut the rings at the grid lines. Return each segment's midpoint and signed height."""
        rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(polygons_of(geometry))))
        vertices_xy, ring_indices = shapely.get_coordinates(rings, return_index=True)
        vertices_xy = vertices_xy / self.patch_px - self.origin_xy
        steps_xy = np.diff(vertices_xy, axis=0)
        is_edge = (np.diff(ring_indices) == 0) & (steps_xy[:, 1] != 0)
        starts_xy, steps_xy = vertices_xy[:-1][is_edge], steps_xy[is_edge]
        edge_indices = np.arange(len(starts_xy))
        cut_edges = [edge_indices, edge_indices]
        cut_fractions = [np.zeros(len(starts_xy)), np.ones(len(starts_xy))]
        for starts, steps, size in zip(starts_xy.T, steps_xy.T, self.mask.shape[::-1], strict=True):
            first_lines = (np.floor(np.minimum(starts, starts + steps)) + 1).clip(0, size + 1)
            end_lines = np.ceil(np.maximum(starts, starts + steps)).clip(0, size + 1)
            line_counts = (end_lines - first_lines).clip(0).astype(int)
            edges = np.repeat(edge_indices, line_counts)
            offsets = np.arange(len(edges)) - (np.cumsum(line_counts) - line_counts)[edges]
            cut_edges.append(edges)
            cut_fractions.append((first_lines[edges] + offsets - starts[edges]) / steps[edges])
        edges, fractions = np.concatenate(cut_edges), np.concatenate(cut_fractions)
        order = np.lexsort((fractions, edges))
        edges, fractions = edges[order], fractions[order]
        is_segment = np.diff(edges) == 0
        edges, lower, upper = (
            each[is_segment] for each in (edges[1:], fractions[:-1], fractions[1:])
        )
        midpoints_xy = starts_xy[edges] + steps_xy[edges] * ((lower + upper) / 2)[:, None]
        return midpoints_xy, steps_xy[edges, 1] * (upper - lower)

    def _locate(self, points_xy: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Return which points lie in the window, and the rows and columns of those."""
        patches_xy = np.floor((points_xy + BORDER_OFFSET_XY) / self.patch_px) - self.origin_xy
        is_inside = ((patches_xy >= 0) & (patches_xy < self.mask.shape[::-1])).all(axis=1)
        columns, rows = patches_xy[is_inside].astype(int).T
        return is_inside, (rows, columns)


TISSUE_MAP_KEY = Key(
    "tissue", decoder=lambda stored: None if stored is None else decode_record(TissueMap, stored)
)


def polygonise_mask(
    mask: np.ndarray, origin_xy: tuple[int, int], patch_px: float
) -> shapely.Geometry:
    """Return the exact outline of the True patches, in full-resolution pixels."""
    # The maximal straight edges meet only at their ends, so the faces need no overlay.
    edges_xy = np.concatenate(
        [_find_horizontal_edges(mask), _find_horizontal_edges(mask.T)[..., ::-1]]
    )
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(edges_xy)))
    columns, rows = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    outline = shapely.MultiPolygon(list(faces[mask[rows, columns]]))
    return shapely.transform(outline, lambda xy: (xy + origin_xy) * patch_px)


def _find_horizontal_edges(mask: np.ndarray) -> np.ndarray:
    """Return the (edge_count, 2, 2) end points of the upper and the lower edges, as x and y."""
    padded = np.pad(mask, ((1, 1), (0, 0)))
    bounds = [_find_runs(padded[1:] > padded[:-1]), _find_runs(padded[1:] < padded[:-1])]
    rows, columns = np.divmod(np.concatenate(bounds), mask.shape[1] + 1)
    return np.column_stack([columns, rows]).reshape(-1, 2, 2)


def _find_runs(mask: np.ndarray) -> np.ndarray:
    """Return each run's start and stop in turn, as flat indices into rows that are one longer."""
    return np.flatnonzero(np.diff(mask, axis=1, prepend=False, append=False))
