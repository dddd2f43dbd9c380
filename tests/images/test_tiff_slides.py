import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from somapoint import InputError, open_image
from somapoint.images.image import Box
from somapoint.images.listing import files_of_image
from somapoint.images.opening import find_images
from somapoint.images.planes import first_filled_plane

WINDOW = Box(17, 30, 70, 41)


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(1, 255, shape).astype(dtype)


def write_svs(path):
    rows, columns = np.indices((256, 384))
    pixels = np.uint8(np.dstack([rows // 2, columns // 2, 255 - rows // 2]))
    tiled = {"tile": (64, 64), "compression": "jpeg", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, description="Aperio Image Library\n|AppMag = 20|MPP = 0,4990", **tiled)
        file.write(noise(20, 30, 3), description="Aperio thumbnail", metadata=None)
        file.write(pixels[2::4, 2::4], description="Aperio level", **tiled)
        file.write(noise(500, 500, 3), description="Aperio\nlabel", subfiletype=1, metadata=None)
    return pixels


def test_svs_has_one_scene_and_its_levels(tmp_path):
    pixels = write_svs(tmp_path / "a.svs")
    image = open_image(tmp_path / "a.svs")
    assert (image.scene_count, image.is_rgb, image.pixel_size_um) == (1, True, 0.499)
    assert image.levels == [(1, 384, 256), (4, 96, 64)]
    assert image.read(WINDOW, 1) == pytest.approx(1.0 * pixels[2::4, 2::4][WINDOW.slices], abs=5)
    with pytest.raises(InputError, match="has only one scene"):
        open_image(tmp_path / "a.svs", scene=1)


def test_threads_read_the_same_pixels_as_tifffile(tmp_path):
    write_svs(tmp_path / "a.svs")
    image, expected = open_image(tmp_path / "a.svs"), tifffile.imread(tmp_path / "a.svs")
    boxes = [Box(x, x // 2, x + 100, x // 2 + 90) for x in range(0, 280, 3)]
    with ThreadPoolExecutor(8) as threads:
        for box, pixels in zip(boxes, threads.map(image.read, boxes), strict=True):
            assert np.array_equal(pixels, expected[box.slices])


def test_only_the_reader_in_use_is_imported(tmp_path):
    write_svs(tmp_path / "a.svs")
    script = (
        "import sys; from somapoint.images.opening import open_image;"
        "image = open_image(sys.argv[1]); image.read(image.box);"
        "print({'zarr', 'openslide', 'slideio', 'czifile', 'pydicom'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.svs"], text=True)
    assert printed.strip() == "set()"


@pytest.mark.parametrize("spoilt", [slice(None), slice(-60, None)])
def test_damaged_tile_is_an_error(tmp_path, spoilt):
    path = tmp_path / "a.svs"
    write_svs(path)
    with tifffile.TiffFile(path) as file:
        start, count = file.pages[0].dataoffsets[1], file.pages[0].databytecounts[1]
    content = np.fromfile(path, np.uint8)
    content[start : start + count][spoilt] = 0
    content.tofile(path)
    with pytest.raises(InputError, match=r"a\.svs: cannot be read"):
        open_image(path).read(WINDOW)


@pytest.mark.parametrize("kept", [0.4, 0.7])
@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {"metadata": None, "tile": (32, 32)}]
)
def test_truncated_stack_does_not_just_lose_pages(tmp_path, options, kept):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise(5, 64, 80), **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match="cannot be read"):
        open_image(path)


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TZCYX", {"imagej": True}),
        ("TZCYX", {"imagej": True, "truncate": True, "byteorder": ">"}),
        ("CTZYX", {"ome": True, "tile": (32, 32), "compression": "zlib", "predictor": True}),
        ("TCZYX", {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 9}),
        ("TCZYX", {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}),
        ("TCYXZ", {"photometric": "rgb"}),
        ("TZYXC", {"photometric": "minisblack"}),
        ("TCZYX", {"photometric": "minisblack", "volumetric": True, "tile": (2, 32, 32)}),
    ],
)
def test_plane_is_found_in_any_order_of_axes(tmp_path, axes, options):
    stack = noise(4, 3, 64, 80, 2, dtype=np.uint16)
    stored = stack.transpose(["TZYXC".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "a.tif", stored, metadata={"axes": axes}, **options)
    image = open_image(tmp_path / "a.tif", plane=(2, 1))
    assert (image.z_count, image.t_count, image.plane_count, image.dtype) == (3, 4, 12, np.uint16)
    assert np.array_equal(image.read(WINDOW), stack[1, 2][WINDOW.slices])
    assert np.array_equal(open_image(image, plane=(1, 3)).read(WINDOW), stack[3, 1][WINDOW.slices])


def test_ome_scenes_leave_out_the_label(tmp_path):
    path, second = tmp_path / "a.ome.tif", noise(2, 64, 80)
    with tifffile.TiffWriter(path) as file:
        file.write(noise(90, 90, 3), metadata={"Name": "label image"})
        file.write(noise(50, 60), metadata={"Name": "left", "PhysicalSizeX": 0.5})
        channels = {"axes": "CYX", "Channel": {"Name": ["DAPI", "NeuN"]}}
        file.write(second, metadata={"Name": "right", "PhysicalSizeX": 0.25, **channels})
    left, right = open_image(path), open_image(path, scene=1)
    assert (left.scene_count, left.scene_name, left.pixel_size_um) == (2, "left", 0.5)
    assert (right.pixel_size_um, right.channel_names) == (0.25, ("DAPI", "NeuN"))
    neun = right.with_channels([1])
    assert (neun.channel_names, neun.scene_name) == (("NeuN",), "right")
    assert np.array_equal(neun.read(neun.box)[..., 0], second[1])


def test_unnamed_preview_is_not_the_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(noise(100, 40, 3), metadata=None)
        file.write(noise(128, 160, 3), tile=(32, 32), metadata=None)
    image = open_image(tmp_path / "a.tif")
    assert (image.scene_count, image.box) == (1, Box(0, 0, 160, 128))


def test_qptiff_names_its_channels(tmp_path):
    stack = noise(2, 128, 160)

    def write(pixels, fields, **options):
        tag = "PerkinElmer-QPI-ImageDescription"
        file.write(
            pixels,
            description=f'<?xml version="1.0" encoding="utf-16"?><{tag}>{fields}</{tag}>',
            software="PerkinElmer-QPI",
            resolution=(20_000, 20_000),
            resolutionunit="CENTIMETER",
            metadata=None,
            **options,
        )

    names = ["<Name>DAPI</Name>", "<Name>Opal 520</Name><Biomarker>NeuN</Biomarker>"]
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as file:
        for step in (1, 2):
            for pixels, fields in zip(stack[:, ::step, ::step], names, strict=True):
                write(pixels, fields, tile=(32, 32))
            write(noise(30, 30, 3), "")
    image = open_image(tmp_path / "a.qptiff")
    assert (image.channel_names, image.pixel_size_um) == (("DAPI", "NeuN"), 0.5)
    assert (image.scene_count, image.is_rgb) == (1, False)
    assert np.array_equal(image.read(WINDOW, 1), np.dstack(stack)[::2, ::2][WINDOW.slices])


def test_ome_tiff_in_two_files_is_one_image(tmp_path):
    stack, paths = noise(2, 64, 80), [tmp_path / f"c{c}.ome.tif" for c in (0, 1)]
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in (0, 1)
    )
    for c, path in enumerate(paths):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels DimensionOrder="XYCZT" '
            f'Type="uint8" SizeX="80" SizeY="64" SizeC="2" SizeZ="1" SizeT="1">{planes}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(path, stack[c], description=xml, metadata=None)
    assert (find_images(tmp_path), files_of_image(paths[1])) == (paths[:1], paths)
    image = open_image(paths[0])
    assert np.array_equal(image.read(WINDOW), np.dstack(stack)[WINDOW.slices])
    image.close()
    paths[1].unlink()
    with pytest.raises(InputError, match="planes are missing"):
        open_image(paths[0])


@pytest.mark.parametrize(("ground", "cell"), [((230, 225, 235), 40), ((20, 20, 20), 250)])
def test_missing_tile_and_its_black_rim_are_background(tmp_path, ground, cell):
    expected = np.full((64, 96, 3), ground, np.uint8)
    expected[40:50, 10:20] = cell
    stored = expected.copy()
    stored[:35, 29:67] = 0
    tiles = (stored[tile.slices] for tile in Box(0, 0, 96, 64).tiles(32, 32))
    written = (tile if tile.any() else None for tile in tiles)
    tifffile.imwrite(tmp_path / "a.tif", written, shape=stored.shape, dtype="uint8", tile=(32, 32))
    image = open_image(tmp_path / "a.tif")
    assert np.array_equal(image.read(image.box), expected)
    assert np.array_equal(image.read(WINDOW), expected[WINDOW.slices])


def test_blank_planes_are_passed_over(tmp_path):
    stack = np.full((2, 4, 64, 80), 7, np.uint8)
    stack[0, 2:, 50, 60] = 90
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    assert first_filled_plane(tmp_path / "a.tif") == (2, 0)
    assert first_filled_plane(tmp_path / "a.tif", t=1) == (0, 1)
