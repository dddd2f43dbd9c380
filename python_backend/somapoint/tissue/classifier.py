"""Classifying the patches of an image, on a grid fixed to its origin."""

import numpy as np

from somapoint.images.image import Box
from somapoint.images.scaling import BrightfieldImage, ScaledImage
from somapoint.tissue.evidence import find_brightfield_evidence, find_fluorescence_evidence
from somapoint.tissue.focus import find_out_of_focus
from somapoint.tissue.folds import find_folds
from somapoint.tissue.ink import find_dark_areas
from somapoint.tissue.mask import compute_brightfield_mask, compute_fluorescence_mask
from somapoint.tissue.patch_statistics import PATCH_PX, PatchStatistics, compute_patch_statistics
from somapoint.tissue.reference import TissueReference, get_default_reference
from somapoint.tissue.states import PatchState

#: In patches: the sum of the radii along the longest chain of filters.
_MARGIN = 18
#: No pixel further than this from a patch, along x or y, affects its state.
MAX_DISTANCE_PX = _MARGIN * PATCH_PX


class TissueClassifier:
    """One model on one image. It is thread-safe."""

    patch_px = PATCH_PX

    def __init__(
        self, scaled: ScaledImage, reference: TissueReference | None, radius_px: float
    ) -> None:
        """Take the model's `reference` and the median radius of its cells, in working pixels."""
        self._view, self._is_brightfield = scaled.view, isinstance(scaled, BrightfieldImage)
        self._reference = reference or get_default_reference(self._is_brightfield)
        self._radius_px = radius_px

    def classify_patches(self, box: Box) -> tuple[Box, np.ndarray]:
        """Return the patches that `box` touches, in patch units, and a uint8 `PatchState` each.

        Patches outside the image are glass.
        """
        grid, image_grid = Box.around(box, PATCH_PX), Box.around(self._view.box, PATCH_PX)
        states, inside = np.full(grid.shape, PatchState.GLASS, np.uint8), grid.clipped(image_grid)
        if all(inside.shape):
            context = inside.grown(_MARGIN).clipped(image_grid)
            statistics = compute_patch_statistics(self._view, context, self._is_brightfield)
            context_states = self._compute_states(statistics)
            states[inside.within(grid).slices] = context_states[inside.within(context).slices]
        return grid, states

    def _compute_states(self, statistics: PatchStatistics) -> np.ndarray:
        reference, downsample, dtype = (
            self._reference,
            self._view.downsample,
            self._view.image.dtype,
        )
        if self._is_brightfield:
            evidence = find_brightfield_evidence(statistics)
        else:
            level = reference.background_level if reference.dtype == dtype.name else 0
            evidence = find_fluorescence_evidence(statistics, level, downsample < 1)
        states = np.full(statistics.mean.shape, PatchState.GLASS, np.uint8)
        if not evidence.is_seed.any():
            return states
        is_blurred = find_out_of_focus(
            statistics, evidence.is_seed, reference.edge_variance_px2, self._radius_px, downsample
        )
        is_fold = find_folds(statistics, evidence.shows_tissue, self._is_brightfield)
        if self._is_brightfield:
            dark = find_dark_areas(statistics, evidence.shows_tissue, reference, dtype)
            is_tissue, is_ink = compute_brightfield_mask(statistics, evidence, dark), dark.is_ink
        else:
            is_tissue, is_ink = (
                compute_fluorescence_mask(statistics, evidence),
                np.zeros_like(is_fold),
            )
        states[is_tissue] = PatchState.TISSUE
        states[is_tissue & is_blurred] = PatchState.OUT_OF_FOCUS
        states[is_tissue & is_fold] = PatchState.FOLD
        states[is_tissue & is_ink] = PatchState.INK
        return states
