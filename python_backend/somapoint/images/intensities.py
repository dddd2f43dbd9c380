"""The mean and spread of each cell's pixels, under the names that QuPath shows."""

from collections.abc import Sequence

import numpy as np

from somapoint.cells.raster import label_runs

#: Ruifrok and Johnston's vectors, which are QuPath's defaults for H-DAB.
_STAINS = {"Hematoxylin": (0.65, 0.70, 0.29), "DAB": (0.27, 0.57, 0.78)}


def channel_intensities(
    labels: np.ndarray, count: int, planes: np.ndarray, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """`labels` number the cells from 1 to `count`. One that covers no pixel has no value."""
    under = _PixelsUnder(labels, count, planes)
    return under.columns(names, under.values)


def stain_intensities(
    labels: np.ndarray, count: int, rgb: np.ndarray, white: np.ndarray
) -> dict[str, np.ndarray]:
    """Optical densities by colour deconvolution, with what neither stain explains left out."""
    stains = np.array([*_STAINS.values(), np.cross(_STAINS["Hematoxylin"], _STAINS["DAB"])])
    unmixing = np.linalg.inv(stains / np.linalg.norm(stains, axis=1, keepdims=True)).T[:2]
    under = _PixelsUnder(labels, count, rgb)
    white = white[labels > 0] if white.ndim else white
    densities = np.maximum(-np.log10(np.maximum(under.values, 1) / white), 0)
    return under.columns(list(_STAINS), np.einsum("sc,cp->sp", np.float32(unmixing), densities))


class _PixelsUnder:
    def __init__(self, labels: np.ndarray, count: int, planes: np.ndarray) -> None:
        runs = label_runs(labels)
        self._owners, self._lengths = labels.ravel()[runs[:, 0]] - 1, runs[:, 1] - runs[:, 0]
        self._count, in_a_cell = count, labels > 0
        #: (channels, pixels), run after run.
        self.values = np.stack([plane[in_a_cell] for plane in planes])

    def columns(self, names: Sequence[str], values: np.ndarray) -> dict[str, np.ndarray]:
        """The spread divides by n - 1, as QuPath's does."""
        sizes, columns = self._per_cell(self._lengths), {}
        sizes[sizes == 0] = np.nan
        starts = np.cumsum(self._lengths) - self._lengths
        for name, own in zip(names, values.astype(float), strict=True):
            sums, squares = (self._per_cell(np.add.reduceat(v, starts)) for v in (own, own * own))
            scatter = np.maximum(squares - sums * sums / sizes, 0)
            columns[f"{name}: Mean"] = sums / sizes
            columns[f"{name}: Std.Dev."] = np.sqrt(scatter / np.maximum(sizes - 1, 1))
        return columns

    def _per_cell(self, per_run: np.ndarray) -> np.ndarray:
        return np.bincount(self._owners, per_run, self._count).astype(float)
