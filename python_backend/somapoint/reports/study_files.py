"""A study's table and report, from a folder of results."""

from pathlib import Path

from somapoint.annotations.subjects import read_subjects
from somapoint.cells.counts_file import ANIMAL_COLUMNS, ANIMAL_LAYOUTS, find_layout
from somapoint.cells.spreadsheet import begins_with, table_bytes
from somapoint.files import PathLike, numbered
from somapoint.ownership import has_content, read_checksums, replace_output, write_available_output
from somapoint.progress import SILENT, Progress
from somapoint.reports.page import OPENING, report_page
from somapoint.workflows.audit import audited_sections
from somapoint.workflows.results_folder import ResultsFolder
from somapoint.workflows.study import Study

_OWNER = "report"


def report(
    results: PathLike, *, animals: PathLike | None = None, progress: Progress = SILENT
) -> list[Path]:
    """Write `report.html` into a folder of results and, with `animals`, `study.csv`.

    Args:
        results: The folder that `detect_to_folder` wrote to.
        animals: A CSV file with the columns image, animal and group.

    Raises:
        InputError: If the sections were counted with different models.
    """
    folder = ResultsFolder.existing(Path(results))
    sections = audited_sections(folder)
    subjects = () if animals is None else read_subjects(Path(animals), sections)
    rerun_failures = {
        (section.image, section.image_path): failure
        for section in sections
        if (failure := folder.read_rerun_failure(section))
    }
    study = Study(sections, subjects, rerun_failures=rerun_failures)
    for omission in study.omissions():
        progress.note(omission)
    for warning in study.list_warnings():
        progress.note(f"{warning}.")
    for section, cause in study.list_kept_results():
        progress.note(
            f"{section.image}: the latest run failed ({cause}). It is counted as an earlier run "
            "left it, with that run's image and settings."
        )
    contents = {folder.folder / "report.html": report_page(study).encode()}
    if animals is not None:
        contents[folder.folder / "study.csv"] = table_bytes(ANIMAL_COLUMNS, study.animal_rows())
    written = []
    for path, content in contents.items():
        if _is_unverifiable_output(path) and not has_content(path, content):
            _rename_to_backup(path, progress)
        written.append(write_available_output(path, content, progress, owner=_OWNER))
    return written


def _is_unverifiable_output(path: Path) -> bool:
    """Return whether `path` is a report or study table without a checksum, as from 0.1.0."""
    has_our_header = begins_with(path, OPENING.encode()) or find_layout(path, ANIMAL_LAYOUTS)
    return bool(has_our_header) and not read_checksums(path)


def _rename_to_backup(path: Path, progress: Progress) -> None:
    """Keep a file that may have been edited, without leaving stale counts under the usual name."""
    candidates = map(path.with_stem, numbered(f"{path.stem}-previous"))
    backup_path = next(candidate for candidate in candidates if not candidate.exists())
    replace_output(path, backup_path)
    progress.note(
        f"{path} has no checksum and may have been edited. It is kept as {backup_path.name}."
    )
