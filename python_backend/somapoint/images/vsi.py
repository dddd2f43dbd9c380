"""Olympus VSI, through slideio. The .vsi file itself holds only previews."""

import threading
from contextlib import ExitStack

import numpy as np
import slideio

from somapoint.images import metadata
from somapoint.images.image import Box, Level
from somapoint.images.slide import SlideImage, Stored, read_padded_tiles


class VsiImage(SlideImage):
    def _open(self, resources: ExitStack) -> None:
        slide = resources.enter_context(slideio.open_slide(str(self.path.resolve()), "VSI"))
        scenes = [resources.enter_context(slide.get_scene(i)) for i in range(slide.num_scenes)]
        # Without metadata, slideio offers the previews as scenes.
        if not scenes or not slide.raw_metadata:
            raise ValueError("it, or an .ets file in its folder, is damaged or missing")
        real = metadata.scene_indices([scene.name for scene in scenes])
        self._check_scene(len(real))
        self._scene = scene = scenes[real[self.scene]]
        self._check_plane(scene.num_z_slices, scene.num_t_frames)
        self._lock = threading.Lock()  # A scene has one file position and one buffer.
        levels = [scene.get_zoom_level_info(index) for index in range(scene.num_zoom_levels)]
        self.levels = [
            Level.of(scene.size[0], each.size.width, each.size.height) for each in levels
        ]
        self._tiles_hw = [(each.tile_size.height, each.tile_size.width) for each in levels]
        self.scene_name, self.channels = scene.name, scene.num_channels
        self.dtype = np.dtype(scene.get_channel_data_type(0))
        self._set_pixel_size(*(metadata.pixel_size_um(size_m, "m") for size_m in scene.resolution))
        names = [scene.get_channel_name(index) for index in range(self.channels)]
        # A colour camera's three samples share one name at most.
        self.is_rgb = self.channels == 3 and len(set(filter(None, names))) <= 1
        self.channel_names = () if self.is_rgb else metadata.channel_names(names, self.channels)

    def _read_stored(self, box: Box, level: int) -> Stored:
        z, t = self.plane

        def read(area: Box) -> np.ndarray:
            rect = tuple(map(int, (*area[:2], *area.shape[::-1])))
            with self._lock:
                pixels = self._scene.read_block_from_level(
                    level, rect, slices=(z, z + 1), frames=(t, t + 1)
                )
            return np.reshape(pixels, (*area.shape, self.channels))

        padding = 255 if self.dtype == np.uint8 else 0
        return read_padded_tiles(read, box, self.levels[level].box, self._tiles_hw[level], padding)
