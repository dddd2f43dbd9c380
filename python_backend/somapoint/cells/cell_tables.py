"""A row for each cell, with its region and measurements: CSV, or GeoParquet with outlines too."""

from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import shapely

from somapoint.cells.findings import Batch, Heading, Writer
from somapoint.cells.measurements import all_measurements
from somapoint.cells.spreadsheet import CELL_COLUMNS, as_text, table_bytes
from somapoint.serialization import encode_record

# Without a null `crs`, readers would take pixels for longitudes and latitudes.
_GEOMETRY = {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": None}
_GEO = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": _GEOMETRY}}


class CsvWriter(Writer):
    def __init__(self, path: Path, heading: Heading) -> None:
        self._file = path.open("wb")
        self._texts = [[as_text(text) for text in texts] for texts in _texts(heading)]

    def write(self, batch: Batch) -> None:
        table = _table(batch, self._texts)
        if not self._file.tell():
            self._file.write(table_bytes([str(as_text(name)) for name in table.column_names], []))
        options = pyarrow.csv.WriteOptions(include_header=False, eol="\r\n")
        pyarrow.csv.write_csv(table, self._file, options)

    def close(self) -> None:
        self._file.close()


class ParquetWriter(Writer):
    def __init__(self, path: Path, heading: Heading) -> None:
        self._path, self._texts = path, _texts(heading)
        self._metadata = {
            "geo": orjson.dumps(_GEO),
            "somapoint": orjson.dumps(encode_record(heading.provenance)),
        }
        self._file: pyarrow.parquet.ParquetWriter | None = None

    def write(self, batch: Batch) -> None:
        outlines = pa.array(shapely.to_wkb(batch.cells.polygons), pa.binary())
        table = _table(batch, self._texts).append_column("geometry", outlines)
        if self._file is None:
            schema = table.schema.with_metadata(self._metadata)
            self._file = pyarrow.parquet.ParquetWriter(self._path, schema, compression="zstd")
        if len(table):
            self._file.write_table(table)

    def close(self) -> None:
        if self._file:
            self._file.close()


def _texts(heading: Heading) -> list[list[object]]:
    """The classes; then each region's id, name and side, and a blank for cells in none."""
    rows = [*((region.id, region.name, region.side) for region in heading.regions), (None,) * 3]
    return [list(heading.class_names), *map(list, zip(*rows, strict=True))]


def _table(batch: Batch, texts: list[list[object]]) -> pa.Table:
    cells, indices = batch.cells, (batch.classes, *[batch.regions] * 3)
    own = [
        batch.first_number + np.arange(len(cells)),
        *np.round(cells.centroids_xy, 2).T,
        *(
            pa.array(names, pa.string()).take(index.astype(int) % len(names))
            for names, index in zip(texts, indices, strict=True)
        ),
    ]
    measured = {
        name: pa.array(values.astype(np.float32), from_pandas=True)
        for name, values in all_measurements(cells).items()
    }
    return pa.table(dict(zip(CELL_COLUMNS, own, strict=True)) | measured)
