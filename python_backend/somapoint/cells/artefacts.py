"""Areas of tissue in which cells cannot be counted, such as folds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import shapely

from somapoint.cells.regions import polygons_of
from somapoint.serialization import Key


def decode_geometry(wkb_hex: str) -> shapely.Geometry:
    geometry = shapely.from_wkb(wkb_hex, on_invalid="ignore")
    if geometry is None:
        raise ValueError("a geometry is not valid WKB")
    return geometry


def create_geometry_key(name: str) -> Key:
    return Key(name, lambda geometry: geometry.wkb_hex, decode_geometry)


@dataclass(frozen=True)
class Artefact:
    #: A label for the user, such as "Fold".
    cause: Annotated[str, Key("cause")]
    #: In full-resolution pixels. It may have several parts.
    geometry: Annotated[shapely.Geometry, create_geometry_key("geometry")]


def merge_artefacts(artefacts: Iterable[Artefact]) -> list[Artefact]:
    """Return one artefact for each cause that has any area. An overlap goes to the first cause."""
    geometries_by_cause: dict[str, list[shapely.Geometry]] = defaultdict(list)
    for artefact in artefacts:
        geometries_by_cause[artefact.cause].append(artefact.geometry)
    merged: list[Artefact] = []
    for cause, geometries in geometries_by_cause.items():
        geometry = geometries[0] if len(geometries) == 1 else shapely.union_all(geometries)
        merged += subtract_geometry([Artefact(cause, geometry)], unite_artefacts(merged))
    return merged


def clip_artefacts(artefacts: Iterable[Artefact], area: shapely.Geometry) -> list[Artefact]:
    shapely.prepare(area)
    return _drop_empty(
        each if area.covers(each.geometry) else Artefact(each.cause, each.geometry & area)
        for each in artefacts
    )


def subtract_geometry(artefacts: Iterable[Artefact], area: shapely.Geometry) -> list[Artefact]:
    return _drop_empty(
        each if area.is_empty else Artefact(each.cause, each.geometry - area) for each in artefacts
    )


def unite_artefacts(artefacts: Iterable[Artefact]) -> shapely.Geometry:
    geometries = [artefact.geometry for artefact in artefacts]
    return geometries[0] if len(geometries) == 1 else shapely.union_all(geometries)


def _drop_empty(artefacts: Iterable[Artefact]) -> list[Artefact]:
    return [Artefact(a.cause, polygons_of(a.geometry)) for a in artefacts if a.geometry.area > 0]
