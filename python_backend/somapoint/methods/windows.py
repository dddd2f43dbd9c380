"""Overlapping windows on a fixed grid, for networks whose answer depends on what they are shown."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

import numpy as np

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled


class Windows(NamedTuple):
    """A fixed grid from the image's origin."""

    side_px: int = 1340
    stride_px: int = 1220

    def touching(self, box: Box, image: Box) -> list[Box]:
        rows = self._spans(box.top, box.bottom, image.bottom)
        columns = self._spans(box.left, box.right, image.right)
        return [Box(x[0], y[0], x[1], y[1]) for y, x in product(rows, columns)]

    def weights(self, window: Box) -> np.ndarray:
        """They fall to nothing across the overlap, where the networks lack context."""
        overlap_px = self.side_px - self.stride_px
        ramps = [np.arange(side, dtype=np.float32) + 0.5 for side in window.shape]
        return np.outer(*(np.minimum(np.minimum(r, r[::-1]) / overlap_px, 1) for r in ramps))

    def _spans(self, start: int, stop: int, size_px: int) -> list[tuple[int, int]]:
        count = 1 + max(0, math.ceil((size_px - self.side_px) / self.stride_px))
        firsts = range(0, count * self.stride_px, self.stride_px)
        spans = [(first, min(first + self.side_px, size_px)) for first in firsts]
        return [(first, last) for first, last in spans if first < stop and last > start]


def widened(window: Box, alignment_px: int) -> Box:
    """The smallest box round the window whose sides are multiples of `alignment_px`."""
    down, across = (-side % alignment_px for side in window.shape)
    left, top = window.left - across // 2, window.top - down // 2
    return Box(left, top, left + window.shape[1] + across, top + window.shape[0] + down)


class WindowMemory[Answer]:
    """The answers for each image's last windows, which neighbouring blocks share."""

    def __init__(self, answer: Callable[[Scaled, int, Box], Answer], kept_windows: int) -> None:
        """`answer` takes the image, a number of threads and the window."""
        self._answer, self._kept_windows = answer, kept_windows
        self._kept: WeakKeyDictionary[Scaled, Callable[..., Answer]] = WeakKeyDictionary()
        self._answering = threading.Lock()

    def of(self, pixels: Scaled, window: Box, threads: int) -> Answer:
        with self._answering:
            if pixels not in self._kept:
                answer = partial(self._answer, proxy(pixels), threads)
                self._kept[pixels] = lru_cache(self._kept_windows)(answer)
            return self._kept[pixels](window)
