"""The quick ways to pixels give what the plain ways do."""

import numpy as np
import pytest
import tifffile

from somapoint import open_image
from somapoint.images import tiff_pages
from somapoint.images.image import Box
from somapoint.images.resampling import Resampled
from somapoint.images.scaling import Brightfield, BrightfieldImage

PIXELS = np.random.default_rng(0).integers(30, 256, (101, 70, 3), np.uint8)


@pytest.mark.parametrize("planar", [False, True])
def test_compressed_strips_are_decoded_once(tmp_path, monkeypatch, planar):
    stored = PIXELS.transpose(2, 0, 1) if planar else PIXELS
    tifffile.imwrite(
        tmp_path / "a.tif", stored, photometric="rgb", compression="lzw", rowsperstrip=4
    )
    decoded, decode = [], tiff_pages._Layer._decode
    monkeypatch.setattr(tiff_pages, "_BAND_BYTES", 2600)
    monkeypatch.setattr(
        tiff_pages._Layer, "_decode", lambda *given: decoded.append(given[1]) or decode(*given)
    )
    image = open_image(tmp_path / "a.tif")
    for box in (Box(0, 9, 30, 101), Box(30, 9, 70, 101), image.box):
        assert np.array_equal(image.read(box), PIXELS[box.slices])
    assert sorted(decoded) == list(range(26 * (3 if planar else 1)))


@pytest.mark.parametrize("downsample", [1, 2, 1.5])
def test_eight_bit_pixels_are_scaled_as_any_others(downsample):
    view = Resampled(open_image(PIXELS), downsample)
    scaled = BrightfieldImage(view, Brightfield((0.1, 0.2, 0.3), 0.25), 16)
    padded = scaled.read(view.box.grown(3))
    expected = scaled.scaling.scale_pixels(view.read(view.box), np.float32(256))
    assert np.array_equal(padded[:, 3:-3, 3:-3], expected)
