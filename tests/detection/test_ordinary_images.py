"""The same cells, however the image was saved and wherever its regions were drawn."""

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

import somapoint
import toys

CENTRES = toys.scattered(256, seed=21)
COLOUR, GREY = toys.brightfield(256, CENTRES), toys.fluorescence(256, CENTRES)


@pytest.mark.parametrize("ending", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_alpha_and_palettes(tmp_path, brightfield_model, mode, ending):
    saved = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    saved.save(tmp_path / f"a{ending}")
    cells = somapoint.detect(brightfield_model, tmp_path / f"a{ending}")
    assert somapoint.evaluate(cells, CENTRES).det_f1 == 1


def test_twelve_bits_in_colour(tmp_path, brightfield_model):
    tifffile.imwrite(tmp_path / "a.tif", COLOUR.astype(np.uint16) * 16, bitspersample=12)
    cells = somapoint.detect(brightfield_model, tmp_path / "a.tif")
    assert somapoint.evaluate(cells, CENTRES).det_f1 == 1


@pytest.mark.parametrize("stain", ["brightfield", "fluorescence"])
def test_pixels_that_are_no_number(request, stain):
    model = request.getfixturevalue(f"{stain}_model")
    pixels = np.float32(COLOUR if stain == "brightfield" else GREY)
    pixels[np.random.default_rng(0).random((256, 256)) < 0.002] = np.nan
    pixels = np.concatenate([pixels, np.full_like(pixels[:70], np.nan)])
    cells = somapoint.detect(model, pixels, pixel_size_um=model.plan.working_pixel_um)
    assert somapoint.evaluate(cells, CENTRES).det_f1 == 1
    assert all(np.isfinite(values).all() for values in cells.measurements.values())


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1)])
def test_a_line_of_pixels_is_counted_and_reported(tmp_path, brightfield_model, shape):
    Image.fromarray(np.full((*shape, 3), 220, np.uint8)).save(tmp_path / "a.png")
    formats = ["geojson", "csv", "parquet", "labels"]
    (result,) = somapoint.detect_to_folder(brightfield_model, tmp_path, tmp_path, formats=formats)
    assert (result.counts[0].count, result.counts[0].area_px2) == (0, 0)
    (page,) = somapoint.report(tmp_path)
    text = page.read_text("utf-8")
    assert "<p>0 cells in 1 section." in text and "<h3>a.png</h3>" in text
    assert "a.png: no tissue was found" in text


def test_a_self_crossing_region_that_runs_off_the_edge(brightfield_model):
    bow = shapely.Polygon([(-80, -80), (336, 336), (336, -80), (-80, 336)])
    regions = somapoint.Annotations.of([], (somapoint.Area(bow),))
    everywhere = somapoint.detect(brightfield_model, COLOUR).centroids_xy - 128
    inside = np.abs(everywhere[:, 0]) > np.abs(everywhere[:, 1])
    assert len(somapoint.detect(brightfield_model, COLOUR, regions=regions)) == inside.sum()


def test_an_open_slide_stays_open_for_its_owner(tmp_path, brightfield_model):
    tifffile.imwrite(tmp_path / "a.tif", COLOUR, tile=(64, 64))
    image = somapoint.open_image(tmp_path / "a.tif")
    counts = [len(somapoint.detect(brightfield_model, image)) for _ in range(2)]
    assert counts == [len(CENTRES)] * 2
