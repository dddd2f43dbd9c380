"""From a section's cells and areas to its entry in a study."""

import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from somapoint.annotations.hierarchy import region_trees
from somapoint.annotations.model import Area
from somapoint.cells.counted_area import CountedArea
from somapoint.cells.region_counts import ALL_CLASSES, RegionCount, RegionTally
from somapoint.cells.section import DensityMap, Section
from somapoint.images.image import Image
from somapoint.methods.model import Model
from somapoint.progress import Progress

#: Shared borders overlap by slivers, which are not worth a note.
_NOTED_OVERLAP = 0.02


class SectionCounter:
    def __init__(
        self,
        areas: Sequence[Area],
        counted: CountedArea,
        image: Image,
        progress: Progress,
        class_names: Sequence[str | None] = (),
    ) -> None:
        """Only cells inside `counted` may be added. Several classes are also counted apart."""
        trees, self._pixel_size_um = region_trees(areas, counted.searched), image.pixel_size_um
        self._counted, self._image_box = counted, image.box
        #: Those that a table of cells names: the atlas's, if there is one.
        self.regions = trees[0].regions
        kinds = [ALL_CLASSES, *map(str, class_names if len(class_names) > 1 else ())]
        self._tallies = {
            tree: [RegionTally(tree, image.pixel_size_um, kind) for kind in kinds] for tree in trees
        }
        self._density = DensityMap(*image.box[2:])
        if names := [name for tree in trees for name in tree.overlapped(_NOTED_OVERLAP)]:
            progress.note(
                f"{image.name}: regions overlap without nesting. The shared cells and area count "
                f"once, and are left out of {', '.join(names[:5])}{', ...' * (len(names) > 5)}."
            )

    def add(
        self,
        centroids_xy: np.ndarray,
        areas_px2: np.ndarray,
        positive: np.ndarray,
        classes: np.ndarray,
    ) -> np.ndarray:
        """`classes` index the class names. Gives each cell's index into `regions`."""
        self._density.add(centroids_xy)
        places = [tree.assign(centroids_xy) for tree in self._tallies]
        for owners, (whole, *by_class) in zip(places, self._tallies.values(), strict=True):
            whole.add(owners, areas_px2, positive)
            for index, tally in enumerate(by_class):
                tally.add(*(column[classes == index] for column in (owners, areas_px2, positive)))
        return places[0]

    def filled_in(self, section: Section) -> Section:
        counts: list[RegionCount] = []
        for tree, tallies in self._tallies.items():
            areas = self._counted.measure_regions(tree)
            for of_region in zip(*(tally.counts(areas) for tally in tallies), strict=True):
                counts += of_region
        return replace(
            section,
            pixel_size_um=self._pixel_size_um,
            counted_at_s=time.time(),
            counts=counts,
            density_bin_px=self._density.bin_px,
            density_counts=self._density.counts.tolist(),
            area_basis=self._counted.basis,
            artefacts=self._counted.artefacts,
            area_warning=self._counted.get_warning(),
            tissue_preview=self._counted.render_preview(*self._image_box[2:]),
        )


def counted_classes(runs: Sequence[dict[str, Any]]) -> list[str] | None:
    """The classes of cells that runs with these settings look for; None if they have none."""
    names = [name for settings in runs for name in settings.get("class_names", [None])]
    return None if None in names else list(dict.fromkeys(map(str, names)))


def settings_of(model: Model, engine: str | None, keep_artefacts: bool = False) -> dict[str, Any]:
    """What a methods paragraph says of a run."""
    return {
        "version": version("somapoint"),
        "method": model.method,
        "normalisation": model.plan.scaling.normalisation,
        "engine": engine,
        "keep_artefacts": keep_artefacts,
        "effort": model.effort,
        "seed": model.seed,
        "class_names": list(model.class_names),
        "working_pixel_um": model.plan.working_pixel_um,
        "teacher": model.learned.settings.get("teacher"),
        "held_back_det_f1": model.held_back.det_f1,
        "held_back_cells": model.held_back.true_count,
    }
