"""The calls behind Export annotations and Import detections."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

from czi_files import Tile, write_czi
from somapoint.cells.detections_file import read_provenance
from somapoint.qupath.local_calls import handle_call

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1"


def call_function(function, **arguments):
    request = json.dumps({"function": function, "arguments": arguments})
    return json.loads(handle_call(request.encode()))


def identify_image(path, width_px=60, height_px=40, **builder_fields):
    # Java writes one slash after the scheme.
    uri = path.as_uri().replace("file:///", "file:/")
    builder = {"builderType": "uri", "uri": uri, "args": []} | builder_fields
    size = {"width_px": width_px, "height_px": height_px}
    return call_function("identify-image", name="section", builder=builder, **size)


def write_series(path, *shapes):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for shape in shapes:
            writer.write(np.zeros(shape, np.uint8))
    return path


def test_fingerprint_is_the_one_in_released_detections():
    provenance = read_provenance(FORMAT_1 / "found" / "image.geojson")
    response = identify_image(FORMAT_1 / "image.ome.tif", provenance.width_px, provenance.height_px)
    assert response == {"result": {"fingerprint": provenance.image_fingerprint}}


@pytest.mark.parametrize("name", ["a.qptiff", "é b.tf8"])
def test_any_format_that_the_command_line_reads_is_accepted(tmp_path, name):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((40, 60), np.uint8))
    path = (tmp_path / "a.tif").rename(tmp_path / name)
    assert "result" in identify_image(path, args=["--series", "0"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"builderType": "cropped"}, "is cropped, rotated or otherwise changed"),
        ({"args": ["--dims", "XYZTC"]}, "is cropped, rotated or otherwise changed"),
        ({"uri": "https://omero.invalid/image/1"}, "is not in a local file"),
        ({"args": ["--series", "1"]}, "is not the first image of its file"),
        ({"args": ["--no-crop"], "width_px": 90}, "has 90 x 40 px, but the first scene"),
    ],
)
def test_image_that_differs_from_its_file_is_refused(tmp_path, fields, cause):
    path = write_series(tmp_path / "a.ome.tif", (40, 60), (40, 60))
    assert "result" in identify_image(path)
    assert cause in identify_image(path, **fields)["error"]


def test_czi_is_accepted(tmp_path):
    write_czi(tmp_path / "a.czi", [Tile(np.zeros((40, 60, 1), np.uint8))])
    assert "result" in identify_image(tmp_path / "a.czi", args=["--series", "0"])


def test_later_series_is_accepted_if_only_the_first_scene_has_its_size(tmp_path):
    path = write_series(tmp_path / "a.ome.tif", (40, 60), (30, 50))
    assert "result" in identify_image(path, args=["--series", "2"])
    assert "error" in identify_image(path, 50, 30, args=["--series", "1"])


def test_format_that_only_qupath_reads_is_refused(tmp_path):
    (tmp_path / "a.lif").touch()
    assert "only QuPath can read" in identify_image(tmp_path / "a.lif")["error"]


def test_export_replaces_only_the_same_images_unmodified_export(tmp_path):
    path = tmp_path / "exports" / "a.geojson"

    def write_export(text, fingerprint="image 1"):
        return call_function("write-export", path=str(path), text=text, fingerprint=fingerprint)

    assert write_export("first") == write_export("second") == {"result": {}}
    assert "another command or image" in write_export("third", "image 2")["error"]
    assert path.read_text() == "second"
    path.write_text("edited")
    assert "has been modified" in write_export("third")["error"]
    assert path.read_text() == "edited"
