"""The square crops that the U-Net sees."""

import cv2
import numpy as np

from somapoint.methods.boxes.geometry import boxes_round, centres_of, onto_square, sizes_of

CROP_PX = 80
#: A box that is a little tight must not cut its cell.
_CONTEXT_SHARE, _CONTEXT_PX = 0.25, 2


def with_context(boxes: np.ndarray) -> np.ndarray:
    return boxes_round(centres_of(boxes), sizes_of(boxes) * (1 + _CONTEXT_SHARE) + _CONTEXT_PX)


def crop(planes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """(planes, 80, 80) from float (planes, height, width). Beyond those it is 0."""
    warp = onto_square(frame, CROP_PX)
    return np.stack([cv2.warpAffine(plane, warp, (CROP_PX, CROP_PX)) for plane in planes])
