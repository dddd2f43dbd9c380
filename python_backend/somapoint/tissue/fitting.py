"""Measuring the tissue reference around the clicked cells."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somapoint.images.filters import filter_max
from somapoint.images.image import Box
from somapoint.images.scaling import BrightfieldImage, ScaledImage
from somapoint.tissue.evidence import find_fluorescence_evidence
from somapoint.tissue.focus import measure_edge_variance
from somapoint.tissue.ink import compute_chromaticity, compute_density, estimate_white
from somapoint.tissue.patch_statistics import PATCH_PX, compute_patch_statistics
from somapoint.tissue.reference import TissueReference, get_default_reference

_EDGE_VARIANCE_PERCENTILE = 90
_CHROMATICITY_PERCENTILES = (1, 99)
#: Below this optical density, noise dominates a pixel's colour.
_MIN_STAIN_DENSITY = 0.4
#: Of the patches near clicks. With less continuous tissue, the background counts as black.
_MIN_CONTINUOUS_FRACTION = 0.9


class ClickedRegion(NamedTuple):
    """Positions are in working pixels, and `clicks_xy` are measured from the corner of `box`."""

    scaled: ScaledImage
    box: Box
    clicks_xy: np.ndarray


class _PatchSamples(NamedTuple):
    """The last axis of each array runs over the patches near a region's clicks."""

    is_brightfield: bool
    dtype: str
    edge_variance_px2: np.ndarray
    #: In brightfield, white per channel. In fluorescence, the background.
    level: np.ndarray
    #: In brightfield, the darkest pixel's optical density per channel. In fluorescence, whether
    #: the tissue is continuous.
    signal: np.ndarray


def fit_tissue_reference(regions: Iterable[ClickedRegion]) -> TissueReference | None:
    """Return the properties of the tissue around the clicks, or None if there are no clicks."""
    samples = [_sample_patches(region) for region in regions if len(region.clicks_xy)]
    if not samples:
        return None
    is_brightfield = samples[0].is_brightfield
    dtype = Counter(sample.dtype for sample in samples).most_common(1)[0][0]
    reference = replace(get_default_reference(is_brightfield), dtype=dtype)
    variances_px2 = np.hstack([sample.edge_variance_px2 for sample in samples])
    if (is_measured := np.isfinite(variances_px2).all(axis=0)).any():
        upper_px2 = np.percentile(variances_px2[:, is_measured], _EDGE_VARIANCE_PERCENTILE, axis=1)
        reference = replace(reference, edge_variance_px2=tuple(upper_px2.tolist()))
    levels = np.hstack([sample.level for sample in samples if sample.dtype == dtype])
    level, signal = np.median(levels, axis=-1).tolist(), np.hstack([s.signal for s in samples])
    if not is_brightfield:
        is_continuous = signal.mean() > _MIN_CONTINUOUS_FRACTION
        return replace(reference, background_level=level if is_continuous else 0.0)
    reference = replace(reference, white_level=tuple(level))
    stains = compute_chromaticity(signal[:, signal.max(axis=0) > _MIN_STAIN_DENSITY])
    if not stains.size:
        return reference
    lower, upper = np.percentile(stains, _CHROMATICITY_PERCENTILES, axis=1).tolist()
    return replace(reference, min_chromaticity=tuple(lower), max_chromaticity=tuple(upper))


def _sample_patches(region: ClickedRegion) -> _PatchSamples:
    view, is_brightfield = region.scaled.view, isinstance(region.scaled, BrightfieldImage)
    grid = Box.around(region.box, PATCH_PX)
    statistics = compute_patch_statistics(view, grid, is_brightfield)
    columns, rows = ((region.clicks_xy + region.box[:2]) // PATCH_PX - grid[:2]).astype(int).T
    is_clicked = np.zeros(grid.shape, bool)
    is_clicked[rows, columns] = True
    if is_brightfield:
        level = estimate_white(statistics)
        signal = compute_density(statistics.channel_minimum, level)
    else:
        level = statistics.minimum
        evidence = find_fluorescence_evidence(statistics, 0, view.downsample < 1)
        signal = filter_max(evidence.is_continuous, 2)
    is_near = filter_max(is_clicked, 1)
    arrays = (values[..., is_near] for values in (measure_edge_variance(statistics), level, signal))
    return _PatchSamples(is_brightfield, view.image.dtype.name, *arrays)
