"""A job's cells on disk, and the binary batches in which they reach the client."""

import json
import secrets
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from somapoint.annotations.coverage import Coverage, pack_coverage, unpack_coverage
from somapoint.annotations.ledger import LEDGER_ROW, rows_inside
from somapoint.annotations.model import Area, Plane
from somapoint.cells.measurements import all_measurements
from somapoint.cells.table import Cells

_BATCH_CELLS = 20_000


def pack_batch(
    cells: Cells,
    regions: np.ndarray | None = None,
    class_name: str | None = None,
) -> bytes:
    """Little-endian: a JSON header after its int32 length, then one array after another.

    The arrays are each cell's region and vertex count (int32), each measurement (float32), and
    x and y of all vertices (float32) without the closing ones.
    """
    measurements = all_measurements(cells)
    header = json.dumps(
        {"count": len(cells), "class_name": class_name, "measurements": [*measurements]}
    )
    integers = [np.full(len(cells), -1) if regions is None else regions, np.diff(cells.offsets) - 1]
    floats = [*measurements.values(), np.delete(cells.vertices_xy, cells.offsets[1:] - 1, axis=0)]
    return b"".join(
        [
            struct.pack("<i", len(header)),
            header.encode(),
            *(array.astype("<i4").tobytes() for array in integers),
            *(array.astype("<f4").tobytes() for array in floats),
        ]
    )


class FoundCells:
    """The folder of one job."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def store(
        self,
        batches: Iterable[tuple[Cells, str | None]],
        searched: Sequence[Area],
        coverage: Coverage,
    ) -> dict[str, int]:
        """Write cells as they come. Gives what the client needs in order to fetch them."""
        run, count, files = 2 + secrets.randbelow(2**31 - 2), 0, 0
        largest_first = np.argsort([-area.geometry.area for area in searched])
        with (self._folder / "rows").open("wb") as table:
            for cells, class_name in batches:
                for start in range(0, len(cells), _BATCH_CELLS):
                    part = cells.select(
                        np.arange(len(cells)) // _BATCH_CELLS == start // _BATCH_CELLS
                    )
                    rows = _ledger_rows(part, run, count, searched[0].plane)
                    for region in largest_first:
                        rows["region"][rows_inside(rows, searched[region])] = region
                    table.write(rows.tobytes())
                    batch = pack_batch(part, rows["region"], class_name)
                    self.batch_path(files).write_bytes(batch)
                    count, files = count + len(part), files + 1
        areas = [{"wkb": area.geometry.wkb_hex, "plane": area.plane} for area in searched]
        (self._folder / "searched").write_text(json.dumps(areas))
        (self._folder / "coverage").write_bytes(
            pack_coverage([replace(coverage, run=run)]).encode()
        )
        return {"run": run, "count": count, "batches": files}

    def batch_path(self, number: int) -> Path:
        return self._folder / f"batch-{number}"

    def rows(self) -> np.ndarray:
        return np.fromfile(self._folder / "rows", LEDGER_ROW)

    def coverage(self) -> Coverage:
        return unpack_coverage((self._folder / "coverage").read_text("utf-8"), "The job")[0]

    def searched(self) -> list[Area]:
        areas = json.loads((self._folder / "searched").read_text())
        return [Area(shapely.from_wkb(area["wkb"]), plane=tuple(area["plane"])) for area in areas]


def _ledger_rows(cells: Cells, run: int, first_index: int, plane: Plane) -> np.ndarray:
    rows = np.zeros(len(cells), LEDGER_ROW)
    rows["run"], rows["index"], rows["region"] = run, first_index + np.arange(len(cells)), -1
    rows["x"], rows["y"] = cells.centroids_xy.T
    rows["radius_px"] = np.sqrt(cells.areas_px2 / np.pi)
    rows["z"], rows["t"] = plane
    return rows
