"""Assembling the patch states of an image's blocks into its tissue map."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from somapoint.cells.artefacts import Artefact, clip_artefacts
from somapoint.cells.tissue_map import TissueMap, polygonise_mask
from somapoint.images.image import Box
from somapoint.images.resampling import Resampled
from somapoint.tissue.states import PatchState


class BlockPatches(NamedTuple):
    #: In patch units.
    grid: Box
    #: A uint8 `PatchState` for each patch of `grid`.
    states: np.ndarray
    #: The x, y, area and confidence of each of the block's cells. Those outside the searched area
    #: are included, because they may share a patch with it.
    cell_rows: np.ndarray


def assemble_tissue_map(
    blocks: Iterable[BlockPatches],
    view: Resampled,
    working_patch_px: int,
    area: shapely.Geometry,
    min_confidence: float,
) -> TissueMap:
    """Return the map of `area`. A patch with a cell of at least `min_confidence` is tissue."""
    patch_px = working_patch_px * view.downsample
    grid = Box(0, 0, 0, 0) if area.is_empty else Box.around(area.bounds, patch_px)
    grid = grid.clipped(Box.around(view.image.box, patch_px))
    states, origin_xy = np.zeros(grid.shape, np.uint8), (grid.left, grid.top)
    tissue_map = TissueMap(patch_px, origin_xy, np.zeros(grid.shape, bool))
    working_grid = Box.around(view.box, working_patch_px)
    for block in blocks:
        shared = block.grid.clipped(grid).clipped(working_grid)
        if all(shared.shape):
            states[shared.within(grid).slices] = block.states[shared.within(block.grid).slices]
        cell_rows = block.cell_rows[block.cell_rows[:, 3] >= min_confidence]
        tissue_map.mark_cells(cell_rows[:, :2], cell_rows[:, 2])
    # The working image is rounded down, so the image may end in a further column or row of patches.
    if grid.left < working_grid.right < grid.right:
        states[:, -1] = states[:, -2]
    if grid.top < working_grid.bottom < grid.bottom:
        states[-1] = states[-2]
    tissue_map.mask[states != PatchState.GLASS] = True
    artefacts = [
        Artefact(_get_cause(state), polygonise_mask(mask, origin_xy, patch_px))
        for state in PatchState
        if state > PatchState.TISSUE and (mask := states == state.value).any()
    ]
    return replace(tissue_map, artefacts=clip_artefacts(artefacts, area))


def _get_cause(state: PatchState) -> str:
    return state.name.replace("_", " ").capitalize()
