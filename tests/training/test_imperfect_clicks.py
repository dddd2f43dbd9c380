"""Stray clicks, missed cells, and lookalikes that were left unclicked on purpose."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import box

import somapoint
import toys
from somapoint import Annotations, Area, InputError
from somapoint.methods.fast import fitting
from somapoint.progress import SILENT
from somapoint.training.threshold import ValidationDetections, select_threshold
from somapoint.workflows.training_data import TrainingInput, open_training_data

SIDE_PX = 448
CENTRES = toys.scattered(SIDE_PX, seed=0)
PIXELS = toys.fluorescence(SIDE_PX, CENTRES)
IS_MISSED = np.arange(len(CENTRES)) % 9 == 4


def get_samples(pixels, annotations):
    with open_training_data(TrainingInput(pixels, annotations), SILENT) as data:
        return [cutout.sample for cutout in data.cutouts]


def train_and_get_sample(monkeypatch, pixels, annotations):
    samples, ignore_missed_cells = [], fitting.ignore_missed_cells

    def record_samples(given, candidates):
        samples[:] = given
        ignore_missed_cells(given, candidates)

    monkeypatch.setattr(fitting, "ignore_missed_cells", record_samples)
    return somapoint.train(pixels, annotations), samples[0]


def get_background_fraction(sample, points_xy):
    """Of the points that lie well inside the training region."""
    columns, rows = (points_xy - sample.box[:2]).astype(int).T
    is_background = (sample.known & (sample.labels == 0))[rows, columns]
    return is_background[sample.certain[rows, columns]].mean()


def draw_with_lookalikes(is_cell, colour, radius_px):
    cells = toys.cover(SIDE_PX, CENTRES[is_cell])[..., None] * (1500, 200)
    lookalikes = toys.cover(SIDE_PX, CENTRES[~is_cell], radius_px)[..., None] * colour
    return np.uint16(cells + lookalikes + np.random.default_rng(0).normal(400, 40, cells.shape))


def test_stray_clicks_are_left_out_even_in_a_region_without_cells():
    pixels = np.hstack([PIXELS, toys.fluorescence(SIDE_PX, [])])
    areas = (Area(box(0, 0, SIDE_PX, SIDE_PX)), Area(box(500, 50, 800, 400)))
    clicks_xy = np.vstack([CENTRES, [(550, 100), (600, 300), (700, 200)]])
    samples = get_samples(pixels, Annotations.of(clicks_xy, areas))
    assert [len(sample.clicks_xy) for sample in samples] == [len(CENTRES), 0]


def test_missed_cells_are_not_learned_as_background(monkeypatch):
    model, sample = train_and_get_sample(monkeypatch, PIXELS, CENTRES[~IS_MISSED])
    assert get_background_fraction(sample, CENTRES[IS_MISSED]) < 0.4
    assert len(somapoint.detect(model, PIXELS)) == len(CENTRES)


def test_unclicked_objects_in_a_reviewed_region_are_learned_as_background(monkeypatch):
    reviewed = Area(box(0, 0, SIDE_PX, SIDE_PX), reviewed_cells=int((~IS_MISSED).sum()))
    annotations = Annotations.of(CENTRES[~IS_MISSED], (reviewed,))
    _, sample = train_and_get_sample(monkeypatch, PIXELS, annotations)
    assert get_background_fraction(sample, CENTRES[IS_MISSED]) == 1


@pytest.mark.parametrize("is_cell", [~IS_MISSED, IS_MISSED], ids=["few", "many"])
def test_lookalikes_of_another_colour_are_learned_as_background(is_cell):
    pixels = draw_with_lookalikes(is_cell, (1500, 1500), toys.RADIUS_PX)
    assert len(somapoint.detect(somapoint.train(pixels, CENTRES[is_cell]), pixels)) == is_cell.sum()


def test_smaller_lookalikes_do_not_have_a_region_refused_but_cells_do():
    (sample,) = get_samples(draw_with_lookalikes(IS_MISSED, (4000, 530), 4), CENTRES[IS_MISSED])
    assert len(sample.clicks_xy) == IS_MISSED.sum()
    with pytest.raises(InputError, match="more cells like them"):
        get_samples(draw_with_lookalikes(IS_MISSED, (1500, 200), 7), CENTRES[IS_MISSED])


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(0, 0.2))
def test_missing_clicks_do_not_move_the_count(seed, missing_fraction):
    random = np.random.default_rng(seed)
    confidence = np.append(random.beta(6, 2, 8000), random.beta(2, 5, 4000))
    is_cell = np.arange(len(confidence)) < 8000
    is_clicked = is_cell & (random.random(len(confidence)) >= missing_fraction)
    detections = ValidationDetections(confidence, is_clicked, ~is_clicked)
    threshold = select_threshold(detections, is_clicked.sum())
    assert (confidence >= threshold).sum() == pytest.approx(8000, rel=0.025)
