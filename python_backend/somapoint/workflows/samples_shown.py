"""A sparse, a typical and a crowded spot of a section, to show in its report."""

import imagecodecs
import numpy as np

from somapoint.cells.section import Overlay
from somapoint.cells.table import Cells
from somapoint.images.display import displayed
from somapoint.images.image import Box
from somapoint.images.resampling import Resampled

_HALF_SIDE_PX = 112
_DENSITY_RANKS = (0.1, 0.5, 0.9)


class SamplePicker:
    def __init__(self, view: Resampled) -> None:
        self._view = view
        self._spots: list[tuple[Box, list[np.ndarray]]] = []

    def consider(self, cells: Cells) -> None:
        """The spot is in the middle of the block, so that no other block's cells belong in it."""
        if not len(cells):
            return
        centres_xy = cells.centroids_xy / self._view.downsample
        middle_xy = (centres_xy.min(axis=0) + centres_xy.max(axis=0)) / 2
        spot_xy = centres_xy[np.abs(centres_xy - middle_xy).max(axis=1).argmin()]
        box = Box.around((*spot_xy, *spot_xy)).grown(_HALF_SIDE_PX).clipped(self._view.box)
        near = cells.select(np.abs(centres_xy - spot_xy).max(axis=1) < 1.2 * _HALF_SIDE_PX)
        vertices_xy = np.float32(near.vertices_xy / self._view.downsample - box[:2])
        self._spots.append((box, np.split(vertices_xy, near.offsets[1:-1])))

    def overlays(self) -> list[Overlay]:
        spots = sorted(self._spots, key=lambda spot: len(spot[1]))
        chosen = sorted({int(rank * len(spots)) for rank in _DENSITY_RANKS}) if spots else []
        return [
            Overlay.of(
                bytes(imagecodecs.jpeg_encode(displayed(self._view, box), 80)), box.shape, rings
            )
            for box, rings in (spots[index] for index in chosen)
        ]
