import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image as Pillow

from somapoint import InputError, open_image
from somapoint.images.image import ArrayImage, Box
from somapoint.images.resampling import Resampled

WINDOW = Box(17, 30, 70, 41)


def noise(*shape, dtype=np.uint8):
    return (
        np.random.default_rng(0)
        .integers(1, 255 if dtype == np.uint8 else 60_000, shape)
        .astype(dtype)
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("stored", "channels"), [(1, 1), (2, 1), (3, 3), (4, 3)])
def test_png_keeps_its_depth_and_loses_its_alpha(tmp_path, dtype, stored, channels):
    pixels = noise(64, 80, stored, dtype=dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    image = open_image(tmp_path / "a.png")
    assert (image.channels, image.dtype, image.box) == (channels, dtype, Box(0, 0, 80, 64))
    assert np.array_equal(image.read(WINDOW), pixels[WINDOW.slices][..., :channels])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_palette_image_gives_its_colours(tmp_path, name):
    picture = Pillow.fromarray(noise(64, 80, 3)).quantize(20)
    picture.save(tmp_path / name)
    expected = np.asarray(picture.convert("RGB"))[WINDOW.slices]
    assert np.array_equal(open_image(tmp_path / name).read(WINDOW), expected)


def test_jpeg_is_rgb_and_has_no_pixel_size(tmp_path):
    Pillow.new("RGB", (80, 64), (200, 100, 30)).save(tmp_path / "a.JPG", dpi=(96, 96))
    image = open_image(tmp_path / "a.JPG")
    assert image.pixel_size_um is None
    assert image.read(WINDOW)[0, 0].tolist() == pytest.approx((200, 100, 30), abs=3)


@pytest.mark.parametrize(
    ("channels", "dtype", "planar", "options"),
    [
        (3, np.uint8, False, {"tile": (32, 32), "compression": "lzw"}),
        (3, np.uint16, True, {"photometric": "rgb", "planarconfig": "separate"}),
        (7, np.uint16, True, {"ome": True, "metadata": {"axes": "CYX"}, "tile": (16, 16)}),
        (2, np.float32, True, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (5, np.float32, True, {"rowsperstrip": 7}),
        (5, np.uint16, False, {"photometric": "minisblack", "planarconfig": "contig"}),
    ],
)
def test_tiff_layouts(tmp_path, channels, dtype, planar, options):
    pixels = noise(64, 80, channels, dtype=dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels.transpose(2, 0, 1) if planar else pixels, **options)
    image = open_image(tmp_path / "a.tif")
    assert (image.channels, image.dtype, image.pixel_size_um) == (channels, dtype, None)
    assert np.array_equal(image.read(WINDOW), pixels[WINDOW.slices])


@pytest.mark.parametrize(
    ("options", "size_um"),
    [
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, None),
        ({"resolution": (96, 96), "resolutionunit": "INCH"}, None),
        ({"resolution": (40_000, 40_000), "resolutionunit": "CENTIMETER"}, 0.25),
        ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "micron"}}, 0.5),
        ({"ome": True, "metadata": {"PhysicalSizeX": 220, "PhysicalSizeXUnit": "nm"}}, 0.22),
    ],
)
def test_tiff_pixel_size(tmp_path, options, size_um):
    tifffile.imwrite(tmp_path / "a.tif", noise(8, 8), **options)
    assert open_image(tmp_path / "a.tif").pixel_size_um == pytest.approx(size_um)


def test_stack_is_not_taken_for_channels(tmp_path):
    stack = noise(3, 2, 64, 80)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    image = open_image(tmp_path / "a.tif", plane=(2, 0))
    assert (image.channels, image.plane_count) == (2, 3)
    assert np.array_equal(image.read(image.box), stack[2].transpose(1, 2, 0))
    with pytest.raises(InputError, match="no plane z 3"):
        open_image(tmp_path / "a.tif", plane=(3, 0))


def test_pyramid_is_read_at_the_coarsest_level_that_will_do(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(np.full((257, 259), 10, np.uint8), subifds=1, tile=(64, 64))
        file.write(np.full((65, 65), 20, np.uint8), subfiletype=1, tile=(64, 64))
    image = open_image(tmp_path / "a.ome.tif")
    assert [level.downsample for level in image.levels] == [1, 4]
    assert [Resampled(image, d).read(Box(0, 0, 4, 4)).mean() for d in (3, 4, 6)] == [10, 20, 20]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("kept_bytes", [0, 5, 2000])
def test_truncated_file_is_named(tmp_path, name, kept_bytes):
    path = tmp_path / name
    Pillow.fromarray(noise(200, 200, 3)).save(path)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=f"{name}: cannot be read as an image"):
        open_image(path).read(Box(0, 0, 200, 200))


@pytest.mark.parametrize("downsample", [0.5, 1, 1.37, 3, 4.6])
def test_resampling_keeps_positions_and_does_not_depend_on_the_box(downsample):
    ramps = np.indices((300, 340), np.float32)[::-1].transpose(1, 2, 0) + 0.5
    view = Resampled(ArrayImage(ramps), downsample)
    part = view.read(WINDOW)
    assert np.array_equal(part, view.read(view.box)[:, *WINDOW.slices])
    assert part[:, 0, 0] == pytest.approx(np.array([17.5, 30.5]) * downsample, abs=0.07)
