"""Scoring cells against a sample's clicks."""

import numpy as np

from somapoint.cells.table import Cells
from somapoint.labels.sample import Sample
from somapoint.metrics.detection import Matches, holds_one_point, match_points


def in_region(cells: Cells, sample: Sample) -> Cells:
    """A cell on the region's edge goes by its click if it has one."""
    last_xy = np.array(sample.region.shape[::-1]) - 1
    columns, rows = np.clip(cells.centroids_xy, 0, last_xy).astype(int).T
    return cells.select(sample.region[rows, columns] | holds_one_point(cells, sample.clicks_xy))


def match_clicks(cells: Cells, sample: Sample) -> Matches:
    return match_points(in_region(cells, sample), sample.clicks_xy)
