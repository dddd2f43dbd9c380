"""The tissue reference, from training to the model's file."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import somapoint
import toys
from somapoint.images.image import ArrayImage
from somapoint.simulation.artefacts import add_defocus
from somapoint.tissue.classifier import TissueClassifier
from somapoint.tissue.fitting import fit_tissue_reference
from somapoint.tissue.states import PatchState
from somapoint.workflows import distil
from tissue_scenes import BRIGHTFIELD, FLUORESCENCE, KINDS, draw_tissue, fit_plan_and_reference


def train_model(pixels):
    return somapoint.train(pixels, toys.scattered(384, 9), method="yen-watershed", effort="quick")


def test_reference_holds_the_levels_of_the_clicked_tissue():
    assert fit_plan_and_reference(FLUORESCENCE)[1].background_level == pytest.approx(24, abs=4)
    reference = fit_plan_and_reference(BRIGHTFIELD)[1]
    assert reference.white_level == pytest.approx((215, 215, 234), abs=6)
    assert reference.max_chromaticity[2] < 0.2 < 0.35 < reference.min_chromaticity[0]


def test_no_clicks_give_no_reference():
    assert fit_tissue_reference([]) is None


@pytest.mark.parametrize("kind", KINDS)
def test_trained_model_stores_its_reference(kind, tmp_path):
    train_model(draw_tissue(kind, 384, seed=9)).save(tmp_path / "model.somapoint")
    loaded = somapoint.load_model(tmp_path / "model.somapoint")
    assert loaded.tissue_reference == fit_plan_and_reference(kind)[1]


def test_tissue_as_soft_as_the_training_tissue_is_in_focus():
    model = train_model(add_defocus(draw_tissue(BRIGHTFIELD, 384, seed=9), 3))
    scaled = model.plan.prepare(ArrayImage(add_defocus(draw_tissue(BRIGHTFIELD), 3)))
    classifier = TissueClassifier(scaled, model.tissue_reference, model.plan.radius_px)
    assert np.all(classifier.classify_patches(scaled.box)[1] == PatchState.TISSUE)


def test_distilled_model_keeps_the_reference(monkeypatch):
    pixels = draw_tissue(BRIGHTFIELD, 384, seed=9)
    teacher = train_model(pixels)
    student = dataclasses.replace(teacher, tissue_reference=None)
    monkeypatch.setattr(distil, "fit_model", lambda task: student)
    assert teacher.tissue_reference is not None
    assert distil.distil(teacher, pixels).tissue_reference == teacher.tissue_reference


def test_model_of_format_1_has_no_reference():
    path = Path(__file__).parents[1] / "compatibility/format-1/yen-watershed.somapoint"
    assert somapoint.load_model(path).tissue_reference is None
