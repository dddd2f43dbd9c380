"""Clicks and areas in QuPath's GeoJSON."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import shapely.geometry

from somapoint.annotations.model import (
    ARTEFACT_CLASS,
    ARTEFACT_ID_PREFIX,
    FINISHED,
    KEEP_CLASS,
    OUTLINE,
    REVIEWED,
    Annotations,
    Area,
    surface_of,
)
from somapoint.cells.features import Feature, measurement, object_type, reading_features
from somapoint.errors import InputError
from somapoint.files import PathLike
from somapoint.ownership import has_content, write_output

_MEASUREMENTS = (FINISHED, REVIEWED, OUTLINE, "ID", "Parent ID")


def read_geojson(path: Path) -> Annotations:
    with reading_features(path) as features:
        return annotations_of(features, str(path))


def annotations_of(features: list[Feature], source: str, kind: str = "annotation") -> Annotations:
    """The points and areas among the objects of one kind. Lines are neither."""
    points, areas = [np.empty((0, 2))], []
    classes: list[str] = []
    planes: list[tuple[int, int]] = []
    for feature in features:
        if object_type(feature) != kind:
            continue
        geometry, properties = feature["geometry"], feature["properties"]
        class_name = _class_name(properties.get("classification"))
        position = geometry.get("plane") or {}
        plane = (int(position.get("z", 0)), int(position.get("t", 0)))
        with np.errstate(invalid="ignore"):
            shape = _shape(geometry)
        if not np.isfinite(shapely.get_coordinates(shape)).all():
            raise ValueError("a coordinate is not a number")
        if shape.geom_type in ("Point", "MultiPoint"):
            points.append(shapely.get_coordinates(shape))
            classes += [class_name or ""] * len(points[-1])
            planes += [plane] * len(points[-1])
        elif (surface := surface_of(shape)).area > 0:
            name = properties.get("name")
            finished, reviewed, outline, own_id, parent_id = (
                _whole_number(feature, key) for key in _MEASUREMENTS
            )
            facts = bool(finished), reviewed, bool(outline), own_id, parent_id
            area = Area(surface, class_name, None if name is None else str(name), plane, *facts)
            areas.append(_identify_artefact(area, str(feature.get("id"))))
    return Annotations(
        np.concatenate(points),
        np.array(classes, object),
        np.array(planes, int).reshape(-1, 2),
        tuple(areas),
        source,
    )


def _identify_artefact(area: Area, feature_id: str) -> Area:
    """A reclassified artefact annotation is overruled. It must not become a region instead."""
    if not feature_id.startswith(f"{ARTEFACT_ID_PREFIX}-"):
        return area
    has_role = area.is_ignored or area.has_class(ARTEFACT_CLASS, "Background")
    class_name = area.class_name if has_role else KEEP_CLASS
    return replace(area, class_name=class_name, artefact_id=feature_id)


def _shape(geometry: Feature) -> shapely.Geometry:
    """shapely's own reading makes the points of a MultiPoint one by one."""
    if geometry["type"] == "MultiPoint" and geometry["coordinates"]:
        return shapely.multipoints(np.array([xy[:2] for xy in geometry["coordinates"]], float))
    return shapely.geometry.shape(geometry)


def write_geojson(path: PathLike, annotations: Annotations) -> None:
    """Write `annotations` for QuPath to import.

    Raises:
        InputError: If `path` exists and is not an unmodified file from this function.
    """
    write_output(Path(path), geojson_text(annotations).encode(), _is_canonical, owner="annotations")


def _is_canonical(path: Path) -> bool:
    """Return whether `path` is empty or is exactly what `write_geojson` writes for its content."""
    try:
        return has_content(path, b"") or has_content(
            path, geojson_text(read_geojson(path)).encode()
        )
    except InputError:
        return False


def geojson_text(annotations: Annotations) -> str:
    """The annotations as QuPath imports them."""
    import geojson

    def feature(area: Area) -> geojson.Feature:
        flags = (area.is_finished or None, area.reviewed_cells, area.is_outline or None)
        values = zip(_MEASUREMENTS, (*flags, area.atlas_id, area.atlas_parent_id), strict=True)
        measurements = {key: int(value) for key, value in values if value is not None}
        named = {"classification": area.class_name, "name": area.name, "measurements": measurements}
        properties = {"objectType": "annotation"} | {k: v for k, v in named.items() if v}
        made = geojson.Feature(area.artefact_id, geometry=area.geometry, properties=properties)
        made["geometry"]["plane"] = {"c": -1, "z": area.plane[0], "t": area.plane[1]}
        return made

    marks = list(annotations.areas)
    for plane in annotations.used_planes():
        clicks = annotations.on_plane(plane)
        marks += [
            Area(shapely.MultiPoint(clicks.points_xy[clicks.classes == name]), name, plane=plane)
            for name in sorted(set(clicks.classes))
        ]
    return str(geojson.dumps(geojson.FeatureCollection(list(map(feature, marks)))))


def _whole_number(feature: Feature, name: str) -> int | None:
    value = measurement(feature, name)
    return int(value) if value is not None and np.isfinite(value) else None


def _class_name(classification: Any) -> str | None:
    if not classification or isinstance(classification, str):
        return classification or None
    if "names" in classification:
        return ": ".join(classification["names"])
    parent = _class_name(classification.get("parentClass"))
    return ": ".join(str(part) for part in (parent, classification["name"]) if part) or None
