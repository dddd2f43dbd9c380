"""What YOLO's output means: five anchored boxes for each square of a grid."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from somapoint.methods.boxes.geometry import boxes_round, centres_of, sizes_of

ANCHOR_COUNT = 5
#: For each anchor: x, y, width, height, objectness, and the one class, whose chance is always 1.
VALUES_PER_ANCHOR = 6
OBJECTNESS = 4
#: The network halves its input five times.
STRIDE_PX = 32
_MAX_LOG_STRETCH = 3


class Grid(NamedTuple):
    #: The side of a square in working pixels. Images are enlarged to make it `STRIDE_PX`.
    square_px: int
    #: (anchors, 2) widths and heights in working pixels.
    anchors_px: np.ndarray

    def decode(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes and their scores, from (anchors, rows, columns, values)."""
        corners_xy = np.moveaxis(np.indices(values.shape[1:3])[::-1], 0, -1)
        centres_xy = (corners_xy + expit(values[..., :2])) * self.square_px
        stretch = np.exp(values[..., 2:4].clip(-_MAX_LOG_STRETCH, _MAX_LOG_STRETCH))
        boxes = boxes_round(centres_xy, self.anchors_px[:, None, None] * stretch)
        return boxes.reshape(-1, 4), expit(values[..., OBJECTNESS]).ravel()

    def encode(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each box's anchor, row and column; and its place in that square and its log stretch.

        A box takes the anchor most like it that its square still has free.
        """
        squares_xy, within = np.divmod(centres_of(boxes) / self.square_px, 1)
        stretches = np.log(sizes_of(boxes)[:, None] / self.anchors_px)
        slots: list[tuple[int, int, int]] = []
        for (column, row), stretch in zip(squares_xy.astype(int).tolist(), stretches, strict=True):
            wanted = [(int(a), row, column) for a in np.abs(stretch).sum(axis=1).argsort()]
            slots.append(next((slot for slot in wanted if slot not in slots), wanted[0]))
        table = np.array(slots, int).reshape(-1, 3)
        return table, np.column_stack([within, stretches[np.arange(len(boxes)), table[:, 0]]])
