"""Searching the patch grid for bands: rotated rectangles that lie above both their flanks."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

#: Lengths are in patches. A band's core is tested in a rectangle around its centre.
_HALF_LENGTH, _MAX_HALF_WIDTH = 4, 5
#: Each flank is sampled at these distances from the core. The band's edge lies before them.
_FLANK_OFFSETS = (2, 3)
_HALF_SPAN = _MAX_HALF_WIDTH + _FLANK_OFFSETS[-1]
_PADDING = _HALF_SPAN + _HALF_LENGTH
_DIRECTION_COUNT = 12
#: The screening's fixed-point scale. Differences of float32 logarithms then fit 16 bits.
_LEVELS_PER_LOG = 180
#: Of the band's height, between the core's lowest line and the flanks' highest.
_MIN_SCREENED_GAP, _MIN_SCREENED_NARROW_GAP = 0.4, 0.6
#: Of the core. Beyond the image's edge its samples are repetitions.
_MIN_INSIDE_FRACTION = 0.75


class Bands(NamedTuple):
    """Flat indices into the padded patch grid."""

    #: Of shape (rectangles, across, along).
    core: np.ndarray
    #: Of shape (rectangles, 2, across, along).
    flanks: np.ndarray

    def select(self, is_selected: np.ndarray) -> Bands:
        return Bands(self.core[is_selected], self.flanks[is_selected])

    def compute_percentiles(self, values: np.ndarray, percentile: int) -> tuple[np.ndarray, ...]:
        """Return, per rectangle, the percentile of `values` in the core and in both flanks."""
        return tuple(
            compute_percentiles(values.take(indices), indices.ndim - 1, (percentile,))[0]
            for indices in self
        )


def find_bands(background: np.ndarray, min_step: float) -> Iterator[Bands]:
    """Yield the candidate rectangles, grouped by width. Each reaches nine patches from its centre.

    Args:
        background: A natural logarithm per patch, padded by `pad_grid`.
        min_step: The height over the flanks from which a band must be found.
    """
    is_inside = np.zeros(background.shape, bool)
    crop_grid(is_inside)[:] = True
    # In the flattened arrays, every offset in the plane is one integer.
    offsets = _get_offsets() @ (background.shape[1], 1)
    candidates = _screen_bands(background, is_inside, offsets, min_step)
    for half_width, (origins, directions) in enumerate(candidates):
        core, flanks = _split_offsets(offsets, half_width)
        bands = Bands(
            origins[:, None, None] + core[directions],
            origins[:, None, None, None] + flanks[directions],
        )
        bands = bands.select(is_inside.take(bands.core).mean(axis=(1, 2)) > _MIN_INSIDE_FRACTION)
        if len(bands.core):
            yield bands


def compute_percentiles(
    values: np.ndarray, axis_count: int, percentiles: tuple[int, ...]
) -> list[np.ndarray]:
    """Return the nearest-rank percentiles over the last `axis_count` axes."""
    ordered = np.sort(values.reshape(*values.shape[:-axis_count], -1))
    return [ordered[..., ordered.shape[-1] * percentile // 100] for percentile in percentiles]


def crop_grid(padded: np.ndarray) -> np.ndarray:
    return padded[_PADDING:-_PADDING, _PADDING:-_PADDING]


def pad_grid(values: np.ndarray) -> np.ndarray:
    return np.pad(values, _PADDING, "edge")


@cache
def _get_offsets() -> np.ndarray:
    """Return (directions, across, along, 2) row and column offsets of the rotated rectangles."""
    angles = np.linspace(0, np.pi, _DIRECTION_COUNT, endpoint=False)[:, None, None]
    across, along = np.ogrid[-_HALF_SPAN : _HALF_SPAN + 1, -_HALF_LENGTH : _HALF_LENGTH + 1]
    cos, sin = np.cos(angles), np.sin(angles)
    offsets = np.stack([across * cos + along * sin, along * cos - across * sin], axis=-1)
    return np.rint(offsets).astype(int)


def _split_offsets(offsets: np.ndarray, half_width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the core's (directions, across, along) and flanks' (directions, 2, across, along)."""
    distances = half_width + np.array(_FLANK_OFFSETS)
    core = offsets[:, _HALF_SPAN - half_width : _HALF_SPAN + half_width + 1]
    return core, offsets[:, _HALF_SPAN + np.outer((-1, 1), distances)]


def _screen_bands(
    background: np.ndarray, is_inside: np.ndarray, offsets: np.ndarray, min_step: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, per half width, the flat indices and directions of the rectangles worth verifying.

    Each line of a rectangle is represented by the median of three samples, so all positions can
    be tested with a few operations on shifted arrays.
    """
    levels = (background.ravel() * _LEVELS_PER_LOG).astype(np.int16)
    min_gap = int(_MIN_SCREENED_GAP * min_step * _LEVELS_PER_LOG)
    along_margin = _HALF_LENGTH * (background.shape[1] + 1)
    across_margin = _HALF_SPAN * (background.shape[1] + 1)
    matches: list[list[np.ndarray]] = [[] for _ in range(_MAX_HALF_WIDTH + 1)]
    for rectangle in offsets.tolist():
        first, middle, last = _shift_array(levels, rectangle[_HALF_SPAN][1::3], along_margin)
        lower, upper = np.minimum(first, last), np.maximum(first, last)
        lines = _shift_array(
            np.maximum(lower, np.minimum(upper, middle)),
            [line[_HALF_LENGTH] for line in rectangle],
            across_margin,
        )
        # The narrowest core has only one line, all of whose samples must be high.
        core_low = _shift_array(np.minimum(lower, middle), [0], across_margin)[0]
        core_high = lines[_HALF_SPAN]
        for half_width, found in enumerate(matches):
            if half_width:
                pair = lines[_HALF_SPAN - half_width], lines[_HALF_SPAN + half_width]
                core_low = np.minimum(np.minimum(*pair), core_low if half_width > 1 else core_high)
                core_high = np.maximum(np.maximum(*pair), core_high)
            distance = half_width + _FLANK_OFFSETS[0]
            flanks = lines[_HALF_SPAN - distance], lines[_HALF_SPAN + distance]
            gap = core_low - np.maximum(*flanks)
            (indices,) = (gap > min_gap).nonzero()
            if len(indices):
                outer = lines[_HALF_SPAN - distance - 1], lines[_HALF_SPAN + distance + 1]
                samples = np.array([line[indices] for line in (*flanks, *outer)])
                fraction = _MIN_SCREENED_GAP if half_width else _MIN_SCREENED_NARROW_GAP
                extent = core_high[indices] - samples.min(axis=0)
                indices = indices[core_low[indices] - samples.max(axis=0) > fraction * extent]
                indices += along_margin + across_margin
                indices = indices[is_inside.take(indices)]
            found.append(indices)
    return [
        (np.concatenate(found), np.repeat(np.arange(len(found)), list(map(len, found))))
        for found in matches
    ]


def _shift_array(values: np.ndarray, offsets: Iterable[int], margin: int) -> list[np.ndarray]:
    """Return a view of `values` per offset, each without `margin` elements at both ends."""
    return [values[margin + offset : len(values) - margin + offset] for offset in offsets]
