"""Finding the patches whose own pixels show tissue."""

from typing import NamedTuple

import numpy as np

from somapoint.images.filters import filter_max, filter_mean, filter_min
from somapoint.tissue.ink import compute_density
from somapoint.tissue.patch_statistics import PatchStatistics

#: Coarse over fine energy. Camera noise has 1.
_MIN_TEXTURE_RATIO = 2.0
#: Of the level. The JPEG artefacts and the fixed-pattern noise of glass stay below it.
_MIN_TEXTURE_CONTRAST = 0.003
_MIN_TEXTURE_STEPS = 0.2
_MIN_NOISE_STEPS, _MAX_BLOCK_CONTRAST = 0.1, 0.025
_MIN_OBJECT_RATIO = 12.0
_MIN_OBJECT_STEPS = 5
#: Noise over level. A camera's offset has far less noise; photon counts have more.
_MIN_SHOT_NOISE = 0.08
_MIN_AUTOFLUORESCENCE_STEPS = 5.5
#: Of the reference's background level. It allows for dimmer sections at half the exposure.
_MIN_LEVEL_FRACTION = 0.22
_MAX_LEVEL_BIAS = 1.2
#: Maximum over minimum. A patch with more is dominated by a cell.
_MAX_BACKGROUND_CONTRAST = 2.0
_MIN_STAIN_DENSITY = 0.2
#: The range of the channels' densities over the highest. Dust is greyer.
_MIN_STAIN_SATURATION = 0.3


class Evidence(NamedTuple):
    """Boolean arrays. A value depends on the statistics up to three patches away."""

    #: The patch has the texture or the autofluorescence of tissue. Adjacent patches do not count.
    shows_tissue: np.ndarray
    #: The patch shows a cell, or it and most patches around it show tissue.
    is_seed: np.ndarray
    #: The tissue around the patch also shows between its cells.
    is_continuous: np.ndarray


def find_brightfield_evidence(statistics: PatchStatistics) -> Evidence:
    """Tissue has texture in most patches, or stained objects. Dust has neither."""
    is_textured = _find_texture(statistics, statistics.energy[4], statistics.energy[2])
    # Strong JPEG compression removes the noise of glass, and leaves faint blocks in its stead.
    has_noise = statistics.energy[1] > np.square(_MIN_NOISE_STEPS * statistics.quantisation_step)
    is_textured &= has_noise | (statistics.minimum < (1 - _MAX_BLOCK_CONTRAST) * statistics.maximum)
    density = compute_density(statistics.channel_minimum, statistics.channel_maximum)
    highest = density.max(axis=0)
    is_stained = (highest > _MIN_STAIN_DENSITY) & (
        highest - density.min(axis=0) > _MIN_STAIN_SATURATION * highest
    )
    return _combine_evidence(is_textured, is_textured & is_stained, is_textured)


def find_fluorescence_evidence(
    statistics: PatchStatistics, background_level: float, is_enlarged: bool
) -> Evidence:
    """Tissue has texture, or autofluorescence with its shot noise, or bright objects.

    Args:
        background_level: That of the training tissue, or 0 if it is unknown.
        is_enlarged: Whether the working pixels are finer than the image's, which correlates noise.
    """
    energy, step = statistics.energy, statistics.quantisation_step
    noise = energy[4 if is_enlarged else 2]
    is_textured = _find_texture(statistics, (energy[8] + energy[16]) / 8, noise / 4)
    # Noise lowers the minimum, and a cell raises the mean.
    level = np.minimum(
        (statistics.minimum + statistics.mean) / 2, _MAX_LEVEL_BIAS * statistics.minimum
    )
    is_bright = level >= _MIN_LEVEL_FRACTION * background_level
    is_autofluorescent = (
        is_bright
        & (level > _MIN_AUTOFLUORESCENCE_STEPS * step)
        & (energy[1 + is_enlarged] > np.square(_MIN_SHOT_NOISE * level))
    )
    is_object = (
        is_textured
        & (energy[8] > _MIN_OBJECT_RATIO * noise)
        & (statistics.maximum - statistics.minimum > _MIN_OBJECT_STEPS * step)
        & (is_bright | (background_level == 0))
    )
    is_background = statistics.maximum < _MAX_BACKGROUND_CONTRAST * statistics.minimum
    shows_tissue = is_textured | is_autofluorescent
    return _combine_evidence(shows_tissue, is_object, shows_tissue & is_background)


def _find_texture(statistics: PatchStatistics, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Return where `coarse` exceeds the noise `fine`. Both are 16 times a bin's variance."""
    amplitude = np.sqrt(coarse) / 4
    return (
        (coarse > _MIN_TEXTURE_RATIO * fine)
        & (amplitude > _MIN_TEXTURE_CONTRAST * statistics.maximum)
        & (amplitude > _MIN_TEXTURE_STEPS * statistics.quantisation_step)
        # An edge in the adjacent patch also adds to the energy, but not to the range.
        & (amplitude < 2 * (statistics.maximum - statistics.minimum))
    )


def _combine_evidence(
    shows_tissue: np.ndarray, is_object: np.ndarray, shows_background: np.ndarray
) -> Evidence:
    is_majority = filter_mean(shows_tissue, 2) > 0.5
    return Evidence(
        shows_tissue,
        (shows_tissue & filter_max(is_majority, 1)) | is_object,
        filter_min(is_majority, 1) & shows_background & (filter_mean(shows_background, 2) > 0.35),
    )
