import shutil
from pathlib import Path

import pytest
from PIL import Image

from somapoint.methods.fast import fitting

TRAIN = ("train", "images", "--annotations", "clicks", "--out", "new.somapoint")


def no_clicks():
    for path in Path("clicks").glob("*.geojson"):
        path.write_text('{"type": "FeatureCollection", "features": []}')


def click_off_the_image():
    Path("clicks/b.geojson").write_text('{"type": "Point", "coordinates": [900, 12]}')


def clicks_without_an_image():
    shutil.copy("clicks/a.geojson", "clicks/c.geojson")


def two_files_for_an_image():
    Path("clicks/a.csv").write_text("x,y\n1,2\n")


def unreadable_image():
    Path("images/b.png").write_bytes(Path("images/b.png").read_bytes()[:3000])


def other_channels():
    Image.open("images/b.png").convert("L").save("images/b.png")


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(fitting, "fit", lambda task: pytest.fail("training started"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (no_clicks, "clicks: there are no clicks in any image. Click every cell"),
        (click_off_the_image, "b.geojson: 1 of 1 clicks lie outside"),
        (clicks_without_an_image, "c.geojson: is named after none of the images. Name it"),
        (two_files_for_an_image, "are named after it. Keep one"),
        (unreadable_image, "b.png: cannot be read as an image"),
        (other_channels, "a.png: has 3 channels, but"),
    ],
)
def test_bad_files_are_refused_before_training(run, study, no_training, spoil, message):
    spoil()
    status, _, errors = run(*TRAIN)
    assert status == 2 and message in errors
    assert not Path("new.somapoint").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--classes", "Glia"), 'no click has the class "Glia". Choose from: Neuron'),
        (("--method", "magic"), 'there is no method "magic"'),
        (("--effort", "huge"), "Use quick or standard or thorough"),
        (("--pixel-size", "0"), "is no size"),
        (("--out", "clicks/a.geojson"), "exists and is not a model"),
        (("--out", "clicks/a.geojson/m"), "cannot write in this folder"),
        (("--masks", "nowhere"), "no such file or folder"),
    ],
)
def test_bad_options_are_refused_before_training(run, study, no_training, options, message):
    status, _, errors = run(*(TRAIN[:-2] if "--out" in options else TRAIN), *options)
    assert status == 2 and message in errors


def test_model_for_other_channels_is_refused(run, study):
    other_channels()
    status, _, errors = run("detect", "model.somapoint", "images/b.png", "--out", "found")
    assert status == 2 and "b.png: has 1 channel(s), but the model is for 3. Use a model" in errors
    assert not Path("found/b.geojson").exists()
