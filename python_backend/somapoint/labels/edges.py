"""Moving each cell's outline onto the edge of its stain, as one smooth ring.

The edge is sought on rays from the centroid, where the stain falls fastest. A level between cell
and surroundings would leak into dark cytoplasm, and cut into a nucleus that has only a dark rim.
"""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, softmax

from somapoint.labels.sample import label_moments, nearest_label

_RAYS = 32
_ANGLES = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
#: The places tried on a ray, from the inner limit of the search to the outer.
_PLACES = np.linspace(-1, 1, 21)
_BAND_RADII, _MIN_BAND_PX = 0.45, 2.5
_MIN_CONTRAST = 0.1
#: In units of a typical edge's steepness: for leaving the old outline, and for a kink.
_MOVE_COST, _KINK_COST = 0.5, 5.0
#: OpenCV's remap takes fewer than 32,767 rows.
_CELLS_AT_ONCE = 4096


def fit_edges(labels: np.ndarray, stain: np.ndarray, radius_px: float) -> np.ndarray:
    """Each outline is smoothed and moved to the best edge near it. No cell enters another."""
    areas_px2, centroids_xy = label_moments(labels, labels.max())
    radii_px = np.sqrt(np.maximum(areas_px2, 4) / np.pi)
    frames = _ellipse_frames(labels, areas_px2, centroids_xy) * radii_px[:, None, None]
    rays = _Rays(labels, stain, radius_px, centroids_xy, frames)
    ids = np.arange(len(radii_px))
    reaches = np.concatenate(
        [
            rays.edges(some, radii_px[some])
            for some in np.array_split(ids, len(ids) // _CELLS_AT_ONCE + 1)
        ]
    )

    nearest, distance_px = nearest_label(labels)
    rows, columns = np.nonzero(distance_px < np.maximum(0.6 * radii_px, 4)[nearest])
    owners = nearest[rows, columns]
    offsets_xy = np.column_stack([columns, rows]) + 0.5 - centroids_xy[owners]
    along, across = np.einsum("nij,nj->in", np.linalg.inv(frames)[owners], offsets_xy)
    ray, share = np.divmod(np.arctan2(across, along) / _ANGLES[1], 1)
    before, after = (reaches[owners, (ray.astype(int) + step) % _RAYS] for step in (0, 1))
    fitted = np.zeros_like(labels)
    fitted[rows, columns] = owners * (np.hypot(along, across) < before + share * (after - before))
    vanished = np.bincount(fitted.ravel(), minlength=len(ids)) < 4
    return np.where(vanished[labels] & (labels > 0), labels, fitted)


def _ellipse_frames(
    labels: np.ndarray, areas_px2: np.ndarray, centroids_xy: np.ndarray
) -> np.ndarray:
    """For each label, the map that stretches a disk to its proportions and keeps the area."""
    rows, columns = np.nonzero(labels)
    ids = labels[rows, columns]
    offsets_xy = np.stack([columns, rows]) + 0.5 - centroids_xy[ids].T
    sums = [[np.bincount(ids, a * b, len(areas_px2)) for a in offsets_xy] for b in offsets_xy]
    # The addition gives a line of pixels some width.
    scatter = (sums / np.maximum(areas_px2, 1)).transpose(2, 0, 1) + 0.3 * np.eye(2)
    roots = np.linalg.cholesky(scatter)
    return roots / np.sqrt(np.linalg.det(roots))[:, None, None]


class _Rays:
    """Distances along a ray are shares of the way to the cell's ellipse."""

    def __init__(
        self,
        labels: np.ndarray,
        stain: np.ndarray,
        radius_px: float,
        centroids_xy: np.ndarray,
        frames: np.ndarray,
    ) -> None:
        self._labels, self._centroids_xy = labels.astype(np.float32), centroids_xy
        self._stain = cv2.GaussianBlur(stain, (0, 0), max(0.7, 0.07 * radius_px))
        self._directions_xy = frames @ np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
        ids = labels.ravel()
        self._inner_levels = np.bincount(ids, stain.ravel()) / np.maximum(np.bincount(ids), 1)

    def edges(self, ids: np.ndarray, radii_px: np.ndarray) -> np.ndarray:
        """(cells, rays) distances."""
        bands = np.maximum(_BAND_RADII, _MIN_BAND_PX / radii_px)[:, None, None]
        tried = np.maximum(self._old_edges(ids)[..., None] + bands * _PLACES, 0.05)
        stain = self._read(self._stain, ids, tried, cv2.INTER_LINEAR)
        outer = np.median(stain[..., -4:], axis=(1, 2), keepdims=True)
        contrast = np.maximum(self._inner_levels[ids, None, None] - outer, _MIN_CONTRAST)
        # People draw a soft edge near its foot, so changes count less where the stain is strong.
        flattened = 2 * contrast * expit(2 * (stain - outer) / contrast - 0.2)
        steps_px = np.hypot(*self._directions_xy[ids].transpose(1, 0, 2))[..., None] * bands
        fall = -np.gradient(flattened, _PLACES, axis=2) / steps_px
        typical = fall.max(axis=2, keepdims=True).clip(min=0).mean(axis=1, keepdims=True)
        gains = np.clip(fall / np.maximum(typical, 0.01), -1, 1.5) - _MOVE_COST * _PLACES**2
        chances = softmax(1.5 * _best_ring_through(gains.astype(np.float32)), axis=2)
        return gaussian_filter1d((chances * tried).sum(axis=2), 0.7, mode="wrap")

    def _old_edges(self, ids: np.ndarray, step: float = 0.05) -> np.ndarray:
        labels = self._read(self._labels, ids, np.arange(step / 2, 2, step), cv2.INTER_NEAREST)
        lengths = (labels == ids[:, None, None]).sum(axis=2) * step
        return np.maximum(gaussian_filter1d(lengths, 1.5, mode="wrap"), 0.3)

    def _read(
        self, plane: np.ndarray, ids: np.ndarray, distances: np.ndarray, interpolation: int
    ) -> np.ndarray:
        """(cells, rays, places) values."""
        places = (
            self._centroids_xy[ids, axis, None, None]
            + self._directions_xy[ids, axis, :, None] * distances
            for axis in (0, 1)
        )
        map_x, map_y = ((each - 0.5).astype(np.float32).reshape(len(ids), -1) for each in places)
        values = cv2.remap(plane, map_x, map_y, interpolation, borderMode=cv2.BORDER_REPLICATE)
        return values.reshape(len(ids), _RAYS, -1)


def _best_ring_through(gains: np.ndarray) -> np.ndarray:
    """For each place on each ray, the total gain of the best outline that passes it."""
    kinks = (_KINK_COST * (_PLACES[:, None] - _PLACES) ** 2).astype(np.float32)
    totals = gains.copy()
    # A quarter turn of run-up stands in for closing the ring.
    for rays in (range(-_RAYS // 4, _RAYS), range(_RAYS + _RAYS // 4, -1, -1)):
        best = np.zeros_like(gains[:, 0])
        for ray in rays:
            if 0 <= ray < _RAYS:
                totals[:, ray] += best
            best = ((best + gains[:, ray % _RAYS])[:, :, None] - kinks).max(axis=1)
    return totals
