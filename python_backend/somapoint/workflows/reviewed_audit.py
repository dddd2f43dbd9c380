"""Audits of an image in QuPath, whose plans are kept in the image's own data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import orjson
import shapely

from somapoint.annotations.corrections import ImageObjects
from somapoint.annotations.model import Area, Plane
from somapoint.annotations.regions import taught_areas
from somapoint.cells.audited_count import AuditedCount
from somapoint.errors import InputError
from somapoint.images.image import Image
from somapoint.progress import Progress
from somapoint.workflows.audit_plan import (
    ALL_SEARCHED,
    AuditPlan,
    Detected,
    lay_frames,
    reading_audits,
)
from somapoint.workflows.reviewed_counts import CountedPlane


def unpack_plans(packed: str, objects: ImageObjects) -> list[AuditPlan]:
    """Deleting its frames ends an audit."""
    with reading_audits(objects.annotations.source):
        plans = [AuditPlan.from_json(fields) for fields in orjson.loads(packed or "[]")]
    plans = [plan for plan in plans if plan.is_drawn_in(objects.annotations)]
    if not len(objects.ledger):
        return plans
    # A plan of version 1 stores no radius. The ledger keeps it even if the cells are deleted.
    radius_px = float(np.median(objects.ledger["radius_px"]))
    return [replace(plan, radius_px=plan.radius_px or radius_px) for plan in plans]


def pack_plans(plans: Sequence[AuditPlan]) -> str:
    return orjson.dumps([plan.to_json() for plan in plans]).decode()


def plan_audit(
    image: Image,
    plane: Plane,
    objects: ImageObjects,
    areas: Sequence[Area],
    taught: Sequence[shapely.Geometry],
    frames: int,
    seed: int,
) -> AuditPlan:
    """Of the cells as they stand in `areas`, or without any in all that was searched."""
    counted = CountedPlane(image, objects, plane)
    counted_geometry = counted.area.compute_polygons()
    region = Area(counted_geometry, name=ALL_SEARCHED)
    if areas:
        names = dict.fromkeys(area.name or area.class_name or "Region" for area in areas)
        drawn = shapely.union_all([area.geometry for area in areas])
        region = Area(counted_geometry.intersection(drawn), name=" and ".join(names))
    cells = Detected(
        image.name,
        plane,
        counted.centroids_xy,
        counted.areas_px2,
        image.pixel_size_um,
        counted.model_ids,
        counted.classes,
    )
    kept_out = [*taught, *taught_areas(counted.marks, image.box)]
    return lay_frames(cells, region, kept_out, frames, seed)


def finished_audits(
    plans: Sequence[AuditPlan], objects: ImageObjects, plane: Plane, progress: Progress
) -> list[AuditedCount]:
    """One whose frames are not all clicked yet is left out."""
    audits = []
    for plan in plans:
        try:
            audits += [plan.score(objects.annotations)] if plan.plane == plane else []
        except InputError as error:
            progress.note(f"{error.where}: {error.cause}, so it is left out.")
    return audits


def with_thickness(plans: Sequence[AuditPlan], thickness_um: float | None) -> list[AuditPlan]:
    return [replace(plan, thickness_um=thickness_um or plan.thickness_um) for plan in plans]
