import os
from dataclasses import replace
from pathlib import Path

import hypothesis
import pytest

# Before PyTorch is imported: the workers have a core each, and further threads would only spin.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"

import somapoint
import toys
from somapoint.cli.app import main
from somapoint.methods.fast import fitting

_QUICK_SCHEDULE, _EXAMPLE_BATCH_COUNT = fitting.SCHEDULES["quick"], fitting._EXAMPLE_BATCHES
FORMAT_1_DIRECTORY = Path(__file__).parent / "compatibility" / "format-1"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that the workers finish together."""
    items.sort(key=lambda item: "real_quick_schedule" not in item.fixturenames)


@pytest.fixture(scope="session", autouse=True)
def brief_training():
    """Toy cells need less work than real ones."""
    brief = replace(_QUICK_SCHEDULE, steps=150, crops_per_step=6, crop_px=64, redraw_at=(0.3, 0.6))
    with pytest.MonkeyPatch.context() as patch:
        for effort in ("quick", "standard"):
            patch.setitem(fitting.SCHEDULES, effort, brief)
        patch.setattr(fitting, "_EXAMPLE_BATCHES", 4)
        yield


@pytest.fixture
def real_quick_schedule(monkeypatch):
    """Undo `brief_training` for the `quick` effort."""
    monkeypatch.setitem(fitting.SCHEDULES, "quick", _QUICK_SCHEDULE)
    monkeypatch.setattr(fitting, "_EXAMPLE_BATCHES", _EXAMPLE_BATCH_COUNT)


@pytest.fixture(scope="session")
def brightfield_model():
    """Trained on `toys.brightfield(320, toys.scattered(320, seed=0))`, without a pixel size."""
    return somapoint.load_model(FORMAT_1_DIRECTORY / "brightfield.somapoint")


@pytest.fixture(scope="session")
def fluorescence_model():
    """Trained on `toys.fluorescence(320, toys.scattered(320, seed=0))` at 1 µm per pixel."""
    return somapoint.load_model(FORMAT_1_DIRECTORY / "fluorescence.somapoint")


@pytest.fixture(scope="session")
def yen_model():
    centres = toys.scattered(320, seed=0)
    return somapoint.train(toys.brightfield(320, centres), centres, method="yen-watershed")


@pytest.fixture
def run(capsys):
    """Runs a command, and gives its exit status, output and errors."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return stopped.value.code, printed.out, printed.err

    return run_command
