from dataclasses import replace

import huggingface_hub
import pytest

import somapoint
import toys
from somapoint.methods.ensemble.fitting import SCHEDULES
from somapoint.training.schedule import Convergence

CENTRES = toys.scattered(256, seed=0)
PIXELS = toys.brightfield(256, CENTRES)


@pytest.fixture(scope="package", autouse=True)
def toy_size_without_downloads(tmp_path_factory):
    def offline(*_):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")

    quick = replace(SCHEDULES["quick"], steps=60, crop_px=64, convergence=Convergence(30, 1, 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOMAPOINT_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setattr(huggingface_hub, "hf_hub_download", offline)
        patch.setitem(SCHEDULES, "quick", replace(quick, learning_rate=1e-2))
        yield


@pytest.fixture(scope="package")
def train_ensemble(toy_size_without_downloads):
    def train(centres=CENTRES, **choices):
        usual = {"method": "ensemble", "effort": "quick", "synthesis": "forest"}
        return somapoint.train(PIXELS, centres, **usual | {"from_scratch": ["all"]} | choices)

    return train


@pytest.fixture(scope="package")
def small_ensemble(train_ensemble):
    return train_ensemble(members=["resnet34"], synthesis="refined")
