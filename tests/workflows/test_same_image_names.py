"""`mouse1/a.tif` and `mouse2/a.tif` in one study are each paired with their own clicks."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import somapoint
import toys
from somapoint import Annotations, InputError
from somapoint.annotations.qupath_geojson import write_geojson

CENTRES = {"mouse1": toys.scattered(320, seed=1), "mouse2": toys.scattered(320, 2, spacing_px=48)}
TRUE_COUNTS = {mouse: len(centres_xy) for mouse, centres_xy in CENTRES.items()}


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch, fluorescence_model):
    monkeypatch.chdir(tmp_path)
    Path("clicks").mkdir()
    for mouse, centres_xy in CENTRES.items():
        Path(mouse).mkdir()
        toys.save_tiff(f"{mouse}/a.tif", toys.fluorescence(320, centres_xy))
    somapoint.detect_to_folder(fluorescence_model, list(CENTRES), "out")


def write_clicks(stem, mouse, frames_file=None):
    frames = somapoint.read_annotations(frames_file).areas if frames_file else ()
    write_geojson(Path(f"clicks/{stem}.geojson"), Annotations.of(CENTRES[mouse], frames))


def get_corrected_counts(annotations="clicks"):
    return {
        Path(section.image_path).parent.name: audit.corrected.value
        for section in somapoint.score_audit("out", annotations, all_clicked=True)
        for audit in section.audits
    }


@pytest.mark.parametrize("stems", [("a", "a-2"), ("a-2", "a")])
def test_audit_pairs_clicks_by_their_frames(stems, run):
    somapoint.lay_audit_frames("out")
    write_clicks(stems[0], "mouse1", "out/audit/a.geojson")
    write_clicks(stems[1], "mouse2", "out/audit/a-2.geojson")
    assert get_corrected_counts() == pytest.approx(TRUE_COUNTS, rel=0.03)
    output = run("audit", "score", "out", "--annotations", "clicks", "--all-clicked")[1]
    assert str(Path("mouse1/a.tif")) in output and str(Path("mouse2/a.tif")) in output


def test_export_under_the_image_name_scores_only_the_image_of_its_frames():
    somapoint.lay_audit_frames("out")
    write_clicks("a", "mouse2", "out/audit/a-2.geojson")
    assert get_corrected_counts() == pytest.approx({"mouse2": TRUE_COUNTS["mouse2"]}, rel=0.03)


def test_bare_points_need_a_file_for_each_image():
    somapoint.lay_audit_frames("out")
    write_clicks("a", "mouse1")
    with pytest.raises(InputError, match="could belong to"):
        get_corrected_counts()
    write_clicks("a-2", "mouse2")
    assert get_corrected_counts() == pytest.approx(TRUE_COUNTS, rel=0.03)


@pytest.mark.parametrize("name", ["mouse2/a.tif", "a-2", Path("mouse2/a.tif")])
def test_one_of_the_images_can_be_audited(name):
    assert somapoint.lay_audit_frames("out", [name]) == [Path("out/audit/a-2.geojson")]
    write_clicks("a", "mouse2", "out/audit/a-2.geojson")
    assert list(get_corrected_counts("clicks/a.geojson")) == ["mouse2"]


def test_further_frames_do_not_take_the_other_images_name():
    files = [somapoint.lay_audit_frames("out", ["mouse1/a.tif"], seed=seed) for seed in (0, 1)]
    assert [file.name for (file,) in files] == ["a.geojson", "a-3.geojson"]


def test_images_that_differ_only_in_suffix_are_audited_under_their_full_names(fluorescence_model):
    shutil.move("mouse2/a.tif", "mouse2/a.tiff")
    shutil.rmtree("out")
    somapoint.detect_to_folder(fluorescence_model, list(CENTRES), "out")
    somapoint.lay_audit_frames("out")
    for name, mouse in (("a.tif", "mouse1"), ("a.tiff", "mouse2")):
        write_clicks(name, mouse, f"out/audit/{name}.geojson")
    assert get_corrected_counts() == pytest.approx(TRUE_COUNTS, rel=0.03)


def test_evaluation_pairs_clicks_by_the_names_of_the_results():
    write_clicks("a", "mouse1")
    with pytest.raises(InputError, match="could belong to"):
        somapoint.evaluate("out", "clicks")
    write_clicks("a-2", "mouse2")
    scores = somapoint.evaluate("out", "clicks")
    assert (scores.true_count, scores.det_f1) == (sum(TRUE_COUNTS.values()), 1)
    scores = somapoint.evaluate("out/a-2.geojson", "clicks")
    assert (scores.true_count, scores.det_f1) == (TRUE_COUNTS["mouse2"], 1)


def test_evaluation_prefers_new_results_to_an_edited_file(fluorescence_model):
    somapoint.detect_to_folder(fluorescence_model, "mouse1", "single")
    lines = Path("single/a.geojson").read_bytes().splitlines(keepends=True)
    Path("single/a.geojson").write_bytes(b"".join([lines[0], *lines[11:]]))
    somapoint.detect_to_folder(fluorescence_model, "mouse1", "single")
    Path("single/a.geojson").touch()
    write_clicks("a", "mouse1")
    assert somapoint.evaluate("single", "clicks").found_count == TRUE_COUNTS["mouse1"]


def test_table_that_names_both_images_alike_is_refused():
    rows = [f"a.tif,{x},{y}" for x, y in np.vstack(list(CENTRES.values()))]
    Path("clicks.csv").write_text("\n".join(["Image,x,y", *rows]))
    somapoint.lay_audit_frames("out")
    with pytest.raises(InputError, match="several images have that name"):
        get_corrected_counts("clicks.csv")
    with pytest.raises(InputError, match="several images have that name"):
        somapoint.evaluate("out", "clicks.csv")
