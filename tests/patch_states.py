"""A stand-in for the tissue classifier, so that tests of the tables know every area exactly."""

import numpy as np
import shapely

import toys
from somapoint.detection import tiled
from somapoint.images.image import Box
from somapoint.tissue.states import PatchState

SIDE_PX, PATCH_PX = 512, 16
TISSUE = shapely.box(32, 32, 416, 480)
FOLD, BLUR = shapely.box(96, 96, 224, 192), shapely.box(288, 320, 384, 448)
LAYOUT = ((TISSUE, PatchState.TISSUE), (FOLD, PatchState.FOLD), (BLUR, PatchState.OUT_OF_FOCUS))
#: It makes tissue of the patch from x 464 to 480 and y 256 to 272.
CELL_ON_GLASS_XY = (474, 264)
_CANDIDATES_XY = toys.scattered(SIDE_PX, seed=40)
_IS_USED = shapely.contains_xy(TISSUE.buffer(-8), _CANDIDATES_XY)
CENTRES_XY = np.vstack([_CANDIDATES_XY[_IS_USED], CELL_ON_GLASS_XY])
PIXELS = toys.fluorescence(SIDE_PX, CENTRES_XY)
#: The artefacts included.
TISSUE_PX2 = TISSUE.area + PATCH_PX**2


def count_cells(*left_out, within=None):
    """Return the number of drawn cells outside the `left_out` geometries."""
    area = (within or shapely.box(0, 0, SIDE_PX, SIDE_PX)) - shapely.union_all(left_out)
    return int(shapely.contains_xy(area, CENTRES_XY).sum())


def install_classifier(monkeypatch, layout=LAYOUT):
    """Give each patch the state of the last (geometry, state) of `layout` that has its centre."""

    class LayoutClassifier:
        patch_px = PATCH_PX

        def __init__(self, scaled, reference, radius_px):
            self._step_px = PATCH_PX * scaled.view.downsample

        def classify_patches(self, box):
            grid = Box.around(box, PATCH_PX)
            ys, xs = (np.mgrid[grid.slices] + 0.5) * self._step_px
            states = np.zeros(grid.shape, np.uint8)
            for geometry, state in layout:
                states[shapely.contains_xy(geometry, xs, ys)] = state
            return grid, states

    monkeypatch.setattr(tiled, "TissueClassifier", LayoutClassifier)
