"""Finding the files that are named after an image."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from somapoint.annotations.clicked_image import ANY_IMAGE
from somapoint.annotations.point_table import TABLE_SUFFIXES, lines_of_image
from somapoint.annotations.reading import ANNOTATION_SUFFIXES, read_annotations
from somapoint.cells.counts_file import ANIMAL_LAYOUTS, SECTION_LAYOUTS, find_layout
from somapoint.cells.detections_file import has_provenance, read_provenance
from somapoint.cells.spreadsheet import is_cell_table
from somapoint.errors import InputError
from somapoint.files import files_in, name_key
from somapoint.images.opening import IMAGE_SUFFIXES, image_stem


class NamedFiles:
    """Files to look up by image: `a.geojson`, `a.png.geojson` or `a-points.tsv` for `a.png`."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.files = list(files)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for file in self.files:
            self._by_name[name_key(bare_name(file))].append(file)

    @classmethod
    def annotations_in(cls, path: Path) -> NamedFiles:
        """Annotation files, without the results that may have been written beside them."""
        if read_provenance(path):
            raise InputError(
                path,
                "contains detections from `somapoint detect`, not annotations",
                "Give the annotations that you exported from QuPath",
            )
        files = files_in(path, ANNOTATION_SUFFIXES)
        return cls(file for file in files if path.is_file() or not _is_result(file))

    def named_after(self, image: Path) -> Path | None:
        for name in (image.name, image.stem, image_stem(image)):
            # The names that QuPath's Counting tool and Fiji's Cell Counter propose.
            spellings = (name, f"{name}-points", f"CellCounter_{name}")
            matches = [file for each in spellings for file in self._by_name[name_key(each)]]
            if len(matches) > 1:
                matches = [file for file in matches if not is_unrelated(file)]
            if len(matches) > 1:
                raise InputError(
                    image,
                    f"both {matches[0]} and {matches[1]} are named after it",
                    "Keep one, or give a file of regions separately with --regions",
                )
            if matches:
                return matches[0]
        return None


def pair_files(images: list[Path], path: Path, candidates: NamedFiles) -> list[Path | None]:
    """Each image's file under `path`. One file and one image belong together by any name."""
    if path.is_file() and len(images) == 1:
        return [path]
    if path.is_file() and path.name.lower().endswith(TABLE_SUFFIXES):
        named = [image.name for image in images if lines_of_image(path, image.name)]
        if named and len(set(named)) == len(named):
            return [path if image.name in named else None for image in images]
    paired = [candidates.named_after(image) for image in images]
    refuse_shared_files(images, paired)
    return paired


def refuse_shared_files(images: list[Path], paired: list[Path | None]) -> None:
    owners: dict[Path, Path] = {}
    for image, file in zip(images, paired, strict=True):
        if file is not None and owners.setdefault(file, image) != image:
            raise InputError(
                file,
                f"is named after both {owners[file]} and {image}",
                "Give the images different names, and name this file after one of them",
            )


def bare_name(file: Path) -> str:
    """The file's name without the ending that gives its own format."""
    if file.name.lower().endswith(IMAGE_SUFFIXES):
        return image_stem(file)
    endings = [suffix for suffix in ANNOTATION_SUFFIXES if file.name.lower().endswith(suffix)]
    return file.name[: -max(map(len, endings))] if endings else file.stem


def _is_result(file: Path) -> bool:
    is_counts = find_layout(file, (*SECTION_LAYOUTS, *ANIMAL_LAYOUTS)) is not None
    return is_counts or is_cell_table(file) or has_provenance(file)


def is_unrelated(file: Path) -> bool:
    """Whether a file with a common ending is something else: notes, a list of animals, settings."""
    if file.name.lower().endswith(IMAGE_SUFFIXES) or ".geojson" in file.name.lower():
        return False
    try:
        read_annotations(file, ANY_IMAGE)
    except InputError:
        return True
    return False
