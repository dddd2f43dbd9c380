"""Which files in a results directory are replaced, including those of release 0.1.0."""

import json
import os
import shutil
from pathlib import Path

import pytest

import somapoint
import toys
from somapoint import files
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.digests import fingerprint
from somapoint.workflows.formats import FORMATS

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1"
ALL_FORMATS = ("--format", ",".join(FORMATS))
DETECT = ("detect", "model.somapoint", "a.tif", "--out", "out")
DETECT_RELEASED = ("detect", FORMAT_1 / "yen-taught.somapoint", "images/a.ome.tif")


def list_outputs(directory):
    return sorted(path.name for path in Path(directory).glob("[!.]*"))


def overwrite_byte(path, offset):
    """Return the file's content after an edit that keeps its size."""
    content = bytearray(Path(path).read_bytes())
    content[offset] = ord("7") if content[offset] != ord("7") else ord("8")
    Path(path).write_bytes(content)
    return bytes(content)


@pytest.mark.parametrize("suffix", [each.ending for each in FORMATS.values()])
def test_edited_detections_are_kept(slide, run, suffix):
    run(*DETECT, *ALL_FORMATS)
    edited = overwrite_byte(f"out/a{suffix}", -20)
    for options in ((), (), ("--texture",)):
        assert run(*DETECT, *ALL_FORMATS, *options)[0] == 0
    assert Path(f"out/a{suffix}").read_bytes() == edited
    new_names = [f"a-2{each.ending}" for each in FORMATS.values()]
    assert list_outputs("out") == sorted([*new_names, f"a{suffix}", "counts.csv"])
    assert [row["detections_file"] for row in toys.table("out/counts.csv")] == ["a-2.geojson"]


def test_edited_tables_and_report_are_kept_and_their_successors_are_complete(slide, run):
    toys.save_tiff("b.tif", toys.fluorescence(512, slide[:20]))
    Path("animals.csv").write_text("image,animal\na,m1\nb,m2\n")
    run(*DETECT)
    somapoint.report("out", animals="animals.csv")
    names = ("counts.csv", "study.csv", "report.html")
    edited = {name: overwrite_byte(f"out/{name}", -4) for name in names}
    for _ in range(2):
        errors = run("detect", "model.somapoint", "b.tif", "--out", "out")[2]
        assert errors.count("The new output is counts-2.csv") == 1
        written = somapoint.report("out", animals="animals.csv")
        assert [path.name for path in written] == ["report-2.html", "study-2.csv"]
    assert {name: Path("out", name).read_bytes() for name in names} == edited
    for name in ("counts-2.csv", "study-2.csv"):
        assert [int(row["count"]) for row in toys.table(f"out/{name}")] == [len(slide), 20]


def test_copied_directory_is_updated_in_place(slide, run):
    run(*DETECT, *ALL_FORMATS)
    run("report", "out")
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    toys.save_tiff("a.tif", toys.fluorescence(512, slide[:20]))
    assert run(*DETECT[:-1], "copy", *ALL_FORMATS)[0] == run("report", "copy")[0] == 0
    assert list_outputs("copy") == list_outputs("out")
    assert [row["count"] for row in toys.table("copy/counts.csv")] == ["20"]
    assert len(toys.table("copy/a.csv")) == 20


def test_detections_never_replace_clicks_that_somapoint_wrote(slide):
    write_geojson(Path("a.geojson"), somapoint.Annotations.of(slide))
    (result,) = somapoint.detect_to_folder("model.somapoint", "a.tif", ".")
    assert result.detections.name == "a-2.geojson"
    assert len(somapoint.read_annotations("a.geojson").points_xy) == len(slide)


@pytest.fixture
def released_study(tmp_path, monkeypatch):
    """Change to a copy of a study that release 0.1.0 wrote, and whose images have since moved."""
    copy = shutil.copytree(FORMAT_1 / "study", tmp_path / "study", copy_function=shutil.copyfile)
    monkeypatch.chdir(copy)
    # The directory in which the fixture was made may exist on this machine.
    recorded_paths = {Path(row["image_path"]) for row in toys.table("results/counts.csv")}
    exists = Path.exists
    monkeypatch.setattr(
        Path,
        "exists",
        lambda path, **options: path not in recorded_paths and exists(path, **options),
    )


def test_released_directory_is_updated_in_place_with_its_audit(released_study, run):
    names, rows = list_outputs("results"), toys.table("results/counts.csv")
    study_table = Path("results/study.csv").read_bytes()
    assert run(*DETECT_RELEASED, "--out", "results", *ALL_FORMATS)[0] == 0
    assert list_outputs("results") == names
    *other_rows, new_row = toys.table("results/counts.csv")
    new_columns = dict.fromkeys(list(new_row)[len(rows[0]) :], "")
    assert list(new_row) == [*rows[0], *new_columns] and "tissue_area_mm2" in new_columns
    assert other_rows == [row | new_columns for row in rows if row["image"] != "a.ome.tif"]
    assert int(new_row["count"]) == len(toys.table("results/a.csv")) > 0
    assert "Detect again in: b.ome.tif" in " ".join(run("report", "results")[2].split())
    assert run(*DETECT_RELEASED[:2], "images/b.ome.tif", "--out", "results")[0] == 0
    page, table = somapoint.report("results", animals="animals.csv")
    assert "19 (12 to 26)" in page.read_text("utf-8")
    assert table.name == "study.csv" and table.read_bytes() != study_table
    assert Path("results/study-previous.csv").read_bytes() == study_table


def test_edits_in_a_released_directory_are_kept(released_study, run):
    edited = {name: overwrite_byte(f"results/{name}", -40) for name in ("a.geojson", "counts.csv")}
    assert run(*DETECT_RELEASED, "--out", "results")[0] == 0
    assert {name: Path("results", name).read_bytes() for name in edited} == edited
    assert {row["detections_file"] for row in toys.table("results/counts-2.csv")} == {
        "a-2.geojson",
        "b.geojson",
        "",
    }


@pytest.mark.parametrize(("is_edited", "expected_name"), [(False, "a.csv"), (True, "a-2.csv")])
def test_large_released_file_may_be_edited_outside_its_fingerprint(
    released_study, is_edited, expected_name
):
    path = Path("results/a.csv")
    path.write_bytes(bytes(8 << 20))
    (record_path,) = Path("results/.somapoint").glob("a.*.json")
    record = json.loads(record_path.read_bytes())
    record["files"][".csv"] = fingerprint([path])
    record_path.write_text(json.dumps(record))
    if is_edited:
        overwrite_byte(path, 2 << 20)
        assert fingerprint([path]) == record["files"][".csv"]
        os.utime(record_path, (1e9, 1e9))
    (result,) = somapoint.detect_to_folder(*DETECT_RELEASED[1:], "results", formats=["csv"])
    assert result.detections.name == expected_name
    assert (path.stat().st_size == 8 << 20) == is_edited


@pytest.fixture
def open_in_excel(monkeypatch):
    """Return a set of file names that cannot be replaced, as on Windows while they are open."""
    names, replace = set(), Path.replace

    def replace_unless_open(source, destination):
        if Path(destination).name in names:
            raise PermissionError(13, "Access is denied")
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(files, "_REPLACE_RETRY_DELAYS_S", (0, 0))
    return names


@pytest.mark.parametrize("is_closed_in_time", [True, False])
def test_open_counts_table_does_not_stop_the_run(slide, open_in_excel, is_closed_in_time):
    notes = []

    class ClosingProgress(somapoint.Progress):
        def update(self, stage, done, total):
            if (stage, done) == ("Images", 2) and is_closed_in_time:
                open_in_excel.clear()

        def note(self, message):
            notes.append(message)

    def read_images(name):
        return sorted(row["image"] for row in toys.table(f"out/{name}"))

    somapoint.detect_to_folder("model.somapoint", "a.tif", "out")
    images = [shutil.copy("a.tif", name) for name in ("b.tif", "c.tif")]
    open_in_excel.add("counts.csv")
    results = somapoint.detect_to_folder(
        "model.somapoint", images, "out", progress=ClosingProgress()
    )
    assert [result.error for result in results] == [None, None]
    assert sum("open in Excel" in note for note in notes) == 1
    if not is_closed_in_time:
        assert "counts-2.csv" in notes[-1]
        assert read_images("counts-2.csv") == ["a.tif", *images]
        open_in_excel.clear()
        somapoint.detect_to_folder("model.somapoint", "a.tif", "out")
    assert read_images("counts.csv") == ["a.tif", *images]


def test_open_cell_table_fails_its_section_and_keeps_every_format(slide, run, open_in_excel):
    command = (*DETECT, "--format", "geojson,csv")
    run(*command)
    expected = {name: Path("out", name).read_bytes() for name in list_outputs("out")}
    open_in_excel.add("a.csv")
    status, _, errors = run(*command, "--texture")
    assert status == 2 and "Close it in Excel" in errors
    assert {name: Path("out", name).read_bytes() for name in list_outputs("out")} == expected
    open_in_excel.clear()
    assert run(*command, "--texture")[0] == 0
    assert list_outputs("out") == list(expected)


def test_block_paths_do_not_grow_with_the_image_name(slide, monkeypatch):
    lengths, replace = [], Path.replace

    def record_lengths(source, destination):
        if ".blocks" in str(source):
            lengths.append(len(str(source.relative_to(Path("out").resolve()))))
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", record_lengths)
    image = shutil.copy("a.tif", f"{'scanner' * 10}.tif")
    somapoint.detect_to_folder("model.somapoint", image, "out", formats=["labels"])
    assert max(lengths) < 75
