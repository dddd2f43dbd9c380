"""Telling classes of cells apart, whichever method has outlined them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from somapoint.cells.measurements import with_shapes
from somapoint.cells.table import CLASS_PROBABILITY, Cells
from somapoint.images.image import Box
from somapoint.images.scaling import Scaled, ScaledArray
from somapoint.labels.rings import sample_rings
from somapoint.labels.sample import Sample

if TYPE_CHECKING:
    import xgboost

#: In typical radii: from the nucleolus out to the neighbours.
_RINGS = np.array([0.1, 0.25, 0.45, 0.7, 1.0, 1.4, 2.0, 3.0])
_SHAPES = ("Area px^2", "Max diameter px", "Min diameter px", "Circularity", "Eccentricity")
_CELLS_AT_ONCE = 4000
_ROUNDS = 120
_SETTINGS = {
    "objective": "multi:softprob",
    "max_depth": 4,
    "eta": 0.06,
    "min_child_weight": 0.5,
    "subsample": 0.8,
    "colsample_bytree": 0.6,
    "nthread": 1,
}
#: Each cell is also learned in a weaker and a stronger stain.
_STAIN_GAINS = (1.0, 0.8, 1.25)


@dataclass(frozen=True)
class Classifier:
    """Boosted trees on each cell's shape and on rings of pixels round its centroid."""

    names: tuple[str, ...]
    #: In xgboost's JSON.
    trees: bytes

    @classmethod
    def fit(
        cls, samples: Sequence[Sample], names: Sequence[str], radius_px: float, seed: int
    ) -> Classifier:
        """From the labels of the clicks that have one of these classes."""
        import xgboost  # Slow to import, and a model of one class does without it.

        from somapoint.cells.outlines import trace_outlines

        rows: list[np.ndarray] = []
        targets: list[int] = []
        for sample in samples:
            cells, ids = trace_outlines(sample.labels, np.ones(len(sample.clicks_xy)))
            own = sample.click_classes[ids - 1]
            named = np.isin(own, names)
            for gain in _STAIN_GAINS if named.any() else ():
                pixels = ScaledArray(np.float32(gain) * sample.pixels)
                rows.append(_features(cells.select(named), pixels, radius_px))
                targets += map(names.index, own[named])
        table = xgboost.DMatrix(np.concatenate(rows), targets, nthread=1)
        settings = _SETTINGS | {"num_class": len(names), "seed": seed}
        return cls(tuple(names), bytes(xgboost.train(settings, table, _ROUNDS).save_raw("json")))

    @cached_property
    def booster(self) -> xgboost.Booster:
        import xgboost

        return xgboost.Booster({"nthread": 1}, model_file=bytearray(self.trees))

    def classified(
        self, cells: Cells, pixels: Scaled, radius_px: float, downsample: float
    ) -> Cells:
        """`cells` lie near each other, in pixels `downsample` times finer than `pixels`."""
        chances = np.empty((0, len(self.names)))
        if len(cells):
            working = replace(cells, vertices_xy=cells.vertices_xy / downsample)
            chances = self.booster.inplace_predict(_features(working, pixels, radius_px))
        classes = np.array(self.names)[chances.argmax(axis=1)]
        return replace(cells, classes=classes).with_measurements(
            {CLASS_PROBABILITY: chances.max(axis=1).astype(float)}
        )


def learnable_classes(samples: Sequence[Sample], least_clicks: int) -> list[str]:
    """The most clicked first."""
    clicks = Counter(name for sample in samples for name in sample.click_classes.tolist())
    return [name for name, count in clicks.most_common() if name and count >= least_clicks]


def _features(cells: Cells, pixels: Scaled, radius_px: float) -> np.ndarray:
    centroids_xy, radii_px = cells.centroids_xy, _RINGS * radius_px
    box = Box.around((*centroids_xy.min(axis=0), *centroids_xy.max(axis=0)))
    box = box.grown(int(radii_px[-1]) + 2)
    planes, shapes = pixels.read(box), with_shapes(cells, None).measurements
    profiles = []
    for some_xy in np.array_split(centroids_xy - box[:2], len(cells) // _CELLS_AT_ONCE + 1):
        rings = sample_rings(planes, some_xy, radii_px)
        means = rings.mean(axis=2)
        # Differences between channels and from the surroundings are hard for trees to find.
        parts = (means, rings.std(axis=2), np.diff(means, axis=2), means[:, :-1] - means[:, -1:])
        profiles.append(np.hstack([part.reshape(len(some_xy), -1) for part in parts]))
    return np.column_stack([np.concatenate(profiles), *(shapes[name] for name in _SHAPES)])
