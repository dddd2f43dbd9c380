"""Folds, ink, defocus and packed layers of cells, laid over any image."""

import cv2
import numpy as np

_EDGE_PX = 4
_LAYER_SHIFT_PX = (37, 53)
#: The mean number of cells that overlap a pixel of a packed layer.
_PACKING_DEPTH = 4


def draw_band(
    shape: tuple[int, int], width_px: float, angle_deg: float, amplitude_px: float = 20
) -> np.ndarray:
    """Return each pixel's coverage, from 0 to 1, by a sinuous band through the image's centre."""
    rows, columns = np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    across = rows * cos - columns * sin - amplitude_px * np.sin((rows * sin + columns * cos) / 120)
    return np.clip((width_px / 2 - np.abs(across)) / _EDGE_PX + 0.5, 0, 1)


def add_fold(
    pixels: np.ndarray, coverage: np.ndarray, white: float | None = None, layer_count: int = 2
) -> np.ndarray:
    """Return (height, width, channels) `pixels` with shifted copies of them under `coverage`.

    Args:
        white: The level of glass in brightfield, where transmissions multiply. None means
            fluorescence, where intensities add.
        layer_count: The fold's layers of tissue, 2 or 3.
    """
    folded, weight = pixels.astype(np.float64), coverage[..., None]
    for index in range(1, layer_count):
        layer = np.roll(pixels, np.multiply(index, _LAYER_SHIFT_PX), axis=(0, 1))
        if white is None:
            folded += weight * layer
        else:
            folded *= np.clip(layer / white, 1e-3, 1) ** weight
    return convert_pixels(folded, pixels.dtype)


def add_packed_layer(
    pixels: np.ndarray, coverage: np.ndarray, radius_px: int, contrast: tuple[float, ...]
) -> np.ndarray:
    """Return `pixels` with cells that leave almost no gap under `coverage`. It is no artefact.

    Args:
        contrast: Per channel. A negative value is a cell's natural-log optical density, for
            brightfield. A positive one is its height over the median level, for fluorescence.
    """
    random, cells = np.random.default_rng(0), np.zeros(coverage.shape, np.float32)
    positions = np.argwhere(coverage > 0.5)
    cell_count = int(_PACKING_DEPTH * len(positions) / (np.pi * radius_px**2))
    for row, column in random.choice(positions, cell_count).tolist():
        cv2.circle(cells, (column, row), radius_px, random.uniform(0.6, 1.4), cv2.FILLED)
    signal = cv2.GaussianBlur(cells, (0, 0), 1)[..., None] * contrast
    if min(contrast) < 0:
        return convert_pixels(pixels * np.exp(signal), pixels.dtype)
    noise = np.median(np.abs(np.diff(pixels.astype(np.float32), axis=1)))
    shot_noise = random.normal(0, noise * np.sqrt(signal))
    return convert_pixels(pixels + signal * np.median(pixels) + shot_noise, pixels.dtype)


def add_ink(pixels: np.ndarray, coverage: np.ndarray, density: tuple[float, ...]) -> np.ndarray:
    """Return brightfield `pixels` under grainy ink of this natural-log `density` per channel."""
    grain = np.random.default_rng(0).normal(1, 0.25, np.add(coverage.shape, 9) // 10)
    amount = coverage * cv2.resize(grain, coverage.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return convert_pixels(pixels * np.exp(-amount.clip(min=0)[..., None] * density), pixels.dtype)


def add_defocus(
    pixels: np.ndarray, sigma_px: float, coverage: np.ndarray | None = None
) -> np.ndarray:
    """Return (height, width, channels) `pixels` with a Gaussian blur, under any `coverage`."""
    blurred = np.atleast_3d(cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), sigma_px))
    if coverage is not None:
        blurred = pixels + coverage[..., None] * (blurred - pixels)
    return convert_pixels(blurred, pixels.dtype)


def convert_pixels(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return `values` in the pixel type `dtype`, rounded and saturated if it is an integer."""
    if dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
