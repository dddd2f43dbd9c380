"""Square-window filters. A result does not depend on the array's extent."""

import cv2
import numpy as np


def filter_max(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the maximum of each window. For a boolean array, that is its dilation."""
    return _apply_morphology(values, cv2.MORPH_DILATE, 2 * radius + 1)


def filter_min(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the minimum of each window, ignoring what lies outside the array."""
    return _apply_morphology(values, cv2.MORPH_ERODE, 2 * radius + 1)


def filter_mean(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the float32 mean of each window, with the array reflected at its border."""
    # Unlike a running sum, a convolution carries no rounding error from one window to the next.
    kernel = np.ones(2 * radius + 1, np.float32)
    planar = values.astype(np.float32, copy=False)
    sums = cv2.sepFilter2D(planar, -1, kernel, kernel, borderType=cv2.BORDER_REFLECT)
    return sums / kernel.size**2


def filter_masked_mean(values: np.ndarray, mask: np.ndarray, radius: int) -> np.ndarray:
    """Return the mean of each window's values under `mask`, or NaN if there are none."""
    with np.errstate(invalid="ignore"):
        return filter_mean(values * mask, radius) / filter_mean(mask, radius)


def open_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return the union of the windows that lie wholly inside both `mask` and the array."""
    padded = np.pad(mask, 1)
    return filter_max(filter_min(padded, radius), radius)[1:-1, 1:-1]


def _apply_morphology(values: np.ndarray, operation: int, side: int) -> np.ndarray:
    numeric = values.view(np.uint8) if values.dtype == bool else values
    return cv2.morphologyEx(numeric, operation, np.ones((side, side), np.uint8)).view(values.dtype)
