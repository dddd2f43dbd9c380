"""The table that says which animal each image is from, and which group that is in."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from somapoint.annotations.delimited import (
    DelimitedTable,
    find_column,
    normalize_title,
    parse_table,
    read_lines,
)
from somapoint.cells.section import Section
from somapoint.errors import InputError
from somapoint.images.opening import IMAGE_SUFFIXES, image_stem

_SYNONYMS = {
    "image": ("image name", "file", "filename", "slide"),
    "animal": ("animal id",),
    "group": ("experiment",),
}


class Subject(NamedTuple):
    """With a blank animal, the section is left out of the animals' table."""

    animal: str = ""
    group: str = ""


class _Row(NamedTuple):
    subject: Subject
    line: int
    #: How many cells it needs to reach every column that is read.
    min_cell_count: int


def read_subjects(path: Path, sections: Sequence[Section]) -> list[Subject]:
    names = [(section.image, section.image_path) for section in sections]
    remedy = "Add one. With a blank animal, the image is left out"
    return _look_up(path, ("animal", "group"), names, remedy)


def read_groups(path: Path, images: Sequence[Path]) -> list[str]:
    subjects = _look_up(path, ("group",), [(image.name, str(image)) for image in images], "Add one")
    for image, subject in zip(images, subjects, strict=True):
        if not subject.group:
            raise InputError(path, f"gives no group for {image.name}", "Fill it in")
    return [subject.group for subject in subjects]


def _look_up(
    path: Path, fields: Sequence[str], images: Sequence[tuple[str, str]], remedy: str
) -> list[Subject]:
    """The row of each (name, path): a scene's own before its file's, and the longest path first.

    The table must have a column for the first of `fields`.
    """
    table = _read_subject_table(path, fields[0])
    rows = _index_rows(table, fields)
    subjects: list[Subject] = []
    users: dict[str, str] = {}
    for image, image_path in images:
        name = next((name for name in _names_for(image, image_path) if name in rows), None)
        if name is None:
            raise InputError(path, f"has no row for {image}", remedy)
        if users.setdefault(name, image_path) != image_path:
            raise InputError(
                path,
                f'"{name}" may mean {users[name]} or {image_path}',
                "Give each a row with its ending and folder, as in mouse1/a.svs",
            )
        table.check_row_length(rows[name].line, rows[name].min_cell_count)
        subjects.append(rows[name].subject)
    return subjects


def get_project_subjects(images: Sequence[tuple[str, Mapping[str, str]]]) -> list[Subject]:
    """Return the subject of each (name, metadata) in a QuPath project."""
    animals, groups = (_get_metadata_values(images, column) for column in ("animal", "group"))
    return list(map(Subject, animals, groups))


def _get_metadata_values(images: Sequence[tuple[str, Mapping[str, str]]], column: str) -> list[str]:
    keys = [set(map(normalize_title, metadata)) for _, metadata in images]
    # A synonym that any image has beside the exact key means something else in all of them.
    synonyms = [s for s in _SYNONYMS[column] if not any({s, column} <= own for own in keys)]
    values = []
    for name, metadata in images:
        index = find_column(f"The metadata of {name}", list(metadata), column, *synonyms)
        values.append("" if index is None else list(metadata.values())[index].strip())
    return values


def _read_subject_table(path: Path, required_column: str) -> DelimitedTable:
    def is_header(titles: list[str]) -> bool:
        return all({name, *_SYNONYMS[name]} & set(titles) for name in ("image", required_column))

    table = parse_table(path, read_lines(path), is_header)
    if table is None or not table.rows:
        raise InputError(
            path,
            f"has no rows under the columns image and {required_column}",
            "Give it such a header",
        )
    return table


def _index_rows(table: DelimitedTable, fields: Sequence[str]) -> dict[str, _Row]:
    """Return the rows by their image's key. Only the `fields` of a Subject are read."""
    image_column = find_column(table.path, table.titles, "image", *_SYNONYMS["image"])
    columns = {f: find_column(table.path, table.titles, f, *_SYNONYMS[f]) for f in fields}
    cell_count = 1 + max(index or 0 for index in (image_column, *columns.values()))
    rows: dict[str, _Row] = {}
    for line in table.rows:
        image = table.get_cell(line, image_column)
        subject = Subject(**{f: table.get_cell(line, index) for f, index in columns.items()})
        # A line of one cell under the table is a comment.
        if not image and any(subject) and len(table.rows[line]) > 1:
            raise InputError(
                table.path, f"line {line} names no image", "Fill in the name, or delete the line"
            )
        if image:
            row = rows.setdefault(_key(image), _Row(subject, line, cell_count))
            if row.subject != subject:
                raise InputError(
                    table.path,
                    f"has two different rows for {image}, on lines {row.line} and {line}",
                    "Keep one",
                )
    return rows


def _names_for(image: str, image_path: str) -> list[str]:
    *folders, file = PurePosixPath(_key(image_path)).parts
    names = [
        name
        for whole in (_key(image), file)
        for name in (whole, image_stem(Path(whole)) if whole.endswith(IMAGE_SUFFIXES) else whole)
    ]
    return [
        str(PurePosixPath(*folders[start:], name))
        for name in names
        for start in range(len(folders) + 1)
    ]


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).replace("\\", "/").removeprefix("./").casefold()
