"""Outlines drawn on their image, to look at."""

import cv2
import imagecodecs
import numpy as np
import shapely

from somapoint.annotations.model import Annotations
from somapoint.cells.table import Cells
from somapoint.images.display import displayed
from somapoint.images.image import Box
from somapoint.images.resampling import Resampled

_OUTLINE_RGB, _CLICK_RGB, _REGION_RGB = (0, 230, 60), (255, 30, 30), (255, 190, 0)
_FRACTION_BITS = 4


def draw_overlay(view: Resampled, box: Box, cells: Cells, marks: Annotations) -> np.ndarray:
    """RGB of a box of `view`. The cells and marks are in the image's full-resolution pixels."""
    picture = displayed(view, box)

    def on_picture(points_xy: np.ndarray) -> np.ndarray:
        centred = points_xy / view.downsample - box[:2] - 0.5
        return np.round(centred * (1 << _FRACTION_BITS)).astype(np.int32)

    rings = shapely.get_rings(shapely.get_parts([area.geometry for area in marks.areas]))
    for lines, colour in (
        ([on_picture(shapely.get_coordinates(ring)) for ring in rings], _REGION_RGB),
        (np.split(on_picture(cells.vertices_xy), cells.offsets[1:-1]), _OUTLINE_RGB),
    ):
        drawn = [line for line in lines if len(line)]
        cv2.polylines(picture, drawn, True, colour, 1, cv2.LINE_AA, _FRACTION_BITS)
    for x, y in on_picture(marks.points_xy).tolist():
        cv2.circle(picture, (x, y), 24, _CLICK_RGB, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)
    return picture


def encode_png(pixels: np.ndarray) -> bytes:
    return bytes(imagecodecs.png_encode(pixels, level=3))
