"""The record of which cells each run put into an image, from which deletions are worked out.

QuPath's Delete key leaves no trace. The ledger is stored inside the image's own data, so the two
are saved, or discarded, together.
"""

import re
import zlib
from collections.abc import Sequence

import numpy as np
import shapely

from somapoint.annotations.model import Area, Plane
from somapoint.cells.table import points_inside
from somapoint.files import MAX_READ_BYTES
from somapoint.serialization import check_version, translate_decoding_errors

#: Who and where a cell is. `run` and `index` are also in its UUID.
CELL_FIELDS = [
    ("run", "<i4"),
    ("index", "<i4"),
    ("x", "<f4"),
    ("y", "<f4"),
    ("radius_px", "<f4"),
    ("z", "<i4"),
    ("t", "<i4"),
]
#: `region` numbers the areas that the run was asked for. Rows are stored as raw bytes, so the
#: fields' order and types are the format.
LEDGER_ROW = np.dtype([*CELL_FIELDS, ("region", "<i4"), ("deleted", "<i4")])
#: Removing the only cell of an area is a correction; removing all of several is clearing it.
MIN_CLEARED_CELLS = 2
_VERSION = 1
_HEADER = re.compile(rb"somapoint ledger (\d+)\n")


def pack_ledger(rows: np.ndarray) -> bytes:
    return b"somapoint ledger %d\n" % _VERSION + zlib.compress(rows.tobytes(), 1)


def unpack_ledger(packed: bytes, image_name: str) -> np.ndarray:
    if not packed:
        return np.empty(0, LEDGER_ROW)
    remedy = "Restore the image's data from a backup"
    with translate_decoding_errors(image_name, "its record of corrections", remedy):
        header = _HEADER.match(packed)
        if header is None:
            raise ValueError("its format is unknown")
        check_version(int(header[1]), _VERSION)
        unpacker = zlib.decompressobj()
        try:
            unpacked = unpacker.decompress(packed[header.end() :], MAX_READ_BYTES)
        except zlib.error as error:
            raise ValueError(error) from error
        if not unpacker.eof:
            raise ValueError("it is cut short, or too large")
        return np.frombuffer(unpacked, LEDGER_ROW).copy()


def reconciled(
    ledger: np.ndarray, present: np.ndarray, hidden: np.ndarray, areas: Sequence[Area]
) -> np.ndarray:
    """The ledger with missing cells marked deleted, or dropped where a whole area was cleared.

    `present` are the rows of the cells in the image; `hidden` says which the slider has put away.
    """
    keys = _keys(ledger)
    exists, shown = np.isin(keys, _keys(present)), np.isin(keys, _keys(present[~hidden]))
    missing = ~exists & (ledger["deleted"] == 0)
    cleared = np.zeros(len(ledger), bool)
    if missing.any():
        for group in (ledger["run"], _keys(ledger, "region")):
            _, member = np.unique(group, return_inverse=True)
            lost, left = np.bincount(member, missing), np.bincount(member, shown)
            cleared |= ((lost >= MIN_CLEARED_CELLS) & (left == 0))[member]
        for area in areas:
            lost_here = missing.copy()
            lost_here[missing] = rows_inside(ledger[missing], area)
            if lost_here.sum() >= MIN_CLEARED_CELLS and not rows_inside(ledger[shown], area).any():
                cleared |= lost_here
    updated = ledger.copy()
    updated["deleted"] = ~exists
    return updated[~(missing & cleared)]


def rows_xy(rows: np.ndarray) -> np.ndarray:
    return np.stack([rows["x"], rows["y"]], axis=1).astype(float)


def rows_on(rows: np.ndarray, plane: Plane) -> np.ndarray:
    return (rows["z"] == plane[0]) & (rows["t"] == plane[1])


def rows_inside(rows: np.ndarray, *areas: Area) -> np.ndarray:
    """Which rows lie in any of the areas, on its plane."""
    inside = np.zeros(len(rows), bool)
    for area in areas:
        left, top, right, bottom = area.geometry.bounds
        near = (
            (rows["x"] >= left) & (rows["x"] <= right) & (rows["y"] >= top) & (rows["y"] <= bottom)
        )
        near &= rows_on(rows, area.plane)
        shapely.prepare(area.geometry)
        inside[near] |= points_inside(rows_xy(rows[near]), area.geometry)
    return inside


def rows_among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isin(_keys(rows), _keys(others))


def _keys(rows: np.ndarray, within_run: str = "index") -> np.ndarray:
    return (rows["run"].astype(np.int64) << 32) + rows[within_run]
