"""Intensities as methods see them: background near 0, a typical cell near 1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import cv2
import numpy as np

from somapoint.images.image import Box
from somapoint.images.local_statistics import (
    PATCH_PX,
    LocalStatistics,
    compute_local_statistics,
    interpolate_patches,
)
from somapoint.images.resampling import Resampled
from somapoint.images.white_point import compute_white
from somapoint.serialization import Key, decode_record, encode_record

LOCAL_NORMALISATION = "local"
#: A wide area below this fraction of white, or below this integer level, is unscanned.
_BLACK_FRACTION, _MAX_JPEG_BLACK = 0.02, 5
#: Added before the logarithm, which would otherwise amplify noise in black.
_MIN_TRANSMISSION = 1 / 32
SCALED_RANGE = (-2.0, 6.0)
_MIN_GREY_LEVELS, _MIN_FLOAT_CONTRAST = 8, 1e-12
#: Below the background there is only noise, or glass, whose depth must not matter.
MIN_FLUORESCENCE = -0.5
#: Format 1 measured noise after a 3 x 3 mean. This is that over `LocalStatistics.noise`.
_FORMAT_1_NOISE_UNIT = 0.21
#: In usual spreads: where an area begins to count as packed with cells, and where it fully does.
_PACKED_SPREAD_RANGE = (3, 6)
#: The same for the peak over the background, which tells cells from a denoised background.
_PACKED_MODULATION_RANGE = (0.15, 0.3)
#: A neighbour must be over ten times as bright as a typical cell before it affects the contrast.
MIN_PEAK_FRACTION = 0.1


@dataclass(frozen=True)
class Brightfield:
    """Dark cells on a light ground: optical density against white."""

    #: Recorded with results.
    normalisation: ClassVar[str] = "white point"

    #: Natural-log optical density of the tissue between the clicked cells, per channel.
    background_density: Annotated[tuple[float, ...], Key("background_density")]
    #: What a clicked cell adds to that.
    cell_density: Annotated[float, Key("cell_density")]

    def scale_pixels(self, pixels: np.ndarray, white: np.ndarray) -> np.ndarray:
        """Return scaled (channels, height, width) pixels. `white` broadcasts to each channel."""
        scaled = compute_optical_density(pixels, white)
        scaled -= _per_channel(self.background_density)
        scaled /= self.cell_density
        return scaled.clip(*SCALED_RANGE, out=scaled)


@dataclass(frozen=True)
class Fluorescence:
    """Bright cells on a dark ground: height above the local background, over a local contrast.

    Each tuple has a value per channel. The contrast is the largest of the bounds that they give.
    """

    normalisation: ClassVar[str] = LOCAL_NORMALISATION

    #: A typical cell's height in units of the background's spread, which holds at any exposure.
    spread_ratio: Annotated[tuple[float, ...], Key("spread_ratio")]
    #: The minimum, in units of the pixel noise. It keeps glass from being amplified.
    noise_ratio: Annotated[tuple[float, ...], Key("noise_ratio")]
    #: The minimum, as a fraction of the nearby peak. It acts where there is almost no noise.
    peak_fraction: Annotated[tuple[float, ...], Key("peak_fraction")]
    #: The usual spread over the pixel noise. Far above it, the spread is that of packed cells.
    spread_per_noise: Annotated[tuple[float, ...], Key("spread_per_noise")] = (0.5,)
    #: Smoothing lowers the spread, but not the cells. In images of `stored_dtype`, the contrast
    #: stays above the lower of this fraction of the background and this level.
    floor_fraction: Annotated[tuple[float, ...], Key("floor_fraction")] = (0.0,)
    floor_level: Annotated[tuple[float, ...], Key("floor_level")] = (0.0,)
    #: In a model migrated from format 1: a typical cell's height in images of `stored_dtype`.
    stored_contrast: Annotated[tuple[float, ...], Key("stored_contrast")] = (0.0,)
    stored_dtype: Annotated[str | None, Key("stored_dtype")] = None

    def compute_contrast(self, statistics: LocalStatistics, dtype: np.dtype) -> np.ndarray:
        """Return the height that scales to 1, in the shape of the `statistics`."""
        peak_fraction = _per_channel(self.peak_fraction)
        if dtype.name == self.stored_dtype and any(self.stored_contrast):
            peak_fraction = np.minimum(peak_fraction, MIN_PEAK_FRACTION)
        by_background = np.maximum(
            statistics.spread * _per_channel(self.spread_ratio),
            statistics.noise * _per_channel(self.noise_ratio),
        )
        # Where no background shows, the cells themselves set the contrast.
        packing = self._estimate_packing(statistics)
        by_cells = np.minimum(by_background, statistics.peak)
        contrast = by_background ** (1 - packing) * by_cells**packing
        contrast = np.maximum(contrast, statistics.peak * peak_fraction)
        if dtype.name == self.stored_dtype:
            floor = statistics.background * _per_channel(self.floor_fraction)
            contrast = np.maximum(contrast, floor.clip(max=_per_channel(self.floor_level)))
        return contrast.clip(min=self.get_min_contrast(dtype))

    def _estimate_packing(self, statistics: LocalStatistics) -> np.ndarray:
        """Return 0 where the spread is the background's, up to 1 where it is that of cells."""
        usual_spread = statistics.noise * _per_channel(self.spread_per_noise)
        excess = statistics.spread / usual_spread.clip(min=_MIN_FLOAT_CONTRAST)
        modulation = statistics.peak / statistics.background.clip(min=_MIN_FLOAT_CONTRAST)
        packing = np.interp(excess, _PACKED_SPREAD_RANGE, (0, 1)).astype(np.float32)
        packing *= np.interp(modulation, _PACKED_MODULATION_RANGE, (0, 1))
        return packing

    def get_min_contrast(self, dtype: np.dtype) -> np.ndarray:
        resolvable = _per_channel((get_resolvable_contrast(dtype),) * len(self.spread_ratio))
        if dtype.name == self.stored_dtype:
            return np.maximum(_per_channel(self.stored_contrast), resolvable)
        return resolvable


def get_resolvable_contrast(dtype: np.dtype) -> float:
    """Return the smallest contrast that is not merely the rounding of this pixel type."""
    return _MIN_FLOAT_CONTRAST if dtype.kind == "f" else _MIN_GREY_LEVELS


Scaling = Brightfield | Fluorescence
_STORED_KINDS: dict[str, type[Scaling]] = {
    "brightfield": Brightfield,
    "local_fluorescence": Fluorescence,
}


def encode_scaling(scaling: Scaling) -> dict[str, Any]:
    kind = next(kind for kind, kind_type in _STORED_KINDS.items() if isinstance(scaling, kind_type))
    return encode_record(scaling) | {"kind": kind}


def decode_scaling(stored: dict[str, Any]) -> Scaling:
    parameters = dict(stored)
    if (kind := parameters.pop("kind")) == "fluorescence":
        return _migrate_fluorescence(parameters)
    return decode_record(_STORED_KINDS[kind], parameters)


def _migrate_fluorescence(stored: dict[str, Any]) -> Fluorescence:
    """Format 1 scaled each image as a whole. Its unit of noise is about one spread."""
    contrasts = stored["typical_contrast"]
    migrated = {
        "spread_ratio": stored["noise_ratio_floor"],
        "noise_ratio": [_FORMAT_1_NOISE_UNIT * ratio for ratio in stored["noise_ratio_floor"]],
        # In another pixel type the stored contrast means nothing, and nearby cells stand in for it.
        "peak_fraction": [1.0] * len(contrasts),
        "stored_contrast": contrasts,
        "stored_dtype": stored["dtype"],
    }
    return decode_record(Fluorescence, migrated)


class Scaled(ABC):
    """Pixels at the working resolution and intensity. Outside `box` they are 0."""

    box: Box
    channels: int

    def read(self, box: Box) -> np.ndarray:
        """(channels, height, width) float32 pixels."""
        inside = box.clipped(self.box)
        pixels = np.zeros((self.channels, *box.shape), np.float32)
        self._fill(pixels[:, *inside.within(box).slices], inside)
        return pixels

    @abstractmethod
    def _fill(self, target: np.ndarray, inside: Box) -> None: ...


class ScaledArray(Scaled):
    """(channels, height, width) pixels that are scaled already."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels, self.channels = pixels, len(pixels)
        self.box = Box(0, 0, pixels.shape[2], pixels.shape[1])

    def _fill(self, target: np.ndarray, inside: Box) -> None:
        target[:] = self._pixels[:, *inside.slices]


class ScaledImage(Scaled):
    """An image on the working grid, with its intensities scaled."""

    def __init__(self, view: Resampled) -> None:
        self.view, self.box, self.channels = view, view.box, view.channels


class FluorescenceImage(ScaledImage):
    def __init__(self, view: Resampled, scaling: Fluorescence) -> None:
        super().__init__(view)
        self.scaling = scaling

    def _fill(self, target: np.ndarray, inside: Box) -> None:
        if not target.size:
            return
        grid = Box.around(inside, PATCH_PX).grown(1)
        statistics = compute_local_statistics(self.view, grid)
        contrasts = self.scaling.compute_contrast(statistics, self.view.image.dtype)
        planes = zip(self.view.read(inside), statistics.background, contrasts, target, strict=True)
        for pixels, background, contrast, scaled in planes:
            np.subtract(pixels, interpolate_patches(background, grid, inside), out=scaled)
            scaled /= interpolate_patches(contrast, grid, inside)
            scaled.clip(MIN_FLUORESCENCE, SCALED_RANGE[1], out=scaled)


class BrightfieldImage(ScaledImage):
    def __init__(self, view: Resampled, scaling: Brightfield, reach_px: int) -> None:
        super().__init__(view)
        self.scaling, self._reach_px = scaling, reach_px

    def _fill(self, target: np.ndarray, inside: Box) -> None:
        if not target.size:
            return
        white, pixels = compute_white(self.view, inside), self.view.read(inside)
        if self.view.image.dtype == np.uint8 and not self.view.interpolates and not white.ndim:
            levels = np.broadcast_to(np.arange(256, dtype=np.float32), (self.channels, 1, 256))
            tables = self.scaling.scale_pixels(levels, white)
            for plane, table, scaled in zip(pixels, tables, target, strict=True):
                cv2.LUT(cv2.convertScaleAbs(plane), table, scaled)
        else:
            target[:] = self.scaling.scale_pixels(pixels, white)
        if pixels[0].min() <= self._get_black(white.max()) and self._is_black(inside, white).any():
            target[:, self._find_unscanned(inside)] = 0

    def _get_black(self, white: np.ndarray) -> np.ndarray:
        is_float = self.view.image.dtype.kind == "f"
        return np.maximum(_BLACK_FRACTION * white, 0 if is_float else _MAX_JPEG_BLACK)

    def _is_black(self, box: Box, white: np.ndarray) -> np.ndarray:
        return self.view.read(box).max(axis=0) <= self._get_black(white)

    def _find_unscanned(self, box: Box) -> np.ndarray:
        """Return the black areas wider than any cell, and black strips along the image's edge."""
        side_px, blend_px = 2 * self._reach_px + 1, 2
        context = box.grown(side_px + blend_px)
        inside = context.clipped(self.view.box)
        black = np.ones(context.shape, np.uint8)
        window = inside.within(context).slices
        black[window] = self._is_black(inside, compute_white(self.view, inside))
        wide = cv2.morphologyEx(black, cv2.MORPH_OPEN, np.ones((side_px, side_px), np.uint8))
        scanned = np.zeros_like(wide)
        scanned[window] = 1
        # Resampling and JPEG blend the black into the pixels next to it.
        wide = cv2.dilate(
            cv2.bitwise_and(wide, scanned), np.ones((2 * blend_px + 1,) * 2, np.uint8)
        )
        return wide[box.within(context).slices] > 0


def compute_optical_density(pixels: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Return the natural logarithm of `white` over each pixel."""
    transmitted = np.maximum(pixels, 0)
    transmitted *= 1 / white
    transmitted += np.float32(_MIN_TRANSMISSION)
    return np.negative(np.log(transmitted, out=transmitted), out=transmitted)


def _per_channel(values: tuple[float, ...] | np.ndarray) -> np.ndarray:
    return np.asarray(values, np.float32)[:, None, None]
