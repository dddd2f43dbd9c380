"""The name by which a section's results are paired with its clicks, regions and masks.

That is the image's name. If two images in different directories have the same name, it is the name
of each one's results instead: `a` and `a-2` for `mouse1/a.tif` and `mouse2/a.tif`.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from somapoint.annotations.pairing import bare_name
from somapoint.annotations.point_table import TABLE_SUFFIXES, lines_of_image
from somapoint.cells.detections_file import read_provenance
from somapoint.errors import InputError
from somapoint.files import name_key
from somapoint.images.opening import image_stem
from somapoint.ownership import is_replaceable


class NamedResult(NamedTuple):
    detections_file: Path
    image: str
    image_path: str
    #: Whether another section in the same directory of results has the same `image`.
    is_ambiguous: bool

    @property
    def pairing_name(self) -> Path:
        """The file name to pass to `companions`."""
        image = Path(self.image)
        if not self.is_ambiguous:
            return image
        return Path(bare_name(self.detections_file) + image.name.removeprefix(image_stem(image)))


def name_results(files: Iterable[Path]) -> list[NamedResult]:
    """Return one entry per section for those of the GeoJSON `files` that somapoint wrote."""
    files_by_section: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for file in files:
        if provenance := read_provenance(file):
            files_by_section[provenance.image, provenance.image_path].append(file)
    section_counts = Counter(name_key(image) for image, _ in files_by_section)
    return [
        NamedResult(_select_current(own), image, image_path, section_counts[name_key(image)] > 1)
        for (image, image_path), own in files_by_section.items()
    ]


def check_table_names(results: Iterable[NamedResult], files: Iterable[object]) -> None:
    """Refuse a table that assigns rows to an image by a name that several sections have."""
    for result, file in zip(results, files, strict=True):
        if (
            result.is_ambiguous
            and isinstance(file, str | os.PathLike)
            and os.fspath(file).lower().endswith(TABLE_SUFFIXES)
            and lines_of_image(Path(file), result.image)
        ):
            raise InputError(
                file,
                f"assigns rows to {result.image}, but several images have that name",
                "Export each image's annotations as GeoJSON, named after its detections file",
            )


def check_unambiguous(results: Sequence[NamedResult], files: Sequence[object], index: int) -> None:
    """Refuse `files[index]` if it is named after an image whose namesake has no file.

    QuPath proposes `a.geojson` for either image, so only a complete set shows which one it is.
    """
    result = results[index]
    if not result.is_ambiguous or result.pairing_name != Path(result.image):
        return
    for other, file in zip(results, files, strict=True):
        if file is None and name_key(other.image) == name_key(result.image):
            raise InputError(
                files[index],
                f"could belong to {result.image_path} or to {other.image_path}",
                f'Give a file for each, named "{image_stem(result.pairing_name)}" and '
                f'"{image_stem(other.pairing_name)}" in that order, like their results',
            )


def _select_current(files: Sequence[Path]) -> Path:
    """An edited file stays beside the results of a later run, which take precedence."""
    if len(set(map(bare_name, files))) == 1:
        return files[0]
    return max(files, key=lambda file: (is_replaceable(file, owner=None), file.stat().st_mtime_ns))
