"""Decoding a TIFF's tiles and strips so that a damaged one raises ValueError.

tifffile pads a segment that decompresses to too few bytes, and reports that only to its logger.
"""

import copy
import math
from typing import Any

import imagecodecs
import tifffile
from tifffile import COMPRESSION

_END_OF_JPEG = b"\xff\xd9"
_ZSTD = (COMPRESSION.ZSTD, COMPRESSION.ZSTD_DEPRECATED)
#: Without a checksum or a stated length, damage shows only in the number of decompressed bytes.
_UNFRAMED = (COMPRESSION.LZW, COMPRESSION.PACKBITS)
_BYTE_STREAMS = (
    COMPRESSION.NONE,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PIXTIFF,
    COMPRESSION.LZMA,
    *_UNFRAMED,
    *_ZSTD,
)
#: A writer's padding may decompress too, if the stream has no end code.
_MAX_EXCESS_BYTES = 8
_MIN_ZERO_RUN_BYTES, _DISK_SECTOR_BYTES = 64, 4096


def install_checked_decoder(keyframe: tifffile.TiffPage) -> None:
    """Replace `keyframe.decode`, which tifffile's Zarr store calls too. No other page changes."""
    if not isinstance(keyframe.decode, _CheckedDecoder):
        keyframe.decode = _CheckedDecoder(keyframe)


class _CheckedDecoder:
    """Has the signature of `TiffPage.decode`."""

    def __init__(self, page: tifffile.TiffPage) -> None:
        self._page, self._decode = page, page.decode
        if page.compression in _BYTE_STREAMS:
            # Each segment is decompressed once, here. tifffile unpacks it as if it were stored so.
            uncompressed = copy.copy(page)
            for cached_property in ("decode", "hash"):
                vars(uncompressed).pop(cached_property, None)
            uncompressed.compression, uncompressed.fillorder = COMPRESSION.NONE, 1
            self._decode = uncompressed.decode

    def __call__(self, data: bytes | None, index: int, /, **options: Any) -> Any:
        page = self._page
        if data is not None and page.compression in _BYTE_STREAMS:
            data = self._decompress(data, index)
        # The decoder would paint the rest of an unfinished JPEG grey. NDPI's pieces have no end.
        is_whole_jpeg = page.compression == COMPRESSION.JPEG and page.jpegheader is None
        if data is not None and is_whole_jpeg and data.rfind(_END_OF_JPEG) < 0:
            raise self._make_error(index, "its JPEG stream has no end")
        return self._decode(data, index, **options)

    def _decompress(self, data: bytes, index: int) -> bytes:
        page = self._page
        _, (_, z, y, x, _), (depth, height, width, _) = self._decode(None, index)
        row_bytes = self._count_row_bytes(width)
        expected_bytes = depth * height * row_bytes
        # The last strip may have as many rows as the others.
        max_bytes = max(expected_bytes, 0 if page.is_tiled else page.rowsperstrip * row_bytes)
        if page.fillorder == 2:
            data = bytes(imagecodecs.bitorder_decode(data))
        if page.compression == COMPRESSION.NONE:
            decompressed = data
        else:
            decompress = tifffile.TIFF.DECOMPRESSORS[page.compression]
            decompressed = decompress(data, out=max_bytes + _MAX_EXCESS_BYTES + 1)

        # Some writers leave out the rows, or rows and columns, of a tile that are off the image.
        row_count = min(depth, page.imagedepth - z) * min(height, page.imagelength - y)
        cropped_row_bytes = self._count_row_bytes(min(width, page.imagewidth - x))
        size_bytes = len(decompressed)
        is_cropped = size_bytes in (row_count * row_bytes, row_count * cropped_row_bytes)
        if size_bytes < expected_bytes and not is_cropped:
            raise self._make_error(index, f"it has {size_bytes} of {expected_bytes} bytes")
        if page.compression in _UNFRAMED and size_bytes > max_bytes + _MAX_EXCESS_BYTES:
            raise self._make_error(index, f"it has more than {max_bytes} bytes")
        if page.compression in _ZSTD and _has_zeroed_range(data, size_bytes):
            raise self._make_error(index, "a part of it has been overwritten with zeros")
        return decompressed

    def _count_row_bytes(self, width_px: int) -> int:
        bits = self._page.bitspersample
        pixel_bits = sum(bits) if isinstance(bits, tuple) else bits * self._page.shaped[-1]
        return math.ceil(width_px * pixel_bits / 8)

    def _make_error(self, index: int, cause: str) -> ValueError:
        return ValueError(
            f"{'tile' if self._page.is_tiled else 'strip'} {index} is damaged: {cause}"
        )


def _has_zeroed_range(stream: bytes, decompressed_bytes: int) -> bool:
    """Whether a zstd stream, whose checksum is optional, has zeros that no encoder would leave.

    A block of up to 128 KiB is stored verbatim only if compression would save less than 1/64 of it.
    """
    is_verbatim = len(stream) > decompressed_bytes
    run_bytes = max(_MIN_ZERO_RUN_BYTES, len(stream) // 8) if is_verbatim else _DISK_SECTOR_BYTES
    return bytes(min(run_bytes, _DISK_SECTOR_BYTES)) in stream
