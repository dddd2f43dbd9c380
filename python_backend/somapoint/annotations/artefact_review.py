"""The artefact annotations that runs put into a QuPath image, and those that the user overruled.

QuPath's Delete key leaves no trace, so the image's data store a record of the issued annotations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import orjson
import shapely

from somapoint.annotations.artefacts import ANNOTATION_GRID_PX, create_annotations
from somapoint.annotations.coverage import Coverage
from somapoint.annotations.model import ARTEFACT_CLASS, KEEP_CLASS, Area, Plane
from somapoint.cells.artefacts import (
    Artefact,
    clip_artefacts,
    create_geometry_key,
    merge_artefacts,
    subtract_geometry,
)
from somapoint.cells.regions import polygons_of
from somapoint.serialization import (
    Key,
    check_version,
    decode_record,
    encode_record,
    translate_decoding_errors,
)

_VERSION = 1


@dataclass(frozen=True)
class IssuedAnnotation:
    id: Annotated[str, Key("id")]
    cause: Annotated[str, Key("cause")]
    geometry: Annotated[shapely.Geometry, create_geometry_key("geometry")]
    plane: Annotated[Plane, Key("plane")]

    def matches(self, area: Area) -> bool:
        return (
            (area.name, area.plane) == (self.cause, self.plane)
            and area.has_class(ARTEFACT_CLASS)
            and not area.is_complete
            and area.geometry.equals(self.geometry)
        )


@dataclass(frozen=True)
class ArtefactRecord:
    #: Those that are as somapoint made them, which a run may replace.
    untouched: Annotated[list[IssuedAnnotation], Key("untouched")] = field(default_factory=list)
    #: Those that the user deleted or changed, as they were issued.
    overruled: Annotated[list[IssuedAnnotation], Key("overruled")] = field(default_factory=list)

    def reconcile(self, areas: Sequence[Area], searched: Sequence[Coverage]) -> ArtefactRecord:
        """Return the record as `areas`, the image's present annotations, require it."""
        present = {area.artefact_id: area for area in areas if area.artefact_id}
        # Undo can restore an annotation that has been recorded as overruled. It is the user's then.
        untouched = [a for a in self.untouched if a.id in present and a.matches(present[a.id])]
        untouched_ids = {annotation.id for annotation in untouched}
        changed = [
            annotation for annotation in self.untouched if annotation.id not in untouched_ids
        ]
        if not present:
            # Removing all of a run's cells and annotations, as Undo does, overrules nothing.
            changed = [each for each in changed if _is_searched(each, searched)]
        return ArtefactRecord(untouched, [*self.overruled, *changed])

    def compute_overruled_area(self, plane: Plane) -> shapely.Geometry:
        """The margin covers the rounding of the annotations' outlines."""
        outlines = [each.geometry for each in self.overruled if each.plane == plane]
        return shapely.union_all(shapely.buffer(outlines, ANNOTATION_GRID_PX, join_style="mitre"))

    def create_keep_areas(self, areas: Sequence[Area]) -> list[Area]:
        """Return annotations that overrule the same areas on the command line."""
        keep_areas = []
        for plane in sorted({annotation.plane for annotation in self.overruled}):
            marked = [a.geometry for a in areas if a.plane == plane and a.has_class(ARTEFACT_CLASS)]
            geometry = polygons_of(self.compute_overruled_area(plane) - shapely.union_all(marked))
            keep_areas += [Area(part, KEEP_CLASS, plane=plane) for part in geometry.geoms]
        return keep_areas

    def list_standing_artefacts(self, runs: Sequence[Coverage], plane: Plane) -> list[Artefact]:
        """Return the artefacts that `runs` found on `plane`, less the overruled areas."""
        found = list_found_artefacts(runs, plane)
        return subtract_geometry(found, self.compute_overruled_area(plane))


def list_found_artefacts(runs: Sequence[Coverage], plane: Plane) -> list[Artefact]:
    return merge_artefacts(
        artefact
        for run in runs
        if run.plane == plane and run.tissue
        for artefact in clip_artefacts(run.tissue.artefacts, run.area)
    )


@dataclass(frozen=True)
class AnnotationPlan:
    remove_ids: list[str]
    add: list[IssuedAnnotation]
    record: ArtefactRecord


def plan_annotations(record: ArtefactRecord, runs: Sequence[Coverage]) -> AnnotationPlan:
    """Make the untouched annotations of the last run's plane show the standing artefacts.

    Args:
        record: Reconciled with the image's annotations.
        runs: The image's coverage once the last run has been merged.
    """
    plane = runs[-1].plane
    standing = record.list_standing_artefacts(runs, plane)
    expected = {
        (area.name, area.geometry.wkb): IssuedAnnotation(
            str(area.artefact_id), str(area.name), area.geometry, plane
        )
        for area in create_annotations(standing, plane, runs[-1].run)
    }
    kept, remove_ids = [], []
    for annotation in record.untouched:
        key = annotation.cause, annotation.geometry.wkb
        if annotation.plane != plane or expected.pop(key, None) is not None:
            kept.append(annotation)
        else:
            remove_ids.append(annotation.id)
    add = list(expected.values())
    return AnnotationPlan(remove_ids, add, ArtefactRecord([*kept, *add], record.overruled))


def pack_record(record: ArtefactRecord) -> str:
    return orjson.dumps(encode_record(record) | {"version": _VERSION}).decode()


def unpack_record(packed: str, image_name: str) -> ArtefactRecord:
    if not packed:
        return ArtefactRecord()
    remedy = "Restore the image's data from a backup"
    with translate_decoding_errors(image_name, "its record of artefacts", remedy):
        stored = dict(orjson.loads(packed))
        check_version(stored.pop("version"), _VERSION)
        return decode_record(ArtefactRecord, stored)


def _is_searched(annotation: IssuedAnnotation, searched: Sequence[Coverage]) -> bool:
    inner_point = annotation.geometry.point_on_surface()
    return any(run.plane == annotation.plane and run.area.covers(inner_point) for run in searched)
