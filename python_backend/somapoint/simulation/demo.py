"""The whole job on a simulated section."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely

from somapoint.annotations.model import Annotations, Area
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.cells.detections_file import read_detections
from somapoint.cells.table import Cells, points_inside
from somapoint.files import make_folder
from somapoint.images.resampling import Resampled
from somapoint.metrics.detection import Matches, match_points
from somapoint.ownership import select_output_stem, write_available_output, write_output
from somapoint.progress import SILENT, Progress
from somapoint.reports.overlay import draw_overlay, encode_png
from somapoint.simulation.section import DESCRIPTION, SimulatedSection
from somapoint.workflows.detect import detect_to_folder
from somapoint.workflows.train import train

_OVERLAY_DOWNSAMPLE = 2
_NOTICE = "SIMULATED.txt"
_SUFFIXES = (".tif", "-points.geojson", ".somapoint", ".overlay.png")


@dataclass(frozen=True)
class DemoResult:
    #: Per area, outside the boxes that were clicked.
    matches: dict[str, Matches]
    files: list[Path]


def run_demo(out: Path, progress: Progress = SILENT) -> DemoResult:
    make_folder(out)
    stem = select_output_stem(out, "simulated_neun", _SUFFIXES, progress, owner=None)
    files = [out / f"{stem}{suffix}" for suffix in _SUFFIXES]
    image, clicks_file, model_file, overlay_file = files
    write_available_output(out / _NOTICE, f"{DESCRIPTION}\n".encode(), progress, owner="demo")
    progress.update("Simulating a section", 0, 1)
    section = SimulatedSection()
    section.save(image)
    clicks = section.training_clicks()
    write_geojson(clicks_file, clicks)
    progress.update("Simulating a section", 1, 1)

    model = train(image, clicks_file, effort="quick", progress=progress)
    model.save(model_file)
    areas = Annotations.of([], section.areas)
    (result,) = detect_to_folder(model, image, out, regions=areas, progress=progress)
    if result.detections is None:
        raise RuntimeError(str(result.error))
    cells = read_detections(result.detections)
    pixels = Resampled(section, _OVERLAY_DOWNSAMPLE)
    overlay = encode_png(draw_overlay(pixels, pixels.box, cells, clicks))
    write_output(overlay_file, overlay, owner="demo")
    return DemoResult(score_areas(section, cells, clicks.areas), [*files, result.detections])


def score_areas(
    section: SimulatedSection, cells: Cells, leave_out: Sequence[Area] = ()
) -> dict[str, Matches]:
    """How the cells match the true centres in each area of the section."""
    unscored = shapely.union_all([area.geometry for area in leave_out])
    matches = {}
    for area in section.areas:
        # The margin takes in neurons centred on the area's very edge.
        scored = area.geometry.buffer(30).difference(unscored)
        true_xy = section.centres_xy[points_inside(section.centres_xy, scored)]
        matches[str(area.name)] = match_points(cells.select(cells.inside(scored)), true_xy)
    return matches
