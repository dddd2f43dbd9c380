"""What the readers of slide files share: choosing a plane, errors, and filling unscanned area."""

import threading
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somapoint.images import metadata
from somapoint.images.image import Box, Image, missing_plane, missing_scene, reading

CUT_SHORT = "the file is cut short"
_SAMPLE_STEP_PX = 4
_ZERO_SHARE = 0.05
_CORNERS = ([0, 0, -1, -1], [0, -1, 0, -1])


class Stored(NamedTuple):
    """(height, width, channels) pixels, and a (height, width) mask of where the file has none."""

    pixels: np.ndarray
    unscanned: np.ndarray | None = None


class SlideImage(Image):
    """One plane of one scene of a file. Unscanned area reads as the image's own background.

    No fixed colour would do: black is a stain in brightfield, and white a signal in fluorescence.
    """

    #: What the reader's library raises, beyond Python's own errors, for a damaged file.
    _library_errors: tuple[type[Exception], ...] = ()

    def __init__(self, path: Path, plane: tuple[int, int] = (0, 0), scene: int = 0) -> None:
        self.name, self.path, self.plane, self.scene = str(path), path, plane, scene
        self._background: np.ndarray | None = None
        self._measuring = threading.Lock()
        with reading(self.name, *self._library_errors), ExitStack() as resources:
            self._open(resources)
            self._resources = resources.pop_all()

    def read(self, box: Box, level: int = 0) -> np.ndarray:
        with reading(self.name, *self._library_errors):
            pixels, unscanned = self._read_stored(box, level)
            if unscanned is not None and unscanned.any():
                with self._measuring:
                    if self._background is None:
                        self._background = self._measure_background()
                np.copyto(pixels, self._background, where=unscanned[..., None])
        return pixels

    def on_plane(self, plane: tuple[int, int]) -> Image:
        """Closing it leaves this one open."""
        other = super().on_plane(plane)
        vars(other)["_resources"] = ExitStack()
        return other

    def close(self) -> None:
        self._resources.close()

    @abstractmethod
    def _open(self, resources: ExitStack) -> None:
        """Describe the image, and leave in `resources` whatever must be closed."""

    @abstractmethod
    def _read_stored(self, box: Box, level: int) -> Stored: ...

    def _check_scene(self, scene_count: int) -> None:
        self.scene_count = scene_count
        if not 0 <= self.scene < scene_count:
            raise missing_scene(self.name, scene_count)

    def _check_plane(self, z_count: int, t_count: int) -> None:
        self.z_count, self.t_count = z_count, t_count
        if not (0 <= self.plane[0] < z_count and 0 <= self.plane[1] < t_count):
            raise missing_plane(self.name, *self.plane)

    def _set_pixel_size(self, width_um: float | None, height_um: float | None) -> None:
        """A pixel whose height is unknown is taken to be square."""
        if width_um:
            self.stored_pixel_size_xy_um = width_um, height_um or width_um
            self.pixel_size_um = metadata.average_pixel_size_um(*self.stored_pixel_size_xy_um)

    def _measure_background(self) -> np.ndarray:
        from somapoint.images.overview import overview_windows  # OpenCV is slow to import.

        level, step, samples = len(self.levels) - 1, _SAMPLE_STEP_PX, []
        for window in overview_windows(self.levels[level].box):
            pixels, unscanned = self._read_stored(window, level)
            scanned = np.ones(window.shape, bool) if unscanned is None else ~unscanned
            samples.append(pixels[::step, ::step][scanned[::step, ::step]])
        return _background(np.nan_to_num(np.concatenate(samples)), self.is_rgb)


def _background(samples: np.ndarray, is_rgb: bool) -> np.ndarray:
    """The glass of a light colour image, else the median, of (pixels, channels)."""
    if not len(samples):
        white = is_rgb and samples.dtype == np.uint8
        return np.full(samples.shape[1], 255 if white else 0, samples.dtype)
    glass = np.percentile(samples, 90, axis=0)
    is_light = is_rgb and glass.min() > np.percentile(samples, 99.9) / 2
    # Where the background has been subtracted, a tile of zeros is no different from a missing one.
    ground = np.where((samples == 0).mean(axis=0) > _ZERO_SHARE, 0, np.median(samples, axis=0))
    return (glass if is_light else ground).astype(samples.dtype)


def read_padded_tiles(
    read: Callable[[Box], np.ndarray], box: Box, whole: Box, tile_hw: tuple[int, int], padding: int
) -> Stored:
    """Where `read` silently gives the value `padding` for tiles that the file lacks."""
    tiles = [tile.clipped(whole) for tile in box.tiles(*tile_hw)]
    outer = Box(*tiles[0][:2], *tiles[-1][2:])
    pixels, unscanned = read(outer), np.zeros(outer.shape, bool)
    for tile in tiles:
        place = tile.within(outer).slices
        if (pixels[place][_CORNERS] == padding).all(axis=1).any():
            unscanned[place] = _padded_part(pixels[place], padding)
    inner = box.within(outer).slices
    return Stored(pixels[inner], unscanned[inner])


def _padded_part(tile: np.ndarray, padding: int) -> np.ndarray | bool:
    """All of a missing tile, or the black with which a writer filled up a colour tile beside one.

    Left alone, that rim would be too narrow to be told from a dark cell.
    """
    if (tile == padding).all():
        return True
    if padding or tile.shape[2] != 3:
        return False
    import cv2  # Slow to import.

    _, pieces = cv2.connectedComponents(np.asarray(~tile.any(axis=2), np.uint8), connectivity=4)
    return np.isin(pieces, pieces[_CORNERS]) & (pieces > 0)
