"""Reducing raw working pixels to a few values per patch. All later steps read only these."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from somapoint.images.filters import filter_min
from somapoint.images.image import Box
from somapoint.images.resampling import Resampled

PATCH_PX = 16
#: The spacing of the sampled rows, for noise, and of the sampled pixels, for colour.
_STRIDE_PX = 8
#: The sum of the squared weights of the five-point Laplacian.
_LAPLACIAN_GAIN = 20
_NO_STEP = 2.0**100
#: Of a pixel's value. A smaller difference is a rounding error, not a quantisation step.
_FLOAT_ROUNDING = 1e-6


class PatchStatistics(NamedTuple):
    """Arrays are (rows, columns) float32, in the image's units or their square.

    They describe the green channel in brightfield, and the sum of the channels in fluorescence.
    """

    mean: np.ndarray
    #: The extremes of the patch's sixteen bins of 4 x 4 px.
    minimum: np.ndarray
    maximum: np.ndarray
    #: By bin size in px (1, 2, 4, 8 and 16), the mean squared detail of the binned image. It is
    #: scaled so that white noise gives its variance at every bin size.
    energy: dict[int, np.ndarray]
    #: The smallest nonzero difference between adjacent pixels nearby. It tells an 8-bit image that
    #: was rescaled to 16 bits from one with 16 significant bits.
    quantisation_step: np.ndarray
    #: In brightfield, the (channels, rows, columns) extremes of four pixels of the patch.
    #: In fluorescence, they have no channels.
    channel_minimum: np.ndarray
    channel_maximum: np.ndarray


def compute_patch_statistics(view: Resampled, grid: Box, is_brightfield: bool) -> PatchStatistics:
    """Return the statistics of the patches in `grid`, all of which must touch the image.

    A value depends on its own patch and on the adjacent ones.
    """
    pixels = view.read(Box(*(PATCH_PX * edge for edge in grid)).clipped(view.box))
    if min(pixels.shape[1:]) < PATCH_PX:
        pixels = np.stack([_pad_to_grid(plane, grid, PATCH_PX) for plane in pixels])
    planes = [pixels[len(pixels) // 2]] if is_brightfield else list(pixels)
    noise, step = _measure_noise(planes, grid, view.image.dtype.kind == "f")
    binned = {2: _pad_to_grid(reduce(np.add, map(_bin_pairs, planes)), grid, PATCH_PX // 2)}
    for bin_px in (4, 8, 16):
        binned[bin_px] = _bin_pairs(binned[bin_px // 2])
    energy = {1: noise}
    for bin_px, plane in binned.items():
        detail = cv2.Laplacian(plane, -1, borderType=cv2.BORDER_REPLICATE)
        energy[bin_px] = _bin_to_grid(np.square(detail, out=detail), grid)
        energy[bin_px] *= bin_px**2 / _LAPLACIAN_GAIN
    samples = np.empty((len(pixels) * is_brightfield, *binned[_STRIDE_PX].shape), np.float32)
    for plane, target in zip(pixels, samples, strict=False):
        target[:] = _pad_to_grid(plane[::_STRIDE_PX, ::_STRIDE_PX], grid, PATCH_PX // _STRIDE_PX)
    return PatchStatistics(
        binned[16],
        _reduce_to_grid(binned[4], grid, np.minimum),
        _reduce_to_grid(binned[4], grid, np.maximum),
        energy,
        step,
        _reduce_to_grid(samples, grid, np.minimum),
        _reduce_to_grid(samples, grid, np.maximum),
    )


def _measure_noise(
    planes: list[np.ndarray], grid: Box, is_float: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the noise variance and the quantisation step, from the diagonal Haar detail."""
    differences = reduce(np.add, (p[:-1:_STRIDE_PX] - p[1::_STRIDE_PX] for p in planes))
    detail = np.abs(differences[:, :-1:2] - differences[:, 1::2])
    if is_float:
        detail *= detail > _FLOAT_ROUNDING * sum(np.abs(p[:-1:_STRIDE_PX, :-1:2]) for p in planes)
    detail = _pad_to_grid(detail, grid, PATCH_PX // _STRIDE_PX, PATCH_PX // 2)
    variance = _bin_to_grid(np.square(detail), grid) / 4
    detail += cv2.threshold(detail, 0, _NO_STEP, cv2.THRESH_BINARY_INV)[1]
    step = filter_min(_reduce_to_grid(detail, grid, np.minimum), 1)
    return variance, np.where(step < _NO_STEP, step, 0).clip(min=0 if is_float else 1)


def _bin_pairs(plane: np.ndarray) -> np.ndarray:
    rows, columns = (side // 2 for side in plane.shape)
    even = plane[: 2 * rows, : 2 * columns]
    return cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA)


def _bin_to_grid(plane: np.ndarray, grid: Box) -> np.ndarray:
    # OpenCV's kernel for 2 x 2 bins is several times faster than its general one.
    while plane.shape[0] > grid.shape[0]:
        plane = _bin_pairs(plane)
    return cv2.resize(plane, grid.shape[::-1], interpolation=cv2.INTER_AREA)


def _reduce_to_grid(
    values: np.ndarray, grid: Box, combine: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    while values.shape[-2] > grid.shape[0]:
        values = combine(values[..., 0::2, :], values[..., 1::2, :])
    while values.shape[-1] > grid.shape[1]:
        values = combine(values[..., 0::2], values[..., 1::2])
    return values


def _pad_to_grid(
    plane: np.ndarray, grid: Box, rows_per_patch: int, columns_per_patch: int | None = None
) -> np.ndarray:
    """Complete the patches that the image's right and bottom edges cut, by reflection."""
    bottom = grid.shape[0] * rows_per_patch - plane.shape[0]
    right = grid.shape[1] * (columns_per_patch or rows_per_patch) - plane.shape[1]
    if not bottom and not right:
        return plane
    return cv2.copyMakeBorder(plane, 0, bottom, 0, right, cv2.BORDER_REFLECT)
