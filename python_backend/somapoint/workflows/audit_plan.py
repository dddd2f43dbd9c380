"""Counting frames laid over a region's detections, and what the clicks in them then show."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from somapoint.annotations.double_clicks import mark_double_clicks
from somapoint.annotations.model import FRAME_CLASS, Annotations, Area, Plane
from somapoint.cells.audited_count import AuditedCount
from somapoint.cells.regions import polygons_of
from somapoint.cells.table import points_inside
from somapoint.errors import InputError
from somapoint.metrics.stratified import (
    MIN_FRAMES,
    SPILLOVER_FRACTION,
    draw_squares,
    estimate_total,
    frames_alone_half_width,
)
from somapoint.serialization import (
    Key,
    check_version,
    decode_record,
    encode_record,
    translate_decoding_errors,
)

ALL_SEARCHED = "All searched"
USUAL_FRAMES, MAX_FRAMES = 25, 500
#: Round a typical cell, a frame holds about this many.
_CELLS_PER_FRAME = 12
#: As shares of a frame's side: a cell's close neighbours, and where a frame's cells may be clicked.
_NEAR_SIDES, _RIM_SIDES = 0.25, 0.1
_SURVEYED_CELLS = 2000
_MAX_SQUARES = 1_000_000
_INSET_PX = 0.01 * np.array([1, 1, -1, -1])
#: Version 2 adds `radius_px` and `spillover_fraction`, and the outcome's `double_clicks`.
_PLAN_VERSION = 2


class Detected(NamedTuple):
    """The cells of one plane of one image."""

    image: str
    plane: Plane
    centroids_xy: np.ndarray
    areas_px2: np.ndarray
    pixel_size_um: float | None
    model_ids: list[str]
    #: The classes of the clicks that mean such cells; None for any.
    classes: list[str] | None


@dataclass(frozen=True)
class AuditPlan:
    """All that the clicks will be compared with, so that later edits cannot flatter the model."""

    image: Annotated[str, Key("image")]
    plane: Annotated[Plane, Key("plane")]
    region: Annotated[str, Key("region")]
    model_ids: Annotated[list[str], Key("model_ids")]
    classes: Annotated[list[str] | None, Key("classes")]
    detected: Annotated[int, Key("detected")]
    kept_out: Annotated[int, Key("kept_out")]
    diameter_um: Annotated[float | None, Key("diameter_um")]
    #: The number of squares in each stratum.
    stratum_sizes: Annotated[list[int], Key("stratum_sizes")]
    #: For each frame: its outline, its stratum and the detections in it.
    frames_wkt: Annotated[list[str], Key("frames_wkt")]
    strata: Annotated[list[int], Key("strata")]
    detected_in_frames: Annotated[list[int], Key("detected_in_frames")]
    thickness_um: Annotated[float | None, Key("thickness_um")] = None
    #: The detections' median radius, which sets the distance of a double click. None in version 1.
    radius_px: Annotated[float | None, Key("radius_px")] = None
    #: It belongs to the way the strata were cut, so a plan of version 1 keeps its interval.
    spillover_fraction: Annotated[float, Key("spillover_fraction")] = 0.0

    @property
    def frames(self) -> list[Area]:
        return [
            Area(outline, FRAME_CLASS, f"Frame {number}", self.plane)
            for number, outline in enumerate(shapely.from_wkt(self.frames_wkt), 1)
        ]

    def frames_among(self, marks: Annotations) -> list[Area | None]:
        """Each frame as the user's annotations have it."""
        drawn = [area for area in marks.areas if area.is_frame]
        bounds = shapely.bounds([area.geometry for area in drawn]).reshape(-1, 4)
        offsets_px = [np.abs(bounds - frame.geometry.bounds).max(axis=1) for frame in self.frames]
        return [next((drawn[i] for i in np.flatnonzero(off < 0.5)), None) for off in offsets_px]

    def compute_drawn_fraction(self, marks: Annotations) -> float:
        """Return the fraction of the frames that `marks` contains."""
        return sum(map(bool, self.frames_among(marks))) / len(self.strata)

    def is_drawn_in(self, marks: Annotations) -> bool:
        """Most of its frames must be there, as two plans may share a few."""
        return self.compute_drawn_fraction(marks) > 0.5

    def score(self, marks: Annotations, all_clicked: bool = False) -> AuditedCount:
        """Raises InputError for a frame that may be empty only because it was never clicked."""
        marks = marks.for_plane(self.plane)
        clicks_xy = marks.points_xy[marks.is_cell(self.classes and [*self.classes, ""])]
        is_double = mark_double_clicks(clicks_xy, self.radius_px or 0)
        clicks_xy, doubles_xy = clicks_xy[~is_double], clicks_xy[is_double]
        clicked = np.array([points_inside(clicks_xy, f.geometry).sum() for f in self.frames])
        done = self._done(marks, clicks_xy) | all_clicked
        waiting = [str(index + 1) for index in np.flatnonzero(~done)]
        if waiting or (self.detected and not len(clicks_xy)):
            kind = f" of the class {' or '.join(self.classes)} or of none" if self.classes else ""
            raise InputError(
                self.image,
                f"the audit of {self.region} lacks the clicks{kind} in "
                + (f"frame {', '.join(waiting)}" if waiting else "every frame"),
                "Click every cell in them, and choose Mark finished in the menu. Or, if all cells "
                "are clicked already, give --all-clicked",
            )
        design = np.array(self.strata), np.array(self.stratum_sizes)
        return AuditedCount(
            self.region,
            self.model_ids,
            len(clicked),
            int(clicked.sum()),
            self.detected,
            self.kept_out,
            estimate_total(
                clicked,
                np.array(self.detected_in_frames),
                *design,
                self.detected,
                self.spillover_fraction,
            ),
            frames_alone_half_width(clicked, *design),
            self.diameter_um,
            self.thickness_um,
            sum(int(points_inside(doubles_xy, frame.geometry).sum()) for frame in self.frames),
        )

    def _done(self, marks: Annotations, clicks_xy: np.ndarray) -> np.ndarray:
        """By the menu's marks if it was used, and else by a click that no other frame explains."""
        finished = np.array([bool(own and own.is_finished) for own in self.frames_among(marks)])
        if finished.any():
            return finished
        outlines = shapely.from_wkt(self.frames_wkt)
        rims = shapely.buffer(outlines, _RIM_SIDES * np.sqrt(shapely.area(outlines).max()))
        alone_xy = clicks_xy[sum(points_inside(clicks_xy, rim).astype(int) for rim in rims) == 1]
        return np.array([points_inside(alone_xy, outline).any() for outline in outlines])

    def __post_init__(self) -> None:
        if self.thickness_um is None:
            return
        if not 0 < self.thickness_um < float("inf"):
            raise InputError("--thickness", f"{self.thickness_um:g} is no thickness", "Give µm")
        if self.diameter_um is None:
            raise InputError(
                self.image,
                "has no pixel size, so its cells cannot be compared with the section's thickness",
                "Leave the thickness out, or give the image a pixel size and detect again",
            )

    def to_json(self) -> dict[str, Any]:
        return encode_record(self) | {"version": _PLAN_VERSION}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> AuditPlan:
        stored = dict(fields)
        check_version(stored.pop("version"), _PLAN_VERSION)
        return decode_record(cls, stored)


def reading_audits(where: object) -> AbstractContextManager[None]:
    return translate_decoding_errors(where, "its audit record", "Restore it from a backup")


def lay_frames(
    cells: Detected,
    region: Area,
    taught: Sequence[shapely.Geometry],
    count: int = USUAL_FRAMES,
    seed: int = 0,
) -> AuditPlan:
    """Frames in the region, and out of the areas that taught the model."""
    if not MIN_FRAMES <= count <= MAX_FRAMES:
        raise InputError(
            "--frames", f"{count} is out of range", f"Give {MIN_FRAMES} to {MAX_FRAMES}"
        )
    area = polygons_of(region.geometry.difference(shapely.union_all(taught)))
    shapely.prepare([area, region.geometry])
    inside = points_inside(cells.centroids_xy, area)
    centroids_xy, areas_px2 = cells.centroids_xy[inside], cells.areas_px2[inside]
    if not len(centroids_xy):
        raise InputError(
            cells.image,
            f"{region.name} has no detected cells outside the training regions",
            "Detect cells there first, or audit another region",
        )
    random = np.random.default_rng(seed)
    side_px = _frame_side_px(centroids_xy, area, count)
    origin_xy = np.floor(area.bounds[:2]) - random.integers(side_px, size=2)
    columns, rows = ((area.bounds[2:] - origin_xy) // side_px + 1).astype(int)
    corners_xy = origin_xy + side_px * np.indices((columns, rows)).reshape(2, -1).T
    squares = np.hstack([corners_xy, corners_xy + side_px])
    # A square that only touches the area would make a frame of nothing.
    used = np.flatnonzero(shapely.intersects(area, shapely.box(*(squares + _INSET_PX).T)))
    owners = ((centroids_xy - origin_xy) // side_px).astype(int) @ (rows, 1)
    tree = KDTree(centroids_xy, balanced_tree=False)
    near = tree.query_ball_point(centroids_xy, _NEAR_SIDES * side_px, return_length=True)
    # A thin band shows in each cell's close neighbours, and merged cells in their area.
    shares = near * (1 + areas_px2 / np.median(areas_px2))
    densities = np.sqrt(np.bincount(owners, shares, len(squares))[used])
    drawn, strata, sizes = draw_squares(densities, count, random)
    clipped = shapely.intersection(area, shapely.box(*squares[used[drawn]].T))
    # QuPath 0.5 fails on a MultiPolygon of one part, which a union makes a Polygon.
    frames = [shapely.union_all(polygons_of(each).geoms) for each in clipped]
    diameter_px = float(np.mean(2 * np.sqrt(areas_px2 / np.pi)))
    return AuditPlan(
        cells.image,
        cells.plane,
        str(region.name),
        cells.model_ids,
        cells.classes,
        len(centroids_xy),
        int(points_inside(cells.centroids_xy, region.geometry).sum()) - len(centroids_xy),
        cells.pixel_size_um and diameter_px * cells.pixel_size_um,
        sizes.tolist(),
        shapely.to_wkt(frames).tolist(),
        strata.tolist(),
        np.bincount(owners, minlength=len(squares))[used[drawn]].tolist(),
        radius_px=float(np.median(np.sqrt(areas_px2 / np.pi))),
        spillover_fraction=SPILLOVER_FRACTION,
    )


def _frame_side_px(centroids_xy: np.ndarray, area: shapely.Geometry, count: int) -> int:
    surveyed_xy = centroids_xy[:: len(centroids_xy) // _SURVEYED_CELLS + 1]
    radii_px = KDTree(centroids_xy, balanced_tree=False).query(surveyed_xy, [_CELLS_PER_FRAME + 1])
    # In a small region the frames shrink, so that there are enough of them.
    side_px = min(np.sqrt(np.pi) * np.median(radii_px[0]), np.sqrt(area.area / count))
    return int(max(side_px, np.sqrt(area.envelope.area / _MAX_SQUARES), 4))
