"""The files in a results directory that show each section's left-out areas."""

import glob
from collections.abc import Sequence
from pathlib import Path

from somapoint.annotations.model import Annotations, Area
from somapoint.annotations.qupath_geojson import geojson_text
from somapoint.files import make_folder
from somapoint.ownership import remove_output, write_available_output
from somapoint.progress import Progress

#: A subdirectory, so that every GeoJSON file beside counts.csv holds detections.
ARTEFACT_DIRECTORY = "artefacts"
_OWNER = "artefacts"


def update_artefact_file(
    results_directory: Path, stem: str, annotations: Sequence[Area], progress: Progress
) -> Path | None:
    """Write `annotations` if there are any, and delete the section's unmodified earlier files."""
    path = results_directory / ARTEFACT_DIRECTORY / f"{stem}.geojson"
    # The owner keeps `a-2.geojson`, written beside an edited file, from being another section's.
    owner = f"{_OWNER} {stem}"
    written = None
    if annotations:
        make_folder(path.parent)
        content = geojson_text(Annotations.of([], tuple(annotations))).encode()
        written = write_available_output(path, content, progress, owner=owner)
    for stale_path in (path, *path.parent.glob(f"{glob.escape(stem)}-*.geojson")):
        if stale_path != written and stale_path.exists():
            remove_output(stale_path, owner=owner)
    return written
