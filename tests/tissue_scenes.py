"""Synthetic tissue with neuropil or autofluorescence, and a classifier fitted to it."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

import toys
from somapoint.images.image import ArrayImage
from somapoint.progress import SILENT
from somapoint.simulation.artefacts import convert_pixels
from somapoint.tissue.classifier import TissueClassifier
from somapoint.tissue.fitting import fit_tissue_reference
from somapoint.tissue.patch_statistics import PATCH_PX
from somapoint.workflows.train import get_clicked_regions
from somapoint.workflows.training_data import TrainingInput, open_training_data

BRIGHTFIELD, FLUORESCENCE = KINDS = ("brightfield", "fluorescence")
#: The `white` argument of `add_fold`.
WHITE_LEVELS = {BRIGHTFIELD: 240, FLUORESCENCE: None}
STAIN_DENSITY = (1.0, 1.0, 0.25)


def draw_tissue(kind, size_px=512, seed=0, has_cells=True):
    """Return uint8 (height, width, channels) pixels: a blue stain, or nuclei in shot noise."""
    random = np.random.default_rng(seed)
    cells = toys.cover(size_px, toys.scattered(size_px, seed) if has_cells else [])[..., None]
    if kind == FLUORESCENCE:
        return convert_pixels(2.0 * random.poisson(12 + 30 * cells), np.dtype(np.uint8))
    neuropil = cv2.GaussianBlur(random.normal(0, 0.15, cells.shape), (0, 0), 1.5)[..., None]
    light = 240 * np.exp(-(0.18 + neuropil + 1.1 * cells) * STAIN_DENSITY)
    return convert_pixels(random.normal(light, 1.5), np.dtype(np.uint8))


def draw_glass(kind, size_px, level=None, noise=None):
    default_level, default_noise, channels = (240, 2, 3) if kind == BRIGHTFIELD else (3, 1, 1)
    pixels = np.random.default_rng(1).normal(
        default_level if level is None else level,
        default_noise if noise is None else noise,
        (size_px, size_px, channels),
    )
    return convert_pixels(pixels, np.dtype(np.uint8))


def paste_piece(slide, piece, row, column):
    slide = slide.copy()
    slide[row : row + piece.shape[0], column : column + piece.shape[1]] = piece
    return slide


@cache
def fit_plan_and_reference(kind):
    given = TrainingInput(draw_tissue(kind, 384, seed=9), toys.scattered(384, 9))
    with open_training_data(given, SILENT) as data:
        return data.plan, fit_tissue_reference(get_clicked_regions(data))


def create_classifier(kind, pixels, has_reference=True, downsample=1):
    """Return the classifier and the working image's box."""
    plan, reference = fit_plan_and_reference(kind)
    scaled = replace(plan, downsample=downsample).prepare(ArrayImage(pixels))
    return TissueClassifier(
        scaled, reference if has_reference else None, plan.radius_px
    ), scaled.box


def classify_image(kind, pixels, **options):
    classifier, box = create_classifier(kind, pixels, **options)
    return classifier.classify_patches(box)[1]


def bin_coverage(coverage):
    """Return each patch's mean coverage."""
    size = [-(-side // PATCH_PX) for side in coverage.shape[::-1]]
    return cv2.resize(coverage, size, interpolation=cv2.INTER_AREA)
