"""Small boxes of a set's training images, as a user with few clicks to spend would draw them."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely

import somapoint
from data_sets import companion
from somapoint.cells.table import points_inside

BOX_PX = 128


class Boxes:
    """The images cut into boxes, in random order."""

    def __init__(self, images: list[Path], seed: int, most: int | None = None) -> None:
        self._seed, self.images = seed, {file: somapoint.open_image(file) for file in images}
        boxes = [
            (file, box)
            for file, image in self.images.items()
            for box in image.box.tiles(BOX_PX, BOX_PX)
            if box.clipped(image.box) == box
        ]
        self.boxes = [boxes[i] for i in np.random.default_rng(seed).permutation(len(boxes))[:most]]
        marks = {file: somapoint.read_annotations(companion(file, "clicks")) for file in images}
        self._clicks_xy = [
            marks[file].points_xy[points_inside(marks[file].points_xy, shapely.box(*box))]
            for file, box in self.boxes
        ]

    def extended(self, chosen: list[int], order: list[int], clicks: int) -> list[int]:
        """Boxes are added in order, but for those that would pass the number of clicks."""
        chosen = list(chosen)
        for index in order:
            total = sum(len(self._clicks_xy[each]) for each in chosen)
            if total >= 0.97 * clicks:
                break
            if index not in chosen and total + len(self._clicks_xy[index]) <= 1.03 * clicks:
                chosen.append(index)
        return chosen

    def trained(self, chosen: list[int], from_masks: bool = False) -> somapoint.Model:
        by_image = defaultdict(list)
        for index in chosen:
            by_image[self.boxes[index][0]].append(index)
        marks = [
            somapoint.Annotations.of(
                np.concatenate([self._clicks_xy[index] for index in own]),
                [somapoint.Area(shapely.box(*self.boxes[i][1]), is_finished=True) for i in own],
            )
            for own in by_image.values()
        ]
        masks = [companion(file, "masks") for file in by_image] if from_masks else None
        return somapoint.train(list(by_image), marks, masks=masks, effort="quick", seed=self._seed)
