import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from shapely import box

import somapoint
import toys
from somapoint import Annotations, Area
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.cells.table import points_inside
from somapoint.progress import SILENT
from somapoint.training.recipe import Recipe
from somapoint.workflows.train import train_beside
from somapoint.workflows.training_data import TrainingInput

CENTRES, OTHER_CENTRES = toys.scattered(320, seed=0), toys.scattered(320, seed=1)
PIXELS, OTHER_PIXELS = toys.brightfield(320, CENTRES), toys.brightfield(320, OTHER_CENTRES)
LEFT, RIGHT = box(0, 0, 160, 320), box(160, 0, 320, 320)
LEFT_COUNT = points_inside(CENTRES, LEFT).sum()


def create_clicks(*regions):
    is_inside = np.any([points_inside(CENTRES, region) for region in regions], axis=0)
    return Annotations.of(CENTRES[is_inside], tuple(map(Area, regions)))


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Trained on the left half of `a.png`, whose results are in `found`."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("a.png")
    trained = somapoint.train("a.png", create_clicks(LEFT), method="yen-watershed")
    trained.save("m.somapoint")
    somapoint.detect_to_folder(trained, "a.png", "found")
    return trained


@pytest.mark.parametrize("arguments", [["found"], ["m.somapoint", "--images", "a.png"]])
def test_evaluate_omits_training_regions(model, run, arguments):
    command = ("evaluate", *arguments, "--annotations", "a.geojson", "--json")
    write_geojson(Path("a.geojson"), create_clicks(LEFT, RIGHT))
    scores = json.loads(run(*command)[1])
    assert scores["true_count"] == scores["found_count"] == len(CENTRES) - LEFT_COUNT
    assert scores["excluded_count"] == LEFT_COUNT
    assert [region["region"] for region in scores["regions"]] == ["Region 2"]
    assert json.loads(run(*command, "--include-training-regions")[1])["true_count"] == len(CENTRES)


def test_evaluate_refuses_if_only_training_regions_are_annotated(model):
    with pytest.raises(somapoint.InputError, match=f"nothing is left .* all {LEFT_COUNT} "):
        somapoint.evaluate("found", create_clicks(LEFT))


def test_every_row_omits_the_training_regions_of_all_models(model, yen_model):
    rows = somapoint.evaluate_models([yen_model, model], "a.png", CENTRES)
    assert [row.scores.true_count for row in rows.values()] == [len(CENTRES) - LEFT_COUNT] * 2


def test_an_image_is_recognised_by_its_pixels_as_well_as_its_name(model):
    Path("test").mkdir()
    for pixels, expected_area in ((OTHER_PIXELS, 0), (PIXELS // 2, LEFT.area)):
        Image.fromarray(pixels).save("test/a.png")
        assert model.taught_in(somapoint.open_image("test/a.png")).area == expected_area


def test_another_array_of_the_same_shape_is_scored(yen_model, brightfield_model):
    rows = somapoint.evaluate_models([yen_model, brightfield_model], OTHER_PIXELS, OTHER_CENTRES)
    assert [row.scores.true_count for row in rows.values()] == [len(OTHER_CENTRES)] * 2


def retrain(*regions, **models):
    given = TrainingInput("a.png", create_clicks(*regions))
    return train_beside(given, Recipe("yen-watershed"), SILENT, **models)


def test_models_are_compared_only_where_neither_was_trained(model):
    assert retrain(LEFT, earlier=model)[1] is None
    expected = retrain(RIGHT)[0].held_back.true_count
    new_model, comparison = retrain(LEFT, RIGHT, earlier=model)
    assert [scores.true_count for scores in comparison] == [expected] * 2
    assert new_model.held_back.true_count > expected


def test_held_back_scores_omit_the_regions_of_the_starting_model(model):
    assert retrain(LEFT, start=model)[0].held_back.det_f1 is None
    expected = retrain(RIGHT)[0].held_back.true_count
    assert retrain(LEFT, RIGHT, start=model)[0].held_back.true_count == expected
