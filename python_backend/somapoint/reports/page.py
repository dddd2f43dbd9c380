"""A study as one HTML page that needs no other file and runs no script."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import cv2
import imagecodecs
import jinja2
import numpy as np
import shapely

from somapoint.cells.audited_count import bias_of
from somapoint.cells.counts_file import section_rows
from somapoint.cells.measurements import length_unit
from somapoint.cells.region_counts import BINS_PER_OCTAVE
from somapoint.cells.section import Section
from somapoint.reports.audit_text import count_text, percent_text
from somapoint.workflows.group_bias import group_biases
from somapoint.workflows.study import Study

#: Identifies a report that has no stored checksum.
OPENING = "<!doctype html><!-- A somapoint report. -->"
_BINS_PER_BAR = 6
_CELLS_PER_AVERAGE = 10
_MAP_TOP_PERCENTILE = 99
#: The artefacts' outlines are simplified to this fraction of the picture's width.
_OUTLINE_TOLERANCE = 0.001


def report_page(study: Study) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("somapoint.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(figure=_figure, counts=count_text, percents=percent_text)
    counted = study.counted
    # All sections share their scales, so that they can be compared by eye.
    densities = [_densities(section) for section in counted]
    occupied = np.concatenate([[], *(grid[grid > 0] for grid in densities)])
    top_density = float(np.percentile(occupied, _MAP_TOP_PERCENTILE)) if len(occupied) else 1.0
    bars = [bin // _BINS_PER_BAR for section in counted for bin in section.counts[0].diameters]
    shown_bars = range(min(bars, default=0), max(bars, default=0) + 1)
    has_microns = all(section.pixel_size_um for section in counted)
    return OPENING + templates.get_template("page.html").render(
        study=study,
        has_classes=len({count.class_name for s in counted for count in s.counts}) > 1,
        has_tissue=any(section.area_basis for section in counted),
        audits=[(s, audit, bias_of([audit])) for s in counted for audit in s.audits],
        group_biases=group_biases(study.sections, study.subjects),
        animal_rows=_indented(study.animal_rows()),
        sections=[
            {
                "section": section,
                "rows": _indented(section_rows(section)),
                "map": _map_png(grid / top_density),
                "histogram": _histogram(section, shown_bars),
                "artefacts": _describe_artefacts(section),
            }
            for section, grid in zip(counted, densities, strict=True)
        ],
        legend=_map_png(np.linspace(0.001, 1, 64)[None]),
        top_density=top_density,
        unit="µm" if has_microns else "px",
        density_unit="mm²" if has_microns else "megapixel",
    )


def _densities(section: Section) -> np.ndarray:
    side = section.density_bin_px * length_unit(section.pixel_size_um)[1] / 1000
    counts = np.array(section.density_counts, float)
    # Squares that each hold only a cell or two would show chance, not density.
    width = math.ceil(math.sqrt(_CELLS_PER_AVERAGE * counts.size / max(counts.sum(), 1)))
    return cv2.blur(counts, (min(width | 1, *counts.shape),) * 2).round(6) / side**2


def _describe_artefacts(section: Section) -> list[dict[str, Any]]:
    """Return each cause with its number of areas, and their outlines as SVG path data."""
    width_px = section.tissue_preview.width_px if section.tissue_preview else 0
    described = []
    for artefact in section.artefacts:
        parts = shapely.get_parts(artefact.geometry)
        rings = shapely.get_rings(shapely.simplify(parts, _OUTLINE_TOLERANCE * width_px))
        coordinates = (shapely.get_coordinates(ring)[:-1].ravel() for ring in rings)
        path = "".join(f"M{' '.join(f'{value:.0f}' for value in xy)}Z" for xy in coordinates)
        left, top, right, bottom = parts[shapely.area(parts).argmax()].bounds
        largest = f"x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}"
        described.append(
            {"cause": artefact.cause, "area_count": len(parts), "largest": largest, "path": path}
        )
    return described


def _map_png(shares: np.ndarray) -> str:
    """Squares without cells are clear."""
    colours = cv2.applyColorMap((255 * shares.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    pixels = np.dstack([colours[..., ::-1], np.uint8(255 * (shares > 0))])
    return base64.b64encode(imagecodecs.png_encode(pixels)).decode()


def _histogram(section: Section, bars: range) -> dict[str, Any]:
    """Positions and heights from 0 to 1, on a logarithmic axis of diameters."""
    counts = np.zeros(len(bars), int)
    for bin, count in section.counts[0].diameters.items():
        counts[bin // _BINS_PER_BAR - bars.start] += count
    ticks = np.outer(10.0 ** np.arange(-1, 4), (1, 1.5, 2, 3, 5, 7)).ravel()
    places = (np.log2(ticks) * BINS_PER_OCTAVE / _BINS_PER_BAR - bars.start) / len(bars)
    return {
        "heights": (counts / max(counts.max(), 1)).tolist(),
        "tallest": int(counts.max()),
        "ticks": [
            (f"{t:g}", place) for t, place in zip(ticks, places, strict=True) if 0 <= place <= 1
        ],
    }


def _indented(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    depths = {"": -1}
    for row in rows:
        if "region_id" in row:
            depths.setdefault(row["region_id"], depths.get(row["parent_id"], -1) + 1)
    return [row | {"depth": depths[row.get("region_id", "")]} for row in rows]


def _figure(value: float | None, decimals: int = 0) -> str:
    return "" if value is None else f"{value:,.{decimals}f}"
