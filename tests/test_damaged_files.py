"""Whatever is wrong with a file, it is read or refused by name: never a traceback."""

import io
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
from PIL import Image

import somapoint
import toys
from somapoint import InputError, open_image

PIXELS = toys.brightfield(64, toys.scattered(64, 0))


def read_all(path):
    with closing(open_image(path)) as image:
        return image.read(image.box.clipped(type(image.box)(0, 0, 64, 64)))


def spoilt_copies(content, places, count):
    random = np.random.default_rng(0)
    for place in random.choice(places, count):
        yield content[:place] + bytes([random.integers(256)]) + content[place + 1 :]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"tile": (32, 32), "compression": "lzw"}, {"imagej": True}])
def test_a_changed_byte_in_a_tiffs_header(tmp_path, options):
    path, refused = tmp_path / "a.tif", 0
    tifffile.imwrite(path, PIXELS, **options)
    for content in spoilt_copies(path.read_bytes(), 260, 200):
        path.write_bytes(content)
        try:
            read_all(path)
        except InputError as error:
            refused += error.where == str(path)
    assert refused > 10


def test_a_strip_that_ends_early_is_not_filled_with_black(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, compression="lzw", rowsperstrip=64)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        tag = file.pages[0].tags["StripByteCounts"]
        tag.overwrite(tag.value[0] // 2)
    with pytest.raises(InputError, match="cannot be read as an image"):
        read_all(tmp_path / "a.tif")


def test_half_of_a_large_imagej_stack_is_not_taken_for_one_plane(tmp_path):
    path, stack = tmp_path / "a.tif", np.ones((3, 2, 64, 64), np.uint16)
    tifffile.imwrite(path, stack, imagej=True, truncate=True)
    assert open_image(path).z_count == 3
    path.write_bytes(path.read_bytes()[: stack.nbytes // 2])
    with pytest.raises(InputError, match="cut short"):
        open_image(path)


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr"])
def test_other_colour_spaces_are_not_taken_for_rgb(tmp_path, mode):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match=f"colours are {mode.upper()}"):
        open_image(tmp_path / "a.tif")


def test_a_changed_byte_in_a_model_is_refused_or_changes_nothing(tmp_path):
    original = somapoint.load_model(Path(__file__).parent / "compatibility/format-1/unet.somapoint")
    path, content = tmp_path / "m.somapoint", original.to_bytes()
    manifest_start = content.index(b"{")
    directory_start = content.index(b"PK\x01\x02", len(content) - 300)
    entry_offsets = np.r_[manifest_start : manifest_start + 20, 5000:directory_start:5000].tolist()
    header_offsets = np.r_[:manifest_start, directory_start : len(content)].tolist()
    loaded_offsets = set()
    for offset in (*entry_offsets, *header_offsets):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        try:
            loaded = somapoint.load_model(path)
        except InputError as error:
            assert error.where == str(path)
        else:
            assert loaded == original
            loaded_offsets.add(offset)
    # Checksums cover the entries. A header also has bytes without meaning, such as a timestamp.
    assert loaded_offsets.isdisjoint(entry_offsets)
    assert 0 < len(loaded_offsets) < len(header_offsets)


def with_networks(model, network):
    weights = dict.fromkeys(model.learned.weights, network)
    return replace(model, learned=replace(model.learned, weights=weights))


def test_a_network_that_cannot_be_loaded(brightfield_model):
    with pytest.raises(InputError, match="network that cannot be loaded"):
        somapoint.detect(with_networks(brightfield_model, b"\x08\x63"), PIXELS)


def test_a_model_reads_and_writes_no_other_file(tmp_path, monkeypatch, brightfield_model):
    monkeypatch.chdir(tmp_path)
    network = onnx.load_from_string(brightfield_model.learned.weights["maps.onnx"])
    onnx.save(network, "pointing.onnx", save_as_external_data=True, location="private")
    packed = io.BytesIO(
        with_networks(brightfield_model, (tmp_path / "pointing.onnx").read_bytes()).to_bytes()
    )
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr("../escaped", "")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "m").write_bytes(packed.getvalue())
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="network that cannot be loaded"):
        somapoint.detect("in/m", PIXELS)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("pixel_size_um", [500, 5e-4])
def test_a_pixel_size_in_the_wrong_unit(fluorescence_model, pixel_size_um):
    with pytest.raises(InputError, match="not in nm or mm"):
        somapoint.detect(fluorescence_model, PIXELS[..., 0], pixel_size_um=pixel_size_um)
