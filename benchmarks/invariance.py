"""How far a count moves when something other than the counted cells changes.

A model that is already in --out is not trained again.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import somapoint
from data_sets import companion
from perturbations import (
    PERTURBATIONS,
    add_artefacts,
    add_margin,
    is_brightfield,
    remove_cells,
)
from robustness import perturb_clicks

#: The top left of each test image is counted, up to this far from any change.
GUARD_PX = 96
#: For sets without masks, whose sloppy clicks are moved by a fraction of it.
DEFAULT_RADIUS_PX = 9.5
TRAINING_KINDS = ("fields", "slides", "sloppy")


def read_images(directory: Path) -> list[np.ndarray]:
    return [np.asarray(Image.open(file)) for file in sorted(directory.iterdir())]


def train_model(data: Path, kind: str, seed: int, effort: str, out: Path) -> somapoint.Model:
    path = out / f"{data.name}-{kind}-{effort}-{seed}.somapoint"
    if not path.exists():
        files, images = (
            sorted((data / "train/images").iterdir()),
            read_images(data / "train/images"),
        )
        clicks = [companion(file, "clicks") for file in files]
        if kind == "slides":
            images = [add_margin(pixels, pixels.shape[1]) for pixels in images]
        elif kind == "sloppy":
            random = np.random.default_rng(seed)
            clicks = [perturb_clicks(file, DEFAULT_RADIUS_PX, random) for file in files]
        somapoint.train(images, clicks, effort=effort, seed=seed).save(path)
    return somapoint.load_model(path)


def count_cells(
    models: list[somapoint.Model],
    images: list[np.ndarray],
    change: Callable[[np.ndarray], np.ndarray] = lambda pixels: pixels,
) -> np.ndarray:
    """Return each model's count in all of the changed `images`."""
    changed = list(map(change, images))
    return np.array([sum(len(somapoint.detect(m, pixels)) for pixels in changed) for m in models])


def count_untouched(
    models: list[somapoint.Model],
    images: list[np.ndarray],
    perturb: Callable[[np.ndarray], tuple[np.ndarray, int]],
) -> np.ndarray:
    counts = np.zeros(len(models), int)
    for pixels in images:
        changed, offset_px = perturb(pixels)
        limits_xy = np.array(pixels.shape[1::-1]) * (1, 0.75) - GUARD_PX
        for index, model in enumerate(models):
            centroids_xy = somapoint.detect(model, changed).centroids_xy - offset_px
            counts[index] += ((centroids_xy >= 0) & (centroids_xy < limits_xy)).all(axis=1).sum()
    return counts


def print_change(name: str, counts: np.ndarray, reference: np.ndarray) -> None:
    by_seed = ", ".join(f"{ratio - 1:+.1%}" for ratio in counts / reference)
    print(f"  {name}: {counts.sum() / reference.sum() - 1:+.1%} ({by_seed})", flush=True)


def print_perturbations(models: list[somapoint.Model], images: list[np.ndarray]) -> None:
    reference = count_untouched(models, images, lambda pixels: (pixels, 0))
    print(f"  unchanged: {reference.tolist()} cells")
    for name, perturb in PERTURBATIONS.items():
        print_change(name, count_untouched(models, images, perturb), reference)
    controls = list(map(remove_cells, images))
    print(f"  negative control: {count_cells(models, controls).tolist()} cells")
    print(f"  the same with artefacts: {count_cells(models, controls, add_artefacts).tolist()}")
    if is_brightfield(images[0]):
        sharp = count_cells(models, images)
        for sigma_px in (1, 2, 3):
            blurred = [cv2.GaussianBlur(pixels, (0, 0), sigma_px) for pixels in images]
            print_change(f"a blur of {sigma_px} px", count_cells(models, blurred), sharp)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds <set>/{train,test}/{images,clicks}")
    parser.add_argument("--sets", nargs="+", default=["cfos", "cfos_mue", "cfos_inns2", "nissl"])
    parser.add_argument("--kinds", nargs="+", choices=TRAINING_KINDS, default=TRAINING_KINDS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--develop", action="store_true", help="count in training images instead")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    def train_models(data: Path, kind: str) -> list[somapoint.Model]:
        return [
            train_model(data, kind, s, arguments.effort, arguments.out) for s in arguments.seeds
        ]

    for data in (arguments.data / name for name in arguments.sets):
        images = read_images(data / "test/images")
        if arguments.develop:
            images = read_images(data / "train/images")[: len(images)]
        for kind in arguments.kinds:
            print(f"{data.name}, {kind}:", flush=True)
            if kind == "sloppy":
                counts = (count_cells(train_models(data, k), images) for k in (kind, "fields"))
                print_change("against careful clicks", *counts)
            else:
                print_perturbations(train_models(data, kind), images)


if __name__ == "__main__":
    main()
