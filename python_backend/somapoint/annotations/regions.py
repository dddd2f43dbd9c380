"""Which areas teach, which are scored, and which are searched for cells."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import shapely

from somapoint.annotations.hierarchy import check_single_atlas
from somapoint.annotations.model import (
    ARTEFACT_CLASS,
    FRAME_CLASS,
    IGNORED_CLASSES,
    KEEP_CLASS,
    UNFINISHED_CLASS,
    Annotations,
    Area,
)
from somapoint.cells.regions import polygons_of
from somapoint.cells.table import points_inside
from somapoint.errors import InputError
from somapoint.images.image import Box

MAX_IMPLIED_REGION_PX = 2048
#: Of the one region of an image without drawn ones.
WHOLE_IMAGE_NAME = "Image"
_REGION_CLASSES = ("Region*", "Training", "")
_TAKEN_CLASSES = (*IGNORED_CLASSES, "Background", "Training", UNFINISHED_CLASS, FRAME_CLASS)
_NO_ANATOMY = (*_TAKEN_CLASSES, ARTEFACT_CLASS, KEEP_CLASS)
#: Cells on a frame's border are clicked too, this far out as a share of its side.
_FRAME_MARGIN = 0.3
_BOUNDLESS = Box(-(1 << 30), -(1 << 30), 1 << 30, 1 << 30)


def clicked_regions(annotations: Annotations, image_box: Box | None) -> list[Area]:
    """The areas in which every cell is clicked, less the ignored ones, none overlapping another.

    `annotations` are those of one plane. Without `image_box`, the image is taken to be boundless.
    """
    whole = shapely.box(*(image_box or _BOUNDLESS))
    complete = [area for area in annotations.areas if area.is_complete]
    unfinished = [area for area in annotations.areas if area.is_unfinished]
    # Clicks in a box of their own must not make a training region of an area round that box.
    loose = ~annotations.inside(*complete, *unfinished) & ~audit_clicks(annotations)
    points_xy = annotations.points_xy[loose]
    drawn = [area for area in candidate_regions(annotations) if not area.is_complete]
    regions = [area for area in drawn if points_inside(points_xy, area.geometry).any()]
    if len(points_xy) and not regions and not complete:
        if drawn or unfinished or any(area.is_frame for area in annotations.areas):
            raise InputError(
                annotations.source,
                "none of its clicks lies in any of its regions",
                "Draw a Region* annotation round each area in which you clicked every cell",
            )
        if image_box and max(image_box.shape) > MAX_IMPLIED_REGION_PX:
            raise InputError(
                annotations.source,
                f"has clicks but no region, on an image over {MAX_IMPLIED_REGION_PX:,} px a side",
                "Draw a Region* annotation round each area in which you clicked every cell, "
                "or give them with --regions",
            )
        regions = [Area(whole)]
    regions = complete + _innermost(regions, points_xy)
    regions += [area for area in annotations.areas if area.has_class("Background")]
    remaining, separate = whole.difference(ignored_area(annotations)), []
    for region in regions:
        geometry = polygons_of(region.geometry.intersection(remaining))
        remaining = remaining.difference(region.geometry)
        if geometry.area > 0:
            separate.append(replace(region, geometry=geometry))
    return separate


def taught_areas(annotations: Annotations, image_box: Box) -> list[shapely.Geometry]:
    """What a model may have learned from. Clicks that training would refuse teach nothing."""
    with suppress(InputError):
        return [region.geometry for region in clicked_regions(annotations, image_box)]
    return []


def audit_clicks(annotations: Annotations) -> np.ndarray:
    """Which clicks are in or on a counting frame."""
    frames = [area for area in annotations.areas if area.is_frame]
    side_px = max((frame.geometry.envelope.area**0.5 for frame in frames), default=0)
    return annotations.inside(
        *(
            replace(frame, geometry=frame.geometry.buffer(_FRAME_MARGIN * side_px))
            for frame in frames
        )
    )


def scored_area(annotations: Annotations, image_box: Box | None) -> shapely.Geometry:
    """Where detections are judged. A file without clicks says that its image has no cells."""
    areas = [region.geometry for region in clicked_regions(annotations, image_box)]
    if areas or len(annotations.points_xy):
        return shapely.union_all(areas)
    areas = [region.geometry for region in candidate_regions(annotations)]
    empty = shapely.union_all(areas or [shapely.box(*(image_box or _BOUNDLESS))])
    return empty.difference(ignored_area(annotations))


def candidate_regions(annotations: Annotations) -> list[Area]:
    """The areas that teach if they hold clicks. A class such as an atlas region's never does."""
    return [
        area
        for area in annotations.areas
        if area.has_class(*_REGION_CLASSES) and not area.is_outline
    ]


def taken_area(annotations: Annotations) -> shapely.Geometry:
    """What is being clicked, has been, or is to be left alone."""
    clicks = annotations.select(~audit_clicks(annotations))
    return shapely.union_all(
        [
            area.geometry
            for area in annotations.areas
            if area.is_complete
            or area.has_class(*_TAKEN_CLASSES)
            or (area.has_class("Region*") and clicks.inside(area).any())
        ]
    )


def counting_regions(annotations: Annotations) -> list[Area]:
    """Return the areas that are anatomy. Every count and audit takes its regions from here.

    `annotations` are those of one plane. Raise InputError if they hold two atlases.
    """
    boxes = set(map(id, find_training_boxes(annotations)))
    anatomy = [
        area
        for area in annotations.areas
        if not (area.is_outline or area.has_class(*_NO_ANATOMY) or id(area) in boxes)
    ]
    check_single_atlas(anatomy, annotations.source)
    return anatomy


def find_training_boxes(annotations: Annotations) -> list[Area]:
    """Return the areas that were drawn to click in.

    Those are of class `Training` or `Unfinished*`, or have neither a name nor a class of their own
    and are finished or clicked. An outline whose clicks all lie in smaller boxes is not one.
    """
    areas = [area for area in annotations.areas if not area.is_outline]
    clickable = [
        a for a in areas if a.is_complete or a.has_class(*_REGION_CLASSES, UNFINISHED_CLASS)
    ]
    points_xy = annotations.points_xy[~audit_clicks(annotations)]
    # By geometry, so that both copies of a box that was imported twice are found.
    clicked = {area.geometry for area in _innermost(clickable, points_xy)}
    return [
        area
        for area in areas
        if area.has_class("Training", UNFINISHED_CLASS)
        or (
            not area.name
            and area.has_class("Region*", "")
            and (area.is_finished or area.geometry in clicked)
        )
    ]


def ignored_area(annotations: Annotations) -> shapely.Geometry:
    return shapely.union_all([area.geometry for area in annotations.areas if area.is_ignored])


def search_regions(annotations: Annotations, image_box: Box) -> tuple[list[Area], shapely.Geometry]:
    """Return the areas to count in, and what they cover less the ignored areas.

    Those are the anatomy; without any, the training boxes; and without those, there are none and
    the whole image is covered.
    """
    whole = shapely.box(*image_box)
    areas = counting_regions(annotations) or find_training_boxes(annotations)
    if not annotations.areas or (areas and not any(whole.intersects(a.geometry) for a in areas)):
        raise InputError(
            annotations.source,
            "holds no area that lies on the image",
            "Export the regions of this image, or leave out --regions to search all of it",
        )
    covered = shapely.union_all([area.geometry for area in areas] or whole).intersection(whole)
    return areas, polygons_of(covered.difference(ignored_area(annotations)))


def whole_image(image_box: Box) -> Area:
    return Area(shapely.box(*image_box), name=WHOLE_IMAGE_NAME)


def checked_on_image(annotations: Annotations, image_box: Box, image_name: str) -> Annotations:
    """Refuse clicks off the image; move those on its very edge just inside."""
    size_xy = np.array(image_box[2:])
    off = ((annotations.points_xy < -1) | (annotations.points_xy > size_xy + 1)).any(axis=1)
    if off.any():
        x, y = annotations.points_xy[off][0]
        raise InputError(
            annotations.source,
            f"{off.sum()} of {len(off)} clicks lie outside {image_name} "
            f"({size_xy[0]} x {size_xy[1]} px), the first at x {x:g}, y {y:g}",
            "Check that the file belongs to this image and is in full-resolution pixels, x then y",
        )
    return replace(annotations, points_xy=np.clip(annotations.points_xy, 0, size_xy - 0.01))


def _innermost(regions: list[Area], points_xy: np.ndarray) -> list[Area]:
    """Drop an outline, say of the section, whose clicks all belong to smaller regions in it."""
    held = [points_inside(points_xy, region.geometry) for region in regions]
    areas_px2 = [region.geometry.area for region in regions]
    kept, explained = [], np.zeros(len(points_xy), bool)
    for index in np.argsort(areas_px2, kind="stable"):
        if (held[index] & ~explained).any():
            kept.append(index)
            explained |= held[index]
    return [regions[index] for index in sorted(kept)]
