"""Boxes as rows of left, top, right and bottom."""

import cv2
import numpy as np
from scipy.ndimage import find_objects

_LEAST_SIDE_PX = 3


def boxes_of(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that are more than a sliver, and their boxes."""
    rows = [
        (label, window[1].start, window[0].start, window[1].stop, window[0].stop)
        for label, window in enumerate(find_objects(labels), 1)
        if window and min(side.stop - side.start for side in window) >= _LEAST_SIDE_PX
    ]
    table = np.array(rows, int).reshape(-1, 5)
    return table[:, 0], table[:, 1:].astype(np.float32)


def centres_of(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes_of(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def boxes_round(centres_xy: np.ndarray, sizes_px: np.ndarray) -> np.ndarray:
    return np.concatenate([centres_xy - sizes_px / 2, centres_xy + sizes_px / 2], axis=-1)


def unsuppressed(boxes: np.ndarray, scores: np.ndarray, max_iou: float) -> np.ndarray:
    """The rows that non-maximum suppression keeps, best first."""
    rectangles = np.column_stack([boxes[:, :2], sizes_of(boxes)]).tolist()
    return np.array(cv2.dnn.NMSBoxes(rectangles, scores.tolist(), 0, max_iou), int)


def onto_square(box: np.ndarray, side_px: int) -> np.ndarray:
    """The affine map, as OpenCV takes it, that stretches the box over a square."""
    scale = side_px / sizes_of(box)
    # OpenCV puts pixel centres at whole numbers; we put them at halves.
    return np.column_stack([np.diag(scale), scale * (0.5 - box[:2]) - 0.5]).astype(float)
