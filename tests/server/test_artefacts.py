"""Artefact annotations through runs, merges and counts, as the menu drives them."""

import base64
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import shapely
from pydantic import TypeAdapter
from shapely import box

import somapoint
import toys
from patch_states import (
    BLUR,
    CENTRES_XY,
    FOLD,
    LAYOUT,
    PIXELS,
    TISSUE_PX2,
    count_cells,
    install_classifier,
)
from serving import create_feature, decode_table, image_spec
from somapoint.annotations.corrections import PRESENT_ROW
from somapoint.annotations.ledger import CELL_FIELDS
from somapoint.annotations.regions import clicked_regions
from somapoint.images.image import Box
from somapoint.server import schemas
from somapoint.server.client_image import ClientTiles
from somapoint.server.file_store import FileStore
from somapoint.server.found_cells import FoundCells
from somapoint.server.merging import create_merge_plan
from somapoint.server.study_answer import study_files
from somapoint.server.tasks import Task
from somapoint.training.looks import LooksCheck

IMAGE = image_spec(PIXELS[..., None], channels=["Channel 1"], pixel_size_um=1.0)


class ImageState:
    """What the Groovy scripts keep in one image. Its jobs run in this process."""

    def __init__(self, directory, model):
        self.files = FileStore(directory)
        self.model = self.files.add(model.to_bytes())
        self.features, self.cells = [], np.empty(0, PRESENT_ROW)
        self.properties = {"artefacts": ""}

    def run_job(self, **spec):
        def fetch_tile(tile):
            return PIXELS[tile["y"] :, tile["x"] :][: tile["height"], : tile["width"]].tobytes()

        directory = Path(tempfile.mkdtemp(dir=self.files.folder))
        job = TypeAdapter(schemas.JobSpec).validate_python(spec | {"image": IMAGE})
        task = Task(self.files, directory, ClientTiles(fetch_tile), somapoint.Progress())
        return task.run(job), FoundCells(directory)

    def describe(self):
        cells = base64.b64encode(self.cells.tobytes()).decode()
        described = {"name": "image", "features": self.features, "class_names": [""]}
        return schemas.Objects(**described, **self.properties, cells=cells)

    def detect(self, *regions, artefacts="mark"):
        spec = {"regions": list(map(create_feature, regions)), "annotations": self.features}
        return self.merge(
            self.run_job(kind="detect", model=self.model, artefacts=artefacts, **spec)[1]
        )

    def merge(self, found):
        plan = create_merge_plan(found, self.describe())
        remove, add = (np.frombuffer(base64.b64decode(s), bool) for s in (plan.remove, plan.add))
        added = np.zeros(add.sum(), PRESENT_ROW)
        for name, _ in CELL_FIELDS:
            added[name] = found.rows()[name][add]
        self.cells = np.concatenate([self.cells[~remove], added])
        self.properties |= {"ledger": plan.ledger, "coverage": plan.coverage}
        if plan.artefacts:
            self.properties["artefacts"] = plan.artefacts.record
            self.features = [
                f for f in self.features if f.get("id") not in plan.artefacts.remove_ids
            ]
            for new in plan.artefacts.add:
                self.features.append(
                    create_feature(shapely.from_wkt(new.wkt), new.class_name, id=new.id)
                )
                self.features[-1]["properties"]["name"] = new.name
        return plan

    def find_feature(self, name):
        (feature,) = (f for f in self.features if f["properties"].get("name") == name)
        return feature

    def get_geometry(self, name):
        return shapely.geometry.shape(self.find_feature(name)["geometry"])

    def create_entry(self, name="image"):
        counted = self.run_job(kind="count", objects=self.describe())[0]
        return {"id": name, "name": name, "metadata": {"Animal": "m1"}} | counted

    def create_study_files(self, *other_entries):
        request = schemas.StudyRequest(entries=[self.create_entry(), *other_entries])
        return study_files(request, self.files).files

    def assert_left_out(self, *geometries, tissue_px2=TISSUE_PX2):
        files, artefact_px2 = self.create_study_files(), shapely.union_all(geometries).area
        expected = [count_cells(*geometries), tissue_px2 - artefact_px2, artefact_px2]
        for (row,) in map(decode_table, (files["counts.csv"], files["study.csv"])):
            assert [int(row[key]) for key in ("count", "area_px2", "artefact_area_px2")] == expected
        return row


@pytest.fixture
def image(tmp_path, monkeypatch, fluorescence_model):
    install_classifier(monkeypatch)
    return ImageState(tmp_path, fluorescence_model)


def test_artefacts_are_annotated_and_left_out_and_a_rerun_changes_nothing(image):
    assert "fold, out of focus" in image.detect().artefacts.notes[0]
    assert image.get_geometry("Fold").equals(FOLD) and len(image.cells) == len(CENTRES_XY)
    image.assert_left_out(FOLD, BLUR)
    plan = image.detect().artefacts
    assert plan.add == plan.remove_ids == []
    image.assert_left_out(FOLD, BLUR)
    page = base64.b64decode(image.create_study_files()["report.html"]).decode()
    assert 'aria-label="Tissue mask"' in page and "<title>Fold</title>" in page


@pytest.mark.parametrize("artefacts", ["exclude", "mark"])
def test_client_that_shows_no_annotations_leaves_artefacts_out(image, artefacts):
    image.properties = {}
    assert image.detect(artefacts=artefacts).artefacts is None
    assert len(image.cells) == (len(CENTRES_XY) if artefacts == "mark" else count_cells(FOLD, BLUR))
    image.assert_left_out(FOLD, BLUR)


@pytest.mark.parametrize("action", ["delete", "reclassify", "clear class", "reshape", "draw Keep*"])
def test_overruled_area_counts_at_once_and_does_not_return(image, action):
    image.detect()
    fold, remainder = image.find_feature("Fold"), shapely.Polygon()
    match action:
        case "delete":
            image.features.remove(fold)
        case "reclassify":
            fold["properties"]["classification"] = {"name": "Tumor"}
        case "clear class":
            del fold["properties"]["classification"]
        case "reshape":
            fold["geometry"] = shapely.geometry.mapping(remainder := box(160, 96, 256, 192))
        case "draw Keep*":
            image.features.append(create_feature(FOLD, "Keep*"))
    expected_features = json.loads(json.dumps(image.features))
    for _ in range(2):
        assert image.assert_left_out(BLUR, remainder)["region"] == "Image"
        image.detect()
        assert json.loads(json.dumps(image.features)) == expected_features


def test_export_carries_the_overrules_to_the_command_line(image, fluorescence_model):
    image.detect()
    image.features.remove(image.find_feature("Fold"))
    remainder = box(288, 320, 384, 384)
    image.find_feature("Out of focus")["geometry"] = shapely.geometry.mapping(remainder)
    regions = image.describe().parsed().export_annotations()
    cells = somapoint.detect(fluorescence_model, PIXELS, regions=regions, pixel_size_um=1.0)
    assert len(cells) == count_cells(remainder) > count_cells(BLUR)


def test_rerun_replaces_only_untouched_annotations(image, monkeypatch):
    image.detect()
    image.find_feature("Fold")["properties"]["name"] = "Checked fold"
    image.features.append(create_feature(drawn := box(32, 400, 96, 480), "Artefact*"))
    moved = shapely.affinity.translate(BLUR, -64, 0)
    install_classifier(monkeypatch, [*LAYOUT[:2], (moved, LAYOUT[2][1])])
    image.detect()
    assert len(image.features) == 3 and image.get_geometry("Out of focus").equals(moved)
    image.assert_left_out(FOLD, drawn, moved)
    image.detect(artefacts="keep")
    assert len(image.features) == 2
    image.assert_left_out(FOLD, drawn)


def test_selections_add_up_to_a_whole_run(image):
    first = shapely.Polygon([(0, 0), (100.3, 0), (500.7, 512), (0, 512)])
    image.detect(first)
    assert image.get_geometry("Fold").area == pytest.approx((FOLD & first).area, rel=0.01)
    image.detect(box(0, 0, 512, 512) - first)
    assert (image.get_geometry("Fold") ^ FOLD).area < 1
    image.assert_left_out(FOLD, BLUR)


def test_removing_all_objects_overrules_nothing(image):
    image.detect()
    image.features, image.cells = [], image.cells[:0]
    image.detect()
    image.assert_left_out(FOLD, BLUR)


def test_cell_added_on_glass_makes_its_patch_tissue(image):
    image.detect()
    image.features.append(create_feature(box(450, 34, 462, 46), object_type="detection"))
    (row,) = decode_table(image.create_study_files()["counts.csv"])
    assert int(row["count"]) == count_cells(FOLD, BLUR) + 1
    assert int(row["area_px2"]) == TISSUE_PX2 - FOLD.area - BLUR.area + 16**2


@pytest.mark.parametrize("class_name", ["Artefact*", None])
def test_artefact_annotations_do_not_change_what_trains(image, class_name):
    def describe_training():
        marks = image.describe().parsed().teaching()
        regions = clicked_regions(marks, Box(0, 0, 512, 512))
        return sorted(marks.points_xy.tolist()), [region.geometry.wkt for region in regions]

    image.detect()
    annotations = image.features
    for annotation in annotations:
        annotation["properties"]["classification"] = class_name
    image.features = [
        create_feature(box(0, 0, 256, 256), None, {"Somapoint: cells reviewed": 40}),
        create_feature(box(256, 256, 512, 512), "Region*"),
        create_feature(shapely.MultiPoint(CENTRES_XY[(CENTRES_XY > 256).all(axis=1)])),
    ]
    expected = describe_training()
    image.features += annotations
    assert describe_training() == expected and len(expected[1]) == 2


def test_audit_frames_follow_the_overrules(image):
    image.detect()
    image.features.remove(image.find_feature("Fold"))
    result = image.run_job(kind="frames", objects=image.describe(), frames=500)[0]
    covered = shapely.union_all(shapely.from_wkt([frame["wkt"] for frame in result["frames"]]))
    assert (covered & BLUR).area == 0 < (covered & FOLD).area
    assert json.loads(result["audits"])[0]["detected"] == count_cells(BLUR)


def test_imported_artefact_counts_only_once_it_has_been_searched(
    image, tmp_path, fluorescence_model
):
    toys.save_tiff(tmp_path / "a.tif", PIXELS)
    (result,) = somapoint.detect_to_folder(fluorescence_model, tmp_path / "a.tif", tmp_path / "out")
    image.merge(
        image.run_job(kind="import", file=image.files.add(result.detections.read_bytes()))[1]
    )
    assert image.assert_left_out(FOLD, BLUR)["warning"] == ""
    image.features.remove(image.find_feature("Fold"))
    assert "until you detect there" in image.assert_left_out(FOLD, BLUR)["warning"]
    image.detect(FOLD)
    assert image.assert_left_out(BLUR)["warning"] == ""


@pytest.mark.parametrize("is_imported", [False, True])
def test_appearance_warning_reaches_every_table(
    image, monkeypatch, tmp_path, fluorescence_model, is_imported
):
    monkeypatch.setattr(LooksCheck, "warning", lambda _: "its cells are <larger>")
    if is_imported:
        toys.save_tiff(tmp_path / "a.tif", PIXELS)
        (result,) = somapoint.detect_to_folder(
            fluorescence_model, tmp_path / "a.tif", tmp_path / "out"
        )
        (tmp_path / "animals.csv").write_text("image,animal\na,m1\n")
        (row,) = toys.table(somapoint.report(tmp_path / "out", animals=tmp_path / "animals.csv")[1])
        assert row["warning"] == "a.tif: its cells are <larger>"
        file = image.files.add(result.detections.read_bytes())
        image.merge(image.run_job(kind="import", file=file)[1])
    else:
        image.detect()
    files = image.create_study_files()
    assert decode_table(files["counts.csv"])[0]["warning"] == "its cells are <larger>"
    assert decode_table(files["study.csv"])[0]["warning"] == "image: its cells are <larger>"
    assert "image: its cells are &lt;larger&gt;" in base64.b64decode(files["report.html"]).decode()


def test_cells_in_an_artefact_cause_a_warning_only_once_they_count(image, monkeypatch):
    def consider(check, cells):
        check.has_blurred_cells = cells.inside(BLUR).any()
        return cells

    monkeypatch.setattr(LooksCheck, "consider", consider)
    monkeypatch.setattr(LooksCheck, "warning", lambda c: "blurred" if c.has_blurred_cells else None)
    image.detect()
    assert image.assert_left_out(FOLD, BLUR)["warning"] == ""
    image.features.remove(image.find_feature("Out of focus"))
    assert image.assert_left_out(FOLD)["warning"] == "image: blurred"


@pytest.mark.parametrize(
    ("settings", "fields", "message"),
    [
        ({"engine": "other"}, {}, "mixes the engines"),
        ({"normalisation": None}, {}, "whole-image normalisation"),
        ({}, {"tissue": None}, "whole-image areas"),
    ],
)
def test_study_of_incomparable_runs_is_refused(image, settings, fields, message):
    image.detect()
    entry = image.create_entry("other")
    coverage = json.loads(image.properties["coverage"])
    coverage["runs"][0] |= fields
    coverage["runs"][0]["settings"] |= settings
    image.properties["coverage"] = json.dumps(coverage)
    with pytest.raises(somapoint.InputError, match=message):
        image.create_study_files(entry)
    # Detecting again in a part of the image is not enough.
    image.detect(box(0, 0, 256, 512))
    with pytest.raises(somapoint.InputError, match=message):
        image.create_study_files(entry)
    image.detect()
    assert decode_table(image.create_study_files(entry)["study.csv"])[0]["sections"] == "2"
