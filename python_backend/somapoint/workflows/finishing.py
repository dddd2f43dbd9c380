"""Which areas the menu's Mark finished applies to."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import shapely

from somapoint.annotations.model import Annotations, Area, Plane
from somapoint.errors import InputError


@dataclass(frozen=True)
class FinishPlan:
    area_ids: list[str]
    #: Whether the areas are counting frames, as opposed to training regions.
    is_audit: bool
    #: What the user must confirm first.
    warnings: list[str]


def plan_finish(
    annotations: Annotations,
    areas_by_id: Mapping[str, Area],
    selected_ids: Collection[str],
    view_center_xy: tuple[float, float],
    view_plane: Plane,
) -> FinishPlan:
    """Choose the selected areas, or else the unfinished box or frame at the centre of the view.

    A finished box teaches its unclicked cells as background. An audit's clicks cover only its
    frames, so a box that may have been mistaken for a frame needs confirmation.
    """
    area_ids = [area_id for area_id in areas_by_id if area_id in selected_ids]
    area_ids = area_ids or _find_area_in_view(areas_by_id, view_center_xy, view_plane)
    areas = [areas_by_id[area_id] for area_id in area_ids]
    if len({area.is_frame for area in areas}) != 1:
        raise InputError(
            annotations.source,
            "both counting frames and other areas are selected"
            if areas
            else "no unfinished box or frame is at the centre of the view",
            "Select only the box or frame in which you have clicked every cell",
        )
    is_audit, warnings = areas[0].is_frame, []
    frames = [area for area in annotations.areas if area.is_frame]
    for area in areas:
        if not is_audit and any(_may_be_mistaken(area, frame) for frame in frames):
            warnings.append(
                f"The {area.place} is not one of the audit's counting frames. Finishing it makes "
                "it a training region, in which every unclicked cell is learned as background."
            )
    if not all(annotations.inside(area).any() for area in areas):
        warnings.append(
            "The frame has no clicks."
            if is_audit
            else "A box has no clicks, so all of it will be learned as background."
        )
    return FinishPlan(area_ids, is_audit, warnings)


def _find_area_in_view(
    areas_by_id: Mapping[str, Area], center_xy: tuple[float, float], plane: Plane
) -> list[str]:
    """Return the id of at most one area. The menu centres the view on an area's bounding box."""
    center = shapely.Point(center_xy)
    candidates = [
        (round(area.geometry.envelope.centroid.distance(center)), not area.is_frame, area_id)
        for area_id, area in areas_by_id.items()
        if area.plane == plane
        and (area.is_unfinished or (area.is_frame and not area.is_finished))
        and area.geometry.envelope.distance(center) <= 1
    ]
    return [min(candidates)[-1]] if candidates else []


def _may_be_mistaken(area: Area, frame: Area) -> bool:
    overlaps = frame.plane == area.plane and frame.geometry.intersection(area.geometry).area > 0
    return overlaps or not frame.is_finished
