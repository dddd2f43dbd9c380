"""Clicks from Fiji, and from QuPath's measurements: their units, planes and images."""

from pathlib import Path

import numpy as np
import pytest

import somapoint
import toys
from somapoint import InputError, read_annotations
from somapoint.annotations.clicked_image import ClickedImage
from somapoint.images.image import Box

BOX = Box(0, 0, 400, 400)
QUPATH_HEADER = (
    "Image\tObject type\tClassification\tROI\tCentroid X µm\tCentroid Y µm\tNum points\n"
)


def read(tmp_path, text, image, name="a.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return read_annotations(tmp_path / name, image)


def results(points_xy):
    rows = (f"{n},0,91,{x:.3f},{y:.3f}\n" for n, (x, y) in enumerate(points_xy, 1))
    return " ,Area,Mean,X,Y\n" + "".join(rows)


def markers(**types):
    marker = "<Marker><MarkerX>{}</MarkerX><MarkerY>{}</MarkerY><MarkerZ>{}</MarkerZ></Marker>"
    listed = "".join(
        f"<Marker_Type><Type>{n}</Type><Name>{name}</Name>"
        f"{''.join(marker.format(*row) for row in rows)}</Marker_Type>"
        for n, (name, rows) in enumerate(types.items(), 1)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\r\n<CellCounter_Marker_File><Image_Properties>'
        "<X_Calibration>0.5</X_Calibration></Image_Properties>"
        f"<Marker_Data>{listed}</Marker_Data></CellCounter_Marker_File>"
    )


@pytest.mark.parametrize(
    ("pixel_size_um", "written", "meant"),
    [(None, 300, 300), (1, 300, 300), (0.5, 300, 300), (2, 600, 300)],
)
def test_fijis_unit_is_the_one_that_fits(tmp_path, pixel_size_um, written, meant):
    marks = read(tmp_path, results([(written, written)]), ClickedImage("a", BOX, pixel_size_um))
    assert marks.points_xy.tolist() == [[meant, meant]]


def test_fijis_unit_is_not_guessed(tmp_path):
    image, text = ClickedImage("a", BOX, 0.5), results([(150, 20)])
    with pytest.raises(InputError, match="in pixels or in µm, and both would fit"):
        read(tmp_path, text, image)
    for unit, x in (("µm", 300), ("px", 150)):
        renamed = text.replace("X,Y", f"X {unit},Y {unit}")
        assert read(tmp_path, renamed, image).points_xy[0, 0] == x
    with pytest.raises(InputError, match="very corner"):
        read(tmp_path, results(toys.scattered(400, 0) / 96), ClickedImage("a", BOX))


def test_a_row_of_totals_is_not_a_click(tmp_path):
    marks = read(tmp_path, "cell,x,y\n1,5,6\n2,70,80\nTotal,75,86\n", ClickedImage("a", BOX))
    assert marks.points_xy.tolist() == [[5, 6], [70, 80]]


@pytest.mark.parametrize(("name", "expected"), [('"Glia"', "Glia"), ("null", "")])
def test_geojson_from_a_careless_script_keeps_its_class(tmp_path, name, expected):
    point = '"geometry": {"type": "Point", "coordinates": [1, 2]}'
    text = f'{{"type": "feature", {point}, "properties": {{"classification": {{"name": {name}}}}}}}'
    assert read(tmp_path, text, ClickedImage(), "a.geojson").classes.tolist() == [expected]


def test_fijis_slices_counters_and_summary(tmp_path):
    text = (
        " \tLabel\tX\tY\tCh\tSlice\tCounter\n1\ta.tif:c:1\t5\t6\t1\t3\t0\n"
        "2\ta.tif:c:2\t70\t80\t2\t1\t1\n3\tMean\t37.5\t43\t1.5\t2\t0.5\n"
    )
    marks = read(tmp_path, text, ClickedImage("a.tif", BOX, None, (1, 3, 2)), "Results.xls")
    assert marks.points_xy.tolist() == [[5, 6], [70, 80]]
    assert marks.planes.tolist() == [[2, 0], [0, 0]]
    assert marks.classes.tolist() == ["Counter 0", "Counter 1"]


@pytest.mark.parametrize(
    ("stack_shape", "planes"),
    [((1, 1, 4), [[0, 0], [0, 0]]), ((1, 4, 1), [[0, 0], [3, 0]]), ((2, 1, 2), [[0, 0], [0, 1]])],
)
def test_cell_counters_pages_run_through_the_channels(tmp_path, stack_shape, planes):
    text = markers(Neuron=[(10, 20, 1)], Unused=[], Glía=[(30, 40, 4)])
    marks = read(tmp_path, text, ClickedImage("a", BOX, 0.5, stack_shape), "a.xml")
    assert marks.points_xy.tolist() == [[10, 20], [30, 40]]
    assert (marks.classes.tolist(), marks.planes.tolist()) == (["Neuron", "Glía"], planes)
    with pytest.raises(InputError, match="channels or planes"):
        read_annotations(tmp_path / "a.xml")


def test_a_row_for_many_points_is_no_click(tmp_path):
    text = QUPATH_HEADER + "a.tif\tAnnotation\tNeuron\tPoints\t10\t10\t48\n"
    with pytest.raises(InputError, match="only the centroid of 48 points"):
        read(tmp_path, text, ClickedImage("a.tif", BOX, 0.5))


@pytest.mark.parametrize("form", ["qupath", "cell counter"])
def test_training_and_scoring_from_them_among_other_files(tmp_path, monkeypatch, run, form):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    export, count = QUPATH_HEADER, 0
    for seed, (name, size_um) in enumerate({"größe 1": 1.0, "切片": 0.5}.items()):
        centres = toys.scattered(300, seed) / size_um
        pixels = toys.fluorescence(int(300 / size_um), centres, toys.RADIUS_PX / size_um)
        toys.save_tiff(f"in/{name}.tif", pixels, pixel_size_um=size_um)
        export += f"{name}.tif\tAnnotation\tRegion*\tRectangle\t150\t150\tNaN\n"
        for x, y in centres * size_um:
            export += f"{name}.tif\tDetection\tNeuron\tPolygon\t{x}\t{y}\tNaN\n"
        rows = [(x, y, 1) for x, y in centres.astype(int)]
        Path(f"in/CellCounter_{name}.xml").write_text(markers(Neuron=rows), "utf-8")
        Path(f"in/{name}.txt").write_text("Stained on Monday.")
        Path(f"in/._{name}.tif").write_bytes(b"\0\5\26\7")
        count += len(centres)
    Path("export.tsv").write_text(export, "utf-8")
    Path("in/animals.csv").write_text("image,animal\n")
    Path("in/Thumbs.db").touch()
    clicks = ("--annotations", "export.tsv" if form == "qupath" else "in")
    assert run("train", "in", *clicks, "--method", "yen-watershed", "--out", "m")[0] == 0
    assert run("detect", "m", "in", "--out", "found")[0] == 0
    scores = somapoint.evaluate("found", clicks[1], include_training_regions=True)
    assert (scores.true_count, np.round(scores.det_f1, 2)) == (count, 1)


@pytest.mark.parametrize(
    "header", ['" ","Ch","X","Y","Slice"', " , Mean , X , Y , Slice", ",mean,x,y,slice"]
)
def test_fijis_slices_are_read_under_a_resaved_header(tmp_path, header):
    marks = read(tmp_path, f"{header}\n1,1,5,6,3\n", ClickedImage("a", BOX, None, (1, 3, 1)))
    assert marks.planes.tolist() == [[2, 0]]
