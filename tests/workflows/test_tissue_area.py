"""Tissue area and left-out artefacts in a results directory, with known patch states."""

import base64
import json
import re
from pathlib import Path

import distributed
import imagecodecs
import numpy as np
import pytest
import shapely
from shapely import box

import somapoint
import toys
from patch_states import (
    BLUR,
    CENTRES_XY,
    FOLD,
    PIXELS,
    TISSUE,
    TISSUE_PX2,
    count_cells,
    install_classifier,
)
from somapoint import Annotations, Area
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.tissue.states import PatchState

ARTEFACT_PX2 = FOLD.area + BLUR.area
AREA_COLUMNS = ("count", "area_px2", "tissue_area_px2", "artefact_area_px2")


@pytest.fixture(autouse=True)
def section(tmp_path, monkeypatch, fluorescence_model):
    monkeypatch.chdir(tmp_path)
    install_classifier(monkeypatch)
    toys.save_tiff("a.tif", PIXELS)
    fluorescence_model.save("model.somapoint")


def detect(*areas, out="out", image="a.tif", **options):
    regions = Annotations.of([], areas) if areas else None
    (result,) = somapoint.detect_to_folder(
        "model.somapoint", image, out, regions=regions, **options
    )
    assert result.error is None
    return result


def read_areas(path="out/counts.csv"):
    return {row["region"]: tuple(int(row[c]) for c in AREA_COLUMNS) for row in toys.table(path)}


def test_without_regions_the_area_is_the_tissue_less_the_artefacts():
    result = detect()
    count, area_px2 = count_cells(FOLD, BLUR), TISSUE_PX2 - ARTEFACT_PX2
    assert read_areas() == {"Image": (count, area_px2, area_px2, ARTEFACT_PX2)}
    (row,) = toys.table("out/counts.csv")
    assert float(row["density_per_mm2"]) == pytest.approx(count / area_px2 * 1e6, abs=0.01)
    assert (row["area_basis"], row["warning"]) == ("tissue", "")
    assert row["tissue_density_per_mm2"] == row["density_per_mm2"]
    features = json.loads(result.detections.read_bytes())["features"]
    assert [feature["properties"]["objectType"] for feature in features] == ["detection"] * count
    assert len(somapoint.detect("model.somapoint", "a.tif")) == count < len(CENTRES_XY) - 10


def test_drawn_regions_keep_their_glass_and_give_the_tissue_in_them():
    outer, inner = box(0, 0, 300.5, 512), shapely.Point(90, 90).buffer(80)
    detect(Area(outer, name="Outer"), Area(inner, name="Inner"))
    artefacts = FOLD | BLUR
    for name, region in (("Outer", outer), ("Inner", inner)):
        parts = (region - artefacts, (region & TISSUE) - artefacts, region & artefacts)
        expected = (count_cells(artefacts, within=region), *shapely.area(parts))
        assert read_areas()[name] == pytest.approx(expected, abs=0.5)
    assert {row["area_basis"] for row in toys.table("out/counts.csv")} == {"regions"}


def test_ignored_area_is_neither_tissue_nor_artefact():
    ignored = box(0, 0, 160, 512)
    detect(Area(ignored, "Ignore*"))
    artefact_px2 = ARTEFACT_PX2 - (FOLD & ignored).area
    area_px2 = TISSUE_PX2 - (TISSUE & ignored).area - artefact_px2
    count = count_cells(FOLD, BLUR, ignored)
    assert read_areas() == {"Image": (count, area_px2, area_px2, artefact_px2)}


@pytest.mark.parametrize("pixel_size_um", [1.0, 0.83])
def test_tiles_and_dask_change_nothing(pixel_size_um):
    options = {"processes": False, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, protocol="tcp", **options) as cluster:
        scheduler = cluster.scheduler_address
        detect(out="dask", tile_px=200, pixel_size_um=pixel_size_um, scheduler=scheduler)
    detect(out="tiled", tile_px=72, pixel_size_um=pixel_size_um)
    expected = detect(pixel_size_um=pixel_size_um).artefacts.read_bytes()
    for directory in ("dask", "tiled"):
        assert read_areas(f"{directory}/counts.csv") == read_areas()
        assert Path(directory, "artefacts/a.geojson").read_bytes() == expected


def test_selection_equals_the_same_area_of_a_whole_run():
    # Its right edge cuts the patch of the cell on glass, and leaves that cell outside.
    selection = Area(shapely.Polygon([(150, 140), (468, 200), (468, 400), (130, 350)]), name="S")
    detect(selection, Area(box(0, 0, 512, 512), name="All"), out="whole")
    detect(selection, tile_px=64)
    assert read_areas()["S"] == read_areas("whole/counts.csv")["S"]
    tissue_px2 = ((selection.geometry & TISSUE) - FOLD - BLUR).area + 4 * 16
    assert read_areas()["S"][2] == round(tissue_px2)


def test_tissue_reaches_an_edge_that_the_working_image_rounds_away(monkeypatch):
    install_classifier(monkeypatch, [(box(0, 0, 600, 600), PatchState.TISSUE)])
    toys.save_tiff("b.tif", np.pad(PIXELS, (0, 1), "edge"), pixel_size_um=0.5)
    assert detect(image="b.tif").counts[0].area_px2 == pytest.approx(513**2)


def test_resumed_run_has_the_areas_of_the_earlier_blocks():
    class Interrupting(somapoint.Progress):
        def update(self, stage, done, total):
            if stage == "Detecting" and done == 10:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        detect(tile_px=128, progress=Interrupting())
    notes, progress = [], somapoint.Progress()
    progress.note = notes.append
    assert detect(tile_px=128, progress=progress).counts == detect(out="fresh", tile_px=128).counts
    assert any("resuming after" in note for note in notes)


def test_keep_area_overrules_its_part_and_is_no_region():
    kept = box(0, 0, 160, 200)
    left_out = (FOLD - kept) | BLUR
    detect()
    detect(Area(kept, "Keep*"))
    area_px2 = TISSUE_PX2 - left_out.area
    assert read_areas() == {"Image": (count_cells(left_out), area_px2, area_px2, left_out.area)}
    regions = Annotations.of([], (Area(kept, "Keep*"),))
    assert len(somapoint.detect("model.somapoint", "a.tif", regions=regions)) == count_cells(
        left_out
    )


def test_drawn_artefact_is_left_out_too():
    drawn = box(0, 256, 128, 512)
    detect(Area(drawn, "Artefact*"))
    artefact_px2 = ARTEFACT_PX2 + (drawn & TISSUE).area
    area_px2 = TISSUE_PX2 - artefact_px2
    count = count_cells(FOLD, BLUR, drawn)
    assert read_areas() == {"Image": (count, area_px2, area_px2, artefact_px2)}


def test_artefact_file_shows_each_area_and_a_reclassified_one_is_counted(run):
    path = detect().artefacts
    areas = somapoint.read_annotations(path).areas
    assert path == Path("out/artefacts/a.geojson")
    assert [(a.class_name, a.name) for a in areas] == [
        ("Artefact*", "Fold"),
        ("Artefact*", "Out of focus"),
    ]
    assert areas[0].geometry.equals(FOLD) and areas[1].geometry.equals(BLUR)
    Path("edited.geojson").write_text(path.read_text().replace("Artefact*", "Tumor", 1))
    assert (
        run("detect", "model.somapoint", "a.tif", "--out", "out", "--regions", "edited.geojson")[0]
        == 0
    )
    assert read_areas()["Image"][::3] == (count_cells(BLUR), BLUR.area)


def test_keep_artefacts_counts_everything_and_removes_the_stale_file(run):
    path = detect().artefacts
    assert run("detect", "model.somapoint", "a.tif", "--out", "out", "--keep-artefacts")[0] == 0
    assert read_areas() == {"Image": (len(CENTRES_XY), TISSUE_PX2, TISSUE_PX2, 0)}
    assert not path.exists()
    assert "were counted like any other" in somapoint.report("out")[0].read_text("utf-8")
    assert len(somapoint.detect("model.somapoint", "a.tif", keep_artefacts=True)) == len(CENTRES_XY)


def test_edited_artefact_file_is_kept_and_a_deleted_one_is_restored():
    path = detect().artefacts
    content = path.read_bytes()
    path.unlink()
    assert detect().artefacts.read_bytes() == content
    path.write_bytes(content + b" ")
    assert detect().artefacts == path.with_stem("a-2")
    assert detect(keep_artefacts=True).artefacts is None
    assert list(path.parent.glob("*.geojson")) == [path] and path.read_bytes() == content + b" "


@pytest.mark.parametrize("areas", [(), (Area(box(0, 0, 440, 512)),)], ids=["tissue", "region"])
def test_wholly_left_out_section_has_no_density_and_names_the_cause(monkeypatch, areas):
    install_classifier(monkeypatch, [(TISSUE | box(464, 256, 480, 272), PatchState.OUT_OF_FOCUS)])
    detect(*areas)
    Path("animals.csv").write_text("image,animal\na,m1\n")
    page, study = somapoint.report("out", animals="animals.csv")
    for (row,) in map(toys.table, ("out/counts.csv", study)):
        assert row["density_per_mm2"] == row["tissue_density_per_mm2"] == ""
        assert "all of its tissue is left out (out of focus)" in row["warning"]
    assert "a.tif: all of its tissue is left out (out of focus)" in page.read_text("utf-8")


def test_study_pools_the_areas_and_the_report_shows_them():
    toys.save_tiff("b.tif", PIXELS)
    detect()
    detect(Area(FOLD, "Keep*"), image="b.tif")
    Path("animals.csv").write_text("image,animal\na,m1\nb,m1\n")
    page, study = somapoint.report("out", animals="animals.csv")
    artefact_px2 = ARTEFACT_PX2 + BLUR.area
    count, area_px2 = count_cells(FOLD, BLUR) + count_cells(BLUR), 2 * TISSUE_PX2 - artefact_px2
    assert read_areas(study) == {"Image": (count, area_px2, area_px2, artefact_px2)}
    text = page.read_text("utf-8")
    assert text.count('aria-label="Tissue mask"') == text.count("<title>Out of focus</title>") == 2
    assert text.count("Fold, 1 area at x 96 to 224, y 96 to 192") == 1
    assert f'<td class="n">{artefact_px2 / 1e6:.4f}</td>' in text


def test_report_mask_shows_tissue_glass_and_what_was_not_searched():
    detect(Area(box(0, 0, 256, 512)))
    text = somapoint.report("out")[0].read_text("utf-8")
    encoded = re.search(r'"Tissue mask">\s*<image [^>]*base64,([^"]*)', text)[1]
    pixels = imagecodecs.png_decode(base64.b64decode(encoded))
    colours, patch_counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)
    counts = {
        bytes(colour).hex(): count for colour, count in zip(colours, patch_counts, strict=True)
    }
    assert counts == {"8db0d9": 14 * 28, "ffffff": 16 * 32 - 14 * 28, "d5d9de": 16 * 32}


@pytest.mark.parametrize("has_regions", [False, True])
def test_audit_covers_the_area_of_the_count(has_regions):
    result = detect(*[Area(box(0, 0, 512, 512))] * has_regions)
    (path,) = somapoint.lay_audit_frames("out", frames=500)
    frames = somapoint.read_annotations(path).areas
    covered = shapely.union_all([frame.geometry for frame in frames])
    assert (covered & (FOLD | BLUR)).area == 0
    assert ((covered - TISSUE).area > 16**2) == has_regions
    write_geojson("clicks.geojson", Annotations.of(CENTRES_XY, frames))
    ((audit,),) = (
        s.audits for s in somapoint.score_audit("out", "clicks.geojson", all_clicked=True)
    )
    assert audit.detected == result.counts[0].count == pytest.approx(audit.corrected.value, abs=1)


def test_reference_cells_in_a_left_out_area_are_missed_however_it_is_scored():
    write_geojson("a.geojson", Annotations.of(CENTRES_XY))
    (of_model,) = somapoint.evaluate_models("model.somapoint", "a.tif", "a.geojson").values()
    of_cells = somapoint.evaluate(somapoint.detect("model.somapoint", "a.tif"), "a.geojson")
    of_file = somapoint.evaluate(detect().detections, "a.geojson")
    count = count_cells(FOLD, BLUR)
    for scores in (of_model.scores, of_cells, of_file):
        assert scores.det_f1 == pytest.approx(2 * count / (count + len(CENTRES_XY)))
