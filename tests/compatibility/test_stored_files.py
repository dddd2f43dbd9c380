"""What a release wrote must open in every later one. Never write these files anew."""

import base64
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy
import shapely
import tifffile

import somapoint
import toys
from somapoint.annotations.corrections import PRESENT_ROW, ImageObjects
from somapoint.annotations.coverage import pack_coverage, unpack_coverage
from somapoint.annotations.ledger import pack_ledger, unpack_ledger
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.cells.audited_count import AuditedCount
from somapoint.cells.detections_file import read_classified, read_detections
from somapoint.cells.section import Section
from somapoint.methods.engines import ENGINES, FLOATS, VARIABLE
from somapoint.serialization import decode_record
from somapoint.workflows.audit_plan import AuditPlan
from somapoint.workflows.reviewed_audit import pack_plans, unpack_plans

FORMAT_1 = Path(__file__).parent / "format-1"
STUDY = FORMAT_1 / "study"


def read_json(path):
    return json.loads((FORMAT_1 / path).read_bytes())


MODELS, PACKED = read_json("printed/models.json"), read_json("packed.json")


def assert_contains(actual, stored, tolerance=0):
    """Assert that `actual` has every key and value of `stored`. It may have additional keys."""
    if isinstance(stored, dict):
        assert actual.keys() >= stored.keys()
        for key, value in stored.items():
            assert_contains(actual[key], value, tolerance)
    elif isinstance(stored, list):
        for actual_item, stored_item in zip(actual, stored, strict=True):
            assert_contains(actual_item, stored_item, tolerance)
    elif isinstance(stored, float):
        assert actual == pytest.approx(stored, rel=tolerance, abs=0)
    else:
        assert actual == stored


def migrate_keys(stored):
    """Return format-1 JSON as it is expected after loading."""
    if isinstance(stored, list):
        return list(map(migrate_keys, stored))
    if not isinstance(stored, dict):
        return stored
    if stored.get("kind") == "fluorescence":
        return {
            "kind": "local_fluorescence",
            "stored_contrast": stored["typical_contrast"],
            "stored_dtype": stored["dtype"],
            "spread_ratio": stored["noise_ratio_floor"],
        }
    return {k: 2 if k == "format_version" else migrate_keys(v) for k, v in stored.items()}


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Change to a copy of the stored study."""
    monkeypatch.chdir(shutil.copytree(STUDY, tmp_path / "study"))


@pytest.mark.parametrize("name", MODELS)
def test_model_keeps_every_key_and_weight(name):
    model = somapoint.load_model(FORMAT_1 / name)
    with zipfile.ZipFile(FORMAT_1 / name) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    assert_contains(model.manifest(), migrate_keys(json.loads(entries.pop("model.json"))))
    assert entries.pop("classes.json", None) == (model.classifier and model.classifier.trees)
    assert model.learned.weights == entries
    assert model.id == MODELS[name]["id"]


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("brightfield", toys.brightfield),
        ("fluorescence", toys.fluorescence),
        ("unet", toys.fluorescence),
        ("yolo-unet", toys.brightfield),
        ("yen-watershed", toys.brightfield),
        ("yen-taught", STUDY / "images" / "b.ome.tif"),
        ("yen-channel-name", STUDY / "images" / "b.ome.tif"),
        ("yen-channel-number", STUDY / "images" / "b.ome.tif"),
    ],
)
def test_model_detects_the_released_centroids(name, image):
    pixels = image(128, toys.scattered(128, seed=1)) if callable(image) else image
    pixel_size_um = 1.0 if name == "fluorescence" else None
    cells = somapoint.detect(FORMAT_1 / f"{name}.somapoint", pixels, pixel_size_um=pixel_size_um)
    expected_xy = np.array(MODELS[f"{name}.somapoint"]["centroids_xy"])
    assert len(cells) == len(expected_xy)
    distances_px = np.linalg.norm(cells.centroids_xy[:, None] - expected_xy, axis=2)
    assert distances_px.min(axis=0).max() < 0.25


def test_fast_network_has_the_stored_weight_names():
    from somapoint.methods.fast.network import FastNetwork  # PyTorch is slow to import.

    with zipfile.ZipFile(FORMAT_1 / "brightfield.somapoint") as archive:
        stored = safetensors.numpy.load(archive.read("network.safetensors"))
    shapes = {name: tuple(weight.shape) for name, weight in FastNetwork(3).state_dict().items()}
    assert shapes == {name: weight.shape for name, weight in stored.items()}


def test_model_recognises_its_training_image():
    model = somapoint.load_model(FORMAT_1 / "yen-taught.somapoint")
    image = somapoint.open_image(STUDY / "images" / "a.ome.tif")
    assert model.taught_in(image).equals(shapely.box(0, 0, 224, 96))
    image.close()


@pytest.mark.parametrize("engine", ENGINES)
def test_model_gives_the_cells_that_it_gave(monkeypatch, engine):
    monkeypatch.setenv(VARIABLE, engine)
    model = somapoint.load_model(FORMAT_1 / "model.somapoint")
    cells = somapoint.detect(model, FORMAT_1 / "image.ome.tif")
    stored = FORMAT_1 / "found" / "image.geojson"
    now, then = cells.polygons, read_detections(stored).polygons
    assert model.id == "4e2d096e845c" and len(now) == len(then) == 31
    nearest = shapely.STRtree(now).nearest(shapely.centroid(then))
    moved_px = shapely.hausdorff_distance(now[nearest], then)
    assert moved_px.max() < (0.05 if engine == FLOATS else 0.5)
    glia = [part.polygons for part, name in read_classified(stored) if name == "Glia"]
    was_glia = shapely.contains_xy(
        shapely.union_all([p for g in glia for p in g]), cells.centroids_xy
    )
    assert (cells.classes == "Glia").tolist() == was_glia.tolist()


def test_results_still_make_a_report(tmp_path):
    found = shutil.copytree(FORMAT_1 / "found", tmp_path / "found")
    (animals := tmp_path / "animals.csv").write_text("image,animal\nimage.ome.tif,m1\n")
    somapoint.report(found, animals=animals)
    counts = {row["class"]: row["count"] for row in toys.table(found / "study.csv")}
    assert counts == {"all classes": "31", "Neuron": "20", "Glia": "11"}


@pytest.mark.parametrize(
    "path", sorted(FORMAT_1.glob("**/.somapoint/*.json")), ids=lambda path: path.name
)
def test_section_keeps_every_key(path):
    stored = read_json(path)["section"]
    assert_contains(Section.from_json(stored).to_json(), stored)


def test_audit_keeps_every_key():
    (path,) = STUDY.glob("results/.somapoint/a.*.audits")
    ((plan, outcome),) = read_json(path)
    assert_contains(AuditPlan.from_json(plan).to_json(), plan | {"version": 2})
    section = Section("a", audits=[decode_record(AuditedCount, outcome)])
    assert_contains(section.to_json()["audits"], [outcome])


def test_report_gives_the_released_study_table_and_audit(study):
    stored_rows = toys.table("results/study.csv")
    Path("results/study.csv").unlink()
    page, table = somapoint.report("results", animals="animals.csv")[:2]
    assert_contains(toys.table(table), stored_rows)
    assert "19 (12 to 26)" in page.read_text("utf-8")
    assert "not a TIFF file" in page.read_text("utf-8")


def test_stored_frames_give_the_released_score(study, run):
    options = ("--annotations", "audit-clicks", "--all-clicked", "--thickness", 40)
    status, output, _ = run("audit", "score", "results", *options)
    assert status == 0
    assert (FORMAT_1 / "printed" / "audit-score.txt").read_text("utf-8") in output


def test_unscored_frames_can_be_scored(study):
    clicks_xy = somapoint.read_detections("results/b.geojson").centroids_xy
    frames = somapoint.read_annotations("results/audit/b.geojson").areas
    write_geojson(Path("b.geojson"), somapoint.Annotations.of(clicks_xy, frames))
    sections = somapoint.score_audit("results", "b.geojson", all_clicked=True)
    corrected = {s.image: [audit.corrected.value for audit in s.audits] for s in sections}
    assert corrected == {"a.ome.tif": [19.25], "b.ome.tif": [31], "broken.tif": []}


def test_results_are_written_as_released_in_every_format(study):
    somapoint.detect_to_folder(
        FORMAT_1 / "yen-taught.somapoint",
        "images/a.ome.tif",
        "new",
        regions="regions/a.geojson",
        formats=["geojson", "parquet", "csv", "labels"],
        positive="cFos",
        positive_above=80,
    )

    def read_results(directory):
        collection = json.loads(Path(directory, "a.geojson").read_bytes())
        table = pyarrow.parquet.read_table(f"{directory}/a.parquet")
        metadata = {k: json.loads(table.schema.metadata[k]) for k in (b"geo", b"somapoint")}
        counts = toys.table(f"{directory}/counts.csv")[:2]
        for entry in (collection["somapoint"], metadata[b"somapoint"], *counts):
            entry["image_path"] = Path(entry["image_path"]).name
        # Migration moves this fluorescence model's outlines a little, and with them the sizes.
        for feature in collection["features"]:
            feature["geometry"].pop("coordinates")
            feature["properties"]["measurements"] = list(feature["properties"]["measurements"])
        for row in counts:
            row |= {key: float(row[key]) for key in row if key.startswith(("mean_", "diameter_"))}
        rows = table.select(["cell", "class", "region_id", "region", "side", "cFos: Mean"])
        header = list(toys.table(f"{directory}/a.csv")[0])
        return [
            collection,
            metadata,
            table.schema.to_string(False, False, False),
            rows.to_pylist(),
            counts,
            header,
        ]

    assert_contains(read_results("new"), migrate_keys(read_results("results")), tolerance=0.02)
    new_labels, stored_labels = (
        tifffile.imread(f"{directory}/a.labels.ome.tif") for directory in ("new", "results")
    )
    assert new_labels.dtype == stored_labels.dtype
    assert (new_labels != stored_labels).sum() < 0.02 * (stored_labels > 0).sum()


@pytest.mark.parametrize("name", ["a.geojson", "a.geojson.gz"])
def test_detections_keep_every_measurement(name):
    cells = read_detections(STUDY / "results" / name)
    features = read_json("study/results/a.geojson")["features"]
    stored = [feature["properties"]["measurements"] for feature in features]
    columns = {"Confidence": cells.confidence, **cells.measurements}
    assert len(cells) == 35 and columns.keys() == stored[0].keys()
    for column, values in columns.items():
        assert sorted(values) == pytest.approx(sorted(row[column] for row in stored))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("inspect-image", "inspect images/a.ome.tif"),
        ("inspect-annotations", "inspect clicks/a.geojson"),
        ("inspect-detections", "inspect results/a.geojson"),
        ("inspect-model", "inspect yen-taught.somapoint"),
        (
            "evaluate",
            "evaluate results --annotations clicks --masks masks --include-training-regions",
        ),
        (
            "evaluate-model",
            "evaluate yen-taught.somapoint --images images/b.ome.tif --annotations clicks",
        ),
    ],
)
def test_json_output_has_the_released_keys_and_values(study, run, name, command):
    shutil.copy(FORMAT_1 / "yen-taught.somapoint", ".")
    status, output, _ = run(*command.split(), "--json")
    assert status == 0
    stored = read_json(f"printed/{name}.json")
    expected = migrate_keys(stored) if name == "inspect-model" else stored
    assert_contains(json.loads(output), expected, tolerance=1e-6)


def test_ledger_keeps_every_row():
    rows = unpack_ledger(base64.b64decode(PACKED["ledger"]), "a")
    assert_contains(rows.tolist(), PACKED["expected"]["ledger_rows"])
    assert rows["deleted"].tolist() == [1] + [0] * (len(rows) - 1)
    assert unpack_ledger(pack_ledger(rows), "a").tolist() == rows.tolist()


def test_coverage_keeps_every_key():
    (coverage,) = unpack_coverage(PACKED["coverage"], "a")
    assert coverage.area.equals(shapely.box(0, 0, 224, 224)) and coverage.plane == (0, 0)
    expected = json.loads(PACKED["coverage"]) | {"version": 2}
    assert_contains(json.loads(pack_coverage([coverage])), expected)


def test_audit_from_qupath_keeps_every_key_and_its_score():
    stored = json.loads(PACKED["audits"])
    plans = [AuditPlan.from_json(plan) for plan in stored]
    assert_contains(json.loads(pack_plans(plans)), [plan | {"version": 2} for plan in stored])
    audit = plans[0].score(somapoint.read_annotations(STUDY / "clicks" / "a.geojson"), True)
    assert audit.corrected == pytest.approx(PACKED["expected"]["corrected_count"])


def test_released_audit_in_qupath_counts_double_clicks_once():
    clicks_xy = somapoint.read_annotations(STUDY / "clicks" / "a.geojson").points_xy
    frames = AuditPlan.from_json(json.loads(PACKED["audits"])[0]).frames
    marks = somapoint.Annotations.of(np.vstack([clicks_xy, clicks_xy + 1]), frames)
    ledger = unpack_ledger(base64.b64decode(PACKED["ledger"]), "a")
    objects = ImageObjects(marks, np.empty(0, PRESENT_ROW), [], (), ledger)
    (plan,) = unpack_plans(PACKED["audits"], objects)
    assert plan.score(marks, True).corrected == pytest.approx(PACKED["expected"]["corrected_count"])
