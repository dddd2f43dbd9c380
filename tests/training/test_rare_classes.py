from pathlib import Path

import pytest

import somapoint
import toys
from somapoint import Annotations
from somapoint.annotations.qupath_geojson import write_geojson

CENTRES = toys.scattered(320, seed=0)
PIXELS = toys.fluorescence(320, CENTRES)


def create_clicks(rare_class, rare_count=4, other_class="Neuron"):
    clicks = Annotations.of(CENTRES, class_name=other_class)
    clicks.classes[40 : 40 + rare_count] = rare_class
    return clicks


def test_training_is_refused_before_it_starts():
    stages, progress = set(), somapoint.Progress()
    progress.update = lambda stage, *_: stages.add(stage)
    with pytest.raises(somapoint.InputError, match='"Artefact" has 4'):
        somapoint.train(PIXELS, create_clicks("Artefact"), progress=progress)
    assert "Cutting out regions" in stages and "Synthesising labels" not in stages


@pytest.mark.parametrize(("rare_class", "classes"), [("Ignore*", None), ("Artefact", ["Neuron"])])
def test_the_remedies_give_a_model_of_the_other_class(rare_class, classes):
    clicks = create_clicks(rare_class)
    model = somapoint.train(PIXELS, clicks, classes=classes, method="yen-watershed")
    assert model.class_names == ("Neuron",)


def test_a_class_among_unclassified_clicks_gives_a_warning():
    notes, progress = [], somapoint.Progress()
    progress.note = notes.append
    clicks = create_clicks("Artefact", 6, other_class="")
    somapoint.train(PIXELS, clicks, method="yen-watershed", progress=progress)
    assert any("will not be told from those of class Artefact" in note for note in notes)


@pytest.mark.parametrize(
    "command",
    ["train a.tif b.tif --out m.somapoint", "compare a.tif b.tif --methods yen-watershed --out c"],
)
def test_commands_exit_with_status_2(command, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in (("a", PIXELS), ("b", PIXELS + 1)):
        toys.save_tiff(f"{name}.tif", pixels)
        write_geojson(Path(f"{name}.geojson"), create_clicks("Artefact", 2))
    status, _, errors = run(*command.split())
    assert status == 2 and "Artefact" in errors and "Ignore*" in errors
