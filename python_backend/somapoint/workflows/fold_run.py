"""One method on one fold: train on the other images, and detect in these."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import orjson

from somapoint.annotations.clicked_image import ClickedImage
from somapoint.annotations.model import Annotations
from somapoint.annotations.reading import read_annotations
from somapoint.detection.block_store import BlockStore
from somapoint.detection.tiled import Detector
from somapoint.digests import change_stamps, compute_cache_key, fingerprint
from somapoint.files import write_whole
from somapoint.images.image import Image
from somapoint.images.listing import files_of_image
from somapoint.images.opening import open_image
from somapoint.labels.mask_file import read_mask
from somapoint.progress import SILENT, Progress
from somapoint.training.recipe import Recipe
from somapoint.workflows.reference import Reference
from somapoint.workflows.train import train_beside
from somapoint.workflows.training_data import TrainingInput, clicks_of_mask


@dataclass(frozen=True)
class Example:
    """An image with its clicks, its mask, or both."""

    image: Path
    clicks: Path | None
    mask: Path | None
    classes: tuple[str, ...] | None
    pixel_size_um: float | None
    channels: tuple[str, ...] = ()

    def marks(self) -> Annotations:
        if self.clicks is None:
            return Annotations.of([])
        return read_annotations(self.clicks, ClickedImage.of(self.image, self.pixel_size_um))

    def open(self) -> Image:
        return open_image(self.image, self.pixel_size_um, self.marks().first_plane)

    def reference(self, image: Image) -> Reference:
        marks = self.marks()
        marks = marks.on_plane(marks.first_plane)
        if self.mask and not self.clicks:
            marks = clicks_of_mask(read_mask(self.mask, image.box.shape), marks, image)
        return Reference(self.image.name, image.box, marks, self.mask, self.classes)

    def stamps(self) -> object:
        others = [file for file in (self.clicks, self.mask) if file]
        image_files = files_of_image(self.image)
        fingerprints = [fingerprint(image_files), *(fingerprint([file]) for file in others)]
        return change_stamps([*image_files, *others]), fingerprints


@dataclass(frozen=True)
class FoldJob:
    """It holds only paths and choices, so that it can be sent to a worker."""

    recipe: Recipe
    training: Sequence[Example]
    testing: Sequence[Example]
    learns_from_masks: bool

    def folder_in(self, root: Path) -> Path:
        """Named after all that the outcome depends on."""
        stamps = [example.stamps() for example in (*self.training, *self.testing)]
        return root / compute_cache_key(version("somapoint"), self, stamps)


def is_finished(folder: Path) -> bool:
    return (folder / "seconds.json").exists()


def read_seconds(folder: Path) -> tuple[float, list[float]]:
    """Those of training, and of detection in each image."""
    training_s, detecting_s = orjson.loads((folder / "seconds.json").read_bytes())
    return training_s, detecting_s


def run_fold(job: FoldJob, folder: Path, progress: Progress = SILENT) -> None:
    """Saves each test image's cells under its number, and last of all the times."""
    examples, first = job.training, job.training[0]
    given = TrainingInput(
        [example.image for example in examples],
        [example.marks() for example in examples],
        classes=first.classes,
        masks=[e.mask for e in examples if e.mask] if job.learns_from_masks else None,
        pixel_size_um=first.pixel_size_um,
        channels=first.channels or None,
        allows_rare_classes=True,
    )
    start_s = time.perf_counter()
    model, _ = train_beside(given, job.recipe, progress)
    training_s, detecting_s = time.perf_counter() - start_s, []
    folder.mkdir(parents=True, exist_ok=True)
    for number, example in enumerate(progress.track("Testing", job.testing)):
        with closing(example.open()) as image:
            area = example.reference(image).area
            # The first image is done twice, so that loading and compiling are not timed.
            for _ in range(1 if number else 2):
                start_s = time.perf_counter()
                cells = Detector(model, image, area, example.channels).all_cells()
            detecting_s.append(time.perf_counter() - start_s)
        BlockStore(folder).save(number, cells)
    write_whole(folder / "seconds.json", orjson.dumps([training_s, detecting_s]))
