"""What the objects of a reviewed image teach, and what a new run may change among them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import shapely
from scipy.spatial import KDTree

from somapoint.annotations.artefact_review import ArtefactRecord
from somapoint.annotations.coverage import Coverage, without
from somapoint.annotations.ledger import (
    CELL_FIELDS,
    MIN_CLEARED_CELLS,
    reconciled,
    rows_among,
    rows_inside,
    rows_on,
    rows_xy,
)
from somapoint.annotations.model import Annotations, Area
from somapoint.cells.table import points_inside

#: A cell that a run put into the image, as QuPath has it now.
PRESENT_ROW = np.dtype([*CELL_FIELDS, ("class", "<i4"), ("hidden", "<i2"), ("reclassified", "<i2")])
#: Two cells are the same when their centres are closer than this many of the larger one's radii.
_SAME_CELL_RADII = 0.7


@dataclass(frozen=True, eq=False)
class ImageObjects:
    """Everything in one image's hierarchy that matters to somapoint."""

    annotations: Annotations
    #: Rows of PRESENT_ROW, whose `class` indexes `class_names`.
    cells: np.ndarray
    class_names: list[str]
    #: Detections that the user added, split, merged or redrew.
    manual_cells: tuple[Area, ...]
    ledger: np.ndarray
    coverage: tuple[Coverage, ...] = ()
    artefact_record: ArtefactRecord = field(default_factory=ArtefactRecord)

    @cached_property
    def current_artefact_record(self) -> ArtefactRecord:
        return self.artefact_record.reconcile(self.annotations.areas, self.searched)

    @cached_property
    def _clearable_areas(self) -> list[Area]:
        """Deleting the false cells in a fold is a correction, with or without its annotation."""
        return [area for area in self.annotations.areas if not area.artefact_id]

    @cached_property
    def current_ledger(self) -> np.ndarray:
        return reconciled(self.ledger, self.cells, self.cells["hidden"] > 0, self._clearable_areas)

    @cached_property
    def searched(self) -> tuple[Coverage, ...]:
        """The coverage, less the runs and areas that the user has cleared since."""
        cleared = self.ledger[~rows_among(self.ledger, self.current_ledger)]
        gone = set(cleared["run"]) - set(self.cells["run"][self.cells["hidden"] == 0])
        coverage = tuple(each for each in self.coverage if each.run not in gone)
        for area in self._clearable_areas if len(cleared) else ():
            lost = rows_inside(cleared, area).sum()
            if lost >= MIN_CLEARED_CELLS and not self.shown.inside(area).any():
                coverage = without(coverage, area.geometry, area.plane)
        return coverage

    @cached_property
    def shown_radii_px(self) -> np.ndarray:
        by_hand = [np.sqrt(area.geometry.area / np.pi) for area in self.by_hand]
        return np.concatenate([self.cells["radius_px"][self.cells["hidden"] == 0], by_hand])

    @cached_property
    def by_hand(self) -> list[Area]:
        """The manual cells, and those that are being redrawn as annotations."""
        return [*self.manual_cells, *(area for area in self.annotations.areas if area.is_outline)]

    @cached_property
    def shown(self) -> Annotations:
        """A click on each cell that the user sees."""
        cells = self.cells[self.cells["hidden"] == 0]
        inner_xy = shapely.get_coordinates([_middle(area.geometry) for area in self.by_hand])
        classes = np.array(self.class_names, object)[cells["class"]]
        planes = np.stack([cells["z"], cells["t"]], axis=1)
        return Annotations(
            np.concatenate([rows_xy(cells), inner_xy]),
            np.array([*classes, *(area.class_name or "" for area in self.by_hand)], object),
            np.concatenate([planes, np.array([a.plane for a in self.by_hand], int).reshape(-1, 2)]),
        )

    @cached_property
    def reviewed(self) -> list[Area]:
        """Clearing a reviewed region ends its review: its emptiness is no finding."""
        return [
            area
            for area in self.annotations.areas
            if area.reviewed_cells is not None
            and (area.reviewed_cells < MIN_CLEARED_CELLS or self.shown.inside(area).any())
        ]

    def teaching(self) -> Annotations:
        """The annotations, with a click on each cell of each reviewed region."""
        marks, shown = self.annotations, self.shown
        taught = shown.inside(*self.reviewed)
        radii_px = self.shown_radii_px[taught]
        cells = shown.select(taught)
        # Where a cell also has the user's own click, one of them is enough.
        marks = marks.select(~_near(_placed(marks), _placed(cells), 1.2 * radii_px))
        areas = [
            area if area in self.reviewed else replace(area, reviewed_cells=None)
            for area in marks.areas
        ]
        return Annotations(
            np.concatenate([marks.points_xy, cells.points_xy]),
            np.concatenate([marks.classes, cells.classes]),
            np.concatenate([marks.planes, cells.planes]),
            (*areas, *(cell for cell in self.manual_cells if cell.is_outline)),
            marks.source,
        )

    def export_annotations(self) -> Annotations:
        """Return what teaches, and a `Keep*` area for each overruled artefact."""
        marks = self.teaching()
        keep_areas = self.current_artefact_record.create_keep_areas(marks.areas)
        return replace(marks, areas=(*marks.areas, *keep_areas))


@dataclass(frozen=True, eq=False)
class Merge:
    """How a run goes into an image."""

    #: For each of the image's cells, whether it goes.
    remove: np.ndarray
    #: For each of the run's cells, whether it comes in.
    add: np.ndarray
    ledger: np.ndarray


def plan_merge(objects: ImageObjects, found: np.ndarray, searched: list[Area]) -> Merge:
    """Replace our own uncorrected cells in `searched`, which lie on one plane, with `found`.

    `found` are ledger rows. Reviewed regions stay as they are, and so does every correction.
    """
    cells, ledger = objects.cells, objects.current_ledger
    remove = rows_inside(cells, *searched) & ~rows_inside(cells, *objects.reviewed)
    remove &= cells["reclassified"] == 0
    # Merging a run a second time must not double it.
    remove |= rows_among(cells, found) & (cells["reclassified"] == 0)
    plane = searched[0].plane
    staying = cells[~remove & (cells["hidden"] == 0) & rows_on(cells, plane)]
    deleted = ledger[(ledger["deleted"] > 0) & rows_on(ledger, plane)]
    found_xy = rows_xy(found)
    add = ~rows_inside(found, *objects.reviewed)
    for rows in (staying, deleted):
        radii_px = _SAME_CELL_RADII * rows["radius_px"]
        add &= ~_near(found_xy, rows_xy(rows), radii_px, _SAME_CELL_RADII * found["radius_px"])
    by_hand = [area.geometry for area in objects.by_hand if area.plane == plane]
    if by_hand:
        add &= ~points_inside(found_xy, shapely.union_all(by_hand))
        centres_xy = shapely.get_coordinates(shapely.centroid(by_hand))
        add &= ~_near(found_xy, centres_xy, np.zeros(len(by_hand)), found["radius_px"])
    kept = ledger[~rows_among(ledger, cells[remove]) & ~rows_among(ledger, found[add])]
    return Merge(remove, add, np.concatenate([kept, found[add]]))


def _near(
    points: np.ndarray, others: np.ndarray, others_px: np.ndarray, own_px: np.ndarray | float = 0
) -> np.ndarray:
    """Whether each point's nearest other is within the reach of either."""
    if not len(others) or not len(points):
        return np.zeros(len(points), bool)
    distance_px, nearest = KDTree(others, balanced_tree=False).query(points, workers=-1)
    return distance_px <= np.maximum(others_px[nearest], own_px)


def _placed(marks: Annotations) -> np.ndarray:
    """Positions in which different planes are far apart."""
    return np.column_stack([marks.points_xy, marks.planes * 1e6])


def _middle(outline: shapely.Geometry) -> shapely.Point:
    return outline.centroid if outline.contains(outline.centroid) else outline.point_on_surface()
