"""Which parts of an image in QuPath have been searched, and with what.

Without it, a region that was never searched would pass for one that holds no cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import orjson
import shapely

from somapoint.annotations.model import Plane
from somapoint.cells.artefacts import create_geometry_key
from somapoint.cells.tissue_map import TISSUE_MAP_KEY, TissueMap
from somapoint.serialization import (
    Key,
    check_version,
    decode_record,
    encode_record,
    translate_decoding_errors,
)

#: Version 2 adds `tissue`, `has_artefact_cells` and the warnings.
_VERSION = 2


@dataclass(frozen=True)
class Coverage:
    """The area whose cells come from one run."""

    run: Annotated[int, Key("run")]
    area: Annotated[shapely.Geometry, create_geometry_key("area")]
    plane: Annotated[Plane, Key("plane")]
    model_id: Annotated[str, Key("model_id")]
    min_confidence: Annotated[float, Key("min_confidence")]
    #: For the methods paragraph.
    settings: Annotated[dict[str, Any], Key("settings")]
    #: None for a run of release 0.1.0.
    tissue: Annotated[TissueMap | None, TISSUE_MAP_KEY] = None
    #: Whether the image also got the cells in the artefacts. If not, overruling needs a new run.
    has_artefact_cells: Annotated[bool, Key("has_artefact_cells")] = False
    #: The appearance warning of the cells outside the artefacts, and that of all the run's cells.
    warning: Annotated[str | None, Key("warning")] = None
    overruled_warning: Annotated[str | None, Key("overruled_warning")] = None


def without(
    coverage: Sequence[Coverage], area: shapely.Geometry, plane: Plane
) -> tuple[Coverage, ...]:
    rest = (replace(c, area=c.area.difference(area)) if c.plane == plane else c for c in coverage)
    return tuple(each for each in rest if each.area.area >= 1)


def pack_coverage(coverage: Sequence[Coverage]) -> str:
    runs = list(map(encode_record, coverage))
    return orjson.dumps({"version": _VERSION, "runs": runs}).decode()


def unpack_coverage(packed: str, image_name: str) -> tuple[Coverage, ...]:
    if not packed:
        return ()
    remedy = "Restore the image's data from a backup"
    with translate_decoding_errors(image_name, "its record of searched areas", remedy):
        stored = orjson.loads(packed)
        check_version(stored["version"], _VERSION)
        return tuple(decode_record(Coverage, run) for run in stored["runs"])
