"""Making the plan from the clicks and the pixels."""

import math
from collections.abc import Sequence

import numpy as np

from somapoint.errors import InputError
from somapoint.images.image import Box
from somapoint.images.resampling import Resampled
from somapoint.labels.rings import (
    RING_RADII_PX,
    click_spacing,
    inside_and_around,
    measure_radii,
    sample_rings,
    stain_direction,
)
from somapoint.training.marked_image import MarkedImage
from somapoint.training.plan import Plan, is_grey, working_downsample
from somapoint.training.scaling_fit import fit_brightfield, fit_fluorescence

_MEASURED_CLICKS = 600
_DOWNSAMPLES = (1, 2, 3, 4, 6, 8, 12, 16)
#: The radius that the smallest fifth of the cells must keep; with less, they get lost.
_SMALL_RADIUS_PX = 5.0
_TINY_RADIUS_PX = 3.2


def measure_plan(images: Sequence[MarkedImage]) -> Plan:
    """The same images always give the same plan."""
    channels, pixel_size_um = _common_channels(images), _common_pixel_size_um(images)
    counts = [len(marked.clicks_xy) for marked in images]
    chosen = np.unique(np.linspace(0, sum(counts) - 1, _MEASURED_CLICKS).astype(int))
    owners = np.repeat(np.arange(len(images)), counts)[chosen]
    clicks_xy = np.concatenate([marked.clicks_xy for marked in images])[chosen]
    rings, spacing_px, areas_px2 = _rings_round_clicks(images, channels, chosen, owners)
    dark_cells = _cells_are_dark(rings, spacing_px, images[0].image.dtype)
    radii_px = _radii_px(rings, spacing_px, dark_cells)
    if areas_px2 is not None:
        radii_px = np.sqrt(areas_px2 / np.pi)

    sizes_um = np.array([marked.image.pixel_size_um or 1 for marked in images])
    common_radii_px = radii_px * sizes_um[owners] / (pixel_size_um or 1)
    small_px, typical_px, large_px = np.percentile(common_radii_px, [20, 50, 95])
    downsample = _downsample(small_px, large_px)
    working_pixel_um = pixel_size_um and pixel_size_um * downsample

    views = [
        Resampled(
            marked.image,
            working_downsample(working_pixel_um, size_um) if working_pixel_um else downsample,
            channels,
        )
        for marked, size_um in zip(images, sizes_um, strict=True)
    ]
    fit_scaling = fit_brightfield if dark_cells else fit_fluorescence
    scaling, scaled_rings = fit_scaling(views, owners, clicks_xy, rings, radii_px)
    return Plan(
        channels=channels,
        working_pixel_um=working_pixel_um,
        downsample=downsample,
        radius_px=round(float(typical_px / downsample), 2),
        reach_px=16 * max(2, math.ceil(2 * large_px / downsample / 16)),
        scaling=scaling,
        stain_weights=tuple(stain_direction(*inside_and_around(scaled_rings, radii_px)).tolist()),
    )


def _downsample(small_radius_px: float, large_radius_px: float) -> float:
    # Very large cells must fit the network's field of view, even at some cost to the smallest.
    coarsest = max(small_radius_px / _SMALL_RADIUS_PX, large_radius_px / 24)
    # Enlarging costs four times the work, so it waits until the cells are really tiny.
    if coarsest < _TINY_RADIUS_PX / _SMALL_RADIUS_PX:
        return 0.5
    return float(max(d for d in _DOWNSAMPLES if d <= max(coarsest, 1)))


def _common_channels(images: Sequence[MarkedImage]) -> int:
    first = min((marked.image for marked in images), key=lambda image: image.channels)
    for image in (marked.image for marked in images):
        if image.channels != first.channels and not (first.channels == 1 and is_grey(image)):
            raise InputError(
                image.name,
                f"has {image.channels} channels, but {first.name} has {first.channels}",
                "Choose the same channels in all with --channels, or train one model for each kind "
                "of image",
            )
    return first.channels


def _common_pixel_size_um(images: Sequence[MarkedImage]) -> float | None:
    known = sorted(m.image.pixel_size_um for m in images if m.image.pixel_size_um)
    for marked in images:
        if known and not marked.image.pixel_size_um:
            raise InputError(
                marked.image.name,
                "has no pixel size, though other training images have one",
                "Give the µm per pixel of all images with --pixel-size",
            )
    return known[len(known) // 2] if known else None


def _rings_round_clicks(
    images: Sequence[MarkedImage], channels: int, chosen: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the rings, spacing and, with masks, true area of the clicks with these indices."""
    counts = [len(marked.clicks_xy) for marked in images]
    rings, spacing_px, areas_px2 = [], [], []
    for owner in np.unique(owners):
        marked = images[owner]
        indices = chosen[owners == owner] - sum(counts[:owner])
        clicks_xy = marked.clicks_xy[indices]
        spacing_px.append(click_spacing(marked.clicks_xy)[indices])
        view = Resampled(marked.image, 1, channels)
        # Clicks that lie close together share one read.
        _, groups = np.unique(clicks_xy // 1024, axis=0, return_inverse=True)
        values = np.empty((len(indices), 0))
        for group in range(groups.max() + 1):
            near_xy = clicks_xy[groups == group]
            box = Box.around((*near_xy.min(axis=0), *near_xy.max(axis=0)))
            box = box.grown(int(RING_RADII_PX[-1]) + 1).clipped(view.box)
            found = sample_rings(view.read(box), near_xy - box[:2])
            if group == 0:
                values = np.empty((len(indices), *found.shape[1:]), np.float32)
            values[groups == group] = found
        rings.append(values)
        if marked.mask is not None:
            columns, rows = clicks_xy.astype(int).T
            areas_px2.append(np.bincount(marked.mask.ravel())[marked.mask[rows, columns]])
    true_areas_px2 = np.concatenate(areas_px2) if areas_px2 else None
    return np.concatenate(rings), np.concatenate(spacing_px), true_areas_px2


def _cells_are_dark(rings: np.ndarray, spacing_px: np.ndarray, dtype: np.dtype) -> bool:
    # Bright 8-bit colour is brightfield, even if every click is on a pale nucleus.
    if rings.shape[-1] == 3 and dtype == np.uint8 and np.median(rings, axis=(0, 1, 2)).min() > 90:
        return True
    grey = (rings / (rings.std(axis=(0, 1, 2)) + 1e-12)).mean(axis=-1)
    bright, dark = (np.median(measure_radii(sign * grey, spacing_px)[1]) for sign in (1, -1))
    return bool(dark > bright)


def _radii_px(rings: np.ndarray, spacing_px: np.ndarray, dark_cells: bool) -> np.ndarray:
    """First on the plain sum of the channels, then on the mixture that shows the cells best."""
    values = rings / (rings.std(axis=(0, 1, 2)) + 1e-12)
    values = values - np.median(values, axis=(1, 2), keepdims=True)
    rough_px, _ = measure_radii(values.sum(axis=-1) * (-1 if dark_cells else 1), spacing_px)
    weights = stain_direction(*inside_and_around(values, rough_px))
    return measure_radii(values @ weights, spacing_px)[0]
