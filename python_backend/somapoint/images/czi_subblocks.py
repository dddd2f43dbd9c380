"""The subblocks of a CZI file: their directory, and their pixels through a bounded cache."""

import struct
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import czifile
import numpy as np

from somapoint.images.image import Box
from somapoint.images.slide import CUT_SHORT

# A camera's tile is about as large as a block, so neighbouring blocks decode the same ones.
CACHE_BYTES = 128 << 20
_IMAGE_BYTE_COUNT_TAG = 0xBCC1


@dataclass(frozen=True, eq=False, slots=True)
class Subblock:
    """One stored tile of one plane."""

    entry: czifile.CziDirectoryEntryDV
    #: The index on each axis but X, Y and the mosaic's. "S" is the scene.
    position: dict[str, int]
    #: In full-resolution pixels from the file's origin.
    box: Box
    #: Height and width of the stored pixels.
    stored_shape: tuple[int, int]
    #: Held while it is decoded, so that concurrent reads decode it once.
    decode_lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def from_entry(cls, entry: czifile.CziDirectoryEntryDV) -> Subblock:
        # In czifile's `dims`, the last axis is "S" for the samples of a pixel.
        position = dict(zip(entry.dims[:-1], entry.start[:-1], strict=True))
        if entry.scene_index >= 0:
            position["S"] = entry.scene_index
        x, y = entry.dims.index("X"), entry.dims.index("Y")
        box = Box(position.pop("X"), position.pop("Y"), entry.stop[x], entry.stop[y])
        if min(entry.stored_shape) < 1 or not all(box.shape):
            raise ValueError(f"the subblock at byte {entry.file_position} has no valid size")
        return cls(entry, position, box, (entry.stored_shape[y], entry.stored_shape[x]))

    @property
    def zoom(self) -> float:
        """Stored pixels per full-resolution pixel, along the longer side, which is rounded less."""
        axis = int(self.stored_shape[1] > self.stored_shape[0])
        return self.stored_shape[axis] / self.box.shape[axis]


class SubblockLayer:
    """The subblocks of one channel and pyramid level of a plane."""

    def __init__(self, subblocks: Iterable[Subblock]) -> None:
        #: In drawing order: where tiles overlap, the higher mosaic index is on top.
        self.subblocks = sorted(subblocks, key=lambda subblock: subblock.entry.mosaic_index)
        self._bounds = np.array([each.box for each in self.subblocks], np.int64).reshape(-1, 4)

    def find_intersecting(self, box: Box) -> list[Subblock]:
        overlaps = (self._bounds[:, :2] < box[2:]) & (self._bounds[:, 2:] > box[:2])
        return [self.subblocks[index] for index in np.flatnonzero(overlaps.all(axis=1))]


class SubblockReader:
    """An open CZI file. `read_pixels` may be called from many threads."""

    def __init__(self, path: Path) -> None:
        self._cache: OrderedDict[Subblock, np.ndarray] = OrderedDict()
        self._cached_bytes, self._cache_lock = 0, threading.Lock()
        self._file_bytes = path.stat().st_size
        self._file = czifile.CziFile(path)
        self._file.set_lock(True)  # The default lock does nothing.

    def close(self) -> None:
        self._file.close()
        with self._cache_lock:
            self._cache.clear()
            self._cached_bytes = 0

    def read_directory(self) -> list[Subblock]:
        """Raise ValueError unless the directory, and all that it lists, is in this file.

        `CziFile.subblock_directory` would return whichever subblocks it can still find.
        """
        header = self._file.header
        directory = self._read_segment(header.directory_position)
        if not isinstance(directory, czifile.CziSubBlockDirectorySegmentData):
            raise ValueError("its subblock directory is missing")
        if not directory.entries:
            raise ValueError("it holds no pixels")
        if any(entry.file_part not in (0, header.file_part) for entry in directory.entries):
            raise ValueError("it is one part of a multi-file CZI")
        self._read_segment(max(entry.file_position for entry in directory.entries))
        return [Subblock.from_entry(entry) for entry in directory.entries]

    def read_metadata_xml(self) -> str:
        segment = self._read_segment(self._file.header.metadata_position)
        if not isinstance(segment, czifile.CziMetadataSegmentData):
            raise ValueError("its metadata is missing")
        return segment.data()

    def read_pixels(self, subblock: Subblock) -> np.ndarray:
        """Return the stored (height, width, samples) pixels, colour as RGB. Do not modify them."""
        with subblock.decode_lock:
            with self._cache_lock:
                if subblock in self._cache:
                    self._cache.move_to_end(subblock)
                    return self._cache[subblock]
            pixels = self._decode_pixels(subblock)
            with self._cache_lock:
                self._cache[subblock] = pixels
                self._cached_bytes += pixels.nbytes
                while self._cached_bytes > CACHE_BYTES:
                    self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
            return pixels

    def _read_segment(self, offset: int) -> czifile.CziSegmentData:
        if offset >= self._file_bytes:
            raise ValueError(CUT_SHORT)
        segment = czifile.CziSegment(self._file, offset)
        if segment.data_offset + segment.used_size > self._file_bytes:
            raise ValueError(CUT_SHORT)
        return segment.data()

    def _decode_pixels(self, subblock: Subblock) -> np.ndarray:
        entry = subblock.entry
        damaged = f"the subblock at byte {entry.file_position} is damaged"
        segment = entry.read_segment_data(self._file)
        if not isinstance(segment, czifile.CziSubBlockSegmentData):
            raise ValueError(damaged)
        if entry.compression == czifile.CziCompressionType.JPEGXR and entry.decode:
            stream = segment.data(raw=True)
            # The decoder would invent the rest of a truncated stream.
            if _read_jpeg_xr_byte_count(stream) > len(stream):
                raise ValueError(damaged)
            # `data()` guesses the shape from the pixel count, whereas the stream states it.
            pixels = np.atleast_3d(entry.decode(stream))
        else:
            pixels = segment.data()
            pixels = pixels.reshape(pixels.shape[-3:])
        # ZEN may round a pyramid tile's size down in the stream and up in the directory.
        size_error_px = np.abs(np.subtract(pixels.shape[:2], subblock.stored_shape)).max()
        is_expected_type = (pixels.dtype, pixels.shape[2]) == (entry.dtype, entry.shape[-1])
        if size_error_px > int(subblock.zoom < 1) or not is_expected_type:
            raise ValueError(damaged)
        return pixels


def _read_jpeg_xr_byte_count(stream: bytes) -> int:
    """Return the length of the coded image, from the container's TIFF-like list of tags."""
    (offset,) = struct.unpack_from("<I", stream, 4)
    (tag_count,) = struct.unpack_from("<H", stream, offset)
    tags = struct.iter_unpack("<H6xI", stream[offset + 2 : offset + 2 + 12 * tag_count])
    return int(dict(tags).get(_IMAGE_BYTE_COUNT_TAG, 0))
