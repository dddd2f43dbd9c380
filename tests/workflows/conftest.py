import pytest

import toys


@pytest.fixture
def slide(tmp_path, monkeypatch, fluorescence_model):
    """The working folder: `a.tif` at 1 µm per pixel, and `model.somapoint`. Gives the centres."""
    monkeypatch.chdir(tmp_path)
    centres = toys.scattered(512, seed=40)
    toys.save_tiff("a.tif", toys.fluorescence(512, centres))
    fluorescence_model.save("model.somapoint")
    return centres
