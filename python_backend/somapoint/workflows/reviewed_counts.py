"""Counting an image's cells as they stand in QuPath, corrections included."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely

from somapoint.annotations.artefact_review import list_found_artefacts
from somapoint.annotations.artefacts import select_artefacts
from somapoint.annotations.corrections import ImageObjects
from somapoint.annotations.coverage import Coverage
from somapoint.annotations.ledger import rows_on
from somapoint.annotations.model import Area, Plane
from somapoint.annotations.regions import counting_regions, ignored_area, whole_image
from somapoint.cells.artefacts import Artefact, clip_artefacts, merge_artefacts, unite_artefacts
from somapoint.cells.counted_area import CountedArea
from somapoint.cells.editing import cells_of
from somapoint.cells.positivity import Positivity
from somapoint.cells.section import Section
from somapoint.detection.tiled import Detector
from somapoint.errors import InputError
from somapoint.images.image import Image
from somapoint.methods.model import Model
from somapoint.progress import Progress
from somapoint.workflows.comparability import check_comparable
from somapoint.workflows.counting import SectionCounter, counted_classes

_PENDING_OVERRULE = (
    "an overruled artefact stays left out until you detect there, as the imported file lacks its "
    "cells"
)


@dataclass(frozen=True, eq=False)
class Calling:
    """How to tell which cells are positive."""

    rule: Positivity
    #: In the rule's channel, for each of the image's cells from runs.
    means: np.ndarray
    #: Gives the model at whose resolution the cells made by hand are measured.
    model: Callable[[], Model]


def count_reviewed(
    image: Image,
    objects: ImageObjects,
    slider_confidence: float | None,
    calling: Calling | None,
    progress: Progress,
) -> list[Section]:
    """A section for each plane that has been searched."""
    planes = sorted({each.plane for each in objects.searched}) or [(0, 0)]
    sections = []
    for plane in planes:
        counted = CountedPlane(image, objects, plane)
        wanted, last = counted.cells, counted.runs[-1]
        positive = np.zeros(wanted.sum(), bool)
        if calling:
            positive = _means(image.on_plane(plane), objects, wanted, calling) > calling.rule.above
        areas = counted.regions or [whole_image(image.box)]
        counter = SectionCounter(areas, counted.area, image, progress, counted.classes or ())
        counter.add(counted.centroids_xy, counted.areas_px2, positive, counted.class_indices)
        section = Section(
            image.name,
            z=plane[0],
            t=plane[1],
            model_ids=counted.model_ids,
            min_confidence=last.min_confidence if slider_confidence is None else slider_confidence,
            manual_edits=_edits(objects, plane),
            positive_rule=str(calling.rule) if calling else None,
            settings=counted.settings,
            warning=counted.warning,
        )
        section = counter.filled_in(section)
        if counted.has_pending_overrule:
            warnings = filter(None, (section.area_warning, _PENDING_OVERRULE))
            section = replace(section, area_warning="; ".join(warnings))
        sections.append(section)
    return sections


class CountedPlane:
    """What counts on one plane."""

    def __init__(self, image: Image, objects: ImageObjects, plane: Plane) -> None:
        self.runs = [each for each in objects.searched if each.plane == plane]
        if not self.runs:
            raise InputError(image.name, "has not been searched for cells", "Choose Detect")
        self.marks, shown = objects.annotations.on_plane(plane), objects.shown
        # What was never searched has neither count nor area.
        searched = shapely.union_all([each.area for each in self.runs])
        searched = searched.difference(ignored_area(self.marks))
        self.regions = counting_regions(self.marks)
        tissue_maps = [(run.area, run.tissue) for run in self.runs if run.tissue]
        artefacts, self.has_pending_overrule = _select_plane_artefacts(objects, plane, searched)
        is_mapped = len(tissue_maps) == len(self.runs)
        self.area = CountedArea(
            searched, tissue_maps if is_mapped else [], artefacts, bool(self.regions)
        )
        self.classes = counted_classes([each.settings for each in self.runs])
        #: Which of the shown cells count. One that the user has put into another class does not.
        self.cells = (shown.planes == plane).all(axis=1) & self.area.contains(shown.points_xy)
        self.cells &= shown.is_cell(self.classes and [*self.classes, ""])
        self.centroids_xy = shown.points_xy[self.cells]
        self.areas_px2 = np.pi * objects.shown_radii_px[self.cells] ** 2
        self.area.mark_cells(self.centroids_xy, self.areas_px2)
        #: Of those cells, into `classes`. One without a class is only in the total.
        self.class_indices = np.full(self.cells.sum(), -1)
        # The longest name last, so that a derived class wins over its parent.
        for index, name in sorted(enumerate(self.classes or ()), key=lambda each: len(each[1])):
            self.class_indices[shown.is_cell([name])[self.cells]] = index
        # In a reviewed region the cells are the user's, whichever model proposed them.
        approved = shapely.union_all([a.geometry for a in objects.reviewed if a.plane == plane])
        in_effect = [each for each in self.runs if each.area.difference(approved).area >= 1]
        self.model_ids = list(dict.fromkeys(each.model_id for each in in_effect))
        #: Those of the last run whose cells count as they were detected.
        self.settings = (in_effect or self.runs)[-1].settings
        warnings = (_select_warning(run, self.area) for run in in_effect)
        #: The appearance warnings of those runs.
        self.warning = "; ".join(dict.fromkeys(filter(None, warnings))) or None
        if len(self.model_ids) == 1:
            check_comparable(
                image.name, [(Area(run.area).place, run.settings) for run in in_effect]
            )


def _select_plane_artefacts(
    objects: ImageObjects, plane: Plane, searched: shapely.Geometry
) -> tuple[list[Artefact], bool]:
    """Return what is left out, and whether that includes an overruled area that has no cells."""
    record = objects.current_artefact_record
    # The runs have the exact outlines of the untouched annotations.
    untouched_ids = {annotation.id for annotation in record.untouched}
    areas = [
        a for a in objects.annotations.on_plane(plane).areas if a.artefact_id not in untouched_ids
    ]
    standing = record.list_standing_artefacts(objects.searched, plane)
    selected = select_artefacts(standing, areas, searched)
    runs_without_cells = [run for run in objects.searched if not run.has_artefact_cells]
    without_cells = clip_artefacts(list_found_artefacts(runs_without_cells, plane), searched)
    pending = unite_artefacts(without_cells) - unite_artefacts(selected)
    return merge_artefacts([*selected, *without_cells]), pending.area >= 1


def _select_warning(run: Coverage, counted: CountedArea) -> str | None:
    """The cells in the run's artefacts matter once any of those is overruled."""
    if run.warning or not run.overruled_warning:
        return run.warning
    found = clip_artefacts(list_found_artefacts([run], run.plane), counted.searched)
    overruled = unite_artefacts(found) - unite_artefacts(counted.artefacts)
    return run.overruled_warning if overruled.area >= 1 else None


def _edits(objects: ImageObjects, plane: Plane) -> int:
    """Cells deleted, reclassified or made by hand."""
    ledger, cells = objects.current_ledger, objects.cells
    return int(
        ledger["deleted"][rows_on(ledger, plane)].sum()
        + cells["reclassified"][rows_on(cells, plane)].sum()
        + sum(area.plane == plane for area in objects.by_hand)
    )


def _means(image: Image, objects: ImageObjects, wanted: np.ndarray, calling: Calling) -> np.ndarray:
    from_runs = calling.means[objects.cells["hidden"] == 0]
    means = from_runs[wanted[: len(from_runs)]].tolist()
    if np.isnan(means).any():
        raise InputError(
            image.name,
            f'its cells have no measurement "{calling.rule.channel}: Mean"',
            "Give the channel just as the measurement spells it",
        )
    by_hand = [a for a, keep in zip(objects.by_hand, wanted[len(from_runs) :], strict=True) if keep]
    if by_hand:
        detector = Detector(calling.model(), image)
        for area in by_hand:
            measured = detector.described(cells_of([area.geometry])).measurements
            means.append(measured[calling.rule.column(measured, image.name)][0])
    return np.array(means)
