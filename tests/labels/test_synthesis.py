import numpy as np
import pytest

import toys
from somapoint.cells.raster import paint_cells
from somapoint.labels.mask_file import points_in_cells, read_mask
from somapoint.labels.redraw import redraw_labels
from somapoint.labels.three_class import three_class_mask
from somapoint.metrics.segmentation import Overlaps
from somapoint.workflows.train import labelled_regions
from somapoint.workflows.training_data import TrainingInput

CENTRES = toys.scattered(256, seed=0)


def forest_cutout(pixels, clicks):
    with labelled_regions(TrainingInput(pixels, clicks), "forest") as (cutout,):
        return cutout


@pytest.mark.parametrize("stain", [toys.brightfield, toys.fluorescence])
def test_forest_labels_follow_the_cells_not_the_clicks(stain):
    off_centre = CENTRES + np.random.default_rng(0).normal(0, 1.2, CENTRES.shape)
    labels = paint_cells(forest_cutout(stain(256, CENTRES), off_centre).outlines(), (256, 256))
    assert Overlaps.between(toys.true_labels(256, CENTRES), labels).matches(0.75).f1 > 0.95


def test_touching_cells_are_divided_and_an_unclicked_one_is_left_out():
    pair, unclicked = [(280.0, 100.0), (292.0, 100.0)], (290, 200)
    pixels = toys.brightfield(320, [*CENTRES, *pair, unclicked])
    labels = forest_cutout(pixels, np.array([*CENTRES, *pair])).sample.labels
    left, right = set(labels[100, 275:285]), set(labels[100, 288:297])
    assert len(left) == len(right) == 1 and len(left | right | {0}) == 3
    assert labels[unclicked[::-1]] == 0


def test_double_click_makes_one_cell():
    clicks = np.concatenate([CENTRES, CENTRES[:5] + 1])
    assert len(forest_cutout(toys.brightfield(256, CENTRES), clicks).outlines()) == len(CENTRES)


@pytest.mark.parametrize("predicted_radius_px", [5.7, 8.5])
def test_redrawing_moves_a_wrong_edge_to_the_stain(predicted_radius_px):
    sample = forest_cutout(toys.fluorescence(256, CENTRES), CENTRES).sample
    nearest, _ = sample.nearest_click()
    offsets_xy = sample.clicks_xy[nearest - 1].transpose(2, 0, 1) - np.indices((256, 256))[::-1]
    predicted = toys.true_labels(256, CENTRES, predicted_radius_px)
    redrawn = redraw_labels(sample, predicted > 0, offsets_xy, (1.0,))
    truth = toys.true_labels(256, CENTRES)
    assert Overlaps.between(truth, predicted).aggregated_jaccard() < 0.7
    assert Overlaps.between(truth, redrawn).aggregated_jaccard() > 0.8


def test_contact_border_is_four_pixels_wide_and_only_between_cells():
    labels = np.array([[0, 1, 1, 1, 1, 2, 2, 2, 2, 0]] * 5)
    assert three_class_mask(labels)[2].tolist() == [0, 1, 1, 2, 2, 2, 2, 1, 1, 0]


def test_binary_mask_is_split_into_cells_each_with_a_point_inside():
    mask = np.zeros((9, 12), np.uint8)
    mask[1:8, 1:8] = mask[0, 11] = 255
    mask[2:7, 2:7] = 0
    labels = read_mask(mask)
    columns, rows = points_in_cells(labels).astype(int).T
    assert labels[rows, columns].tolist() == [1, 2]
