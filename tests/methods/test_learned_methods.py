from dataclasses import replace

import numpy as np
import pytest
import shapely

import somapoint
import toys
from somapoint.methods import engines
from somapoint.methods.unet import fitting as unet
from somapoint.methods.unet.fitting import border_weights
from somapoint.training.recipe import PRETRAINED_METHODS

CENTRES, OTHERS = toys.scattered(256, seed=0), toys.scattered(192, seed=1)
#: Between them, both kinds of image and both kinds of label.
CASES = {
    "yolo-unet": (toys.brightfield, "clicks"),
    "unet": (toys.fluorescence, "clicks"),
    "kaggle2018": (toys.brightfield, "masks"),
    "mask-rcnn": (toys.fluorescence, "masks"),
}


def train(method, **choices):
    picture, labels = CASES[method]
    given = {"annotations": CENTRES} if labels == "clicks" else {}
    given = given or {"masks": toys.true_labels(256, CENTRES)}
    given["from_scratch"] = ["all"] * (method in PRETRAINED_METHODS)
    return somapoint.train(
        picture(256, CENTRES), method=method, effort="quick", synthesis="forest", **given | choices
    )


@pytest.fixture(scope="module", params=CASES)
def model(request, toy_sized_networks, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "toy.somapoint"
    train(request.param).save(path)
    return somapoint.load_model(path)


def test_each_method_outlines_the_cells_of_an_unseen_toy_image(model):
    cells = somapoint.detect(model, CASES[model.method][0](192, OTHERS))
    assert somapoint.evaluate(cells, OTHERS, toys.true_labels(192, OTHERS)).seg_f1 > 0.85
    assert shapely.union_all(cells.polygons).area == pytest.approx(cells.areas_px2.sum())


def test_a_blank_image_has_no_cells(model):
    assert len(somapoint.detect(model, CASES[model.method][0](40, []))) == 0


def test_the_tile_size_changes_no_cell(model):
    pixels = CASES[model.method][0](192, OTHERS)
    whole, tiled = (somapoint.detect(model, pixels, tile_px=side) for side in (None, 64))
    assert len(whole) == len(tiled) > 0.8 * len(OTHERS)
    assert shapely.equals_exact(*map(toys.in_reading_order, (whole, tiled)), 0.011).all()


def test_pytorch_finds_the_cells_that_the_fp32_engine_finds(model, monkeypatch):
    pixels, cells = CASES[model.method][0](192, OTHERS), {}
    for engine in (engines.FLOATS, engines.PYTORCH):
        monkeypatch.setenv(engines.VARIABLE, engine)
        cells[engine] = somapoint.detect(replace(model), pixels)
    expected, actual = (toys.in_reading_order(result) for result in cells.values())
    assert len(actual) == len(expected) > 0
    assert shapely.symmetric_difference(*map(shapely.union_all, (actual, expected))).area < 20


def test_training_continues_from_an_earlier_model(monkeypatch):
    first = train("unet")
    monkeypatch.setitem(unet.SCHEDULES, "quick", replace(unet.SCHEDULES["quick"], steps=1))
    cells = somapoint.detect(train("unet", start_from=first), toys.fluorescence(192, OTHERS))
    assert somapoint.evaluate(cells, OTHERS).det_f1 > 0.85


def test_only_background_between_two_cells_weighs_more():
    labels = np.zeros((20, 60), np.int32)
    labels[5:15, 10:20], labels[5:15, 22:32] = 1, 2
    weights = border_weights(labels, sigma_px=3)
    assert weights[10, 20] == pytest.approx(1 + 10 * np.exp(-(3**2) / (2 * 3**2)))
    assert weights[10, [15, 33, 55]] == pytest.approx(1, abs=0.01)


def test_methods_without_an_imagenet_encoder_refuse_its_options():
    with pytest.raises(somapoint.InputError, match="do not apply to yolo-unet"):
        train("yolo-unet", from_scratch=["all"])
