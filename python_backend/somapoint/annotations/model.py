"""What a user marked on one image."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from somapoint.cells.table import points_inside
from somapoint.errors import InputError

Plane = tuple[int, int]
#: The measurements by which QuPath's menu flags an annotation.
FINISHED, REVIEWED, OUTLINE = (
    "Somapoint: finished",
    "Somapoint: cells reviewed",
    "Somapoint: outline",
)
UNFINISHED_CLASS, FRAME_CLASS = "Unfinished*", "Audit*"
#: ABBA and BraiAn mark tears and folds with the second.
IGNORED_CLASSES = ("Ignore*", "Exclude")
#: An area of the first is left out of counts and areas, except where one of the second lies.
#: Unlike the ignored classes, neither affects training or scores.
ARTEFACT_CLASS, KEEP_CLASS = "Artefact*", "Keep*"
#: The start of the UUID of each artefact annotation that somapoint creates. QuPath keeps it.
ARTEFACT_ID_PREFIX = "50a7a902"


@dataclass(frozen=True)
class Area:
    """An area annotation, in full-resolution pixels."""

    geometry: shapely.Geometry
    class_name: str | None = None
    name: str | None = None
    plane: Plane = (0, 0)
    #: The user has said that every cell in it is clicked, even if that is none.
    is_finished: bool = False
    #: If it is marked reviewed, how many cells it held then.
    reviewed_cells: int | None = None
    #: It is no region, but one cell's outline as the user drew it.
    is_outline: bool = False
    #: The measurements "ID" and "Parent ID", which ABBA gives an atlas's regions.
    atlas_id: int | None = None
    atlas_parent_id: int | None = None
    #: Its UUID, if somapoint created it to show an artefact.
    artefact_id: str | None = None

    @property
    def is_complete(self) -> bool:
        """Whether it teaches, whatever its class and however few its clicks."""
        return (self.is_finished or self.reviewed_cells is not None) and not self.is_frame

    @property
    def is_frame(self) -> bool:
        """Whether it is an audit's counting frame, which never teaches."""
        return self.has_class(FRAME_CLASS)

    @property
    def is_ignored(self) -> bool:
        """Whether it is cut out of training, searches, counts, scores and audits."""
        return self.has_class(*IGNORED_CLASSES)

    @property
    def is_unfinished(self) -> bool:
        return self.has_class(UNFINISHED_CLASS) and not self.is_complete

    def has_class(self, *names: str) -> bool:
        return class_key(self.class_name) in map(class_key, names)

    @property
    def place(self) -> str:
        left, top, right, bottom = self.geometry.bounds
        title = f'region "{self.name}"' if self.name else "region"
        return f"{title} at x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}"


@dataclass(frozen=True, eq=False)
class Annotations:
    """Clicks, as columns, and areas."""

    points_xy: np.ndarray
    #: Each click's class name; empty for none.
    classes: np.ndarray
    #: Each click's z and t.
    planes: np.ndarray
    areas: tuple[Area, ...] = ()
    source: str = "annotations"

    @classmethod
    def of(
        cls, points_xy: object, areas: tuple[Area, ...] = (), class_name: str = ""
    ) -> Annotations:
        """Clicks of one class on the first plane, from an (n, 2) array of x and y."""
        points = np.asarray(points_xy, float)
        points = points if points.size else np.empty((0, 2))
        if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
            raise InputError(
                "annotations", "the clicks are no (n, 2) array", "Give x and y of each"
            )
        classes = np.full(len(points), class_name, object)
        return cls(points, classes, np.zeros((len(points), 2), int), tuple(areas))

    def select(self, keep: np.ndarray) -> Annotations:
        """The same areas, with only the clicks where `keep` is true."""
        return replace(
            self,
            points_xy=self.points_xy[keep],
            classes=self.classes[keep],
            planes=self.planes[keep],
        )

    def on_plane(self, plane: Plane) -> Annotations:
        areas = tuple(area for area in self.areas if area.plane == plane)
        return replace(self.select((self.planes == plane).all(axis=1)), areas=areas)

    def for_plane(self, plane: Plane) -> Annotations:
        """Those on the plane; or all, if none names any plane but the first."""
        return self if self.used_planes() == [(0, 0)] else self.on_plane(plane)

    def inside(self, *areas: Area) -> np.ndarray:
        """Which clicks lie in any of the areas, on its plane."""
        inside = np.zeros(len(self.points_xy), bool)
        for area in areas:
            inside |= (self.planes == area.plane).all(axis=1) & points_inside(
                self.points_xy, area.geometry
            )
        return inside

    def used_planes(self) -> list[Plane]:
        of_clicks = {(z, t) for z, t in self.planes.tolist()}
        return sorted(of_clicks | {area.plane for area in self.areas})

    @property
    def first_plane(self) -> Plane:
        """The first that has any marks."""
        return min(self.used_planes(), default=(0, 0))

    def is_cell(self, classes: Sequence[str] | None) -> np.ndarray:
        """Which clicks mark a wanted cell."""
        wanted = {name: is_cell_class(name, classes) for name in set(self.classes)}
        return np.array([wanted[name] for name in self.classes], bool)


def surface_of(shape: shapely.Geometry) -> shapely.Geometry:
    """The shape's area, repaired if a freehand outline crosses itself."""
    parts = shapely.get_parts(shapely.force_2d(shape))
    polygons = parts[shapely.get_dimensions(parts) == 2]
    return shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))


def is_cell_class(name: str, classes: Sequence[str] | None) -> bool:
    """Whether `name` is among `classes` or derived from one. With None, whether it is a cell's."""
    key = class_key(name)
    if classes is None:
        return key not in map(class_key, (*IGNORED_CLASSES, "Background"))
    return any(f"{key}:".startswith(f"{class_key(wanted)}:") for wanted in classes)


def class_key(name: str | None) -> str:
    """What is left of a class name when case, spacing and the coding of accents do not count."""
    return "".join(unicodedata.normalize("NFKC", name or "").split()).casefold()
