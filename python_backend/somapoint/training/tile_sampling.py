"""Pseudo-random choices that depend on positions alone, and so not on blocks or their order."""

import numpy as np

from somapoint.images.image import Box

#: Each read has a fixed cost for its normalisation margin, so pixels are read in a few tiles.
TILE_PX, MAX_TILE_COUNT = 512, 16


def shuffle_positions(positions_xy: np.ndarray) -> np.ndarray:
    """Return the (n, 2) non-negative positions in the order of their hashes."""
    x, y = positions_xy.astype(np.uint64).T
    hashes = x << np.uint64(32) | y
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> np.uint64(31)) * np.uint64(multiplier)
    return positions_xy[np.argsort(hashes)]


def sample_points_by_tile(points_xy: np.ndarray, max_count: int) -> list[np.ndarray]:
    """Return up to `max_count` points, as one array for each of up to `MAX_TILE_COUNT` tiles.

    A tile's probability is proportional to its number of points.
    """
    points_xy = shuffle_positions(points_xy)
    tile_ids = (points_xy // TILE_PX).astype(np.int64) @ (1, 1 << 32)
    chosen_ids = tile_ids[np.sort(np.unique(tile_ids, return_index=True)[1])[:MAX_TILE_COUNT]]
    indices = np.flatnonzero(np.isin(tile_ids, chosen_ids))[:max_count]
    return [points_xy[indices[tile_ids[indices] == each]] for each in np.unique(tile_ids[indices])]


def list_shuffled_tiles(box: Box) -> np.ndarray:
    """Return the (n, 4) bounds of the parts into which the tile grid cuts `box`."""
    grid = Box.around(box, TILE_PX)
    indices_xy = np.mgrid[grid.left : grid.right, grid.top : grid.bottom].reshape(2, -1).T
    corners_xy = TILE_PX * shuffle_positions(indices_xy)
    return np.hstack([corners_xy.clip(min=box[:2]), (corners_xy + TILE_PX).clip(max=box[2:])])
