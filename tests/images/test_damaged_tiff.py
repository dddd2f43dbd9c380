import logging

import numpy as np
import pytest
import tifffile

from somapoint import InputError, open_image

LAYOUTS = {
    "tiles": {"tile": (32, 32)},
    "strips": {"rowsperstrip": 16},
    # Read through tifffile's Zarr store.
    "volume": {"tile": (1, 32, 32), "volumetric": True, "metadata": {"axes": "ZYX"}},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def write_tiff(path, layout, compression, max_value=255, **options):
    """Return the first plane. Neither side is a multiple of the segments'."""
    stack = np.random.default_rng(0).integers(0, max_value, (2, 70, 90), np.uint8, endpoint=True)
    stored = stack if layout == "volume" else stack[0]
    tifffile.imwrite(path, stored, compression=compression, **LAYOUTS[layout], **options)
    return stack[0]


def damage_segment(path, damage):
    with tifffile.TiffFile(path, mode="r+") as file:
        page = file.pages[0]
        start, counts = page.dataoffsets[1], list(page.databytecounts)
        if damage == "truncated":
            counts[1] //= 2
            page.tags["TileByteCounts" if page.is_tiled else "StripByteCounts"].overwrite(counts)
        else:
            first, last = (0.5, 1) if damage == "zeroed end" else (0.3, 0.7)
            file.filehandle.seek(start + int(first * counts[1]))
            file.filehandle.write(bytes(int(last * counts[1]) - int(first * counts[1])))


def read_plane(path):
    image = open_image(path)
    return image.read(image.box)[..., 0]


@pytest.mark.parametrize("damage", ["truncated", "zeroed end", "zeroed middle"])
@pytest.mark.parametrize("compression", ["lzw", "packbits", "zlib", "zstd"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_damaged_segment_is_refused(path, layout, compression, damage):
    expected = write_tiff(path, layout, compression)
    assert np.array_equal(read_plane(path), expected)
    damage_segment(path, damage)
    with pytest.raises(InputError, match=r"a\.tif: cannot be read"):
        read_plane(path)


@pytest.mark.parametrize("compression", ["lzw", "packbits", "zlib", "zstd"])
def test_zeroed_end_of_a_compressible_tile_is_refused(path, compression):
    write_tiff(path, "tiles", compression, max_value=3)
    damage_segment(path, "zeroed end")
    with pytest.raises(InputError, match="cannot be read"):
        read_plane(path)


def test_truncated_uncompressed_tile_is_refused(path):
    write_tiff(path, "tiles", None)
    damage_segment(path, "truncated")
    with pytest.raises(InputError, match="tile 1 is damaged: it has 512 of 1024 bytes"):
        read_plane(path)


def test_check_needs_no_logging_and_leaves_other_users_of_tifffile_alone(path, monkeypatch):
    write_tiff(path, "tiles", "packbits")
    damage_segment(path, "zeroed end")
    padded = tifffile.imread(path)
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)
    image = open_image(path)
    with pytest.raises(InputError, match="tile 1 is damaged"):
        image.read(image.box)
    assert np.array_equal(tifffile.imread(path), padded)


@pytest.mark.parametrize("crop_columns", [False, True])
def test_edge_tiles_may_be_stored_cropped(path, crop_columns):
    expected = write_tiff(path, "tiles", None)
    padded = expected if crop_columns else np.pad(expected, ((0, 0), (0, 6)))
    encode = tifffile.TIFF.COMPRESSORS[tifffile.COMPRESSION.LZW]
    tiles = (encode(padded[y:, x:][:32, :32].tobytes()) for y in (0, 32, 64) for x in (0, 32, 64))
    tifffile.imwrite(path, tiles, shape=(70, 90), dtype="uint8", tile=(32, 32), compression="lzw")
    assert np.array_equal(read_plane(path), expected)


def test_last_strip_may_have_extra_rows(path):
    expected = write_tiff(path, "strips", "lzw")
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["ImageLength"].overwrite(66)
        file.pages[0].tags["ImageDescription"].overwrite("")
    assert np.array_equal(read_plane(path), expected[:66])


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.uint16, {"predictor": True, "byteorder": ">"}),
        (np.float32, {"predictor": True}),
        (np.bool, {"photometric": "minisblack"}),
    ],
)
def test_intact_segments_are_unpacked_as_by_tifffile(path, dtype, options):
    expected = np.random.default_rng(0).integers(0, 3, (70, 91)).astype(dtype)
    tifffile.imwrite(path, expected, compression="zlib", rowsperstrip=16, **options)
    assert np.array_equal(read_plane(path), expected)


def test_zeroed_disk_sector_in_a_large_zstd_tile_is_refused(path):
    pixels = np.random.default_rng(0).integers(0, 64, (256, 256), np.uint8)
    tifffile.imwrite(path, pixels, compression="zstd", tile=(256, 256))
    content = np.fromfile(path, np.uint8)
    content[8192:12288] = 0
    content.tofile(path)
    with pytest.raises(InputError, match="cannot be read"):
        read_plane(path)
