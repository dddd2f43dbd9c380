from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

import somapoint
import toys
from somapoint import Annotations
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.workflows.classifying import check_class_sizes, describe_merged_classes


def two_kinds(seed, glia="Glia"):
    """Every third cell is small."""
    centres = toys.scattered(384, seed)
    is_glia = np.arange(len(centres)) % 3 == 0
    pixels = np.maximum(
        toys.fluorescence(384, centres[is_glia], 5), toys.fluorescence(384, centres[~is_glia], 8)
    )
    classes = np.where(is_glia, glia, "Neuron").astype(object)
    return pixels, replace(Annotations.of(centres), classes=classes)


def train(pixels, clicks, **choices):
    return somapoint.train(pixels, clicks, method="yen-watershed", pixel_size_um=1.0, **choices)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.somapoint"
    train(*two_kinds(0)).save(path)
    return somapoint.load_model(path)


def test_each_cell_gets_its_class_whatever_the_tile_size(model):
    pixels, clicks = two_kinds(1)
    for tile_px in (None, 100):
        cells = somapoint.detect(model, pixels, pixel_size_um=1.0, tile_px=tile_px)
        nearest = KDTree(clicks.points_xy).query(cells.centroids_xy)[1]
        assert cells.classes.tolist() == clicks.classes[nearest].tolist()
    assert model.held_back.confusion["Glia"]["Glia"] > 3
    assert model.held_back.confusion["Glia"]["Neuron"] == 0


def test_counts_files_and_scores_go_by_class(model, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    pixels, clicks = two_kinds(1)
    glia, neurons = (int((clicks.classes == name).sum()) for name in ("Glia", "Neuron"))
    toys.save_tiff("a.tif", pixels)
    choices = {"formats": ["geojson", "csv"], "positive": "Channel 1", "positive_above": 0}
    somapoint.detect_to_folder(model, "a.tif", "out", **choices)
    counts = {row["class"]: int(row["count"]) for row in toys.table("out/counts.csv")}
    assert counts == {"all classes": glia + neurons, "Neuron": neurons, "Glia": glia}
    assert [row["class"] for row in toys.table("out/a.csv")].count("Glia: Positive") == glia
    Path("animals.csv").write_text("image,animal\na,1\n")
    page, study = somapoint.report("out", animals="animals.csv")
    assert {row["class"]: int(row["count"]) for row in toys.table(study)} == counts
    assert "<td>Glia</td>" in page.read_text()

    somapoint.detect_to_folder(model, "a.tif", "out")
    clicks.classes[1] = "Glia"
    write_geojson(Path("a.geojson"), clicks)
    scores = somapoint.evaluate("out", "a.geojson")
    assert scores.confusion["Glia"] == {"Glia": glia, "Neuron": 1, "(missed)": 0}
    assert somapoint.evaluate("out", "a.geojson", classes=["Neuron"]).found_count == neurons
    assert "clicked \\ found" in run("evaluate", "out", "--annotations", "a.geojson")[1]


def test_spellings_of_one_class_are_not_told_apart():
    model = train(*two_kinds(0, glia=" neuron"))
    assert (model.classifier, model.class_name) == (None, "Neuron")


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"Neuron": 90, "Artefact": 4}, '"Artefact" has 4, so .*Ignore\\*.*--classes.*click more'),
        ({"Neuron": 90, "Glia": 5, "Dust": 1, "Nueron": 2}, 'but "Dust" has 1, "Nueron" has 2,'),
        ({"": 90, "Artefact": 4}, "classify the other clicks too"),
        ({"Neuron": 90, "Glia: Positive": 3, "Glia: Negative": 3}, '"Glia: Negative" has 3'),
    ],
)
def test_a_class_with_too_few_clicks_is_refused(counts, expected):
    with pytest.raises(somapoint.InputError, match=expected):
        check_class_sizes(Counter(counts).elements())


@pytest.mark.parametrize(
    "counts",
    [
        {"": 90},
        {"Neuron": 4, "": 1},
        {"Neuron": 90, "": 1},
        {"Neuron": 90, "Glia": 5, "": 2},
        {"Neuron: Negative": 90, "Neuron: Positive": 2, "Neuron": 1},
        {"": 90, "Negative": 30, "Positive": 2},
    ],
)
def test_unclassified_clicks_and_intensity_classes_are_accepted(counts):
    click_classes = list(Counter(counts).elements())
    check_class_sizes(click_classes)
    assert describe_merged_classes(click_classes) == []


def test_a_class_among_mostly_unclassified_clicks_gives_a_warning():
    (warning,) = describe_merged_classes([""] * 90 + ["Artefact"] * 10)
    assert "90 clicks have no class" in warning and "Artefact" in warning


def test_a_class_whose_clicks_are_all_held_back_is_learned_and_not_scored():
    centres = toys.scattered(384, 0)
    # The held-back strip is at the low end of the longer axis.
    positions = centres[:, np.ptp(centres, axis=0).argmax()]
    is_glia = positions < np.sort(positions)[6]
    pixels = np.maximum(
        toys.fluorescence(384, centres[is_glia], 5), toys.fluorescence(384, centres[~is_glia], 8)
    )
    classes = np.where(is_glia, "Glia", "Neuron").astype(object)
    model = train(pixels, replace(Annotations.of(centres), classes=classes))
    assert model.class_names == ("Neuron", "Glia")
    assert model.held_back.confusion is None
    cells = somapoint.detect(model, pixels, pixel_size_um=1.0)
    assert (cells.classes == "Glia").sum() == is_glia.sum()
