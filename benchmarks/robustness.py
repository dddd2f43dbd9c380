"""What sloppy clicks cost, and how far another batch of stain moves the count."""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree

import somapoint
from data_sets import companion, scores_on
from somapoint.images.scaling import Brightfield
from somapoint.labels.mask_file import read_mask
from somapoint.labels.sample import label_moments

MISSING, DOUBLED, STRAY, OFF_CENTRE_RADII = 0.1, 0.03, 0.03, 1 / 3
STRENGTHS, HUES_DEGREES = (0.77, 1.3), (-10, 10)


def perturb_clicks(image: Path, usual_radius_px: float, random: np.random.Generator) -> object:
    """Each click is moved from its cell's centroid or, without masks, from where it was."""
    marks = somapoint.read_annotations(companion(image, "clicks"))
    centres_xy, radii_px = marks.points_xy, np.full(len(marks.points_xy), usual_radius_px)
    if mask_file := companion(image, "masks"):
        mask = read_mask(mask_file)
        areas_px2, centroids_xy = label_moments(mask, mask.max())
        own = KDTree(centroids_xy[1:]).query(centres_xy)[1] + 1
        centres_xy, radii_px = centroids_xy[own], np.sqrt(areas_px2[own] / np.pi)
    lots = random.random(len(centres_xy))
    rows = np.concatenate([np.flatnonzero(lots >= MISSING), np.flatnonzero(lots > 1 - DOUBLED)])
    angles = random.uniform(0, 2 * np.pi, len(rows))
    moves_xy = OFF_CENTRE_RADII * radii_px[rows] * (np.cos(angles), np.sin(angles))
    size_xy = somapoint.open_image(image).box[2:]
    stray_rows = np.flatnonzero(random.random(len(centres_xy)) < STRAY)
    stray_xy = random.random((len(stray_rows), 2)) * size_xy
    points_xy = np.vstack([np.clip(centres_xy[rows] + moves_xy.T, 0, size_xy), stray_xy])
    return replace(marks.select(np.append(rows, stray_rows)), points_xy=points_xy)


def restained(pixels: np.ndarray, is_brightfield: bool, strength: float, hue: float) -> np.ndarray:
    if not is_brightfield:
        return np.clip(strength * pixels, 0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)
    hsv = cv2.cvtColor(np.float32((pixels / 255) ** strength), cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + hue) % 360
    return np.uint8(np.round(255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)))


def print_stain_shifts(model: somapoint.Model, files: list[Path]) -> None:
    is_brightfield = isinstance(model.plan.scaling, Brightfield)
    images = [somapoint.open_image(file) for file in files]

    def count(strength: float, hue: float) -> int:
        return sum(
            len(
                somapoint.detect(
                    model,
                    restained(image.read(image.box), is_brightfield, strength, hue),
                    pixel_size_um=image.pixel_size_um,
                )
            )
            for image in images
        )

    usual = count(1, 0)
    for shift in [(s, 0) for s in STRENGTHS] + [(1, h) for h in HUES_DEGREES if is_brightfield]:
        print("  stain x {}, hue {:+} degrees:".format(*shift), f"{count(*shift) / usual - 1:+.1%}")


def print_scores(name: str, scores: somapoint.Scores) -> None:
    print(
        f"{name} clicks: det-F1 {scores.det_f1:.3f}, seg-F1 {scores.seg_f1 or np.nan:.3f}, "
        f"{scores.found_count} found of {scores.true_count}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="holds {train,test}/{images,clicks,masks}")
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--develop", action="store_true", help="score every fourth training image, not the test set"
    )
    parser.add_argument("--model", type=Path, help="from the careful clicks, if there is one")
    arguments = parser.parse_args()
    training, scored = (sorted((arguments.set / s / "images").iterdir()) for s in ("train", "test"))
    if arguments.develop:
        training, scored = [f for f in training if f not in training[1::4]], training[1::4]

    def trained(clicks: list) -> somapoint.Model:
        return somapoint.train(training, clicks, effort=arguments.effort, seed=arguments.seed)

    if arguments.model:
        model = somapoint.load_model(arguments.model)
    else:
        model = trained([companion(file, "clicks") for file in training])
    print_scores("careful", scores_on(scored, model))
    print_stain_shifts(model, scored)
    random = np.random.default_rng(arguments.seed)
    radius_px = model.plan.radius_px * model.plan.downsample
    model = trained([perturb_clicks(file, radius_px, random) for file in training])
    print_scores("sloppy", scores_on(scored, model))


if __name__ == "__main__":
    main()
