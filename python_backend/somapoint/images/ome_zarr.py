"""OME-Zarr 0.1 to 0.5: one image, the series that Bio-Formats writes, or a plate."""

import math
import re
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import zarr

from somapoint.images import metadata
from somapoint.images.axes import PlaneAxes
from somapoint.images.image import Box, Level
from somapoint.images.slide import SlideImage, Stored, read_padded_tiles

# The format has no word for a colour camera, whose samples get these names or none.
_COLOUR_SAMPLE = re.compile(r"r(ed)?|g(reen)?|b(lue)?|(channel ?)?\d", re.IGNORECASE)


class _Scene(NamedTuple):
    group: zarr.Group
    name: str
    channel_names: list[str | None]


class ZarrImage(SlideImage):
    def _open(self, resources: ExitStack) -> None:
        scenes = self._list_scenes()
        real = metadata.scene_indices([scene.name for scene in scenes])
        self._check_scene(len(real))
        group, self.scene_name, names = scenes[real[self.scene]]
        pyramid = _attributes(group)["multiscales"][0]
        # Version 0.3 gives only the axes' names, and earlier ones always have these five.
        axes = [{"name": a} if isinstance(a, str) else a for a in pyramid.get("axes", "tczyx")]
        letters = "".join(map(_letter, axes))
        self._axes = PlaneAxes(letters, self.plane)
        size, other_sizes = self._axes.size, self._axes.other_sizes
        arrays = [
            zarr.open_array(group.store_path / d["path"], mode="r") for d in pyramid["datasets"]
        ]
        full = arrays[0].shape
        self._check_plane(size(full, "Z"), size(full, "T"))
        self._arrays = [array for array in arrays if other_sizes(array.shape) == other_sizes(full)]
        self.levels = [
            Level.of(size(full, "X"), size(array.shape, "X"), size(array.shape, "Y"))
            for array in self._arrays
        ]
        self.channels, self.dtype = size(full, "C"), arrays[0].dtype.newbyteorder("=")
        self._set_pixel_size(*(_pixel_size_um(pyramid, letters.index(a), axes) for a in "XY"))
        self.channel_names = metadata.channel_names(names, self.channels)
        self.is_rgb = (self.channels, self.dtype) == (3, np.uint8) and all(
            map(_COLOUR_SAMPLE.fullmatch, self.channel_names)
        )

    def _list_scenes(self) -> list[_Scene]:
        root = zarr.open_group(self.path, mode="r")
        attributes = _attributes(root)
        if "multiscales" in attributes:
            paths = [""]
        elif "plate" in attributes:
            paths = [
                f"{well['path']}/{image['path']}"
                for well in attributes["plate"]["wells"]
                for image in _attributes(_subgroup(root, well["path"]))["well"]["images"]
            ]
        else:
            paths = sorted((key for key in root.group_keys() if key.isdecimal()), key=int)
        if not paths:
            raise ValueError("it has no OME multiscales")
        xml = self.path / "OME" / "METADATA.ome.xml"
        described = metadata.ome_images(xml.read_bytes()) if xml.is_file() else []
        scenes = []
        for index, path in enumerate(paths):
            group = _subgroup(root, path)
            name = _attributes(group)["multiscales"][0].get("name")
            names = [
                c.get("label") for c in _attributes(group).get("omero", {}).get("channels", [])
            ]
            if len(described) == len(paths):
                name = described[index].get("Name", name)
                names = names or metadata.ome_channel_names(described[index])
            scenes.append(_Scene(group, path if "plate" in attributes else name or "", names))
        return scenes

    def _read_stored(self, box: Box, level: int) -> Stored:
        array = self._arrays[level]
        chunk_hw = self._axes.size(array.chunks, "Y"), self._axes.size(array.chunks, "X")
        read, whole = partial(self._axes.read, array), self.levels[level].box
        return read_padded_tiles(read, box, whole, chunk_hw, array.fill_value or 0)


def _subgroup(root: zarr.Group, path: str) -> zarr.Group:
    return zarr.open_group(root.store_path / path, mode="r")


def _attributes(group: zarr.Group) -> Any:
    """Version 0.5 moved everything under one key."""
    return group.attrs.get("ome", group.attrs)


def _letter(axis: dict[str, str]) -> str:
    return {"channel": "C", "time": "T"}.get(axis.get("type", ""), axis["name"][0].upper())


def _pixel_size_um(pyramid: Any, index: int, axes: list[dict[str, str]]) -> float | None:
    steps = [
        step
        for owner in (pyramid["datasets"][0], pyramid)
        for step in owner.get("coordinateTransformations", [])
    ]
    scales = [step["scale"][index] for step in steps if "scale" in step]
    return metadata.pixel_size_um(math.prod(scales), axes[index].get("unit")) if scales else None
