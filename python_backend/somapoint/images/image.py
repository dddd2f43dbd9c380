"""The one interface to pixels."""

import copy
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somapoint.errors import DAMAGE, MALFORMED, InputError

# What decoders raise for damaged data. Pillow and the XML parser use SyntaxError.
_DAMAGE = (*DAMAGE, *MALFORMED, SyntaxError, struct.error, AssertionError)
#: A 75 mm slide at 0.1 µm per pixel has 750,000.
MAX_SIDE_PX = 1_000_000


class Box(NamedTuple):
    """A rectangle of whole pixels; `right` and `bottom` are just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @classmethod
    def around(cls, bounds: tuple[float, ...], downsample: float = 1) -> Box:
        """The pixels that shapely's `bounds` touch, on a grid `downsample` times coarser."""
        scaled = np.divide(bounds, downsample)
        return cls(*map(int, np.floor(scaled[:2])), *map(int, np.ceil(scaled[2:])))

    def grown(self, by_px: int) -> Box:
        return Box(self.left - by_px, self.top - by_px, self.right + by_px, self.bottom + by_px)

    def clipped(self, to: Box) -> Box:
        return Box(*map(max, self[:2], to[:2]), *map(min, self[2:], to[2:]))

    def within(self, outer: Box) -> Box:
        """This box, measured from the corner of `outer`."""
        left, top = outer.left, outer.top
        return Box(self.left - left, self.top - top, self.right - left, self.bottom - top)

    def tiles(self, height_px: int, width_px: int) -> Iterator[Box]:
        """The whole tiles, row by row, that this box touches in a grid from the origin."""
        for top in range(self.top - self.top % height_px, self.bottom, height_px):
            for left in range(self.left - self.left % width_px, self.right, width_px):
                yield Box(left, top, left + width_px, top + height_px)


class Level(NamedTuple):
    """One resolution of a pyramid."""

    downsample: float
    width_px: int
    height_px: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width_px, self.height_px)

    @classmethod
    def of(cls, full_width_px: int, width_px: int, height_px: int) -> Level:
        """Writers round a level's size, not its scale."""
        ratio = full_width_px / width_px
        is_whole = abs(full_width_px / max(round(ratio), 1) - width_px) < 1
        return cls(round(ratio) if is_whole else ratio, width_px, height_px)


class Image(ABC):
    """One plane of an image of any size, read by region. `read` may be called from many threads."""

    name: str
    levels: list[Level]
    channels: int
    dtype: np.dtype
    pixel_size_um: float | None = None
    #: A pixel's width and height as the file gives them, whatever overrides `pixel_size_um`.
    stored_pixel_size_xy_um: tuple[float, float] | None = None
    #: The file's scenes, this one included. A label, macro or thumbnail picture is no scene.
    scene_count: int = 1
    scene_name: str = ""
    z_count: int = 1
    t_count: int = 1
    #: Whether the three channels are a colour camera's red, green and blue.
    is_rgb: bool = False
    #: Empty if the source does not name them.
    channel_names: tuple[str, ...] = ()

    @cached_property
    def plane_count(self) -> int:
        return self.z_count * self.t_count

    @property
    def box(self) -> Box:
        return self.levels[0].box

    @property
    def channel_labels(self) -> tuple[str, ...]:
        """The channels' names, or those that QuPath gives to channels without."""
        numbered = tuple(f"Channel {number}" for number in range(1, self.channels + 1))
        return self.channel_names or (("Red", "Green", "Blue") if self.is_rgb else numbered)

    @abstractmethod
    def read(self, box: Box, level: int = 0) -> np.ndarray:
        """The (height, width, channels) pixels of a box that lies inside `level`."""

    def on_plane(self, plane: tuple[int, int]) -> Image:
        """The image at another z and t."""
        if plane != (0, 0):
            raise missing_plane(self.name, *plane)
        return copy.copy(self)

    def with_channels(self, indices: Sequence[int]) -> Image:
        return _SomeChannels(self, list(indices))

    def close(self) -> None:  # noqa: B027 - most images hold nothing open
        """Let go of the file."""


class _SomeChannels(Image):
    def __init__(self, whole: Image, indices: list[int]) -> None:
        self._whole, self._indices, self.channels = whole, indices, len(indices)
        self.name, self.levels, self.dtype = whole.name, whole.levels, whole.dtype
        self.pixel_size_um, self.plane_count = whole.pixel_size_um, whole.plane_count
        self.scene_count, self.scene_name = whole.scene_count, whole.scene_name
        self.z_count, self.t_count = whole.z_count, whole.t_count
        self.is_rgb = whole.is_rgb and indices == [0, 1, 2]
        if whole.channel_names:
            self.channel_names = tuple(whole.channel_names[index] for index in indices)

    def read(self, box: Box, level: int = 0) -> np.ndarray:
        return self._whole.read(box, level)[..., self._indices]


class ArrayImage(Image):
    """Pixels in memory, as (height, width) or (height, width, channels)."""

    def __init__(
        self, pixels: np.ndarray, pixel_size_um: float | None = None, name: str = "array"
    ) -> None:
        if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "uif":
            raise InputError(
                name,
                f"an array of shape {pixels.shape} and type {pixels.dtype} is no image",
                "Give numbers as (height, width) or (height, width, channels)",
            )
        self._pixels = np.atleast_3d(pixels)
        self.name, self.pixel_size_um, self.dtype = name, pixel_size_um, pixels.dtype
        height, width, self.channels = self._pixels.shape
        self.levels = [Level(1, width, height)]
        self.is_rgb = (self.channels, self.dtype) == (3, np.uint8)

    def read(self, box: Box, level: int = 0) -> np.ndarray:
        return self._pixels[box.slices]


@contextmanager
def reading(name: str, *library_errors: type[Exception]) -> Iterator[None]:
    """Blame the file `name` for what goes wrong in decoding it."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *library_errors)
    try:
        yield
    except InputError:
        raise
    except damage as error:
        raise InputError(
            name,
            f"cannot be read as an image ({error})",
            "Copy the file again, or export it from QuPath as OME-TIFF",
        ) from error


def without_alpha(pixels: np.ndarray) -> np.ndarray:
    """Drop the last channel. Fully transparent pixels turn black, the background of a mask."""
    return pixels[..., :-1] * (pixels[..., -1:] > 0)


def missing_plane(name: str, z: int, t: int) -> InputError:
    return InputError(
        name,
        f"has no plane z {z}, t {t}",
        "Choose a z and t that it has, and check that any annotations belong to this image",
    )


def missing_scene(name: str, scene_count: int) -> InputError:
    scenes = "only one scene" if scene_count == 1 else f"only {scene_count} scenes"
    return InputError(name, f"has {scenes}", "Choose one that `somapoint inspect` lists")
