"""Cells as lines of GeoJSON, made in bulk: a call for each cell would outlast the network."""

from collections.abc import Sequence

import numpy as np
import orjson
from numba import njit

from somapoint.cells.measurements import all_measurements
from somapoint.cells.table import Cells

_SIGNIFICANT_DIGITS = 6
_NUMBER_BYTES = 24


def feature_lines(
    cells: Cells, class_names: Sequence[str | None], classes: np.ndarray, plane: Sequence[int]
) -> bytes:
    """A feature for each cell, each after a comma and a line break. `classes` index the names."""
    measurements = all_measurements(cells)
    place = b',"plane":' + orjson.dumps({"c": -1, "z": plane[0], "t": plane[1]})
    pieces = [
        b',\n{"type":"Feature","geometry":{"type":"Polygon","coordinates":[[',
        b"}}}",
        b"null",
        *((b"," if i else b"") + orjson.dumps(name) + b":" for i, name in enumerate(measurements)),
        *(
            b"]]"
            + (place if any(plane) else b"")
            + b'},"properties":{"objectType":"detection",'
            + (b'"classification":' + orjson.dumps(name) + b"," if name else b"")
            + b'"measurements":{'
            for name in class_names
        ),
    ]
    text, starts = np.frombuffer(b"".join(pieces), np.uint8), np.cumsum([0, *map(len, pieces)])
    values = np.column_stack(list(measurements.values())).astype(float)
    room = len(cells) * len(text) + _NUMBER_BYTES * (values.size + cells.vertices_xy.size)
    lines = np.empty(room, np.uint8)
    end = _fill(lines, text, starts, cells.vertices_xy, cells.offsets, values, classes.astype(int))
    return lines[:end].tobytes()


@njit(cache=True, nogil=True)
def _fill(
    lines: np.ndarray,
    text: np.ndarray,
    starts: np.ndarray,
    vertices_xy: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    classes: np.ndarray,
) -> int:
    opening, closing, null, first_name = range(4)
    end = 0
    for cell in range(len(values)):
        end = _piece(lines, end, text, starts, opening)
        for vertex in range(offsets[cell], offsets[cell + 1]):
            for axis in range(2):
                lines[end] = ord(",") if axis else ord("[")
                end = _number(lines, end + 1, vertices_xy[vertex, axis], 2)
            lines[end], lines[end + 1] = ord("]"), ord(",")
            end += 2
        end = _piece(lines, end - 1, text, starts, first_name + values.shape[1] + classes[cell])
        for column, value in enumerate(values[cell]):
            end = _piece(lines, end, text, starts, first_name + column)
            if abs(value) < 1e18:
                magnitude = int(np.floor(np.log10(max(abs(value), 1e-12))))
                end = _number(lines, end, value, max(_SIGNIFICANT_DIGITS - 1 - magnitude, 0))
            else:
                end = _piece(lines, end, text, starts, null)
        end = _piece(lines, end, text, starts, closing)
    return end


@njit(cache=True, nogil=True, inline="always")
def _piece(lines: np.ndarray, end: int, text: np.ndarray, starts: np.ndarray, piece: int) -> int:
    for index in range(starts[piece], starts[piece + 1]):
        lines[end] = text[index]
        end += 1
    return end


@njit(cache=True, nogil=True, inline="always")
def _number(lines: np.ndarray, end: int, value: float, decimals: int) -> int:
    digits = np.int64(abs(value) * 10.0**decimals + 0.5)
    while decimals and digits % 10 == 0:
        digits, decimals = digits // 10, decimals - 1
    if value < 0:
        lines[end] = ord("-")
        end += 1
    count, rest = 1, digits
    while rest >= 10 or count <= decimals:
        count, rest = count + 1, rest // 10
    end += count + (decimals > 0)
    slot = end
    for place in range(count):
        if place and place == decimals:
            slot -= 1
            lines[slot] = ord(".")
        slot -= 1
        lines[slot], digits = ord("0") + digits % 10, digits // 10
    return end
