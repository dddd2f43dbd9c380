import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import czifile
import numpy as np
import pytest

from czi_files import Tile, encode_pixels, write_czi
from somapoint import InputError, open_image
from somapoint.images import czi_subblocks
from somapoint.images.image import Box
from somapoint.workflows.inspect import inspect

GLASS = (235, 230, 240)
ORIGIN_XY = (-1003, 517)
#: Two rows, 3 px apart. The last tile was not scanned.
TILE_BOXES = [Box(0, 0, 130, 98), Box(110, 0, 240, 98), Box(0, 101, 130, 200)]
WHOLE = Box(0, 0, 240, 200)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.czi"


@pytest.fixture
def read_offsets(monkeypatch):
    """The file offset of every subblock that is read, in order."""
    offsets, read_data = [], czifile.CziSubBlockSegmentData.data

    def record_read(segment, **options):
        offsets.append(segment.directory_entry.file_position)
        return read_data(segment, **options)

    monkeypatch.setattr(czifile.CziSubBlockSegmentData, "data", record_read)
    return offsets


def draw_section():
    pixels = np.full((*WHOLE.shape, 3), GLASS, np.uint8)
    for x, y in [(20, 16), (116, 40), (60, 152), (200, 60)]:
        pixels[y : y + 12, x : x + 12] = (120, 70, 30)
    return pixels


def draw_noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(1, 255, shape).astype(dtype)


def make_tile(pixels, box):
    """A tile that covers `box`, which is larger than `pixels` in a pyramid."""
    corner_xy = (ORIGIN_XY[0] + box.left, ORIGIN_XY[1] + box.top)
    return Tile(
        pixels, corner_xy, covered_shape=None if box.shape == pixels.shape[:2] else box.shape
    )


def cut_tiles(pixels, boxes=TILE_BOXES):
    return [make_tile(pixels[box.slices], box) for box in boxes]


@pytest.mark.parametrize("compression", ["none", "zstd0", "zstd1", "jpegxr"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_rgb_mosaic_has_glass_in_its_gaps(path, compression, dtype):
    pixels = draw_section().astype(dtype) * (16 if dtype == np.uint16 else 1)
    write_czi(path, cut_tiles(pixels), compression, (0.22, 0.22), ["Brightfield"])
    image = open_image(path)
    assert (image.is_rgb, image.pixel_size_um, image.channel_names) == (True, 0.22, ())
    assert np.array_equal(image.read(image.box), pixels)
    assert np.array_equal(image.read(Box(55, 90, 190, 170)), pixels[90:170, 55:190])


def test_a_lone_channel_need_not_be_the_first(path):
    pixels = draw_noise(20, 30, 1, dtype=np.uint16)
    write_czi(path, [Tile(pixels, position={"C": 1})], channel_names=["DAPI", "NeuN"])
    image = open_image(path)
    assert image.channel_names == ("NeuN",)
    assert np.array_equal(image.read(image.box), pixels)


def test_higher_mosaic_index_is_drawn_on_top(path):
    tiles = [Tile(np.full((1, 3, 1), 10 + m, np.uint8), (2 * m, 0), {"M": m}) for m in (1, 2, 0)]
    write_czi(path, tiles)
    assert open_image(path).read(Box(0, 0, 7, 1)).ravel().tolist() == [10, 10, 11, 11, 12, 12, 12]


@pytest.mark.parametrize("covered_width_px", [240, 241])
def test_pyramid_level_is_read_from_the_pyramid_with_glass_in_its_gaps(path, covered_width_px):
    pixels = draw_section()
    expected = pixels[::4, ::4].copy()
    expected[2:4, 50:52] = 99  # Only in the pyramid.
    stored = expected.copy()
    stored[24:26], stored[25:, 32:] = GLASS[0] // 2, 0
    write_czi(path, [*cut_tiles(pixels), make_tile(stored, Box(0, 0, covered_width_px, 200))])
    image = open_image(path)
    assert image.levels == [(1, 240, 200), (4, 60, 50)]
    assert np.array_equal(image.read(image.box), pixels)
    assert np.array_equal(image.read(image.levels[1].box, 1), expected)


def test_pyramid_half_a_pixel_off_reads_the_same_in_any_box(path):
    stored = draw_noise(101, 121, 3)
    write_czi(path, [*cut_tiles(draw_section()), make_tile(stored, Box(-1, -1, 241, 201))])
    image = open_image(path)
    for box in (Box(x, x // 2, 3 * x + 5, 40) for x in range(0, 36, 3)):
        assert np.array_equal(image.read(box, 1), stored[box.slices])


def test_unfinished_pyramid_is_not_used(path):
    pixels = draw_section()
    write_czi(path, [*cut_tiles(pixels), make_tile(pixels[:100:2, ::2], Box(0, 0, 240, 100))])
    assert open_image(path).levels == [(1, 240, 200)]


def test_jpeg_xr_pyramid_decodes_only_the_subblocks_of_a_region(path, read_offsets):
    pixels, tiles = draw_noise(256, 256, 3), {}
    for step in (1, 2, 4):
        for box in Box(0, 0, 256, 256).tiles(32 * step, 32 * step):
            tiles[step, *box[:2]] = make_tile(pixels[box.slices][::step, ::step], box)
    offsets = dict(zip(tiles, write_czi(path, list(tiles.values()), "jpegxr"), strict=True))
    image = open_image(path)
    assert (image.levels, read_offsets) == ([(1, 256, 256), (2, 128, 128), (4, 64, 64)], [])
    for level, box, expected_tiles in [
        (0, Box(64, 96, 96, 128), [(1, 64, 96)]),
        (1, Box(60, 40, 70, 50), [(2, 64, 64), (2, 128, 64)]),
        (2, Box(32, 0, 64, 32), [(4, 128, 0)]),
        (0, Box(70, 100, 80, 110), []),  # Cached.
    ]:
        read_offsets.clear()
        step = 2**level
        assert np.array_equal(image.read(box, level), pixels[::step, ::step][box.slices])
        assert read_offsets == [offsets[key] for key in expected_tiles]


def test_jpeg_xr_pyramid_tile_may_be_a_column_narrower_than_its_entry(path):
    pixels = np.broadcast_to(np.arange(64, dtype=np.uint8)[:, None, None], (64, 64, 1))
    reduced = make_tile(pixels[::2, ::2], Box(0, 0, 64, 64))
    reduced.payload = encode_pixels(reduced.pixels[:, :-1], "jpegxr")
    write_czi(path, [make_tile(pixels, Box(0, 0, 64, 64)), reduced], "jpegxr")
    assert np.array_equal(open_image(path).read(Box(0, 0, 32, 32), 1), pixels[::2, ::2])


def test_cache_evicts_the_least_recently_used_beyond_its_byte_limit(
    path, read_offsets, monkeypatch
):
    boxes = list(Box(0, 0, 30, 10).tiles(10, 10))
    offsets = write_czi(path, cut_tiles(draw_noise(10, 30, 1, dtype=np.uint16), boxes), "zstd1")
    monkeypatch.setattr(czi_subblocks, "CACHE_BYTES", 2 * 200)
    image = open_image(path)
    for index in (0, 1, 0, 2, 0, 1):
        image.read(boxes[index])
    assert read_offsets == [offsets[index] for index in (0, 1, 2, 1)]


def test_threads_read_the_same_pixels_and_decode_each_subblock_once(path, read_offsets):
    pixels = draw_noise(200, 240, 3)
    offsets = write_czi(path, cut_tiles(pixels, WHOLE.tiles(20, 20)), "jpegxr")
    image, boxes = open_image(path), [Box(x, 0, x + 100, 200) for x in range(0, 141, 5)]
    with ThreadPoolExecutor(8) as threads:
        for box, actual in zip(boxes, threads.map(image.read, boxes), strict=True):
            assert np.array_equal(actual, pixels[box.slices])
    assert sorted(read_offsets) == offsets


def test_overlapping_scenes_each_start_at_their_own_corner(path):
    stacks = draw_noise(2, 2, 3, 2, 30, 40, 1, dtype=np.uint16)
    tiles = [
        Tile(stacks[s, t, z, c], (s * 25, s * -9), {"S": s, "T": t, "Z": z, "C": c})
        for s, t, z, c in np.ndindex(stacks.shape[:4])
    ]
    write_czi(path, tiles, channel_names=["DAPI", "NeuN"])
    for scene in (0, 1):
        image = open_image(path, plane=(2, 1), scene=scene)
        assert np.array_equal(image.read(image.box), np.dstack(stacks[scene, 1, 2]))
    facts = inspect(path)
    assert (facts["channel_names"], facts["pixel_size_um"]) == (["DAPI", "NeuN"], None)
    assert [(s["width"], s["z_count"], s["t_count"]) for s in facts["scenes"]] == [(40, 3, 2)] * 2
    with pytest.raises(InputError, match="has only 2 scenes"):
        open_image(path, scene=2)
    with pytest.raises(InputError, match="no plane z 0, t 2"):
        open_image(path, plane=(0, 2))


def test_fluorescence_gap_is_the_dark_background(path):
    pixels = np.where(draw_section()[..., :1] == GLASS[0], 500, 9000).astype(np.uint16)
    write_czi(path, cut_tiles(pixels))
    assert np.array_equal(open_image(path).read(WHOLE), pixels)


@pytest.mark.parametrize(
    ("kept_bytes", "cause"),
    [(0, "not a CZI file"), (600, "cut short"), (60_000, "cut short"), (-40, "cut short")],
)
def test_truncated_file_is_refused_on_opening(path, kept_bytes, cause):
    write_czi(path, cut_tiles(draw_section()))
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=rf"a\.czi: cannot be read.*{cause}"):
        open_image(path)


@pytest.mark.parametrize(
    ("marker", "offset", "patch", "cause"),
    [
        (b"ZISRAWDIRECTORY", 0, b"DELETED".ljust(16, b"\0"), "directory is missing"),
        (b"ZISRAWMETADATA", 0, b"DELETED".ljust(16, b"\0"), "metadata is missing"),
        (b"ZISRAWSUBBLOCK", 0, bytes(48), r"subblock at byte \d+ is damaged"),
        (b"DV", 2, struct.pack("<i", 3000), "pixel type 3000"),
        (b"DV", 14, struct.pack("<i", 1), "multi-file"),
    ],
)
def test_damaged_structure_is_refused(path, marker, offset, patch, cause):
    write_czi(path, cut_tiles(draw_section()))
    content = bytearray(path.read_bytes())
    start = content.index(marker) + offset
    content[start : start + len(patch)] = patch
    path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_image(path).read(WHOLE)


@pytest.mark.parametrize("compression", ["none", "zstd0", "zstd1", "jpegxr"])
@pytest.mark.parametrize("damage", ["fewer rows", "truncated"])
def test_incomplete_subblock_is_refused(path, compression, damage):
    tile = Tile(draw_noise(40, 60, 3))
    payload = encode_pixels(
        tile.pixels[:39] if damage == "fewer rows" else tile.pixels, compression
    )
    payload = payload[: len(payload) // 2] if damage == "truncated" else payload
    write_czi(path, [replace(tile, payload=payload)], compression)
    with pytest.raises(InputError, match=r"a\.czi: cannot be read"):
        open_image(path).read(Box(0, 0, 60, 40))
