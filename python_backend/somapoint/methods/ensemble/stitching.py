"""Maps of a whole image from overlapping windows, in memory that does not grow with it."""

from collections.abc import Callable

import numpy as np

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled
from somapoint.methods.windows import WindowMemory, Windows, widened

#: The encoders halve the image five times.
_ALIGNMENT_PX = 32
#: Four rows of windows across one of detection's strips, so that few are predicted twice.
_KEPT_WINDOWS = 48
#: From (channels, height, width) pixels and a number of threads to (2, height, width) maps.
Predict = Callable[[np.ndarray, int], np.ndarray]


class Stitcher:
    def __init__(self, predict: Predict, windows: Windows) -> None:
        self._predict, self._windows = predict, windows
        self._memory = WindowMemory(self._predicted, _KEPT_WINDOWS)

    def maps(self, pixels: Scaled, box: Box, threads: int) -> np.ndarray:
        """(2, height, width) weighted means. Outside the image they are 0."""
        total, weight = np.zeros((2, *box.shape), np.float32), np.zeros(box.shape, np.float32)
        for window in self._windows.touching(box, pixels.box):
            shared = window.clipped(box)
            source, target = shared.within(window).slices, shared.within(box).slices
            share = self._windows.weights(window)[source]
            total[:, *target] += share * self._memory.of(pixels, window, threads)[:, *source]
            weight[target] += share
        return np.divide(total, weight, out=total, where=weight > 0)

    def _predicted(self, pixels: Scaled, threads: int, window: Box) -> np.ndarray:
        seen = widened(window, _ALIGNMENT_PX)
        maps = self._predict(pixels.read(seen), threads)
        return maps[:, *window.within(seen).slices].astype(np.float16)
