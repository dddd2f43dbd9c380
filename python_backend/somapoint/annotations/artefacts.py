"""Which artefacts are left out, given the annotations, and the annotations that show them."""

import hashlib
import uuid
from collections.abc import Iterable
from dataclasses import replace

import shapely

from somapoint.annotations.model import (
    ARTEFACT_CLASS,
    ARTEFACT_ID_PREFIX,
    KEEP_CLASS,
    Area,
    Plane,
)
from somapoint.cells.artefacts import Artefact, clip_artefacts, merge_artefacts, subtract_geometry

#: QuPath stores multiples of this exactly, so any other outline has been edited.
ANNOTATION_GRID_PX = 0.25


def select_artefacts(
    found: Iterable[Artefact], areas: Iterable[Area], searched: shapely.Geometry
) -> list[Artefact]:
    """Return what is left out of `searched`: `found` and `Artefact*` areas, less `Keep*` areas."""
    areas = list(areas)
    drawn = [
        Artefact(area.name or "Artefact", area.geometry)
        for area in areas
        if area.has_class(ARTEFACT_CLASS)
    ]
    artefacts = merge_artefacts(clip_artefacts([*found, *drawn], searched))
    kept = shapely.union_all([area.geometry for area in areas if area.has_class(KEEP_CLASS)])
    return subtract_geometry(artefacts, kept)


def create_annotations(artefacts: Iterable[Artefact], plane: Plane, salt: int = 0) -> list[Area]:
    """Return an annotation for each connected part. Its id follows from its content and `salt`."""
    annotations = []
    for artefact in artefacts:
        for part in shapely.get_parts(shapely.set_precision(artefact.geometry, ANNOTATION_GRID_PX)):
            # Clipping leaves slivers, which no one could select.
            if part.area > ANNOTATION_GRID_PX * part.length:
                outline = shapely.set_precision(part, 0).normalize()
                annotation = Area(outline, ARTEFACT_CLASS, artefact.cause, plane)
                annotations.append(replace(annotation, artefact_id=_create_id(annotation, salt)))
    return annotations


def _create_id(annotation: Area, salt: int) -> str:
    content = f"{annotation.name} {annotation.plane} {salt}".encode() + annotation.geometry.wkb
    return str(uuid.UUID(ARTEFACT_ID_PREFIX + hashlib.sha256(content).hexdigest()[:24]))
