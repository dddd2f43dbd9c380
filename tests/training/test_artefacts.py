"""Simulated artefacts are labelled background, and never resemble the clicked cells."""

import numpy as np
import pytest

import toys
from somapoint.images.image import Box
from somapoint.images.scaling import Brightfield, Fluorescence
from somapoint.labels.sample import Sample
from somapoint.training import augment
from somapoint.training.artefacts import ArtefactGenerator
from somapoint.training.plan import Plan

CENTRES = toys.scattered(256, seed=0)
LABELS = toys.true_labels(256, CENTRES)
BRIGHTFIELD = Plan(3, None, 1, toys.RADIUS_PX, 32, Brightfield((0, 0, 0), 1), (1, 0, 0))
FLUORESCENCE = Plan(3, None, 1, toys.RADIUS_PX, 32, Fluorescence(*[(1, 1, 1)] * 3), (1, 0, 0))


def create_sample(colour):
    pixels, radii_px = np.float32(np.multiply.outer(colour, LABELS > 0)), np.full(len(CENTRES), 7.0)
    return Sample(pixels, Box(0, 0, 256, 256), CENTRES, LABELS >= 0, 7, radii_px, LABELS, True)


def get_faintest_dust(colour):
    generator = ArtefactGenerator(
        [create_sample(colour)], BRIGHTFIELD, 64, np.random.default_rng(0)
    )
    return generator._dust_colours.max(axis=1).min()


def test_dust_is_far_darker_than_a_black_chromogen():
    assert get_faintest_dust((1, 0.7, 0.3)) < 1.2
    assert get_faintest_dust((1, 1, 1)) > 1.9


@pytest.mark.parametrize("plan", [BRIGHTFIELD, FLUORESCENCE])
def test_pixels_outside_the_mask_are_hardly_changed(plan):
    generator = ArtefactGenerator(
        [create_sample((1, 0.7, 0.3))], plan, 64, np.random.default_rng(0)
    )
    artefacts = [generator.draw_artefact() for _ in range(100)]
    assert np.mean([artefact.mask.any() for artefact in artefacts]) > 0.9
    changes = [np.abs(a.offset).max(axis=0) + 1 - a.transmission for a in artefacts]
    assert np.concatenate([c[a.mask] for c, a in zip(changes, artefacts, strict=True)]).mean() > 0.5
    assert (
        np.concatenate([c[~a.mask] for c, a in zip(changes, artefacts, strict=True)]).mean() < 0.05
    )


def test_only_the_covered_part_of_a_cell_becomes_background(monkeypatch):
    def draw_batch(probability):
        monkeypatch.setattr(augment, "_ARTEFACT_PROBABILITY", probability)
        samples = [create_sample((1, 0.7, 0.3))]
        return augment.Crops(samples, BRIGHTFIELD, 64, np.random.default_rng(0)).draw_batch(50)

    clean, covered = draw_batch(0), draw_batch(1)
    was_cell = clean.labels > 0
    assert clean.known.all() and (covered.labels[~was_cell] == 0).all()
    assert covered.known.all() and 0.2 < (covered.labels == 0)[was_cell].float().mean() < 0.6


def test_noise_is_measured_in_each_channel_whatever_the_cells():
    noise = np.random.default_rng(0).normal(size=(2, 256, 256)) * [[[0.05]], [[0.4]]]
    stds = augment.estimate_noise_std(noise + toys.cover(256, CENTRES))
    assert stds == pytest.approx((0.05, 0.4), rel=0.15)
