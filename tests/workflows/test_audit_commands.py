import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely

import somapoint
import toys
from somapoint import Annotations, Area
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.annotations.regions import clicked_regions, counting_regions
from somapoint.cells.table import points_inside
from somapoint.reports.audit_text import audit_text
from somapoint.workflows.audit_store import AuditStore
from somapoint.workflows.results_folder import ResultsFolder

CENTRES = toys.scattered(640, seed=7)
TRAINING = shapely.box(0, 0, 256, 256)
OUTSIDE = int((~points_inside(CENTRES, TRAINING)).sum())


@pytest.fixture(scope="module")
def stored_study(tmp_path_factory):
    """A model that learned in a corner of a.tif finds all its cells, and half of b's."""
    directory = tmp_path_factory.mktemp("study")
    toys.save_tiff(directory / "a.tif", toys.fluorescence(640, CENTRES))
    toys.save_tiff(directory / "b.tif", toys.fluorescence(640, CENTRES[::2]))
    taught = Annotations.of(CENTRES[points_inside(CENTRES, TRAINING)], (Area(TRAINING),), "Neuron")
    return directory, somapoint.train(directory / "a.tif", taught, method="yen-watershed")


@pytest.fixture
def results(stored_study, tmp_path, monkeypatch):
    directory, model = stored_study
    monkeypatch.chdir(tmp_path)
    Path("clicks").mkdir()
    shutil.copytree(directory, ".", dirs_exist_ok=True)
    somapoint.detect_to_folder(model, ["a.tif", "b.tif"], "out")
    return model


def click_frames(name, class_name="", skipped=0):
    frames = somapoint.read_annotations(Path(f"out/audit/{name}.geojson")).areas
    near = shapely.union_all([frame.geometry for frame in frames[skipped:]])
    clicks = Annotations.of(CENTRES[points_inside(CENTRES, near)], frames, class_name)
    write_geojson(Path(f"clicks/{name}.geojson"), clicks)
    return clicks


def test_an_audit_finds_each_groups_bias_and_reaches_the_report(results, run):
    assert run("audit", "frames", "out")[0] == 0
    for name in "ab":
        click_frames(name)
    Path("animals.csv").write_text("image,animal,group\na,1,<control>\nb,2,treated\n")
    options = ("--thickness", 42, "--animals", "animals.csv", "--all-clicked")
    status, printed, _ = run("audit", "score", "out", "--annotations", "clicks", *options)
    assert status == 0 and "Difference in bias, <control> less treated: +" in printed
    (a,), (b,) = (
        s.audits for s in somapoint.score_audit("out", "clicks", thickness_um=42, all_clicked=True)
    )
    assert (a.detected, a.kept_out, b.kept_out) == (OUTSIDE, len(CENTRES) - OUTSIDE, 0)
    assert a.corrected.low < OUTSIDE < a.corrected.high
    assert b.detected < b.corrected.low < len(CENTRES) < b.corrected.high
    height_um = np.mean(2 * np.sqrt(somapoint.detect(results, "a.tif").areas_px2 / np.pi))
    assert a.abercrombie.value == pytest.approx(a.corrected.value * 42 / (42 + height_um), rel=0.01)
    page = somapoint.report("out", animals="animals.csv")[0].read_text()
    assert f"{b.corrected.value:,.0f} (" in page and "&lt;control&gt; less treated" in page
    somapoint.detect_to_folder(replace(results, seed=1), ["a.tif", "b.tif"], "out")
    assert "<h2>Audit" not in somapoint.report("out")[0].read_text()


@pytest.mark.parametrize(
    ("clicking", "cause"),
    [({"skipped": 3}, "in frame 1, 2, 3"), ({"class_name": "Glia"}, "of the class Neuron")],
)
def test_frames_that_were_not_clicked_are_never_taken_for_empty(results, run, clicking, cause):
    somapoint.lay_audit_frames("out", ["b"])
    click_frames("b", **clicking)
    status, _, errors = run("audit", "score", "out", "--annotations", "clicks")
    assert status == 2 and cause in errors


def test_new_frames_spare_the_clicks_in_earlier_ones(results):
    (first,) = somapoint.lay_audit_frames("out", ["b.tif"])
    write_geojson(first, click_frames("b"))
    clicked = first.read_bytes()
    (second,) = somapoint.lay_audit_frames("out", ["b.tif"], frames=10, seed=1)
    assert second != first and first.read_bytes() == clicked
    assert somapoint.score_audit("out", first, all_clicked=True)[1].audits[0].frames == 25


@pytest.mark.parametrize("plan_version", [1, 2])
def test_double_clicks_count_once(results, plan_version):
    somapoint.lay_audit_frames("out", ["b"])
    if plan_version == 1:
        (path,) = Path("out/.somapoint").glob("*.audits")
        ((plan, _),) = json.loads(path.read_bytes())
        del plan["radius_px"], plan["spillover_fraction"]
        path.write_text(json.dumps([[plan | {"version": 1}, None]]))
    clicks = click_frames("b")
    (expected,) = somapoint.score_audit("out", "clicks", all_clicked=True)[1].audits
    interior = shapely.union_all([frame.geometry for frame in clicks.areas]).buffer(-3)
    repeated_xy = clicks.points_xy[points_inside(clicks.points_xy, interior)][::5]
    doubled_xy = np.vstack([clicks.points_xy, repeated_xy + 1.5, repeated_xy])
    write_geojson(Path("clicks/b.geojson"), Annotations.of(doubled_xy, clicks.areas))
    (audit,) = somapoint.score_audit("out", "clicks", all_clicked=True)[1].audits
    assert len(repeated_xy) > 10
    assert audit == replace(expected, double_click_count=2 * len(repeated_xy))
    assert f"{2 * len(repeated_xy)} double click(s) counted once" in audit_text("b", audit)


def test_one_named_region_is_audited(results):
    ca1 = shapely.box(300, 300, 640, 640)
    regions = Annotations.of(
        [], (Area(ca1, name="CA1"), Area(shapely.box(0, 0, 99, 99), name="V1"))
    )
    (file,) = somapoint.lay_audit_frames("out", ["b"], regions=regions, region="ca1")
    assert all(ca1.covers(frame.geometry) for frame in somapoint.read_annotations(file).areas)


def test_audit_of_some_regions_is_not_named_as_the_whole_section(results):
    regions = Annotations.of([], (Area(shapely.box(300, 300, 640, 640), name="CA1"),))
    somapoint.lay_audit_frames("out", ["b"], regions=regions)
    folder = ResultsFolder.existing(Path("out"))
    plans = [plan for each in folder.sections() for plan in AuditStore(folder, each).plans()]
    assert plans[-1].region == "All regions"


def test_frames_and_their_clicks_neither_teach_nor_are_regions():
    outline = Area(shapely.box(0, 0, 500, 500))
    frame = Area(shapely.box(100, 100, 200, 200), "Audit*", "Frame 1", is_finished=True)
    marks = Annotations.of(np.array([[150, 150], [205, 150]]), (outline, frame))
    assert clicked_regions(marks, None) == []
    assert counting_regions(marks) == [outline]
