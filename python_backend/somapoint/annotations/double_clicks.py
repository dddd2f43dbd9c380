"""Recognising two clicks on one cell."""

import numpy as np
from scipy.spatial import KDTree

#: In cell radii: the centres of two different cells are further apart than this.
_MAX_DISTANCE_RADII = 0.45


def mark_double_clicks(clicks_xy: np.ndarray, radius_px: float) -> np.ndarray:
    """Return a mask of the clicks that repeat an earlier one, given the median cell radius."""
    pairs = KDTree(clicks_xy).query_pairs(_MAX_DISTANCE_RADII * radius_px, output_type="ndarray")
    return np.isin(np.arange(len(clicks_xy)), pairs[:, 1])
