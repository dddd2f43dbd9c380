from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import shapely

from somapoint import Annotations, Area, InputError, read_annotations
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.annotations.regions import clicked_regions
from somapoint.cells.table import points_inside
from somapoint.images.image import Box

DATA = Path(__file__).parents[1] / "data" / "qupath"
CLASSES = {"Tumor": 7, "Tumor: Positive": 3, "Immune cells": 1, "": 2}
MIXED = [
    "mixed_collection.geojson",
    "mixed_collection.geojson.gz",
    "mixed_collection.zip",
    "mixed_array.geojson",
]


@pytest.fixture(params=["v0.5.1", "v0.6.0", "v0.7.0"])
def folder(request):
    return DATA / request.param


@pytest.mark.parametrize("name", MIXED)
def test_mixed_objects(folder, name):
    annotations = read_annotations(folder / name)
    assert Counter(annotations.classes) == CLASSES
    assert [(a.class_name, round(a.geometry.area)) for a in annotations.areas] == [
        ("Region*", 8100),
        ("Region*", 4709),
        ("Region*", 6000),
        ("Ignore*", 1800),
    ]
    first_plane = annotations.on_plane((0, 0))
    (region,) = clicked_regions(first_plane, Box(0, 0, 512, 512))
    assert region.name == "ROI 1"
    assert points_inside(first_plane.points_xy, region.geometry).sum() == 9
    assert annotations.on_plane((2, 1)).points_xy.tolist() == [[10, 10], [12, 14]]


def test_counting_tool_table(folder):
    annotations = read_annotations(folder / "points.tsv")
    assert Counter(annotations.classes) == CLASSES
    assert annotations.points_xy[0].tolist() == [20.123456, 30.987654]
    assert len(annotations.on_plane((2, 1)).points_xy) == 2


@pytest.mark.parametrize(
    ("name", "points"),
    [("single_feature.geojson", 5), ("nothing.geojson", 0), ("points_plain.tsv", 2)],
)
def test_files_without_regions(folder, name, points):
    annotations = read_annotations(folder / name)
    assert (len(annotations.points_xy), annotations.areas) == (points, ())


def test_qupath_0_3_with_its_parent_classes_and_bare_nan():
    annotations = read_annotations(DATA / "v0.3.2" / "legacy_collection.geojson")
    assert Counter(annotations.classes) == {"Tumor": 3, "Tumor: Positive": 2}
    assert [area.geometry.area for area in annotations.areas] == [8100]


def test_written_annotations_read_back(tmp_path):
    original = read_annotations(DATA / "v0.7.0" / "mixed_array.geojson")
    write_geojson(tmp_path / "a.geojson", original)
    again = read_annotations(tmp_path / "a.geojson")

    def clicks(marks):
        return sorted(
            zip(marks.points_xy.tolist(), marks.classes, marks.planes.tolist(), strict=True)
        )

    assert clicks(again) == clicks(original)
    assert [a.geometry.area for a in again.areas] == [a.geometry.area for a in original.areas]


def test_self_crossing_region_keeps_both_loops(tmp_path):
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])
    write_geojson(tmp_path / "a.geojson", Annotations.of(np.empty((0, 2)), (Area(bow_tie),)))
    assert read_annotations(tmp_path / "a.geojson").areas[0].geometry.area == 50


@pytest.mark.parametrize(
    "content",
    ["", '{"type": "Feature"', "{}", "3", '{"type": "Point", "coordinates": [NaN, 1]}', "[" * 9999],
)
def test_damaged_file_is_named(tmp_path, content):
    (tmp_path / "bad.geojson").write_text(content)
    with pytest.raises(InputError, match=r"bad\.geojson: cannot be read as GeoJSON"):
        read_annotations(tmp_path / "bad.geojson")
