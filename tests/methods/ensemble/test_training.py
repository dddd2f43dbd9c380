from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

import somapoint
import toys
from somapoint.images.image import Box
from somapoint.methods.engines import ENGINES
from somapoint.methods.ensemble.fitting import SCHEDULES
from somapoint.methods.ensemble.members import members_named
from somapoint.methods.ensemble.runner import MemberRunner
from somapoint.methods.runtime import stored_weights
from somapoint.training import loop
from somapoint.training.devices import device_name
from somapoint.training.measuring import measure_plan
from somapoint.training.recipe import Recipe
from somapoint.training.schedule import Convergence
from somapoint.training.task import TrainingTask
from somapoint.workflows.train import labelled_regions
from somapoint.workflows.training_data import TrainingInput

UNSEEN = toys.scattered(160, seed=9)
UNSEEN_PIXELS = toys.brightfield(160, UNSEEN)
STEM = "unet.encoder.model.conv1.0.weight"


class Log(somapoint.Progress):
    def __init__(self, stop_at=None):
        self.stages, self.notes, self._stop_at = [], [], stop_at

    def update(self, stage, done, total):
        if stage == self._stop_at:
            raise KeyboardInterrupt
        self.stages.append(stage)

    def note(self, message):
        self.notes.append(message)


@pytest.fixture
def two_steps(monkeypatch):
    monkeypatch.setitem(SCHEDULES, "quick", replace(SCHEDULES["quick"], steps=2))


def test_softmax_and_sigmoid_members_train_and_find_cells(train_ensemble):
    names = ["resnet34", "resnet101"]
    model = train_ensemble(members=names)
    rows = somapoint.evaluate_models([model], UNSEEN_PIXELS, UNSEEN)
    assert list(rows) == ["ensemble", *(f"ensemble: {name}" for name in names)]
    assert min(row.scores.det_f1 for row in rows.values()) > 0.95


def test_stopped_training_goes_on_with_the_next_member(
    train_ensemble, two_steps, monkeypatch, tmp_path
):
    choices = {"members": ["resnet34", "resnet101"], "seed": 1}
    first, second = Log(stop_at="Training resnet101"), Log()
    with pytest.raises(KeyboardInterrupt):
        train_ensemble(progress=first, **choices)
    assert any(device_name() in note and "minute(s)" in note for note in first.notes)
    resumed = train_ensemble(progress=second, **choices)
    assert "Training resnet34" in first.stages
    assert "Training resnet34" not in second.stages
    assert "Training resnet101" in second.stages
    monkeypatch.setenv("SOMAPOINT_HOME", str(tmp_path))
    assert resumed.id == train_ensemble(**choices).id


def test_one_more_click_reuses_nothing(train_ensemble, two_steps, monkeypatch, tmp_path):
    monkeypatch.setenv("SOMAPOINT_HOME", str(tmp_path))
    centres, log = toys.scattered(256, seed=0), Log()
    train_ensemble(centres[1:], members=["resnet34"])
    train_ensemble(centres, members=["resnet34"], progress=log)
    assert "Training resnet34" in log.stages
    assert len(list((tmp_path / "cache/training").iterdir())) == 1


def test_member_stops_when_its_validation_loss_does(train_ensemble, monkeypatch):
    stalled = replace(
        SCHEDULES["quick"],
        steps=1000,
        learning_rate=1e-12,
        fixed_statistics_share=1,
        convergence=Convergence(every_steps=2, batches=1, patience=2),
    )
    monkeypatch.setitem(SCHEDULES, "quick", stalled)
    # A first check, two without progress, and a last round.
    assert (
        train_ensemble(members=["resnet34"]).learned.settings["members"]["resnet34"]["steps"] == 8
    )


def test_missing_weights_stop_training_and_are_named(train_ensemble):
    log = Log()
    with pytest.raises(somapoint.InputError) as refused:
        train_ensemble(members=["resnet34", "dpn92"], from_scratch=["resnet34"], progress=log)
    assert refused.value.where == "dpn92"
    assert "--from-scratch dpn92" in refused.value.remedy
    assert "--encoder-weights" in refused.value.remedy
    assert not any(stage.startswith("Training") for stage in log.stages)


def test_weights_come_from_a_folder_and_must_be_that_encoders(train_ensemble, two_steps, tmp_path):
    choices = {"members": ["resnet34"], "from_scratch": [], "encoder_weights": tmp_path}
    weights = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(weights, tmp_path / "test_resnet.safetensors")
    model = train_ensemble(**choices)
    stem = stored_weights(model.learned.weights["resnet34.onnx"])[STEM]
    assert torch.allclose(stem, weights["conv1.0.weight"], atol=1e-3)
    assert model.learned.settings["members"]["resnet34"]["start"] == "ImageNet"
    other = timm.create_model("test_vit").state_dict()
    safetensors.torch.save_file(other, tmp_path / "test_resnet.safetensors")
    with pytest.raises(somapoint.InputError, match="does not hold the weights of test_resnet"):
        train_ensemble(**choices)


def test_training_continues_from_an_ensemble(small_ensemble, train_ensemble, two_steps):
    model = train_ensemble(start_from=small_ensemble, from_scratch=[], method=None)
    assert list(model.learned.settings["members"]) == ["resnet34"]
    assert somapoint.evaluate(somapoint.detect(model, UNSEEN_PIXELS), UNSEEN).det_f1 > 0.95


def test_a_member_gives_the_same_maps_in_every_engine(small_ensemble):
    network = MemberRunner("resnet34", small_ensemble.learned.weights, 3).network
    pixels = small_ensemble.plan.prepare(somapoint.open_image(UNSEEN_PIXELS)).read(
        Box(0, 0, 96, 64)
    )
    integers, floats, pytorch = (network.on(engine).run(pixels, 1) for engine in ENGINES)
    assert pytorch == pytest.approx(floats, abs=1e-4)
    assert 0 < np.abs(integers - floats).mean() < 0.01


def test_mixed_precision_steps_learn(monkeypatch):
    monkeypatch.setattr(loop, "mixed_precision", lambda device: True)
    network, kinds = torch.nn.Conv2d(3, 1, 1), set()
    network.register_forward_hook(lambda layer, given, output: kinds.add(output.dtype))

    def loss_of(predicted, batch):
        return (predicted[:, 0] - (batch.labels > 0).float()).square().mean()

    with labelled_regions(TrainingInput(UNSEEN_PIXELS, UNSEEN), "forest") as (cutout,):
        plan = measure_plan([cutout.marked])
    task = TrainingTask([cutout.sample], [], plan, Recipe(), somapoint.Progress())
    loop.train_network(
        network, loss_of, loop.Schedule(150, 2, 32, 0.05, mixes_precision=True), task
    )
    assert kinds == {torch.float16}
    predicted = network(torch.from_numpy(cutout.sample.pixels))[0].detach().numpy()
    assert ((predicted > 0.5) == (cutout.sample.labels > 0)).mean() > 0.95


def test_members_are_named_loosely_but_not_guessed():
    assert members_named(["DPN-92", "ResNet34"], "") == [
        "resnet34",
        "dpn92-softmax",
        "dpn92-sigmoid",
    ]
    with pytest.raises(somapoint.InputError, match='no member "resnet"'):
        members_named(["resnet"], "--members")
    with pytest.raises(somapoint.InputError, match="not apply to fast"):
        somapoint.train(UNSEEN_PIXELS, UNSEEN, members=["resnet34"])


def test_commands_distil_an_ensemble_and_tabulate_both(small_ensemble, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_ensemble.save("teacher.somapoint")
    Image.fromarray(toys.brightfield(320, toys.scattered(320, seed=3))).save("unclicked.png")
    Image.fromarray(UNSEEN_PIXELS).save("test.png")
    np.savetxt("test.csv", UNSEEN, delimiter=",", header="x,y", comments="")
    assert run("distil", "teacher.somapoint", "unclicked.png", "--out", "pupil.somapoint")[0] == 0
    assert somapoint.load_model("pupil.somapoint").method == "fast"
    status, table, _ = run(
        *("evaluate", "teacher.somapoint", "--beside", "pupil.somapoint", "--images", "test.png"),
        *("--annotations", "test.csv", "--plot", "figure.svg"),
    )
    rows = {line[:17].strip(): float(line[17:].split()[0]) for line in table.splitlines()[1:]}
    assert (status, list(rows)) == (0, ["teacher", "teacher: resnet34", "pupil"])
    assert min(rows.values()) > 0.95
    assert "teacher: resnet34" in Path("figure.svg").read_text()
