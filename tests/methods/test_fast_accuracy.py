"""The one test that trains with a schedule that users get."""

import cv2
import numpy as np

import somapoint
from somapoint.simulation.section import PIXEL_SIZE_UM, SimulatedSection

DOWNSAMPLE, NOISE_STD = 4, 40


def simulate_noisy_section(seed):
    """Return pixels, true labels and true centres."""
    section = SimulatedSection(3072, 2560, seed)
    pixels = cv2.resize(
        section.read(section.box), None, None, 1 / DOWNSAMPLE, 1 / DOWNSAMPLE, cv2.INTER_AREA
    )
    noise = np.random.default_rng(seed).normal(0, NOISE_STD, pixels.shape)
    labels = section.true_labels(section.box)[2::DOWNSAMPLE, 2::DOWNSAMPLE]
    return np.uint8((pixels + noise).clip(0, 255)), labels, section.centres_xy / DOWNSAMPLE


def test_quick_training_from_clicks_outlines_an_unseen_noisy_section(real_quick_schedule):
    options = {"pixel_size_um": DOWNSAMPLE * PIXEL_SIZE_UM}
    pixels, _, centres_xy = simulate_noisy_section(seed=1)
    model = somapoint.train(pixels, centres_xy, effort="quick", **options)
    pixels, labels, centres_xy = simulate_noisy_section(seed=2)
    scores = somapoint.evaluate(somapoint.detect(model, pixels, **options), centres_xy, labels)
    assert scores.det_f1 > 0.98 and scores.rce < 0.02
    # Two seeds reach 0.90. Without label refinement it is 0.82.
    assert scores.pq > 0.885
