"""Zeiss CZI: scenes, planes and pyramid levels, composed from subblocks."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import pairwise
from xml.etree import ElementTree

import cv2
import numpy as np
from czifile import CziPixelType

from somapoint.images import metadata
from somapoint.images.czi_subblocks import Subblock, SubblockLayer, SubblockReader
from somapoint.images.image import Box, Level
from somapoint.images.slide import SlideImage, Stored

_DIMENSIONS = "Metadata/Information/Image/Dimensions"
_SCALING = "Metadata/Scaling/Items"


class CziImage(SlideImage):
    """A scene starts at the corner of its full-resolution tiles, taken over all of its planes.

    Bio-Formats takes that corner per plane, which differs only if planes have their own positions.
    """

    # A damaged directory can claim any size.
    _library_errors = (MemoryError,)

    def _open(self, resources: ExitStack) -> None:
        self._reader = resources.enter_context(closing(SubblockReader(self.path)))
        subblocks = self._select_scene(self._reader.read_directory())
        scanned = _edges(each.box for each in subblocks if each.zoom >= 1)
        if not len(scanned):
            raise ValueError("it has no subblock at full resolution")
        self._bounds = Box(*scanned[:, :2].min(0).tolist(), *scanned[:, 2:].max(0).tolist())

        self._channel_types = _get_channel_types(subblocks)
        self.channels = sum(map(_count_samples, self._channel_types.values()))
        self.dtype = np.result_type(*(each.dtype for each in self._channel_types.values()))
        self.is_rgb = (len(self._channel_types), self.channels) == (1, 3)

        subblocks = self._select_plane(subblocks)
        self._scanned = _edges(each.box for each in subblocks if each.zoom >= 1)
        self._index_layers(subblocks)
        self._describe(ElementTree.fromstring(self._reader.read_metadata_xml()))

    def _select_scene(self, subblocks: list[Subblock]) -> list[Subblock]:
        scenes = _indices(subblocks, "S")
        self._check_scene(len(scenes))
        self._scene_index = scenes[self.scene] if "S" in subblocks[0].position else None
        return [each for each in subblocks if each.position.get("S") == self._scene_index]

    def _select_plane(self, subblocks: list[Subblock]) -> list[Subblock]:
        """Return all channels of the chosen z and t, at the first index of any other axis."""
        zs, ts = (_indices(subblocks, axis) for axis in "ZT")
        self._check_plane(len(zs), len(ts))
        position = {axis: _indices(subblocks, axis)[0] for axis in subblocks[0].position}
        position |= {"Z": zs[self.plane[0]], "T": ts[self.plane[1]]}
        position.pop("C", None)
        return [
            each
            for each in subblocks
            if all(each.position.get(axis, index) == index for axis, index in position.items())
        ]

    def _index_layers(self, subblocks: list[Subblock]) -> None:
        """Group a plane's subblocks by downsample and channel, and list the complete levels."""
        # Each layer of a pyramid is two or three times coarser than the one before.
        finest_zoom = max((each.zoom for each in subblocks if each.zoom < 0.75), default=0.5)
        factor = max(2, round(1 / finest_zoom))
        groups: dict[tuple[int, int], list[Subblock]] = defaultdict(list)
        for each in subblocks:
            channel = each.position.get("C", 0)
            if each.zoom >= 1:
                groups[1, channel].append(each)
            elif each.zoom < 0.75:
                downsample = factor ** max(1, round(-math.log(each.zoom, factor)))
                groups[downsample, channel].append(each)
        downsamples = sorted({downsample for downsample, _ in groups} - {1})
        self._layers = {
            (downsample, channel): SubblockLayer(groups[downsample, channel])
            for downsample in (1, *downsamples)
            for channel in self._channel_types
        }
        height, width = self._bounds.shape
        self.levels = [Level(1, width, height)] + [
            Level(downsample, width // downsample, height // downsample)
            for downsample in downsamples
            if downsample <= min(width, height)
            and all(self._is_complete(downsample, channel) for channel in self._channel_types)
        ]

    def _is_complete(self, downsample: int, channel: int) -> bool:
        """Whether a layer of the pyramid shows all that was scanned, give or take a pixel."""
        subblocks = self._layers[downsample, channel].subblocks
        covered = _edges(each.box.grown(downsample) for each in subblocks)
        return not any(
            len(_inside(gap, self._scanned)) for gap in _uncovered(self._bounds, covered)
        )

    def _describe(self, xml: ElementTree.Element) -> None:
        sizes_m = (xml.findtext(f"{_SCALING}/Distance[@Id='{axis}']/Value") for axis in "XY")
        self._set_pixel_size(*(metadata.pixel_size_um(size_m, "m") for size_m in sizes_m))
        scene = xml.find(f"{_DIMENSIONS}/S/Scenes/Scene[@Index='{self._scene_index}']")
        self.scene_name = "" if scene is None else scene.get("Name", "")
        acquired, shown = (
            [channel.get("Name") for channel in xml.iterfind(f"{parent}/Channels/Channel")]
            for parent in (_DIMENSIONS, "Metadata/DisplaySetting")
        )
        names = acquired if any(acquired) else shown
        present = [names[index] for index in self._channel_types if index < len(names)]
        self.channel_names = metadata.channel_names(present, self.channels)

    def _read_stored(self, box: Box, level: int) -> Stored:
        downsample = int(self.levels[level].downsample)
        unscanned = self._unscanned(box, downsample)
        channels = []
        for channel in self._channel_types:
            pixels, uncovered = self._compose_channel(box, downsample, channel)
            channels.append(pixels)
            if level:
                unscanned |= uncovered
        return Stored(channels[0] if len(channels) == 1 else np.dstack(channels), unscanned)

    def _compose_channel(
        self, box: Box, downsample: int, channel: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels of `box`, and a mask of those that no subblock covers.

        A subblock's position is rounded to the level's grid, so that it is the same in every box.
        """
        sample_count = _count_samples(self._channel_types[channel])
        pixels = np.zeros((*box.shape, sample_count), self.dtype)
        uncovered = np.ones(box.shape, bool)
        layer = self._layers[downsample, channel]
        for subblock in layer.find_intersecting(self._in_file(box.grown(1), downsample)):
            edges = subblock.box.within(self._bounds)
            target = Box(*((edge + downsample // 2) // downsample for edge in edges))
            part = target.clipped(box)
            if all(part.shape):
                stored = _resized(self._reader.read_pixels(subblock), target.shape)
                source = stored[part.within(target).slices]
                pixels[part.within(box).slices] = source[..., :sample_count]
                uncovered[part.within(box).slices] = False
        return pixels, uncovered

    def _unscanned(self, box: Box, downsample: int) -> np.ndarray:
        # A pyramid has the gaps painted in, and blended into the pixels next to them.
        blend_px = int(downsample > 1)
        area = self._in_file(box.grown(blend_px), downsample).clipped(self._bounds)
        unscanned = np.zeros(box.shape, bool)
        for gap in _uncovered(area, self._scanned):
            place = Box.around(gap.within(self._bounds), downsample).grown(blend_px)
            unscanned[place.clipped(box).within(box).slices] = True
        return unscanned

    def _in_file(self, box: Box, downsample: int) -> Box:
        return Box(*(np.multiply(box, downsample) + self._bounds[:2] * 2).tolist())


def _get_channel_types(subblocks: list[Subblock]) -> dict[int, CziPixelType]:
    """Return each channel's pixel type, in the order of the channels' indices."""
    types: dict[int, CziPixelType] = {}
    for each in subblocks:
        channel, pixel_type = each.position.get("C", 0), each.entry.pixel_type
        if pixel_type.name == "UNKNOWN" or pixel_type.dtype.kind == "c":
            raise ValueError(f"its pixel type {pixel_type.value} is not supported")
        if types.setdefault(channel, pixel_type) != pixel_type:
            raise ValueError(f"channel {channel} has subblocks of different pixel types")
    return dict(sorted(types.items()))


def _count_samples(pixel_type: CziPixelType) -> int:
    """A fourth sample is alpha, which is dropped."""
    return min(pixel_type.samples, 3)


def _indices(subblocks: list[Subblock], axis: str) -> list[int]:
    """A file that was cut out of another may not count from 0."""
    return sorted({each.position.get(axis, 0) for each in subblocks})


def _resized(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Only ever by a pixel or so, which is not worth blurring for."""
    if pixels.shape[:2] == shape:
        return pixels
    return np.atleast_3d(cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))


def _edges(boxes: Iterable[Box]) -> np.ndarray:
    """A row of (left, top, right, bottom) for each different box, from left to right."""
    return np.array(sorted(set(boxes)), np.int64).reshape(-1, 4)


def _inside(area: Box, tiles: np.ndarray) -> np.ndarray:
    clipped: np.ndarray = np.clip(tiles, area[:2] * 2, area[2:] * 2)
    return clipped[(clipped[:, :2] < clipped[:, 2:]).all(axis=1)]


def _uncovered(area: Box, tiles: np.ndarray) -> list[Box]:
    """The parts of `area` that lie in none of `tiles`, as `_edges` gives them."""
    tiles = _inside(area, tiles)
    gaps = []
    for top, bottom in pairwise(sorted({area.top, area.bottom, *tiles[:, 1::2].ravel().tolist()})):
        row = tiles[(tiles[:, 1] <= top) & (tiles[:, 3] >= bottom)]
        lefts = np.maximum.accumulate([area.left, *row[:, 2]]).tolist()
        rights = [*row[:, 0].tolist(), area.right]
        spans = zip(lefts, rights, strict=True)
        gaps += [Box(left, top, right, bottom) for left, right in spans if left < right]
    return gaps
