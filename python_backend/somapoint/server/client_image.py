"""An image whose pixels QuPath sends, so that they are exactly those that the user sees."""

import copy
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from somapoint.images.image import Box, Image, Level
from somapoint.server.schemas import ImageSpec

_KEPT_TILES = 4
#: A smaller tile would hardly hold another, and a larger one costs too much memory.
_KEPT_TILE_BYTES = range(1 << 16, 1 << 25)


class ClientTiles:
    """One job's tiles. Asking takes milliseconds, so a box within a recent one is cut from that."""

    def __init__(self, fetch: Callable[[dict[str, Any]], bytes]) -> None:
        """`fetch` takes the fields of a TileRequest but its id."""
        self._fetch = fetch
        self._recent: deque[tuple[dict[str, Any], Box, np.ndarray]] = deque(maxlen=_KEPT_TILES)

    def read(self, layer: dict[str, Any], box: Box, dtype: np.dtype) -> np.ndarray:
        for its_layer, its_box, pixels in self._recent.copy():
            if its_layer == layer and box.clipped(its_box) == box:
                return pixels[box.within(its_box).slices]
        height, width = map(int, box.shape)
        place = {"x": int(box.left), "y": int(box.top), "width": width, "height": height}
        samples = np.frombuffer(self._fetch(layer | place), dtype.newbyteorder("<"))
        pixels = samples.reshape(height, width, len(layer["channels"]))
        if pixels.nbytes in _KEPT_TILE_BYTES:
            self._recent.append((layer, box, pixels))
        return pixels


class ClientImage(Image):
    def __init__(self, spec: ImageSpec, tiles: ClientTiles) -> None:
        self.name, self.pixel_size_um, self.plane_count = spec.name, spec.pixel_size_um, spec.planes
        self.levels = [
            Level.of(spec.levels[0].width, each.width, each.height) for each in spec.levels
        ]
        self.dtype, self.channel_names = np.dtype(spec.dtype), tuple(spec.channels)
        self._key, self._tiles = spec.key, tiles
        self._show(range(len(spec.channels)), (spec.z, spec.t))

    def read(self, box: Box, level: int = 0) -> np.ndarray:
        z, t = self.plane
        layer = {"image_key": self._key, "level": level, "z": z, "t": t, "channels": self._indices}
        return self._tiles.read(layer, box, self.dtype)

    def on_plane(self, plane: tuple[int, int]) -> Image:
        other = copy.copy(self)
        other._show(self._indices, plane)
        return other

    def with_channels(self, indices: Sequence[int]) -> Image:
        other = copy.copy(self)
        other._show([self._indices[index] for index in indices], self.plane)
        other.channel_names = tuple(self.channel_names[index] for index in indices)
        return other

    def _show(self, indices: Sequence[int], plane: tuple[int, int]) -> None:
        self._indices, self.channels, self.plane = list(indices), len(indices), plane
