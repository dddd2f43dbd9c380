"""From the boxes and masks of overlapping windows to cells that do not overlap."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled
from somapoint.methods.boxes.geometry import centres_of, onto_square, sizes_of, unsuppressed
from somapoint.methods.interface import Instances
from somapoint.methods.windows import WindowMemory, Windows, widened

#: The lowest threshold that tuning tries.
MIN_SCORE = 0.1
_WINDOW_PX, _MAX_OVERLAP_PX = 768, 256
_KEPT_WINDOWS = 128
#: Blank pixels round the image, so that cells cut by its edge look as they did in training.
_MARGIN_PX = 8
#: Two windows disagree a little on a centre. Both keep a cell this near their border.
_SLACK_PX = 4
_SAME_CELL_IOU = 0.6
#: A mask that loses more of its pixels to others was a second guess at them.
_MAX_LOST_SHARE = 0.5


class Detections(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    #: (cells, side, side) chances, each stretched over its box.
    masks: np.ndarray


class _Cell(NamedTuple):
    frame: Box
    score: float
    chances: np.ndarray


class BoxSegmenter:
    alignment_px, parallel_blocks = 1, False

    def __init__(
        self, detect: Callable[[np.ndarray, int], Detections], side_multiple_px: int, reach_px: int
    ) -> None:
        """`detect` takes (channels, height, width) pixels and a number of threads."""
        self._detect, self._side_multiple_px, self._reach_px = detect, side_multiple_px, reach_px
        self._overlap_px = min(reach_px, _MAX_OVERLAP_PX)
        self._windows = Windows(_WINDOW_PX, _WINDOW_PX - self._overlap_px)
        self._memory = WindowMemory(self._cells_in, _KEPT_WINDOWS)
        # A cell, the neighbours that contest its pixels, and their doubles.
        self.halo_px = 4 * reach_px

    def segment(self, pixels: Scaled, box: Box, threads: int) -> Instances:
        cells = [
            cell._replace(frame=cell.frame.within(box))
            for window in self._windows.touching(box.grown(self._reach_px), pixels.box)
            for cell in self._memory.of(pixels, window, threads)
            if all(cell.frame.clipped(box).shape)
        ]
        frames = np.array([cell.frame for cell in cells], float).reshape(-1, 4)
        kept = unsuppressed(frames, np.array([cell.score for cell in cells]), _SAME_CELL_IOU)
        return _painted([cells[row] for row in kept], centres_of(frames[kept]), box.within(box))

    def _cells_in(self, pixels: Scaled, threads: int, window: Box) -> list[_Cell]:
        seen = widened(window.grown(_MARGIN_PX), self._side_multiple_px)
        found = self._detect(pixels.read(seen), threads)
        boxes = found.boxes + np.tile(seen[:2], 2)
        is_inner = np.array(window) != np.array(pixels.box)
        inset_px = is_inner * (self._overlap_px / 2 - _SLACK_PX) * (1, 1, -1, -1)
        own, centres_xy = np.array(window) + inset_px, centres_of(boxes)
        kept = ((centres_xy >= own[:2]) & (centres_xy < own[2:])).all(axis=1)
        kept &= (sizes_of(boxes) >= 1).all(axis=1)
        return [
            self._at_its_size(box, score, mask)
            for box, score, mask in zip(
                boxes[kept], found.scores[kept], found.masks[kept], strict=True
            )
        ]

    def _at_its_size(self, box: np.ndarray, score: float, mask: np.ndarray) -> _Cell:
        x, y = centres_of(box).astype(int).tolist()
        frame = Box.around(tuple(box), 1).clipped(Box(x, y, x, y).grown(self._reach_px - 1))
        chances = cv2.warpAffine(
            mask,
            onto_square(box - np.tile(frame[:2], 2), len(mask)),
            frame.shape[::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        return _Cell(frame, float(score), chances.astype(np.float16))


def _painted(cells: Sequence[_Cell], centres_xy: np.ndarray, canvas: Box) -> Instances:
    """A contested pixel goes to the cell with the highest chance times score."""
    labels = np.zeros(canvas.shape, np.int32)
    claims, highest = np.zeros((2, *canvas.shape), np.float32)
    wanted_px2 = np.zeros(len(cells))
    for row, cell in enumerate(cells):
        shown = cell.frame.clipped(canvas)
        chances = cell.chances[shown.within(cell.frame).slices].astype(np.float32)
        claim = np.where(chances > 0.5, chances * cell.score, 0)
        labels[shown.slices][claim > claims[shown.slices]] = row + 1
        np.maximum(claims[shown.slices], claim, out=claims[shown.slices])
        np.maximum(highest[shown.slices], chances, out=highest[shown.slices])
        wanted_px2[row] = np.count_nonzero(claim)
    won_px2 = np.bincount(labels.ravel(), minlength=len(cells) + 1)[1:]
    scores = np.array([cell.score for cell in cells])
    confidence = np.where(won_px2 > (1 - _MAX_LOST_SHARE) * wanted_px2, scores, 0)
    return Instances(labels, confidence, np.floor(centres_xy).astype(int), highest - 0.5)
