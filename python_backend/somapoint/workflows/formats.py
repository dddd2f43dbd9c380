"""The formats that cells are written in, by name."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from somapoint.cells.findings import Heading, Writer
from somapoint.images.listing import LABELS_ENDING
from somapoint.training.recipe import check_choice


class Format(NamedTuple):
    ending: str
    #: Imported on use, as some libraries are slow to load.
    module: str
    writer: str

    def open(self, path: Path, heading: Heading) -> Writer:
        made: Writer = getattr(import_module(f"somapoint.{self.module}"), self.writer)(
            path, heading
        )
        return made


FORMATS = {
    "geojson": Format(".geojson", "cells.detections_file", "GeoJsonWriter"),
    "geojson.gz": Format(".geojson.gz", "cells.detections_file", "GeoJsonWriter"),
    "parquet": Format(".parquet", "cells.cell_tables", "ParquetWriter"),
    "csv": Format(".csv", "cells.cell_tables", "CsvWriter"),
    "labels": Format(LABELS_ENDING, "images.label_pyramid", "LabelWriter"),
}
_OTHER_NAMES = {"geoparquet": "parquet", "gzip": "geojson.gz"}


def formats_named(names: Sequence[str]) -> list[Format]:
    listed = [names] if isinstance(names, str) else names or ["geojson"]
    chosen = dict.fromkeys(_OTHER_NAMES.get(name.lower(), name.lower()) for name in listed)
    for name in chosen:
        check_choice("--format", name, list(FORMATS))
    return [FORMATS[name] for name in chosen]
