"""What it takes to put clicks from other programs onto an image's pixels and planes."""

import math
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somapoint.cells.findings import Provenance
from somapoint.errors import InputError
from somapoint.images.image import Box
from somapoint.images.opening import ImageSource, open_image

PIXELS, MICRONS, FIJIS_UNIT = "px", "µm", "px or µm, as Fiji had the image"
_NAME_THE_UNIT = 'Rename its columns X and Y to "X µm" and "Y µm", or to "X px" and "Y px"'
#: Fiji takes a print resolution for a scale, which shrinks all clicks into the image's corner.
_CORNER_SHARE = 1 / 20


class ClickedImage(NamedTuple):
    """As much as is known of it."""

    name: str = ""
    box: Box | None = None
    pixel_size_um: float | None = None
    #: As ImageJ sees it: t, z, and channels, with a colour image having one.
    stack_shape: tuple[int, int, int] | None = None
    #: A pixel's width and height, of which `pixel_size_um` is the average.
    pixel_size_xy_um: tuple[float, float] | None = None

    @classmethod
    def of(
        cls, source: ImageSource, pixel_size_um: float | None = None, scene: int = 0
    ) -> ClickedImage:
        with closing(open_image(source, pixel_size_um, scene=scene)) as image:
            stack_shape = image.t_count, image.z_count, 1 if image.is_rgb else image.channels
            name = Path(image.name).name
            size_xy_um = None if pixel_size_um else image.stored_pixel_size_xy_um
            return cls(name, image.box, image.pixel_size_um, stack_shape, size_xy_um)

    @classmethod
    def behind(cls, made: Provenance) -> ClickedImage:
        """From the detections in it."""
        return cls(made.image, Box(0, 0, made.width_px, made.height_px), made.pixel_size_um)

    @property
    def has_one_plane(self) -> bool:
        return self.stack_shape is not None and self.stack_shape[:2] == (1, 1)

    def in_pixels(self, points_xy: np.ndarray, unit: str, path: Path) -> np.ndarray:
        if unit == FIJIS_UNIT and len(points_xy):
            unit = self._unit_that_fits(points_xy, path)
        if unit != MICRONS:
            return points_xy
        if not self.pixel_size_um:
            raise InputError(
                path,
                f"is in µm, not in pixels, and {self.name or 'its image'} has no pixel size",
                "Give the image's µm per pixel with --pixel-size, or export the points as GeoJSON",
            )
        return points_xy / (self.pixel_size_xy_um or self.pixel_size_um)

    def planes_of_pages(self, pages: Collection[int], path: Path) -> np.ndarray:
        """The z and t of ImageJ's pages, which count from 1 through channels, then z, then t."""
        if self.has_one_plane or (self.stack_shape is None and len(set(pages)) < 2):
            return np.zeros((len(pages), 2), int)
        if self.stack_shape is None:
            raise InputError(
                path,
                "its clicks lie on several pages of a stack, which may be channels or planes",
                "Use it with the image itself, as in `evaluate MODEL --images`",
            )
        _, z_count, channels = self.stack_shape
        t, z = np.divmod((np.fromiter(pages, int) - 1) // channels, z_count)
        return np.column_stack([z, t])

    def _unit_that_fits(self, points_xy: np.ndarray, path: Path) -> str:
        size_um = self.pixel_size_um
        share = (points_xy / np.add(self.box[2:], 1)).max() if self.box else math.nan
        if not size_um:
            if len(points_xy) > 4 and share < _CORNER_SHARE:
                raise InputError(
                    path,
                    f"its clicks all lie in the very corner of {self.name}, as if not in pixels",
                    f"{_NAME_THE_UNIT}. If they are in inches, remove the scale and measure again",
                )
            return PIXELS
        if share > 1:
            return MICRONS
        if share / size_um > 1 or math.isclose(size_um, 1, rel_tol=1e-4):
            return PIXELS
        raise InputError(
            path,
            f"does not say whether it is in pixels or in µm, and both would fit {self.name}",
            f"{_NAME_THE_UNIT}. Fiji measures in µm if the image has a scale there",
        )


UNKNOWN_IMAGE = ClickedImage()
#: For looking at a file by itself: its numbers stay in their own unit.
ANY_IMAGE = ClickedImage(pixel_size_um=1, stack_shape=(1, 1, 1))
