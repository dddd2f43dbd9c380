"""Clicks in a table: x and y, the Counting tool's, Fiji's Results or QuPath's measurements."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import numpy as np

from somapoint.annotations.clicked_image import FIJIS_UNIT, PIXELS, ClickedImage
from somapoint.annotations.model import Annotations
from somapoint.annotations.summary_rows import find_summary_lines
from somapoint.annotations.table_rows import Table, read_table
from somapoint.digests import change_stamps
from somapoint.errors import InputError
from somapoint.files import name_key
from somapoint.images.opening import image_stem

#: Fiji saves tab-separated text as .xls too.
TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".xls")
#: Its row numbers have a space for a title, whereas those of pandas and R have nothing.
_FIJIS_FIRST_TITLE = re.compile(r'( +|" +") *[\t;,]')
_FIJIS_MEASUREMENTS = ("Area", "Mean", "Counter")


def read_point_table(path: Path, image: ClickedImage) -> Annotations:
    table, by_image = _read(path)
    lines = [line for lines in by_image.values() for line in lines]
    if len(by_image) > 1 and image.name:
        lines = lines_of_image(path, image.name)
        if not lines:
            raise InputError(
                path,
                f"has rows for {len(by_image)} images, such as {min(by_image)}, "
                f"but none for {image.name}",
                "Give the image the name that it has in the table",
            )
    for line in lines:
        if (
            table.text(line, "roi") == "Points"
            and table.number(line, "num points", default="1") > 1
        ):
            raise InputError(
                path,
                f"line {line} is only the centroid of {table.text(line, 'num points')} points",
                "Export the annotations with File > Export objects as GeoJSON in QuPath",
            )
    points_xy = np.reshape([[table.number(line, axis) for axis in "xy"] for line in lines], (-1, 2))
    unit = table.unit or (FIJIS_UNIT if _is_fijis(table) else PIXELS)
    return Annotations(
        image.in_pixels(points_xy, unit, path),
        np.array(_classes(table, lines), object),
        _planes(table, lines, image),
        source=str(path),
    )


def lines_of_image(path: Path, image_name: str) -> list[int]:
    """Those of the table that name this image, with or without its ending."""
    by_image = _read(path)[1]
    names = (name_key(image_name), name_key(image_stem(Path(image_name))))
    lines = sorted(line for name in set(names) for line in by_image.get(name, []))
    folded_names = [name.casefold() for name in names]
    for other in by_image if lines else ():
        if other not in names and other.casefold() in folded_names:
            raise InputError(
                path,
                f'line {by_image[other][0]} names the image "{other}", which differs from '
                f"{image_name} only in case",
                "Spell each image's name in one way, or give the images a table each",
            )
    return lines


def _read(path: Path) -> tuple[Table, dict[str, list[int]]]:
    return _read_once(path, *change_stamps([path] if path.exists() else []))


@lru_cache(maxsize=1)
def _read_once(path: Path, *_stamps: object) -> tuple[Table, dict[str, list[int]]]:
    """The lines that are cells, by image. One export may serve all the images of a project."""
    table, by_image = read_table(path), defaultdict(list)
    label_column = table.find_column("label") if _is_fijis(table) else None
    lines = [line for line in table.cells.rows if not _is_qupaths_region(table, line)]
    summaries = find_summary_lines(table, lines, label_column)
    for line in lines:
        if line not in summaries:
            label = table.cells.get_cell(line, label_column).partition(":")[0]
            by_image[name_key(table.text(line, "image") or label)].append(line)
    if "" in by_image and len(by_image) > 1:
        raise InputError(
            path,
            f"line {by_image[''][0]} names no image, while other lines do",
            "Fill in the image's name on every line",
        )
    return table, dict(by_image)


def _is_fijis(table: Table) -> bool:
    """Titles in another case are taken for Fiji's only beside its column Slice."""
    titles = table.cells.titles
    if table.find_column("slice") is not None:
        titles = [title.title() for title in titles]
    return any("X" in title for title in titles) and (
        _FIJIS_FIRST_TITLE.match(table.cells.header) is not None
        or any(title in _FIJIS_MEASUREMENTS for title in titles[:-1])
    )


def _is_qupaths_region(table: Table, line: int) -> bool:
    kind, shape = table.text(line, "object type"), table.text(line, "roi")
    if kind == "Annotation":
        return shape != "Points" or table.text(line, "num points") == "0"
    return kind in ("Root object", "TMA core", "Tile")


def _classes(table: Table, lines: list[int]) -> list[str]:
    """Several of Fiji's counters are classes; a single one has no name worth keeping."""
    names = [table.text(line, "class", "classification") for line in lines]
    if any(names) or not _is_fijis(table):
        return names
    counters = [table.text(line, "counter", "type") for line in lines]
    return [f"Counter {counter}" for counter in counters] if len(set(counters)) > 1 else names


def _planes(table: Table, lines: list[int], image: ClickedImage) -> np.ndarray:
    titles, first = (("z", "z-slice"), ("t", "timepoint")), 0
    if _is_fijis(table):
        # In a plain stack, Slice counts the channels too.
        titles, first = (("z-pos", "slice"), ("t-pos", "frame")), 1
        if image.has_one_plane:
            return np.zeros((len(lines), 2), int)
    numbers = [[table.number(line, *own, default=str(first)) for own in titles] for line in lines]
    return np.array(numbers, int).reshape(-1, 2) - first
