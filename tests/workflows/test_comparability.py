import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import somapoint
from somapoint.annotations.subjects import Subject
from somapoint.cells.detections_file import read_provenance
from somapoint.methods.engines import VARIABLE
from somapoint.workflows.comparability import check_comparable
from somapoint.workflows.results_folder import ResultsFolder
from somapoint.workflows.study import Study

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1"


def test_a_study_of_two_engines_is_refused_until_it_has_one(slide, monkeypatch):
    for name, engine in (("b", "int8"), ("c", "int8"), ("d", "fp32")):
        monkeypatch.setenv(VARIABLE, engine)
        somapoint.detect_to_folder("model.somapoint", shutil.copy("a.tif", f"{name}.tif"), "out")
        provenance = read_provenance(Path(f"out/{name}.geojson"))
        assert (provenance.engine, provenance.normalisation) == (engine, "local")
    with pytest.raises(somapoint.InputError, match=r"SOMAPOINT_ENGINE=int8 in: d\.tif\.$"):
        somapoint.report("out")
    monkeypatch.setenv(VARIABLE, "int8")
    somapoint.detect_to_folder("model.somapoint", "d.tif", "out")
    assert "local normalisation, engine int8" in somapoint.report("out")[0].read_text("utf-8")


def test_released_fluorescence_results_do_not_mix_with_new_ones(tmp_path):
    results = shutil.copytree(FORMAT_1 / "found", tmp_path / "found")
    image = shutil.copy(FORMAT_1 / "image.ome.tif", tmp_path / "other.ome.tif")
    somapoint.detect_to_folder(FORMAT_1 / "model.somapoint", image, results)
    with pytest.raises(somapoint.InputError, match=r"Detect again in: image\.ome\.tif\.$"):
        somapoint.report(results)


def test_released_brightfield_results_mix_with_new_ones_of_one_engine():
    runs = [("a", {}), ("b", {"normalisation": "white point", "engine": "int8"})]
    check_comparable("The study", runs)
    with pytest.raises(somapoint.InputError, match="int8 and fp32"):
        check_comparable("The study", [*runs, ("c", {"engine": "fp32"})])


def read_released_section(directory, tmp_path):
    return ResultsFolder(shutil.copytree(FORMAT_1 / directory, tmp_path / "results")).sections()[0]


def test_released_whole_image_area_is_not_pooled_with_a_tissue_area(tmp_path):
    released = read_released_section("found", tmp_path)
    with pytest.raises(somapoint.InputError, match=r"whole-image areas.*in: image\.ome\.tif\.$"):
        Study([released, replace(released, image="new", area_basis="tissue")])


def test_released_regions_are_pooled_with_new_ones_without_a_tissue_area(tmp_path):
    released = read_released_section("study/results", tmp_path)
    counts = [replace(c, tissue_area_px2=9.0, artefact_area_px2=1.0) for c in released.counts]
    new = replace(released, image="new", area_basis="regions", counts=counts)
    row = Study([released, new], [Subject("m1", "")] * 2).animal_rows()[0]
    assert (row["area_px2"], row["tissue_area_px2"]) == (2 * 41984, None)
    assert row["warning"].startswith("a.ome.tif: counted by somapoint 0.1.0")
