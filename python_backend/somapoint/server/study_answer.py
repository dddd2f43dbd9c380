"""A project's tables and report, from the results of its count jobs."""

import base64
from dataclasses import replace

from somapoint.annotations.subjects import get_project_subjects, read_subjects
from somapoint.cells.counts_file import ANIMAL_COLUMNS, SECTION_COLUMNS
from somapoint.cells.section import Section
from somapoint.cells.spreadsheet import table_bytes
from somapoint.errors import InputError
from somapoint.methods.model import ID_LENGTH
from somapoint.reports.page import report_page
from somapoint.server import schemas
from somapoint.server.file_store import FileStore
from somapoint.workflows.study import Study


def study_files(wanted: schemas.StudyRequest, files: FileStore) -> schemas.StudyFiles:
    sections: list[Section] = []
    metadata: list[tuple[str, dict[str, str]]] = []
    for entry in wanted.entries:
        own = _sections_of(entry)
        sections += [replace(section, image_path=f"{entry.id}/{entry.name}") for section in own]
        metadata += [(entry.name, entry.metadata)] * len(own)
    if wanted.animals:
        try:
            subjects = read_subjects(files.path(wanted.animals), sections)
        except InputError as error:
            raise InputError("The table of animals", error.cause, error.remedy) from error
    else:
        subjects = get_project_subjects(metadata)
    study = Study(sections, subjects, wanted.model and wanted.model[:ID_LENGTH])
    contents = {
        "counts.csv": table_bytes(SECTION_COLUMNS, study.section_rows()),
        "report.html": report_page(study).encode(),
    }
    notes = [*study.omissions(), *(f"{warning}." for warning in study.list_warnings())]
    if rows := study.animal_rows():
        contents["study.csv"] = table_bytes(ANIMAL_COLUMNS, rows)
    else:
        notes = [*notes, 'For a row per animal, give the images the metadata "Animal" and "Group".']
    encoded = {name: base64.b64encode(content).decode() for name, content in contents.items()}
    return schemas.StudyFiles(files=encoded, notes=notes)


def _sections_of(entry: schemas.StudyEntry) -> list[Section]:
    try:
        counted = [Section.from_json(each) for each in entry.sections]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(entry.name, "its counts are damaged", "Install the menu again") from error
    failure = (entry.failure or "not counted").removeprefix(f"{entry.name}: ")
    return counted or [Section(entry.name, failure=failure)]
