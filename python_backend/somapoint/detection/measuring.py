"""Measuring cells on the pixels under them."""

import numpy as np

from somapoint.cells.measurements import with_shapes
from somapoint.cells.table import Cells
from somapoint.images.image import Box, Image
from somapoint.images.resampling import Resampled
from somapoint.images.scaling import BrightfieldImage, ScaledImage
from somapoint.images.white_point import compute_white
from somapoint.labels.rings import stain_of
from somapoint.training.plan import Plan


class Measurer:
    """Works at the model's resolution, in every channel and not only those that the model uses."""

    def __init__(self, image: Image, scaled: ScaledImage, plan: Plan, texture: bool) -> None:
        self._image, self._scaled, self._plan, self._texture = image, scaled, plan, texture
        view = scaled.view
        self._view = view if view.image is image else Resampled(image, view.downsample)

    def measured(self, cells: Cells) -> Cells:
        """For cells that lie near each other, as all the pixels between them are read."""
        from somapoint.cells.raster import paint_cells  # These import numba, which is slow.
        from somapoint.images.intensities import channel_intensities, stain_intensities

        working_xy, view = cells.vertices_xy / self._view.downsample, self._view
        box, planes = Box(0, 0, 1, 1), np.zeros((view.channels, 1, 1), np.float32)
        if len(cells):
            box = Box.around((*working_xy.min(axis=0), *working_xy.max(axis=0))).clipped(view.box)
            planes = view.read(box)
        labels = paint_cells(
            Cells(working_xy - box[:2], cells.offsets, cells.confidence), box.shape
        )
        if isinstance(self._scaled, BrightfieldImage) and view.channels == 3:
            is_8_bit = self._image.dtype == np.uint8
            white = np.array(255, np.float32) if is_8_bit else compute_white(view, box)
            columns = stain_intensities(labels, len(cells), planes, white)
        else:
            columns = channel_intensities(labels, len(cells), planes, self._channel_names())
        if self._texture:
            from somapoint.images.texture import haralick  # SciPy's functions are slow to import.

            pixels = self._scaled.read(box) if len(cells) else planes[: self._plan.channels]
            columns |= haralick(labels, len(cells), stain_of(pixels, self._plan.stain_weights))
        return with_shapes(cells, self._image.pixel_size_um).with_measurements(columns)

    def _channel_names(self) -> list[str]:
        names = self._image.channel_labels[: self._view.channels]
        return [
            name if names.count(name) == 1 else f"{name} ({number})"
            for number, name in enumerate(names, 1)
        ]
