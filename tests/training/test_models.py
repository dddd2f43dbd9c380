import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import somapoint
import toys
from somapoint.methods.fast.fitting import SCHEDULES

CENTRES = toys.scattered(256, seed=5)


def test_one_seed_gives_one_model(monkeypatch):
    monkeypatch.setitem(SCHEDULES, "standard", replace(SCHEDULES["standard"], steps=20))
    pixels = toys.brightfield(256, CENTRES)
    first, again, other = (somapoint.train(pixels, CENTRES, seed=seed) for seed in (3, 3, 4))
    assert first.to_bytes() == again.to_bytes()
    assert first.learned.weights != other.learned.weights


def test_masks_teach_their_own_outlines_not_the_stains():
    wide = toys.true_labels(256, CENTRES, radius_px=9)
    model = somapoint.train(toys.fluorescence(256, CENTRES), masks=wide)
    cells = somapoint.detect(model, toys.fluorescence(256, toys.scattered(256, seed=6)))
    assert np.median(np.sqrt(cells.areas_px2 / np.pi)) == pytest.approx(9, abs=0.5)


def test_cells_are_found_in_whichever_of_many_channels_shows_them():
    def five_channels(centres):
        others = [toys.fluorescence(256, toys.scattered(256, 20 + c, 50), 3) for c in range(4)]
        return np.float32(np.dstack([*others, toys.fluorescence(256, centres)])) / 4096

    model = somapoint.train(five_channels(CENTRES), CENTRES)
    unseen = toys.scattered(256, seed=6)
    assert somapoint.evaluate(somapoint.detect(model, five_channels(unseen)), unseen).det_f1 > 0.95


def test_saved_model_is_the_same_model(tmp_path, fluorescence_model):
    fluorescence_model.save(tmp_path / "m.somapoint")
    assert somapoint.load_model(tmp_path / "m.somapoint") == fluorescence_model


def test_newer_or_damaged_model_is_refused(tmp_path, brightfield_model):
    path = tmp_path / "m.somapoint"
    path.write_bytes(brightfield_model.to_bytes()[:5000])
    with pytest.raises(somapoint.InputError, match="cannot be read as a model"):
        somapoint.load_model(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps({"format_version": 999}))
    with pytest.raises(somapoint.InputError, match="newer somapoint"):
        somapoint.load_model(path)


DETECTION_PROGRAM = """
import os, sys

def check_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        # Its native library reads the variable as it starts, so setting it later is too late.
        if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            sys.exit("ONNX Runtime would start with telemetry enabled")
        print("checked")

os.environ["ORT_DISABLE_TELEMETRY"] = "0"
sys.addaudithook(check_import)
import numpy, somapoint
somapoint.detect(sys.argv[1], numpy.ones((64, 64, 3), "uint8"))
print("torch" in sys.modules)
"""


def test_detection_disables_telemetry_before_onnx_runtime_starts_and_needs_no_pytorch(
    tmp_path, brightfield_model
):
    brightfield_model.save(tmp_path / "m.somapoint")
    command = [sys.executable, "-c", DETECTION_PROGRAM, tmp_path / "m.somapoint"]
    assert subprocess.check_output(command).split() == [b"checked", b"False"]


def test_saving_replaces_only_an_unmodified_model(tmp_path, brightfield_model, fluorescence_model):
    path = tmp_path / "m.somapoint"
    path.write_bytes(brightfield_model.to_bytes())  # As the release did, without a checksum.
    fluorescence_model.save(path)
    assert somapoint.load_model(path).id == fluorescence_model.id
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "For the second cohort")
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("model.json", '{"written by": "another program"}')
    for kept_path in (path, tmp_path / "other.zip"):
        content = kept_path.read_bytes()
        with pytest.raises(somapoint.InputError, match="not written by somapoint, or"):
            brightfield_model.save(kept_path)
        assert kept_path.read_bytes() == content


def test_training_continues_from_a_model_of_another_stain(fluorescence_model, monkeypatch):
    monkeypatch.setitem(SCHEDULES, "standard", replace(SCHEDULES["standard"], steps=8))
    pixels, unseen = toys.brightfield(256, CENTRES), toys.scattered(256, seed=6)

    def seg_f1(**start):
        model = somapoint.train(pixels, CENTRES, synthesis="forest", **start)
        cells = somapoint.detect(model, toys.brightfield(256, unseen))
        return somapoint.evaluate(cells, unseen, toys.true_labels(256, unseen)).seg_f1

    assert seg_f1(start_from=fluorescence_model) > 0.95 > seg_f1()
    with pytest.raises(somapoint.InputError, match="do not fit yen-watershed"):
        somapoint.train(pixels, CENTRES, method="yen-watershed", start_from=fluorescence_model)
