"""Changes to an 8-bit image that leave its top three quarters, or all its cells, as they were.

A colour image is brightfield, and a grey one fluorescence.
"""

from collections.abc import Callable

import cv2
import numpy as np

SLIDE_PX = 3000


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    return np.uint8(np.rint(pixels).clip(0, 255))


def is_brightfield(pixels: np.ndarray) -> bool:
    return pixels.ndim == 3


def create_glass(pixels: np.ndarray, height_px: int, width_px: int) -> np.ndarray:
    shape, level = (height_px, width_px, *pixels.shape[2:]), 240 if is_brightfield(pixels) else 3
    return to_bytes(level + np.random.default_rng(0).standard_normal(shape, np.float32))


def add_stain(pixels: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """An amount of 1 adds a tenth of the range in fluorescence, and a density of 0.5 otherwise."""
    if is_brightfield(pixels):
        return to_bytes(pixels * np.exp(-amounts[..., None] * (0.5, 0.5, 0.2)))
    return to_bytes(pixels + 25.5 * amounts)


def scale_stain(pixels: np.ndarray, factor: float) -> np.ndarray:
    return to_bytes(240 * (pixels / 240) ** factor if is_brightfield(pixels) else factor * pixels)


def add_bright_cells(pixels: np.ndarray) -> np.ndarray:
    """Add 100 cells to the bottom quarter, each 1 to 5 times as strong as a faint real one."""
    random, (height, width) = np.random.default_rng(0), pixels.shape[:2]
    amounts = np.zeros((height, width), np.float32)
    for x, y in random.integers((0, 0.75 * height + 12), (width, height), (100, 2)).tolist():
        cv2.circle(amounts, (x, y), 7, random.uniform(1, 5), cv2.FILLED)
    return add_stain(pixels, cv2.GaussianBlur(amounts, (0, 0), 1))


def add_fold(pixels: np.ndarray) -> np.ndarray:
    """Lay a mirrored copy of the tissue over a band in the bottom quarter."""
    band, folded = np.s_[int(0.8 * len(pixels)) : int(0.95 * len(pixels))], pixels.astype(float)
    mirrored = pixels[band, ::-1]
    folded[band] = (
        folded[band] * mirrored / 240 if is_brightfield(pixels) else folded[band] + mirrored
    )
    return to_bytes(folded)


def add_margin(pixels: np.ndarray, width_px: int) -> np.ndarray:
    return np.hstack([pixels, create_glass(pixels, len(pixels), width_px)])


def move_onto_slide(pixels: np.ndarray, offset_px: int) -> tuple[np.ndarray, int]:
    slide = create_glass(pixels, SLIDE_PX, SLIDE_PX)
    slide[offset_px:, offset_px:][: pixels.shape[0], : pixels.shape[1]] = pixels
    return slide, offset_px


def double_exposure(pixels: np.ndarray) -> np.ndarray:
    """In 8 bits, brightfield would saturate all over."""
    return 2 * np.uint16(pixels) if is_brightfield(pixels) else to_bytes(2.0 * pixels)


#: Each gives the changed image, and how far the tissue has moved along both axes.
PERTURBATIONS: dict[str, Callable[[np.ndarray], tuple[np.ndarray, int]]] = {
    "bright cells elsewhere": lambda p: (add_bright_cells(p), 0),
    "a fold elsewhere": lambda p: (add_fold(p), 0),
    "other tissue beside it": lambda p: (np.hstack([p, scale_stain(p, 1.6)]), 0),
    "a margin of 30%": lambda p: (add_margin(p, int(0.3 * p.shape[1])), 0),
    "on a slide, at 1,024 px": lambda p: move_onto_slide(p, 1024),
    "on a slide, at 1,333 px": lambda p: move_onto_slide(p, 1333),
    "a crop": lambda p: (p[: 3 * len(p) // 4], 0),
    "exposure x 0.5": lambda p: (to_bytes(0.5 * p), 0),
    "exposure x 2": lambda p: (double_exposure(p), 0),
    "16 bits": lambda p: (np.uint16(p) * 257, 0),
}


def remove_cells(pixels: np.ndarray) -> np.ndarray:
    """Return a negative control: the local median, plus the image's own noise in random order."""
    background = cv2.medianBlur(pixels, 61).astype(np.float32)
    noise = (pixels - cv2.medianBlur(pixels, 5).astype(np.float32)).reshape(-1, *pixels.shape[2:])
    return to_bytes(background + np.random.default_rng(0).permutation(noise).reshape(pixels.shape))


def add_artefacts(pixels: np.ndarray) -> np.ndarray:
    """Draw a stroke, two bubbles and 20 dust specks, by other code than that of training."""
    random, size_xy = np.random.default_rng(0), np.array(pixels.shape[1::-1])
    amounts = np.zeros(pixels.shape[:2], np.float32)
    cv2.polylines(amounts, [random.integers(size_xy, size=(3, 2))], False, 1, 40)
    amounts *= 1 + 0.5 * cv2.GaussianBlur(random.standard_normal(amounts.shape), (0, 0), 2)
    for centre_xy in random.integers(size_xy, size=(2, 2)).tolist():
        cv2.circle(amounts, centre_xy, int(random.integers(40, 120)), 1, 5)
    for centre_xy in random.integers(size_xy, size=(20, 2)):
        cv2.fillPoly(amounts, [centre_xy + random.integers(-10, 11, (5, 2))], 1)
    amounts = cv2.GaussianBlur(amounts, (0, 0), 0.8)
    if is_brightfield(pixels):
        return to_bytes(pixels * np.exp(-2 * amounts[..., None]))
    return add_stain(pixels, 4 * amounts)
