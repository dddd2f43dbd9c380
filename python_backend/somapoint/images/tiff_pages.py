"""The pixels of one plane of a TIFF, decoded tile by tile without holding the GIL."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import tifffile

from somapoint.images.axes import PlaneAxes
from somapoint.images.image import Box
from somapoint.images.slide import CUT_SHORT, Stored, read_padded_tiles
from somapoint.images.tiff_segments import install_checked_decoder

_BAND_BYTES, _KEPT_BANDS = 4 << 20, 64


class TiffLevel:
    """One resolution of the plane that `axes` chooses. `lock` guards the files' positions."""

    def __init__(self, series: tifffile.TiffPageSeries, axes: PlaneAxes, lock: threading.Lock):
        self._axes, key = axes, series.keyframe
        separate, depth, height, width, samples = key.shaped
        y = series.axes.index("Y")
        self._array, self._whole = None, Box(0, 0, width, height)
        from_rows_on = (*series.shape[y : y + 2], math.prod(series.shape[y + 2 :]))
        if depth > 1 or from_rows_on != (height, width, samples):
            import zarr  # Slow, but it copes with pages that are not whole planes.

            for keyframe in {page.keyframe or key for page in series if page is not None}:
                install_checked_decoder(keyframe)
            self._array = zarr.open_array(series.aszarr(level=0), mode="r")
            return
        # Number the stored channels, and let the axes pick this plane's as they would pick pixels.
        shape = (*series.shape[:y], 1, 1, *series.shape[y + 2 :])
        numbers = axes.read(np.arange(math.prod(shape)).reshape(shape), Box(0, 0, 1, 1)).ravel()
        layers, picked = np.unique(numbers // samples, return_inverse=True)
        self._layers = [_Layer(series, *divmod(int(layer), separate), lock) for layer in layers]
        self._channels = picked * samples + numbers % samples

    def read(self, box: Box) -> Stored:
        if self._array is not None:
            return Stored(self._axes.read(self._array, box))
        first = self._layers[0]
        if first.is_sparse:
            return read_padded_tiles(self._read_layers, box, self._whole, first.tile_hw, 0)
        return Stored(self._read_layers(box))

    def _read_layers(self, box: Box) -> np.ndarray:
        parts = [layer.read(box) for layer in self._layers]
        pixels = parts[0] if len(parts) == 1 else np.dstack(parts)
        return pixels[..., self._channels] if len(self._channels) < pixels.shape[2] else pixels


class _Layer:
    """A page, or one sample of a page whose samples are stored apart."""

    def __init__(
        self, series: tifffile.TiffPageSeries, number: int, sample: int, lock: threading.Lock
    ) -> None:
        # ImageJ lists only the first page of a large stack; the others follow it.
        page = series[0 if series.is_truncated else number]
        if page is None:
            raise ValueError("some of its planes are missing, or in a file that is")
        self._page, self._key, self._lock = page, series.keyframe, lock
        self._file = page.parent.filehandle
        self._file.open()
        key = self._key
        separate, _, height, self._width_px, self._samples = key.shaped
        self._dtype = np.dtype(series.dtype)
        self.tile_hw = (
            (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, self._width_px)
        )
        self._columns = math.ceil(self._width_px / self.tile_hw[1])
        self._first_tile = sample * self._columns * math.ceil(height / self.tile_hw[0])
        self._raw_offset = None
        end = np.add(page.dataoffsets, page.databytecounts).max()
        if key.is_final and page.is_contiguous and all(page.databytecounts):
            skipped = sample + (number * separate if series.is_truncated else 0)
            self._raw_offset = page.dataoffsets[0] + skipped * key.nbytes // separate
            end = self._raw_offset + key.nbytes // separate
        if end > self._file.size:
            raise ValueError(CUT_SHORT)
        self.is_sparse = not (all(page.dataoffsets) and all(page.databytecounts))
        install_checked_decoder(key)
        self._tile: Callable[[int], np.ndarray] = self._decode
        # Strips would otherwise be decoded again for every box along them.
        if len(page.dataoffsets) == separate:
            self._tile = lru_cache(1)(self._decode)
        elif not key.is_tiled and not self.is_sparse:
            strip_bytes = key.rowsperstrip * self._width_px * self._samples * self._dtype.itemsize
            self._strips = range(
                self._first_tile, self._first_tile + len(page.dataoffsets) // separate
            )
            self._band_strips, self._first_tile = max(_BAND_BYTES // strip_bytes, 1), 0
            self.tile_hw = (self._band_strips * key.rowsperstrip, self._width_px)
            self._band_locks = [threading.Lock() for _ in range(0, height, self.tile_hw[0])]
            self._tile = self._shared_band

    def _shared_band(self, number: int) -> np.ndarray:
        with self._band_locks[number]:
            return _kept_band(self, number)

    def band(self, number: int) -> np.ndarray:
        strips = self._strips[number * self._band_strips :][: self._band_strips]
        return np.concatenate([self._decode(strip) for strip in strips])

    def read(self, box: Box) -> np.ndarray:
        if self._raw_offset is not None:
            return self._read_rows(box, self._raw_offset)
        pixels = np.empty((*box.shape, self._samples), self._dtype)
        height, width = self.tile_hw
        for tile in box.tiles(height, width):
            part = tile.clipped(box)
            place = part.within(box).slices
            index = self._first_tile + tile.top // height * self._columns + tile.left // width
            if self._page.dataoffsets[index] and self._page.databytecounts[index]:
                pixels[place] = self._tile(index)[part.within(tile).slices]
            else:
                pixels[place] = 0
        return pixels

    def _read_rows(self, box: Box, offset: int) -> np.ndarray:
        """Uncompressed pixels, whose strips may be as large as the file."""
        stored = self._dtype.newbyteorder(self._page.parent.byteorder)
        pixels = np.empty((*box.shape, self._samples), self._dtype)
        pixel_bytes = self._samples * stored.itemsize
        for y, row in enumerate(pixels.reshape(len(pixels), -1), box.top):
            start = offset + (y * self._width_px + box.left) * pixel_bytes
            row[:] = np.frombuffer(self._bytes(start, row.nbytes), stored)
        return pixels

    def _decode(self, index: int) -> np.ndarray:
        page, key = self._page, self._key
        data = self._bytes(page.dataoffsets[index], page.databytecounts[index])
        pixels = key.decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
        return np.asarray(pixels[0])[0]

    def _bytes(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(count)
        if len(data) < count:
            raise ValueError(CUT_SHORT)
        return data


#: Shared by all files, so that the memory does not grow with the number that are open.
_kept_band = lru_cache(_KEPT_BANDS)(_Layer.band)
forget_bands = _kept_band.cache_clear
