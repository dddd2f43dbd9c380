"""Detections as GeoJSON that QuPath imports.

The first line holds a `somapoint` key that says what the file was made from. It is also how our
own files are told from the user's: QuPath drops the key from anything that it saves.
"""

import gzip
import json
import re
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
import orjson
import shapely.geometry

from somapoint.cells.features import (
    Feature,
    measurement,
    object_type,
    picking_apart,
    reading_features,
)
from somapoint.cells.findings import FORMAT_VERSION, Batch, Heading, Provenance, Writer
from somapoint.cells.spreadsheet import begins_with
from somapoint.cells.table import CLASS_PROBABILITY, CONFIDENCE, Cells
from somapoint.files import PathLike, read_within_limit
from somapoint.serialization import (
    check_version,
    decode_record,
    encode_record,
    translate_decoding_errors,
)

_BATCH_LINES = 20_000
#: The first line holds the outlines of all searched regions; each other line holds one cell.
_MAX_HEADING_BYTES, _MAX_LINE_BYTES = 256 << 20, 1 << 20
_OPENING = b'{"type":"FeatureCollection","somapoint":'
_FEATURES = b',"features":[\n'
#: The opening with any whitespace, as after reformatting by an editor or a JSON library.
_REFORMATTED_OPENING = re.compile(
    rb'\s*\{\s*"type"\s*:\s*"FeatureCollection"\s*,\s*"somapoint"\s*:'
)
_MAX_OPENING_BYTES = 256


class GeoJsonWriter(Writer):
    """Compresses if the name ends in .gz."""

    def __init__(self, path: Path, heading: Heading) -> None:
        self._heading, self._is_empty, self._file = heading, True, _open(path, "wb")
        self._file.write(_OPENING + orjson.dumps(encode_record(heading.provenance)) + _FEATURES)

    def write(self, batch: Batch) -> None:
        from somapoint.cells.feature_lines import feature_lines  # numba is slow to import.

        made, names = self._heading.provenance, self._heading.class_names
        if len(batch.cells):
            lines = feature_lines(batch.cells, names, batch.classes, (made.z, made.t))
            self._file.write(lines.removeprefix(b",\n") if self._is_empty else lines)
            self._is_empty = False

    def finish(self) -> None:
        self._file.write(b"\n]}\n")

    def close(self) -> None:
        self._file.close()


def has_provenance(path: Path) -> bool:
    """Return whether somapoint wrote the file, in any version and whether or not it is intact."""
    try:
        with _open(path, "rb") as file:
            return _REFORMATTED_OPENING.match(file.read(_MAX_OPENING_BYTES)) is not None
    except OSError, EOFError, zlib.error:
        return False


def read_provenance(path: Path) -> Provenance | None:
    """Return the provenance of a file that `read_classified` can stream.

    Returns None if somapoint did not write the file, or if it has been reformatted since.

    Raises:
        InputError: If the provenance is malformed, or of a newer format version.
    """
    if not has_provenance(path):
        return None
    with picking_apart(path), _open(path, "rb") as file:
        line = file.readline(_MAX_HEADING_BYTES).replace(b"\r\n", b"\n")
        is_streamable = line.startswith(_OPENING) and line.endswith(_FEATURES)
        text = line + b"]}" if is_streamable else read_within_limit(file, path)
        stored = json.loads(text)["somapoint"]
    with translate_decoding_errors(path, 'its "somapoint" key', "Run `somapoint detect` again"):
        check_version(stored["format_version"], FORMAT_VERSION)
        provenance = decode_record(Provenance, stored)
    return provenance if is_streamable else None


def read_detections(path: PathLike) -> Cells:
    """The detections in a GeoJSON file from any tool; failing those, its area annotations."""
    path = Path(path)
    if read_provenance(path):
        return Cells.concatenate([cells for cells, _ in read_classified(path)])
    with reading_features(path) as features:
        areas = [f for f in features if f["geometry"]["type"] in ("Polygon", "MultiPolygon")]
        outlines = _Outlines()
        for feature in [f for f in areas if object_type(f) in ("detection", "cell")] or areas:
            outlines.add(feature)
        return outlines.cells()


def read_classified(path: Path) -> Iterator[tuple[Cells, str | None]]:
    """One of our own files in batches of one class, in memory that does not grow with it."""
    with picking_apart(path), _open(path, "rb") as file:
        file.readline()
        features = _features_in(file)
        while batches := list(_by_class(islice(features, _BATCH_LINES))):
            yield from batches


def _features_in(file: BinaryIO) -> Iterator[Feature]:
    while line := file.readline(_MAX_LINE_BYTES):
        if (text := line.rstrip(b",\r\n")) == b"]}":
            return
        if text:
            yield orjson.loads(text)
    raise EOFError("the file is cut short")


def _open(path: Path, mode: str) -> BinaryIO:
    """The server stores a file under its digest, so one that is read is known by its content."""
    is_packed = begins_with(path, b"\x1f\x8b") if mode == "rb" else path.suffix == ".gz"
    return cast(BinaryIO, gzip.open(path, mode, compresslevel=1) if is_packed else path.open(mode))


def _by_class(features: Iterable[Feature]) -> Iterator[tuple[Cells, str | None]]:
    """Each feature is dropped once read: kept, their lists would busy the garbage collector."""
    outlines: dict[str, _Outlines] = defaultdict(_Outlines)
    rows: dict[str, list[dict[str, float]]] = defaultdict(list)
    for feature in features:
        class_name = str(feature["properties"].get("classification", ""))
        outlines[class_name].add(feature)
        rows[class_name].append(feature["properties"]["measurements"])
    for class_name, own in sorted(rows.items()):
        names = [name for name in own[0] if name != CONFIDENCE]
        columns = {name: np.array([row[name] for row in own], float) for name in names}
        cells = outlines[class_name].cells().with_measurements(columns)
        if CLASS_PROBABILITY in columns:
            cells = replace(cells, classes=np.full(len(cells), class_name))
        yield cells, class_name or None


class _Outlines:
    """Gathers outer rings, and of several parts that of the largest."""

    def __init__(self) -> None:
        self._coordinates, self._counts, self._confidence = array("d"), array("q"), array("d")

    def add(self, feature: Feature) -> None:
        geometry, confidence = feature["geometry"], measurement(feature, CONFIDENCE)
        if geometry["type"] == "MultiPolygon":
            largest = max(shapely.geometry.shape(geometry).geoms, key=lambda part: part.area)
            geometry = shapely.geometry.mapping(largest)
        ring = geometry["coordinates"][0]
        if len(ring) < 4 or ring[0][:2] != ring[-1][:2]:
            raise ValueError("a polygon's ring is not closed")
        self._coordinates.fromlist([value for xy in ring for value in (xy[0], xy[1])])
        self._counts.append(len(ring))
        self._confidence.append(1 if confidence is None else confidence)

    def cells(self) -> Cells:
        vertices_xy = np.reshape(self._coordinates, (-1, 2))
        if not np.isfinite(vertices_xy).all():
            raise ValueError("a coordinate is not a number")
        return Cells.from_counts(vertices_xy, np.array(self._counts), np.array(self._confidence))
