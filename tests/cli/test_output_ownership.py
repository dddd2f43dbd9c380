"""Commands other than `detect` and `compare` keep foreign and edited files."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import somapoint
import toys
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.simulation import demo
from somapoint.simulation.section import SimulatedSection

LABELS = ("labels", "images/a.png", "--synthesis", "forest", "--format", "voc")


def append_byte(path):
    Path(path).write_bytes(content := Path(path).read_bytes() + b"\n")
    return content


def list_outputs(directory):
    return sorted(path.name for path in Path(directory).glob("[!.]*"))


def test_voc_output_keeps_cell_counter_clicks(run, study):
    markers = "".join(
        f"<Marker><MarkerX>{x:.0f}</MarkerX><MarkerY>{y:.0f}</MarkerY><MarkerZ>1</MarkerZ></Marker>"
        for x, y in toys.scattered(256, 30)
    )
    clicks = (
        "<CellCounter_Marker_File><Marker_Data><Marker_Type><Type>1</Type>"
        f"{markers}</Marker_Type></Marker_Data></CellCounter_Marker_File>"
    )
    Path("fiji").mkdir()
    Path("fiji/a.xml").write_text(clicks)
    for _ in range(2):
        status, _, errors = run(*LABELS, "--annotations", "fiji/a.xml", "--out", "fiji")
        assert status == 0 and "The new output is a-2.xml" in errors
    assert Path("fiji/a.xml").read_text() == clicks
    assert len(ElementTree.parse("fiji/a-2.xml").findall("object")) == study["a"]
    suffixes = (".classes.png", ".instances.tif", ".overlay.png", ".xml")
    assert list_outputs("fiji") == [*(f"a-2{suffix}" for suffix in suffixes), "a.xml"]


def test_labels_keeps_an_edited_mask(run, study):
    command = (*LABELS, "--annotations", "clicks", "--out", "labels")
    run(*command)
    edited = append_byte("labels/a.instances.tif")
    assert "a-2.overlay.png" in run(*command)[1]
    assert Path("labels/a.instances.tif").read_bytes() == edited


def test_suggest_replaces_only_its_unedited_output(run, study):
    Path("other").mkdir()
    shutil.copy("images/b.png", "other/a.png")
    command = ("suggest", "images/a.png", "other/a.png", "--out", "next", "--boxes")
    for box_count in (10, 9):
        assert run(*command, box_count)[0] == 0
        assert list_outputs("next") == ["a-next-2.geojson", "a-next.geojson"]
        written = [somapoint.read_annotations(f"next/{name}") for name in list_outputs("next")]
        assert sum(len(annotations.areas) for annotations in written) == box_count
    edited = append_byte("next/a-next.geojson")
    assert run(*command, 8)[0] == 0
    assert Path("next/a-next.geojson").read_bytes() == edited


def test_plot_is_refused_before_scoring_unless_it_is_unedited(run, study):
    run("detect", "model.somapoint", "images", "--out", "found")
    options = ("--annotations", "clicks", "--plot", "f1.svg")
    assert [run("evaluate", "found", *options)[0] for _ in range(2)] == [0, 0]
    edited = append_byte("f1.svg")
    status, _, errors = run("evaluate", "missing", *options)
    assert status == 2 and "f1.svg: was not written by somapoint, or has been modified" in errors
    assert Path("f1.svg").read_bytes() == edited


def test_demo_keeps_edited_files(tmp_path, monkeypatch, brightfield_model):
    monkeypatch.setattr(demo, "SimulatedSection", lambda: SimulatedSection(768, 768))
    monkeypatch.setattr(demo, "train", lambda *_, **__: brightfield_model.trained_at(1))
    first_files = demo.run_demo(tmp_path).files
    assert demo.run_demo(tmp_path).files == first_files
    edited = append_byte(clicks_path := tmp_path / "simulated_neun-points.geojson")
    assert all(path.name.startswith("simulated_neun-2") for path in demo.run_demo(tmp_path).files)
    assert clicks_path.read_bytes() == edited


def test_write_geojson_replaces_only_its_own_output(tmp_path):
    path, clicks = tmp_path / "a.geojson", somapoint.Annotations.of([(1.5, 2.5)])
    write_geojson(path, somapoint.Annotations.of([(7, 8)]))
    without_checksum = Path(shutil.copy(path, tmp_path / "b.geojson"))
    for own_path in (path, without_checksum):
        write_geojson(own_path, clicks)
        assert somapoint.read_annotations(own_path).points_xy.tolist() == [[1.5, 2.5]]
    (foreign := tmp_path / "c.geojson").write_text('{"type": "Point", "coordinates": [9, 9]}')
    append_byte(path)
    for kept_path in (foreign, path):
        with pytest.raises(somapoint.InputError, match="not written by somapoint"):
            write_geojson(kept_path, clicks)
