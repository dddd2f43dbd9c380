"""Better labels, from what a partly trained network sees and where the stain really ends."""

import numpy as np

from somapoint.labels.edges import fit_edges
from somapoint.labels.forest import SEED_RADII
from somapoint.labels.growing import fill_hollows
from somapoint.labels.rings import stain_of
from somapoint.labels.sample import Sample


def redraw_labels(
    sample: Sample, foreground: np.ndarray, offsets_xy: np.ndarray, stain_weights: tuple[float, ...]
) -> np.ndarray:
    """Give each click the foreground that points at it, then move each edge onto the stain's.

    `foreground` is (height, width) and boolean; `offsets_xy` is (2, height, width), from each
    pixel to its cell's centre.
    """
    claimed = fill_hollows(_claim_pixels(sample, foreground, offsets_xy))
    return fit_edges(claimed, stain_of(sample.pixels, stain_weights), sample.radius_px)


def _claim_pixels(sample: Sample, foreground: np.ndarray, offsets_xy: np.ndarray) -> np.ndarray:
    nearest, radii = sample.nearest_click()
    rows, columns = np.nonzero(foreground)
    offset_x, offset_y = offsets_xy[:, rows, columns]

    def towards_centre(share: float) -> tuple[np.ndarray, np.ndarray]:
        return (
            np.clip(np.rint(rows + share * offset_y), 0, foreground.shape[0] - 1).astype(int),
            np.clip(np.rint(columns + share * offset_x), 0, foreground.shape[1] - 1).astype(int),
        )

    # Stopping short of the centre still divides two cells that the network takes for one.
    owner = nearest[towards_centre(0.7)]
    near = radii[towards_centre(1)] <= 1.0
    labels = np.zeros_like(nearest)
    labels[rows, columns] = owner * near
    # A cell that the network misses keeps a disk, or it would never be learned.
    areas_px2 = np.bincount(labels.ravel(), minlength=len(sample.clicks_xy) + 1)
    missed = areas_px2 < np.pi * (SEED_RADII * sample.radius_px) ** 2
    disk = missed[nearest] & (radii <= 0.6)
    # The click itself is always in its cell, however pale the spot.
    disk |= (labels == 0) & (radii <= SEED_RADII)
    return np.where(disk, nearest, labels)
