"""The tables of counts: a row per section and region, and a row per animal and region."""

import csv
import io
from collections.abc import Collection, Iterable, Mapping
from operator import itemgetter
from pathlib import Path

from somapoint.cells.region_counts import RegionCount
from somapoint.cells.section import Section
from somapoint.cells.spreadsheet import as_text, begins_with, table_bytes

_SIZES = ["mean_cell_area", "diameter_p25", "diameter_median", "diameter_p75", "size_unit"]
_FIGURES = ["count", "area_px2", "area_mm2", "density_per_mm2"]
_POSITIVES = ["positive_count", "positive_density_per_mm2", "positive_rule"]
_TISSUE = [
    *("area_basis", "tissue_area_px2", "tissue_area_mm2", "tissue_density_per_mm2"),
    *("artefact_area_px2", "artefact_area_mm2"),
]
#: The columns of release 0.1.0. Later ones are appended.
_SECTION_COLUMNS_1 = [
    *("image", "region", *_FIGURES, "status", "detections_file", "model_id", "image_path"),
    *("side", "region_id", "parent_id", "own_count", *_SIZES, *_POSITIVES),
    *("min_confidence", "manual_edits", "z", "t", "class", "warning"),
]
_ANIMAL_COLUMNS_1 = [
    *("animal", "group", "region", "side", "region_id", "parent_id", *_FIGURES),
    *("sections", "failed_sections", *_SIZES, *_POSITIVES, "model_id", "manual_edits", "class"),
]
SECTION_COLUMNS = [*_SECTION_COLUMNS_1, *_TISSUE]
ANIMAL_COLUMNS = [*_ANIMAL_COLUMNS_1, *_TISSUE, "warning"]
SECTION_LAYOUTS = (SECTION_COLUMNS, _SECTION_COLUMNS_1)
ANIMAL_LAYOUTS = (ANIMAL_COLUMNS, _ANIMAL_COLUMNS_1)
_SECTION_KEY = ("image", "image_path")
Row = dict[str, object]


def has_columns(path: Path, columns: list[str]) -> bool:
    """Whether `path` has exactly these columns, so that rewriting it loses nothing."""
    return begins_with(path, table_bytes(columns, []))


def find_layout(path: Path, layouts: Iterable[list[str]]) -> list[str] | None:
    """Return the list of columns that `path` has, if it is one of `layouts`."""
    return next((columns for columns in layouts if has_columns(path, columns)), None)


def count_columns(count: RegionCount, has_microns: bool, positive_rule: str | None) -> Row:
    """The columns that describe one region. What is unknown is left blank."""

    def per_mm2(cells: int) -> float | None:
        return _round_optional(count.compute_density_per_mm2(cells), 2)

    sizes = [count.cell_area / count.count if count.count else None]
    sizes += count.diameter_quantiles((0.25, 0.5, 0.75))
    named = ("region", "side", "region_id", "parent_id", "count", "own_count")
    row: Row = {name: getattr(count, name) for name in named}
    row |= zip(_SIZES, (size and round(size, 2) for size in sizes), strict=False)
    row |= {
        "class": count.class_name,
        "size_unit": "µm" if has_microns else "px",
        "area_px2": round(count.area_px2),
        "area_mm2": round(count.area_mm2, 8) if has_microns else None,
        "density_per_mm2": per_mm2(count.count),
        "tissue_area_px2": _round_optional(count.tissue_area_px2),
        "artefact_area_px2": _round_optional(count.artefact_area_px2),
    }
    if has_microns:
        tissue_mm2 = count.tissue_area_mm2
        row |= {
            "tissue_area_mm2": _round_optional(tissue_mm2, 8),
            "tissue_density_per_mm2": round(count.count / tissue_mm2, 2) if tissue_mm2 else None,
            "artefact_area_mm2": _round_optional(count.artefact_area_mm2, 8),
        }
    if positive_rule:
        positives = (count.positive_count, per_mm2(count.positive_count), positive_rule)
        row |= zip(_POSITIVES, positives, strict=True)
    return row


def section_rows(
    section: Section, detections_file: str = "", rerun_failure: str | None = None
) -> list[Row]:
    """A failed section has one row with a blank count, which no one can take for zero.

    Args:
        rerun_failure: Why a later run failed, if these counts are kept from an earlier one.
    """
    shared: Row = {"image": section.image, "image_path": section.image_path}
    if section.failure:
        return [shared | {"status": f"failed: {section.failure}"}]
    shared |= {
        "status": f"failed, earlier result kept: {rerun_failure}" if rerun_failure else "done",
        "detections_file": detections_file,
        "model_id": " ".join(section.model_ids),
        "min_confidence": section.min_confidence,
        "manual_edits": section.manual_edits,
        "warning": "; ".join(section.warnings) or None,
        "area_basis": section.area_basis,
        "z": section.z,
        "t": section.t,
    }
    has_microns = bool(section.pixel_size_um)
    return [shared | count_columns(c, has_microns, section.positive_rule) for c in section.counts]


def with_rows_replaced(
    path: Path, stale: Collection[tuple[str, str]], rows: Iterable[Mapping[str, object]]
) -> bytes:
    """The table with `rows` in place of those of each stale (image, image_path)."""
    gone = {(as_text(image), as_text(image_path)) for image, image_path in stale}
    header, new = table_bytes(SECTION_COLUMNS, rows).split(b"\n", 1)
    kept = path.read_bytes().partition(b"\n")[2] if path.exists() else b""
    # Parsing all rows for each new section would take a study time by the square of its size.
    if not kept.endswith(b"\n") or any(_in_csv(image_path) in kept for _, image_path in gone):
        table, names = io.StringIO(), itemgetter(*map(SECTION_COLUMNS.index, _SECTION_KEY))
        csv.writer(table).writerows(
            row
            for row in csv.reader(io.StringIO(kept.decode(), newline=""))
            if len(row) < len(SECTION_COLUMNS) or names(row) not in gone
        )
        kept = table.getvalue().encode()
    return header + b"\n" + kept + new


def _round_optional(value: float | None, decimals: int | None = None) -> float | None:
    return None if value is None else round(value, decimals)


def _in_csv(text: object) -> bytes:
    return str(text).replace('"', '""').encode()
