from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import somapoint
import toys
from somapoint import Annotations, Area
from somapoint.annotations.qupath_geojson import write_geojson

CENTRES = toys.scattered(600, seed=3)


def test_boxes_seek_out_the_odd_image_and_keep_off_clicked_regions(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    plain = toys.brightfield(600, CENTRES)
    for name in "abcd":
        Image.fromarray(plain).save(f"{name}.png")
    Image.fromarray(np.uint8(0.6 * plain)).save("dark.png")
    clicked = Area(shapely.box(0, 0, 600, 400), is_finished=True)
    write_geojson(Path("dark.geojson"), Annotations.of([], (clicked,)))
    assert run("suggest", ".", "--out", "next", "--boxes", 2)[0] == 0
    assert sorted(file.name for file in Path("next").glob("[!.]*")) == [
        "a-next.geojson",
        "dark-next.geojson",
    ]
    (box,) = somapoint.read_annotations(Path("next/dark-next.geojson")).areas
    assert box.geometry.bounds[1] == 400
