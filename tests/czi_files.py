"""Writes CZI files: a header, a subblock directory, metadata and subblocks, in ZEN's order."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import imagecodecs
import numpy as np

_PIXEL_TYPES = {("u1", 1): 0, ("u2", 1): 1, ("f4", 1): 2, ("u1", 3): 3, ("u2", 3): 4}
_COMPRESSIONS = {"none": 0, "jpegxr": 4, "zstd0": 5, "zstd1": 6}
_HEADER_BYTES = 544
#: The ends of two pixel formats' GUIDs. Zeiss's library reads only the second.
_JPEG_XR_RGB24, _JPEG_XR_BGR24 = (bytes.fromhex(f"b1853d77768dc9{end}") for end in ("0d", "0c"))


@dataclass
class Tile:
    #: (height, width, samples), colour as RGB.
    pixels: np.ndarray
    corner_xy: tuple[int, int] = (0, 0)
    #: Indices by axis: C, Z, T, S for the scene, and M for the drawing order.
    position: Mapping[str, int] = field(default_factory=dict)
    #: A pyramid tile's height and width in full-resolution pixels.
    covered_shape: tuple[int, int] | None = None
    #: Written in place of the encoded pixels.
    payload: bytes | None = None


def encode_pixels(pixels: np.ndarray, compression: str) -> bytes:
    if compression == "jpegxr":
        stream = imagecodecs.jpegxr_encode(np.ascontiguousarray(pixels), level=1.0)
        return stream.replace(_JPEG_XR_RGB24, _JPEG_XR_BGR24, 1)
    bgr = np.ascontiguousarray(pixels[..., ::-1])
    if compression == "none":
        return bgr.tobytes()
    if compression == "zstd0":
        return imagecodecs.zstd_encode(bgr.tobytes())
    if bgr.itemsize != 2:
        return b"\x01" + imagecodecs.zstd_encode(bgr.tobytes())
    # This header says that all low bytes precede all high bytes.
    return b"\x03\x01\x01" + imagecodecs.zstd_encode(bgr.view(np.uint8).reshape(-1, 2).T.tobytes())


def write_czi(
    path: Path,
    tiles: Sequence[Tile],
    compression: str = "none",
    pixel_size_xy_um: tuple[float, float] = (0, 0),
    channel_names: Sequence[str] = (),
) -> list[int]:
    """Return the file offset of each tile's subblock."""

    def pack_directory(entries: list[bytes]) -> bytes:
        return _pack_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)), *entries)

    placeholder = pack_directory([_pack_entry(tile, 0, 0, compression) for tile in tiles])
    metadata = _pack_metadata(pixel_size_xy_um, channel_names)
    metadata_offset = _HEADER_BYTES + len(placeholder)
    offsets, entries = [], []
    with path.open("wb") as file:
        header = struct.pack("<ii40xiqqiq", 1, 0, 0, _HEADER_BYTES, metadata_offset, 0, 0)
        file.write(_pack_segment(b"ZISRAWFILE", header.ljust(512, b"\0")) + placeholder + metadata)
        for index, tile in enumerate(tiles):
            offsets.append(file.tell())
            entries.append(_pack_entry(tile, index, file.tell(), compression))
            data = tile.payload or encode_pixels(tile.pixels, compression)
            header = (struct.pack("<iiq", 0, 0, len(data)) + entries[-1]).ljust(256, b"\0")
            file.write(_pack_segment(b"ZISRAWSUBBLOCK", header, data))
        file.seek(_HEADER_BYTES)
        file.write(pack_directory(entries))
    return offsets


def _pack_segment(name: bytes, *parts: bytes) -> bytes:
    content = b"".join(parts)
    padding = bytes(-len(content) % 32)
    return (
        struct.pack("<16sqq", name, len(content) + len(padding), len(content)) + content + padding
    )


def _pack_entry(tile: Tile, index: int, offset: int, compression: str) -> bytes:
    stored_height, stored_width, sample_count = tile.pixels.shape
    height, width = tile.covered_shape or (stored_height, stored_width)
    position = {"C": 0} | ({} if tile.covered_shape else {"M": index}) | dict(tile.position)
    axes = [
        ("X", tile.corner_xy[0], width, stored_width),
        ("Y", tile.corner_xy[1], height, stored_height),
        *((axis, start, 1, 1) for axis, start in position.items()),
    ]
    pixel_type = _PIXEL_TYPES[tile.pixels.dtype.str[1:], sample_count]
    fields = (b"DV", pixel_type, offset, 0, _COMPRESSIONS[compression], len(axes))
    return struct.pack("<2siqii6xi", *fields) + b"".join(
        struct.pack("<4siifi", axis.encode(), start, size, 0, stored_size)
        for axis, start, size, stored_size in axes
    )


def _pack_metadata(pixel_size_xy_um: tuple[float, float], channel_names: Sequence[str]) -> bytes:
    channels = "".join(f'<Channel Name="{name}"/>' for name in channel_names)
    distances = "".join(
        f'<Distance Id="{axis}"><Value>{size_um * 1e-6}</Value></Distance>'
        for axis, size_um in zip("XY", pixel_size_xy_um, strict=True)
    )
    xml = (
        "<ImageDocument><Metadata><Information><Image><Dimensions>"
        f"<Channels>{channels}</Channels></Dimensions></Image></Information>"
        f"<Scaling><Items>{distances}</Items></Scaling></Metadata></ImageDocument>"
    ).encode()
    return _pack_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)), xml)
