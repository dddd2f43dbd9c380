"""PNG and JPEG, which can only be decoded whole."""

import threading
from pathlib import Path

import numpy as np
from PIL import ImageFile, JpegImagePlugin, PngImagePlugin

from somapoint.errors import InputError
from somapoint.images.image import Box, Image, Level, reading, without_alpha

MAX_PIXELS = 1 << 30
_PNG_SIGNATURE = b"\x89PNG"
_GREY_MODES = ("1", "L", "LA", "LA;16B", "I", "I;16", "I;16B")


class BitmapImage(Image):
    """Decoded at the first read. Like QuPath, it ignores EXIF rotation and print resolution."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._pixels: np.ndarray | None = None
        self._decoding = threading.Lock()
        with self._header() as header:
            stored_mode = header.tile[0].args if header.format == "PNG" else header.mode
            self.levels = [Level(1, *header.size)]
            self.channels = 1 if header.mode in _GREY_MODES or stored_mode in _GREY_MODES else 3
            self.dtype = np.dtype(np.uint16 if ";16" in str(stored_mode) else np.uint8)
        self.is_rgb = self.channels == 3
        if header.width * header.height > MAX_PIXELS:
            raise InputError(
                path,
                f"has more than the {MAX_PIXELS:,} pixels that a PNG or JPEG may have",
                "Save it as a tiled TIFF",
            )

    def read(self, box: Box, level: int = 0) -> np.ndarray:
        with self._decoding:
            if self._pixels is None:
                with reading(self.name):
                    self._pixels = self._decode()
            return self._pixels[box.slices]

    def close(self) -> None:
        self._pixels = None

    def _header(self) -> ImageFile.ImageFile:
        # PIL.Image.open refuses large images, and its limit is a global that is not ours to change.
        with self._path.open("rb") as file:
            is_png = file.read(len(_PNG_SIGNATURE)) == _PNG_SIGNATURE
        reader = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
        return reader(self._path)

    def _decode(self) -> np.ndarray:
        with self._header() as header:
            if header.format != "PNG":
                return np.atleast_3d(
                    np.asarray(header.convert("L" if self.channels == 1 else "RGB"))
                )
        import imagecodecs  # Pillow would cut 16-bit colour to 8 bits.

        pixels = np.atleast_3d(imagecodecs.png_decode(self._path.read_bytes()))
        return without_alpha(pixels) if pixels.shape[2] > self.channels else pixels
