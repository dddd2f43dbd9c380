"""Where to click: a few boxes on the tissue that differ as much as possible."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import shapely

from somapoint.annotations.clicked_image import ClickedImage
from somapoint.annotations.model import Annotations, Area
from somapoint.annotations.qupath_geojson import geojson_text
from somapoint.annotations.reading import read_annotations
from somapoint.annotations.regions import taken_area, taught_areas
from somapoint.errors import InputError
from somapoint.files import PathLike, make_folder
from somapoint.images.image import Box, Image
from somapoint.images.opening import find_images, image_stem, open_image
from somapoint.images.resampling import Resampled
from somapoint.ownership import write_available_output
from somapoint.progress import SILENT, Progress
from somapoint.workflows.companions import annotations_beside, companions

BOXES = 6
_BOX_UM, _BOX_PX = 200, 256  # Some dozens of neurons.
_CANDIDATES_PER_SIDE = 12
_THUMBNAIL_PX = 64


def suggest_boxes(
    images: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    annotations: PathLike | None = None,
    boxes: int = BOXES,
    pixel_size_um: float | None = None,
    progress: Progress = SILENT,
) -> list[Path]:
    """Write the few boxes of all these images that would teach the most, for QuPath to import.

    They keep clear of the training regions in `annotations`, by default those beside the images.
    """
    if boxes < 1:
        raise InputError("--boxes", f"{boxes} is too few", "Give at least 1")
    paths = [path for path in find_images(images) if isinstance(path, Path)]
    files = annotations_beside(paths) if annotations is None else companions(paths, annotations)
    marks = [
        read_annotations(file, ClickedImage.of(path, pixel_size_um)) if file else Annotations.of([])
        for path, file in zip(paths, files, strict=True)
    ]

    def opened() -> Iterator[tuple[Image, Annotations]]:
        for path, own in zip(progress.track("Images", paths), marks, strict=True):
            with closing(open_image(path, pixel_size_um, own.first_plane)) as image:
                yield image, own.on_plane(own.first_plane)

    make_folder(Path(out))
    written: list[Path] = []
    for path, own, chosen in zip(paths, marks, varied_boxes(opened(), boxes, SILENT), strict=True):
        if areas := tuple(Area(shapely.box(*b), "Region*", None, own.first_plane) for b in chosen):
            text = geojson_text(Annotations.of([], areas)).encode()
            output_path = Path(out, f"{image_stem(path)}-next.geojson")
            stems = [file.stem for file in written]
            written.append(
                write_available_output(
                    output_path, text, progress, reserved_stems=stems, owner="suggest"
                )
            )
    return written


def varied_boxes(
    images: Iterable[tuple[Image, Annotations]], count: int, progress: Progress
) -> list[list[Box]]:
    """Each image's share of the `count` boxes, clear of the regions that it has already."""
    places: list[tuple[int, Box]] = []
    looks: list[np.ndarray] = []
    names = []
    for index, (image, marks) in enumerate(images):
        names.append(image.name)
        for box, look in _free_boxes(image, marks, progress).items():
            if looks and len(look) != len(looks[0]):
                raise InputError(
                    image.name,
                    f"has other channels than {names[places[0][0]]}",
                    "Choose boxes in one kind of image at a time",
                )
            places.append((index, box))
            looks.append(look)
    if not places:
        raise InputError(
            names[0] if len(names) == 1 else "images",
            "there is no free tissue on which to place boxes",
            "Draw a rectangle yourself, click every cell in it, and mark it finished",
        )
    chosen = [places[row] for row in most_varied(np.array(looks), count)]
    return [[box for own, box in chosen if own == index] for index in range(len(names))]


def most_varied(looks: np.ndarray, count: int) -> list[int]:
    """The most typical row first, then always the one least like any so far."""
    looks = (looks - looks.mean(axis=0)) / (looks.std(axis=0) + 1e-9)
    chosen = [int(np.linalg.norm(looks, axis=1).argmin())]
    unlike = np.full(len(looks), np.inf)
    while len(chosen) < min(count, len(looks)):
        unlike = np.minimum(unlike, np.linalg.norm(looks - looks[chosen[-1]], axis=1))
        unlike[chosen] = -1
        chosen.append(int(unlike.argmax()))
    return chosen


def look_of(view: Resampled, box: Box) -> np.ndarray:
    """The texture of the box's flattest quarter, then each channel's mean and spread."""
    planes = view.read(Box.around(box, view.downsample).clipped(view.box))
    quarters = [q for half in np.array_split(planes, 2, 1) for q in np.array_split(half, 2, 2)]
    flattest = min(quarter.std(axis=(1, 2)).sum() for quarter in quarters if quarter.size)
    return np.array([flattest, *planes.mean(axis=(1, 2)), *planes.std(axis=(1, 2))])


def _free_boxes(image: Image, marks: Annotations, progress: Progress) -> dict[Box, np.ndarray]:
    """Boxes on the tissue, each with its look."""
    side_px = round(_BOX_UM / image.pixel_size_um) if image.pixel_size_um else _BOX_PX
    side_px = max(1, min(side_px, min(image.box.shape) // 3))
    tops, lefts = (
        np.linspace(0, size - side_px, min(_CANDIDATES_PER_SIDE, size // side_px))
        .astype(int)
        .tolist()
        for size in image.box.shape
    )
    used = shapely.union_all([taken_area(marks), *taught_areas(marks, image.box)])
    boxes = [Box(left, top, left + side_px, top + side_px) for top in tops for left in lefts]
    boxes = [box for box in boxes if used.intersection(shapely.box(*box)).area == 0]
    view = Resampled(image, max(1, side_px // _THUMBNAIL_PX))
    looks = {box: look_of(view, box) for box in progress.track("Looking for tissue", boxes)}
    # Glass is flat; the flattest quarter of a box counts, so that it lies wholly on tissue.
    least = 0.2 * np.percentile([look[0] for look in looks.values()] or [0], 95)
    return {box: look for box, look in looks.items() if look[0] > least}
