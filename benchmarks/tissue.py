"""Errors of the tissue mask and of the search for folds, defocus and ink. No network is trained."""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from harness import machine
from somapoint.images.image import ArrayImage, Box
from somapoint.images.opening import open_image
from somapoint.images.scaling import Brightfield
from somapoint.progress import SILENT
from somapoint.simulation import artefacts
from somapoint.simulation.section import SimulatedSection
from somapoint.tissue.classifier import MAX_DISTANCE_PX, TissueClassifier
from somapoint.tissue.fitting import fit_tissue_reference
from somapoint.tissue.patch_statistics import PATCH_PX
from somapoint.tissue.reference import TissueReference
from somapoint.tissue.states import PatchState
from somapoint.training.plan import Plan
from somapoint.workflows.train import get_clicked_regions
from somapoint.workflows.training_data import TrainingInput, open_training_data

LABELLED_SETS = ("nissl", "monuseg", "cfos", "cfos_mue", "cfos_inns2", "gaba_zebrafish", "dsb2018")
#: Each has the model of the given set, the file patterns and the downsamples that it is read at.
UNLABELLED_SETS = {
    "nissl_ca1": ("nissl", ["unlabelled/nissl_ca1/*.jpg"], (2, 3, 4)),
    "neun": ("nissl", ["neun/*.png"], (1,)),
    "brightfield slide": ("nissl", ["slides/*.svs"], (1, 2)),
    "unlabelled fluorescence": ("cfos", ["unlabelled/**/*.tif"], (1,)),
    "fluorescence slides": ("cfos", ["slides/*.czi", "slides/*.ndpi", "slides/*.tiff"], (1,)),
}
#: Sets with fewer images repeat them, with other angles and positions.
TRIAL_COUNT = 12
WHITE_LEVEL = 240
#: Natural-log optical density, in the green channel.
PACKED_CELL_DENSITY = 0.7


class ImageSet(NamedTuple):
    """Images are (height, width, channels) arrays at the working resolution."""

    plan: Plan
    reference: TissueReference | None
    images: list[np.ndarray]

    @property
    def is_brightfield(self) -> bool:
        return isinstance(self.plan.scaling, Brightfield)

    def classify_image(self, pixels: np.ndarray, downsample: float = 1) -> np.ndarray:
        scaled = replace(self.plan, downsample=downsample).prepare(ArrayImage(pixels))
        classifier = TissueClassifier(scaled, self.reference, self.plan.radius_px)
        return classifier.classify_patches(scaled.box)[1]

    def get_trial_images(self) -> list[np.ndarray]:
        return (self.images * TRIAL_COUNT)[:TRIAL_COUNT]


def resize_pixels(pixels: np.ndarray, downsample: float) -> np.ndarray:
    if downsample == 1:
        return pixels
    method = cv2.INTER_AREA if downsample > 1 else cv2.INTER_CUBIC
    factor = 1 / downsample
    return np.atleast_3d(cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=method))


def read_pixels(path: Path) -> np.ndarray:
    image = open_image(path)
    return image.read(image.box)


def fit_image_set(given: TrainingInput, images: list[np.ndarray]) -> ImageSet:
    with open_training_data(given, SILENT) as data:
        plan, reference = data.plan, fit_tissue_reference(get_clicked_regions(data))
    working_images = [resize_pixels(pixels, plan.downsample) for pixels in images]
    return ImageSet(
        replace(plan, working_pixel_um=None, source_channels=()), reference, working_images
    )


def load_labelled_sets(data_directory: Path, split: str) -> dict[str, ImageSet]:
    image_sets = {}
    for name in LABELLED_SETS:
        directory = data_directory / name
        images = list(map(read_pixels, sorted((directory / split / "images").iterdir())))
        given = TrainingInput(directory / "train/images", directory / "train/clicks")
        image_sets[name] = fit_image_set(given, images)
    clicked, unseen = SimulatedSection(seed=100), SimulatedSection(seed=101)
    given = TrainingInput(clicked.read(clicked.box), clicked.training_clicks())
    return image_sets | {"simulated": fit_image_set(given, [unseen.read(unseen.box)])}


def load_unlabelled_sets(
    data_directory: Path, labelled_sets: dict[str, ImageSet]
) -> Iterator[tuple[str, ImageSet]]:
    """They get the default reference, and each fluorescence channel is an image of its own."""
    for name, (model_name, patterns, downsamples) in UNLABELLED_SETS.items():
        image_set = labelled_sets[model_name]
        paths = sorted(path for pattern in patterns for path in data_directory.glob(pattern))
        images = [resize_pixels(read_pixels(path), d) for path in paths for d in downsamples]
        if not image_set.is_brightfield:
            images = [plane for pixels in images for plane in np.dsplit(pixels, pixels.shape[2])]
        yield name, image_set._replace(reference=None, images=images)


def compute_excluded_fraction(states: list[np.ndarray]) -> float:
    """Return the fraction of the tissue that is in any artefact."""
    values = np.concatenate([each.ravel() for each in states])
    return (values > PatchState.TISSUE).sum() / max((values > PatchState.GLASS).sum(), 1)


def scale_exposure(pixels: np.ndarray, factor: float) -> np.ndarray:
    return artefacts.convert_pixels(pixels * float(factor), pixels.dtype)


def measure_clean_tissue(image_set: ImageSet) -> dict[str, float]:
    classify, images = image_set.classify_image, image_set.images
    states = list(map(classify, images))
    variants = {
        "excluded": states,
        "x 0.5": [classify(scale_exposure(pixels, 0.5)) for pixels in images],
        "x 2": [classify(scale_exposure(pixels, 2)) for pixels in images],
        "16 bits": [classify(p * np.uint16(257) if p.itemsize == 1 else p) for p in images],
        "3 x coarser": [classify(resize_pixels(pixels, 3), 1 / 3) for pixels in images],
    }
    glass = np.concatenate([each.ravel() == PatchState.GLASS for each in states]).mean()
    return {"glass": glass} | {name: compute_excluded_fraction(s) for name, s in variants.items()}


def measure_bands(image_set: ImageSet) -> dict[str, float]:
    """Return the fraction of the tissue under each kind of band that is left out."""
    white = WHITE_LEVEL if image_set.is_brightfield else None
    radius_px, contrast, reference = round(image_set.plan.radius_px), (2.0,), image_set.reference
    if image_set.is_brightfield:
        stain = np.add(reference.min_chromaticity, reference.max_chromaticity)
        contrast = tuple(-PACKED_CELL_DENSITY * stain / stain[1])
    overlays = {
        "fold, 64 px": (64, lambda p, c: artefacts.add_fold(p, c, white)),
        "fold, 150 px": (150, lambda p, c: artefacts.add_fold(p, c, white)),
        "triple fold, 100 px": (100, lambda p, c: artefacts.add_fold(p, c, white, 3)),
        "blur, 200 px": (200, lambda p, c: artefacts.add_defocus(p, 3, c)),
        "packed layer": (100, lambda p, c: artefacts.add_packed_layer(p, c, radius_px, contrast)),
    }
    if image_set.is_brightfield:
        overlays["black ink"] = (64, lambda p, c: artefacts.add_ink(p, c, (2.5, 2.5, 2.5)))
        overlays["green ink"] = (64, lambda p, c: artefacts.add_ink(p, c, (1.6, 0.5, 1.2)))
    fractions, random = {}, np.random.default_rng(0)
    for name, (width_px, add_overlay) in overlays.items():
        states = []
        for pixels in image_set.get_trial_images():
            coverage = artefacts.draw_band(pixels.shape[:2], width_px, random.uniform(0, 180))
            patches = image_set.classify_image(add_overlay(pixels, coverage))
            is_covered = cv2.resize(coverage, patches.shape[::-1], interpolation=cv2.INTER_AREA)
            states.append(patches[is_covered > 0.5])
        fractions[name] = compute_excluded_fraction(states)
    return fractions


def measure_defocus(image_set: ImageSet) -> dict[str, float]:
    """Return the fraction of the tissue that is left out when whole images are blurred."""

    def measure_fraction(classified: ImageSet, sigma_px: float, has_noise: bool = False) -> float:
        states, random = [], np.random.default_rng(0)
        for pixels in image_set.images[:TRIAL_COUNT]:
            blurred = artefacts.add_defocus(pixels, sigma_px)
            if has_noise:
                detail = np.diff(np.diff(pixels.astype(np.float32), axis=0), axis=1)
                noise = random.normal(0, max(0.74 * np.median(np.abs(detail)), 1), pixels.shape)
                blurred = artefacts.convert_pixels(blurred + noise, pixels.dtype)
            states.append(classified.classify_image(blurred))
        return compute_excluded_fraction(states)

    return {
        f"{sigma_px} px": measure_fraction(image_set, sigma_px) for sigma_px in (1, 2, 3, 5)
    } | {
        "3 px, then noise": measure_fraction(image_set, 3, has_noise=True),
        "3 px, no reference": measure_fraction(image_set._replace(reference=None), 3),
    }


def measure_areas(image_set: ImageSet) -> dict[str, float]:
    """Return the mean absolute error of the area of a piece of up to 512 px on a larger slide."""
    margins = {"noisy glass": (WHITE_LEVEL, 2) if image_set.is_brightfield else (3, 1)}
    errors, random = {}, np.random.default_rng(0)
    for name, (level, noise) in (margins | {"zeros": (0, 0)}).items():
        ratios = []
        for pixels in image_set.get_trial_images():
            top, left = (max(side - 512, 0) // 2 for side in pixels.shape[:2])
            piece, (row, column) = pixels[top:, left:][:512, :512], random.integers(400, 416, 2)
            slide = random.normal(level, noise, (1328, 1328, pixels.shape[2]))
            slide[row:, column:][: piece.shape[0], : piece.shape[1]] = piece
            states = image_set.classify_image(artefacts.convert_pixels(slide, pixels.dtype))
            ratios.append(np.count_nonzero(states) * PATCH_PX**2 / piece[..., 0].size)
        errors[name] = np.abs(np.subtract(ratios, 1)).mean()
    return errors


def measure_cpu_ms_per_mpx(image_set: ImageSet) -> float:
    """Return the least CPU time for a block of 2,048 px whose margin has been read."""
    block, pixels = Box(0, 0, 2048, 2048).grown(MAX_DISTANCE_PX), image_set.images[0]
    padding = [(0, max(block.shape[0] - side, 0)) for side in pixels.shape[:2]]
    image = ArrayImage(np.pad(pixels, [*padding, (0, 0)], "symmetric"))
    scaled = replace(image_set.plan, downsample=1).prepare(image)
    classifier = TissueClassifier(scaled, image_set.reference, image_set.plan.radius_px)
    core, times_s = Box(0, 0, *block.shape).grown(-MAX_DISTANCE_PX), []
    for _ in range(20):
        start_s = time.process_time()
        for _ in range(5):
            classifier.classify_patches(core)
        times_s.append((time.process_time() - start_s) / 5)
    return min(times_s) * 1e9 / np.prod(core.shape)


def print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in rows.items():
        cells = (f"{100 * row[column]:.1f}" if column in row else "" for column in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the sets, `unlabelled` and `slides`")
    parser.add_argument("--split", choices=("train", "test"), default="test")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    labelled = load_labelled_sets(arguments.data, arguments.split)
    all_sets = labelled | dict(load_unlabelled_sets(arguments.data, labelled))
    print_table("clean, %", {name: measure_clean_tissue(s) for name, s in all_sets.items()})
    for title, measure in (
        ("left out, %", measure_bands),
        ("left out, %", measure_defocus),
        ("area error, %", measure_areas),
    ):
        print_table(title, {name: measure(image_set) for name, image_set in labelled.items()})
    print(f"\nCPU ms per Mpx, on {machine()}")
    for name, image_set in labelled.items():
        print(f"{name}: {measure_cpu_ms_per_mpx(image_set):.1f}")


if __name__ == "__main__":
    main()
