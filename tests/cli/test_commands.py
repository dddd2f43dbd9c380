import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from shapely import box

import somapoint
import toys
from somapoint import Annotations, Area
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.methods.fast.fitting import SCHEDULES


def count_rows(path="found/counts.csv"):
    return toys.table(path)


def test_train_detect_evaluate(run, study, monkeypatch):
    monkeypatch.setitem(SCHEDULES, "standard", replace(SCHEDULES["standard"], steps=100))
    status, printed, _ = run("train", "images", "--annotations", "clicks", "--out", "new.somapoint")
    assert status == 0 and "det-F1 1.000, count error 0.000" in printed
    assert run("detect", "new.somapoint", "images", "--out", "found")[0] == 0
    features = json.loads(Path("found/a.geojson").read_bytes())["features"]
    assert len(features) == study["a"]
    properties = features[0]["properties"]
    assert (properties["objectType"], properties["classification"]) == ("detection", "Neuron")
    assert 0 < properties["measurements"]["Confidence"] <= 1
    assert [int(row["count"]) for row in count_rows()] == list(study.values())
    command = ("evaluate", "found", "--annotations", "clicks", "--masks", "masks", "--json")
    assert run(*command)[0] == 2
    _, printed, _ = run(*command, "--include-training-regions")
    scores = json.loads(printed)
    assert (scores["det_f1"], scores["seg_f1"], scores["rce"]) == (1, 1, 0)


def test_labels_writes_masks_and_an_overlay(run, study, monkeypatch):
    monkeypatch.setitem(SCHEDULES, "quick", replace(SCHEDULES["quick"], steps=40))
    assert run("labels", "images/a.png", "--annotations", "clicks", "--out", "labels")[0] == 0
    instances = tifffile.imread("labels/a.instances.tif")
    assert instances.max() == study["a"]
    assert np.array_equal(np.asarray(Image.open("labels/a.classes.png")) == 1, instances > 0)
    assert Image.open("labels/a.overlay.png").size == (256, 256)


def test_inspect(run, study):
    image, clicks, model = (
        json.loads(run("inspect", path, "--json")[1])
        for path in ("images/a.png", "clicks/a.geojson", "model.somapoint")
    )
    assert [image[key] for key in ("width", "height", "channels", "pixel_size_um")] == [
        256,
        256,
        3,
        None,
    ]
    assert (clicks["points"], clicks["areas"]) == (study["a"], 1)
    assert model["plan"]["scaling"]["kind"] == "brightfield"


def test_detecting_into_the_clicks_folder_harms_nothing(run, study):
    Path("clicks/counts.csv").write_text("my,own\n1,2\n")
    before = {path: path.read_bytes() for path in Path("clicks").glob("[!.]*")}
    for _ in range(2):
        assert run("detect", "model.somapoint", "images", "--out", "clicks")[0] == 0
    assert {path: path.read_bytes() for path in before} == before
    assert [r["detections_file"] for r in count_rows("clicks/counts-2.csv")] == [
        "a-2.geojson",
        "b-2.geojson",
    ]
    Path("clicks/counts.csv").unlink()
    assert (
        json.loads(run("evaluate", "clicks", "--annotations", "clicks", "--json")[1])["det_f1"] == 1
    )
    again = ("train", "images", "--annotations", "clicks", "--method", "yen-watershed")
    assert run(*again, "--out", "yen.somapoint")[0] == 0


def test_equal_names_keep_their_own_results_across_runs(run, study):
    Path("other").mkdir()
    shutil.copy("images/b.png", "other/a.png")
    for image in ("images/a.png", "other/a.png", "images/a.png"):
        run("detect", "model.somapoint", image, "--out", "found")
    counts = {row["detections_file"]: int(row["count"]) for row in count_rows()}
    assert counts == {"a.geojson": study["a"], "a-2.geojson": study["b"]}


def test_moved_image_replaces_its_earlier_results(run, study):
    run("detect", "model.somapoint", "images", "--out", "found")
    Path("images").rename("moved")
    run("detect", "model.somapoint", "moved", "--out", "found")
    assert [row["detections_file"] for row in count_rows()] == ["a.geojson", "b.geojson"]


def test_regions_are_counted_and_their_names_stay_text(run, study):
    halves = (Area(box(0, 0, 128, 256), name="=1+1"), Area(box(128, 0, 256, 256), "Côté"))
    write_geojson(Path("halves.geojson"), Annotations.of([], halves))
    sizes = ("--pixel-size", 2, "--trained-pixel-size", 2)
    run(
        "detect",
        "model.somapoint",
        "images/a.png",
        "--regions",
        "halves.geojson",
        "--out",
        "found",
        *sizes,
    )
    both, left, right = count_rows()
    assert (left["region"], right["region"]) == ("'=1+1", "Côté")
    assert int(left["count"]) + int(right["count"]) == int(both["count"]) == study["a"]
    assert float(both["density_per_mm2"]) == pytest.approx(study["a"] / 0.512**2, abs=0.01)


def test_unreadable_image_fails_alone_with_a_blank_count(run, study):
    Path("images/a.png").write_bytes(Path("images/a.png").read_bytes()[:3000])
    status, _, errors = run("detect", "model.somapoint", "images", "--out", "found")
    assert status == 2 and "a.png: cannot be read" in errors
    assert [row["count"] for row in count_rows()] == ["", str(study["b"])]
    assert not Path("found/a.geojson").exists()
    status, _, errors = run("evaluate", "found", "--annotations", "clicks")
    assert status == 2 and "a.geojson: has no detections" in errors


def test_interrupted_run_leaves_the_earlier_results_whole(study):
    class Interrupting(somapoint.Progress):
        def update(self, stage, done, total):
            if stage == "Detecting" and done == 3:
                raise KeyboardInterrupt

    somapoint.detect_to_folder("model.somapoint", "images", "found")
    before = {path: path.read_bytes() for path in Path("found").glob("*.*[nv]")}
    with pytest.raises(KeyboardInterrupt):
        somapoint.detect_to_folder(
            "model.somapoint", "images", "found", texture=True, tile_px=64, progress=Interrupting()
        )
    assert {path: path.read_bytes() for path in Path("found").glob("*.*[nv]")} == before
