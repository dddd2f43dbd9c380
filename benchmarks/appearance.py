"""Whether the appearance warning marks the images whose count is off, and only those.

Each image is changed in magnification, focus and stain, and its count is compared with that of the
unchanged image. A model that is already in --out is not trained again, but its stored appearance is
measured again, so that other tolerances or traits can be tried without training.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import somapoint
from harness import SOMAPOINT, timed
from invariance import to_bytes
from robustness import restained
from somapoint.cells.raster import paint_cells
from somapoint.detection.tiled import Detector
from somapoint.images.scaling import Brightfield
from somapoint.progress import SILENT
from somapoint.training.holding_back import hold_back
from somapoint.training.looks import LooksCheck
from somapoint.training.samples import cut_out
from somapoint.workflows.appearance import with_appearance
from somapoint.workflows.training_data import TrainingInput, open_training_data

#: Under this count, merely rotating an image by 180 degrees can change its count by over 10%.
MIN_TRUE_COUNT = 30
Change = Callable[[np.ndarray, float], np.ndarray]
_NOISE = np.random.default_rng(0).standard_normal((1100, 1100), np.float32)


class Trial(NamedTuple):
    kind: str
    #: The count's relative error, against the unchanged image.
    error: float
    has_warning: bool


def add_noise(pixels: np.ndarray, std: float) -> np.ndarray:
    height, width = pixels.shape[:2]
    noise = np.pad(_NOISE, ((0, max(0, height - 1100)), (0, max(0, width - 1100))), "wrap")
    return to_bytes(pixels + std * noise[:height, :width, None])


def estimate_noise_std(pixels: np.ndarray) -> float:
    """Return the standard deviation of white noise, from the diagonal Haar coefficients."""
    plane = pixels.mean(axis=2, dtype=np.float32)
    detail = np.abs(np.diff(np.diff(plane, axis=0)[::2], axis=1)[:, ::2]) / 2
    return float(np.median(detail) / 0.6745)


def magnify(pixels: np.ndarray, factor: float) -> np.ndarray:
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return np.atleast_3d(
        cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=interpolation)
    )


def defocus(pixels: np.ndarray, sigma_px: float) -> np.ndarray:
    """Blur the image but not its pixel noise, whose absence would give the blur away."""
    blurred = np.atleast_3d(cv2.GaussianBlur(np.float32(pixels), (0, 0), sigma_px))
    return add_noise(blurred, estimate_noise_std(pixels))


def extract_signal(pixels: np.ndarray) -> np.ndarray:
    """Return the smoothed height of one fluorescence channel above its local median."""
    coarse = cv2.resize(pixels, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
    background = cv2.resize(np.float32(cv2.medianBlur(coarse, 21)), pixels.shape[1::-1])
    return np.atleast_3d(cv2.GaussianBlur(np.float32(pixels), (0, 0), 1) - background).clip(0)


def scale_signal(pixels: np.ndarray, factor: float) -> np.ndarray:
    return to_bytes(pixels + (factor - 1) * extract_signal(pixels))


def add_relative_noise(pixels: np.ndarray, fraction: float) -> np.ndarray:
    """Add noise whose standard deviation is `fraction` of the height of a bright cell."""
    return add_noise(pixels, fraction * float(np.percentile(extract_signal(pixels), 99.5)))


def compress_jpeg(pixels: np.ndarray, quality: float) -> np.ndarray:
    encoded = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
    return np.atleast_3d(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))[..., ::-1]


def remove_cells(pixels: np.ndarray, cells: somapoint.Cells) -> np.ndarray:
    """Return a negative control: `cells` are covered with background from elsewhere."""
    mask = np.uint8(paint_cells(cells, pixels.shape[:2]) > 0)
    is_cell = cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))) > 0
    filled, remaining = pixels.copy(), np.argwhere(is_cell)
    for shift in np.random.default_rng(0).integers(-100, 100, (100, 2)):
        sources = (remaining + shift) % is_cell.shape
        is_background = ~is_cell[*sources.T]
        filled[*remaining[is_background].T] = pixels[*sources[is_background].T]
        remaining = remaining[~is_background]
    return filled


CHANGES: dict[str, tuple[Change, tuple[float, ...]]] = {
    "magnification": (magnify, (0.5, 0.7, 0.85, 1.2, 1.4, 2)),
    "blur": (defocus, (1, 2, 3, 4)),
}
BRIGHTFIELD_CHANGES = CHANGES | {
    "strength": (lambda pixels, factor: restained(pixels, True, factor, 0), (0.5, 0.7, 1.4, 2)),
    "hue": (lambda pixels, degrees: restained(pixels, True, 1, degrees), (-40, -15, 15, 40)),
}
FLUORESCENCE_CHANGES = CHANGES | {
    "signal": (scale_signal, (0.25, 0.5, 0.7, 1.4, 2)),
    "noise": (add_relative_noise, (0.05, 0.1, 0.2)),
}
#: These are reported apart from the totals.
EXTRA_CHANGES: dict[str, tuple[Change, tuple[float, ...]]] = {
    "JPEG 90": (compress_jpeg, (90,)),
    "magnification x 0.25": (magnify, (0.25,)),
    "blur of 8 px": (defocus, (8,)),
}


def refit_appearance(model: somapoint.Model, directory: Path) -> somapoint.Model:
    given = TrainingInput(directory / "images", directory / "clicks")
    with open_training_data(given, SILENT) as data:
        images = {id(cutout.marked): cutout.marked for cutout in data.cutouts}.values()
        cutouts = [cutout for marked in images for cutout in cut_out(marked, model.plan)]
    parts = hold_back(cutouts, model.needs.held_back_share, model.seed, model.needs.prefers_strips)
    samples = [cutout.sample for part in parts for cutout in part]
    return with_appearance(model, samples, SILENT)


def run_trials(model: somapoint.Model, file: Path, applies_changes: bool) -> Iterator[Trial]:
    with closing(somapoint.open_image(file)) as original:
        pixels = original.read(original.box)

    def detect_and_check(changed: np.ndarray) -> tuple[somapoint.Cells, bool]:
        image = somapoint.open_image(np.ascontiguousarray(changed), original.pixel_size_um)
        detector = Detector(model, image)
        check = LooksCheck(model.looks, detector.scaled, model.min_confidence, None)
        # Cells in artefacts are kept, so that the warning is tested alone.
        return check.consider(detector.detect_image()[0]), check.warning() is not None

    cells, has_warning = detect_and_check(pixels)
    yield Trial("unchanged", 0, has_warning)
    if not applies_changes or len(cells) < MIN_TRUE_COUNT:
        return
    yield Trial("cells removed", 0, detect_and_check(remove_cells(pixels, cells))[1])
    is_brightfield = isinstance(model.plan.scaling, Brightfield)
    changes = BRIGHTFIELD_CHANGES if is_brightfield else FLUORESCENCE_CHANGES
    for kind, (change, amounts) in (changes | EXTRA_CHANGES).items():
        for amount in amounts:
            found, has_warning = detect_and_check(change(pixels, amount))
            yield Trial(kind, abs(len(found) / len(cells) - 1), has_warning)


def print_rates(title: str, trials: Sequence[Trial]) -> None:
    """Print how many trials have a warning, in rows by kind and by the count's error."""
    rows = defaultdict(list)
    for kind, error, has_warning in trials:
        labels = [kind]
        if kind in BRIGHTFIELD_CHANGES | FLUORESCENCE_CHANGES:
            labels = [f"{kind}, count off by over 10%"] if error > 0.1 else []
            labels += [f"all, count off by over {n}%" for n in (10, 25, 50) if error > n / 100]
            labels += ["all, count within 5%"] if error <= 0.05 else []
        for label in labels:
            rows[label].append(has_warning)
    print(f"{title}: warnings")
    for label, warnings in sorted(rows.items()):
        print(
            f"  {label}: {sum(warnings)} of {len(warnings)} ({np.mean(warnings):.0%})", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds <set>/{train,test}/{images,clicks}")
    default_sets = ["nissl", "monuseg", "cfos", "cfos_mue", "dsb2018"]
    parser.add_argument("--sets", nargs="+", default=default_sets)
    parser.add_argument("--change", choices=["train", "test"], default="test", help="which images")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    arguments = parser.parse_args()
    totals = defaultdict(list)
    for name in arguments.sets:
        data = arguments.data / name
        path = arguments.out / f"{name}-clicks-{arguments.effort}-0.somapoint"
        if not path.exists():
            inputs = (data / "train/images", "--annotations", data / "train/clicks")
            timed(*SOMAPOINT, "train", *inputs, "--effort", arguments.effort, "--out", path)
        model = refit_appearance(somapoint.load_model(path), data / "train")
        for split in dict.fromkeys(("train", arguments.change)):
            files = sorted((data / split / "images").iterdir())
            trials = [t for f in files for t in run_trials(model, f, split == arguments.change)]
            print_rates(f"{name}, {split}", trials)
            totals[split] += trials
    for split, trials in totals.items():
        print_rates(f"all sets, {split}", trials)


if __name__ == "__main__":
    main()
