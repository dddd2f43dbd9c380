"""MRXS and DICOM slides, through OpenSlide as in QuPath."""

from contextlib import ExitStack

import numpy as np
import openslide

from somapoint.images import metadata
from somapoint.images.image import Box, Level
from somapoint.images.slide import SlideImage, Stored

# OpenSlide interpolates where a request starts between a level's pixels. Starting all requests on
# one grid keeps a pixel's value from depending on the box.
_GRID_PX = 256


class OpenSlideImage(SlideImage):
    """Cropped to the bounds of the scanned area, which is where QuPath's coordinates start."""

    _library_errors = (openslide.OpenSlideError,)

    def _open(self, resources: ExitStack) -> None:
        self._slide = slide = resources.enter_context(openslide.OpenSlide(self.path.resolve()))
        self._check_scene(1)
        self._check_plane(1, 1)
        self.channels, self.dtype, self.is_rgb = 3, np.dtype(np.uint8), True
        sizes_um = (slide.properties.get(f"openslide.mpp-{axis}") for axis in "xy")
        self._set_pixel_size(*(metadata.pixel_size_um(size_um, "µm") for size_um in sizes_um))
        bounds = [
            slide.properties.get(f"openslide.bounds-{key}") for key in ("x", "y", "width", "height")
        ]
        given = [int(value) for value in bounds if value is not None]
        self._left, self._top, width, height = (
            given if len(given) == 4 else (0, 0, *slide.dimensions)
        )
        self.levels = []
        for size in slide.level_dimensions:
            level = Level.of(slide.dimensions[0], *size)
            cropped = (max(1, int(side / level.downsample)) for side in (width, height))
            is_whole = (width, height) == slide.dimensions
            self.levels.append(level if is_whole else Level(level.downsample, *cropped))

    def _read_stored(self, box: Box, level: int) -> Stored:
        downsample = self._slide.level_downsamples[level]
        rgba = np.empty((*box.shape, 4), np.uint8)
        for cell in box.tiles(_GRID_PX, _GRID_PX):
            part = cell.clipped(box)
            inner = part.within(cell)
            corner_xy = (
                self._left + round(cell.left * downsample),
                self._top + round(cell.top * downsample),
            )
            region = self._slide.read_region(corner_xy, level, (int(inner[2]), int(inner[3])))
            rgba[part.within(box).slices] = np.asarray(region)[inner.slices]
        return Stored(np.ascontiguousarray(rgba[..., :3]), rgba[..., 3] < 128)
