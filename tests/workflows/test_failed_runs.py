"""A failed run keeps the last good result, and the failure stays visible."""

import shutil
from pathlib import Path

import pytest

import somapoint
import toys

DETECT = ("detect", "model.somapoint", "a.tif", "b.tif", "--out", "out")
REPORT = ("report", "out", "--animals", "animals.csv")


@pytest.fixture
def counts(slide, run):
    """Detect in a.tif, and in b.tif, which has a channel that a.tif lacks. Return the counts."""
    toys.save_tiff("b.tif", toys.fluorescence(512, slide[:20]), names=["cFos"])
    Path("animals.csv").write_text("image,animal\na,m1\nb,m1\nc,m2\n")
    assert run(*DETECT)[0] == run(*REPORT)[0] == 0
    return [str(len(slide)), "20"]


def read_outputs():
    return {path.name: path.read_bytes() for path in Path("out").glob("[!.]*")}


def read_column(name):
    rows = sorted(toys.table("out/counts.csv"), key=lambda row: row["image"])
    return [row[name] for row in rows]


@pytest.mark.parametrize(
    "options",
    [
        ("--positive", "cFso", "--positive-above", 50),
        ("--channels", "DAPl"),
        ("--z", 3),
        ("--t", 3),
        ("--scene", 3),
        ("--regions", "missing"),
        ("--regions", "damaged"),
        ("--pixel-size", 0),
        ("--pixel-size", 500),
        ("--format", "json"),
        ("missing.tif",),
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_invalid_option_changes_no_output(counts, run, options):
    Path("damaged").mkdir()
    for name in "ab":
        Path(f"damaged/{name}.geojson").write_text("{")
    expected = read_outputs()
    status, _, errors = run(*DETECT, *options)
    assert status == 2 and "Error: " in errors
    assert read_outputs() == expected
    assert run(*REPORT)[0] == 0
    assert read_outputs()["study.csv"] == expected["study.csv"]


def test_report_names_a_refused_run_until_a_run_succeeds(counts, run):
    run(*DETECT, "--channels", "DAPl")
    assert "a.tif: the latest run failed" in run(*REPORT)[2]
    assert "DAPl" in Path("out/report.html").read_text("utf-8")
    assert run(*DETECT)[0] == 0
    assert run(*REPORT)[2] == ""
    assert "DAPl" not in Path("out/report.html").read_text("utf-8")


def test_invalid_option_on_moved_images_adds_no_row(counts, run):
    Path("moved").mkdir()
    for name in ("a.tif", "b.tif"):
        shutil.move(name, "moved")
    expected = read_outputs()
    assert run("detect", "model.somapoint", "moved", "--out", "out", "--z", 3)[0] == 2
    assert read_outputs() == expected


@pytest.mark.parametrize("images", [("a.tif", "b.tif"), ("b.tif", "a.tif")])
def test_result_kept_with_other_settings_is_marked_in_every_table(counts, run, images):
    detections = Path("out/a.geojson").read_bytes()
    positive = ("--positive", "cFos", "--positive-above", 50)
    status, _, errors = run("detect", "model.somapoint", *images, "--out", "out", *positive)
    assert status == 2 and "a.tif: this run failed, so the earlier result is kept" in errors
    assert Path("out/a.geojson").read_bytes() == detections
    assert (read_column("count"), read_column("positive_count")) == (counts, ["", "20"])
    assert [status.split(":")[0] for status in read_column("status")] == [
        "failed, earlier result kept",
        "done",
    ]
    run(*REPORT)
    (row,) = toys.table("out/study.csv")
    assert int(row["count"]) == sum(map(int, counts))
    assert (row["sections"], row["failed_sections"], row["positive_count"]) == ("2", "1", "")


def test_unreadable_image_keeps_its_count_and_recovers(counts, run):
    content = Path("b.tif").read_bytes()
    Path("b.tif").write_bytes(content[:100])
    Path("c.tif").write_bytes(b"no image")
    assert run("detect", "model.somapoint", "b.tif", "c.tif", "--out", "out")[0] == 2
    assert read_column("count") == [*counts, ""]
    assert [status[:7] for status in read_column("status")] == ["done", "failed,", "failed:"]
    expected = toys.table("out/counts.csv")
    Path("out/counts.csv").unlink()
    run("detect", "model.somapoint", "a.tif", "--out", "out")
    assert sorted(map(str, toys.table("out/counts.csv"))) == sorted(map(str, expected))
    Path("b.tif").write_bytes(content)
    assert run(*DETECT)[0] == 0
    assert read_column("status")[:2] == ["done", "done"]


def test_image_deleted_during_the_run_keeps_its_count(counts):
    class DeletingProgress(somapoint.Progress):
        def update(self, stage, done, total):
            if (stage, done) == ("Images", 1):
                Path("b.tif").unlink()

    results = somapoint.detect_to_folder(
        "model.somapoint", ["a.tif", "b.tif"], "out", progress=DeletingProgress()
    )
    assert [result.error is None for result in results] == [True, False]
    assert read_column("count") == counts
    assert "no such file" in read_column("status")[1]


def test_newer_record_is_refused_and_kept(counts, run):
    (path,) = Path("out/.somapoint").glob("a.*.json")
    path.write_bytes(b'{"version": 3, "source": {}}')
    for command in (DETECT, REPORT):
        status, _, errors = run(*command)
        assert status == 2 and "newer somapoint" in errors
    assert path.read_bytes() == b'{"version": 3, "source": {}}'
