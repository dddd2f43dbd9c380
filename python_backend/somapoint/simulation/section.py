"""A simulated NeuN-DAB section: cortex, caudate and a hippocampal band, on bare glass."""

import math
from itertools import pairwise, product
from pathlib import Path

import cv2
import numpy as np
import shapely
import tifffile
from joblib import Parallel, delayed

from somapoint.annotations.model import Annotations, Area
from somapoint.cells.table import points_inside
from somapoint.files import PathLike
from somapoint.images.image import Box, Image, Level
from somapoint.ownership import stage_output
from somapoint.simulation.drawing import DENDRITE_RADII, develop, draw_somata
from somapoint.simulation.somata import (
    CAUDATE,
    CORTEX,
    HIPPOCAMPUS,
    MAX_DIAMETER_UM,
    scatter_somata,
)

PIXEL_SIZE_UM = 0.22
DESCRIPTION = "Simulated NeuN-DAB section, made by somapoint. Not a real specimen."
_TILE_PX = 512
_LEVEL_DOWNSAMPLES = (1, 4, 16)


class SimulatedSection(Image):
    """Drawn on demand, region by region, and known exactly."""

    def __init__(
        self, width_px: int = 6144, height_px: int = 5120, seed: int = 0, glass_share: float = 0.06
    ) -> None:
        """The glass on each side is `glass_share` of the shorter side wide."""
        self.name, self.channels, self.dtype = f"simulated section {seed}", 3, np.dtype(np.uint8)
        self.pixel_size_um, self.levels = PIXEL_SIZE_UM, [Level(1, width_px, height_px)]
        self._seed = seed
        glass_px = glass_share * min(width_px, height_px)
        tissue = np.array([glass_px, glass_px, width_px - glass_px, height_px - glass_px])
        self._tissue_um = tissue * PIXEL_SIZE_UM

        def bounds(*shares: float) -> np.ndarray:
            """Pixels, from the left, top, right and bottom as shares of the tissue."""
            return np.round(np.tile(tissue[:2], 2) + np.tile(tissue[2:] - tissue[:2], 2) * shares)

        cortex, band = bounds(0.02, 0.02, 0.55, 0.76), bounds(0.02, 0.8, 0.98, 0.97)
        caudate = bounds(0.58, 0.02, 0.98, 0.76)
        #: The three anatomical areas, by name.
        self.areas = tuple(
            Area(shapely.box(*box), name=name)
            for name, box in (("caudate", caudate), ("cortex", cortex), ("hippocampus", band))
        )
        layer_edges = pairwise(np.linspace(cortex[1], cortex[3], len(CORTEX) + 1))
        zones = [(CAUDATE, caudate), (HIPPOCAMPUS, band)] + [
            (layer, np.array([cortex[0], top, cortex[2], bottom]))
            for layer, (top, bottom) in zip(CORTEX, layer_edges, strict=True)
        ]
        self.somata = scatter_somata(
            [(population, tuple(box * PIXEL_SIZE_UM)) for population, box in zones],
            np.random.default_rng(seed),
        )
        #: The centre of soma `i`, whose label is `i + 1`.
        self.centres_xy = np.stack([self.somata["x"], self.somata["y"]], axis=1) / PIXEL_SIZE_UM

    def read(self, box: Box, level: int = 0) -> np.ndarray:
        return develop(self._draw(box)[0], *_positions_um(box), self._tissue_um, self._seed)

    def true_labels(self, box: Box) -> np.ndarray:
        return self._draw(box)[1]

    def training_clicks(self) -> Annotations:
        """A box in each area, with a slightly off-centre click on each neuron in it."""
        shares = {"caudate": (0.6, 0.55), "cortex": (0.35, 1), "hippocampus": (0.3, 1)}
        boxes = []
        for area in self.areas:
            left, top, right, bottom = area.geometry.bounds
            wide, high = shares[str(area.name)]
            box = shapely.box(left, top, left + wide * (right - left), top + high * (bottom - top))
            boxes.append(Area(box, "Region*", f"training {area.name}"))
        unsteady = (
            np.random.default_rng(self._seed).normal(0, 0.2, self.centres_xy.shape).clip(-0.4, 0.4)
        )
        clicks_xy = self.centres_xy + unsteady * self.somata["radius"][:, None] / PIXEL_SIZE_UM
        inside = points_inside(clicks_xy, shapely.union_all([box.geometry for box in boxes]))
        return Annotations.of(np.round(clicks_xy[inside], 2), tuple(boxes), "Neuron")

    def save(self, path: PathLike) -> None:
        """Write a JPEG-tiled pyramid as a scanner would, a few tiles at a time.

        Raises:
            InputError: If `path` exists and is not an unmodified file from this method.
        """
        drawing = Parallel(n_jobs=-1, prefer="threads", return_as="generator")
        with (
            stage_output(Path(path), owner="simulation") as draft,
            tifffile.TiffWriter(draft, bigtiff=math.prod(self.box.shape) > 1 << 31) as file,
        ):
            for downsample in _LEVEL_DOWNSAMPLES:
                height, width = (side // downsample for side in self.box.shape)
                corners = product(range(0, height, _TILE_PX), range(0, width, _TILE_PX))
                file.write(
                    iter(drawing(delayed(self._tile)(x, y, downsample) for y, x in corners)),
                    shape=(height, width, 3),
                    dtype=self.dtype,
                    tile=(_TILE_PX, _TILE_PX),
                    photometric="rgb",
                    compression="jpeg",
                    subfiletype=int(downsample > 1),
                    description=DESCRIPTION,
                    metadata=None,
                    resolution=(1e4 / PIXEL_SIZE_UM / downsample,) * 2,
                    resolutionunit="CENTIMETER",
                )

    def _tile(self, left: int, top: int, downsample: int) -> np.ndarray:
        """A tile of a coarser level is drawn from two by two samples for each of its pixels."""
        box = Box(*(downsample * edge for edge in (left, top, left + _TILE_PX, top + _TILE_PX)))
        step_px = max(downsample // 2, 1)
        pixels = develop(
            self._draw(box, step_px)[0], *_positions_um(box, step_px), self._tissue_um, self._seed
        )
        return cv2.resize(pixels, (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_AREA)

    def _draw(self, box: Box, step_px: int = 1) -> tuple[np.ndarray, np.ndarray]:
        near = box.grown(int(DENDRITE_RADII * MAX_DIAMETER_UM / 2 / PIXEL_SIZE_UM) + 1)
        ids = np.flatnonzero(
            ((self.centres_xy > near[:2]) & (self.centres_xy < near[2:])).all(axis=1)
        )
        return draw_somata(self.somata[ids], ids + 1, *_positions_um(box, step_px))


def _positions_um(box: Box, step_px: int = 1) -> tuple[np.ndarray, np.ndarray]:
    xs_px, ys_px = np.arange(box.left, box.right, step_px), np.arange(box.top, box.bottom, step_px)
    return (xs_px + step_px / 2) * PIXEL_SIZE_UM, (ys_px + step_px / 2) * PIXEL_SIZE_UM
