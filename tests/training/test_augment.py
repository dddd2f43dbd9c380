import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

import toys
from somapoint.images.image import Box
from somapoint.images.scaling import Brightfield
from somapoint.labels.sample import Sample
from somapoint.training import augment
from somapoint.training.augment import Crops
from somapoint.training.crop_source import OFF_IMAGE, CropSource
from somapoint.training.plan import Plan

PLAN = Plan(2, None, 1, toys.RADIUS_PX, 32, Brightfield((0, 0), 1), (1, 0))


def create_sample(height_px, width_px, seed):
    centres = toys.scattered(min(height_px, width_px), seed)
    labels = toys.true_labels(max(height_px, width_px), centres)[:height_px, :width_px]
    pixels = np.float32([labels > 0, np.random.default_rng(seed).random(labels.shape)])
    box, region = Box(0, 0, width_px, height_px), np.ones(labels.shape, bool)
    return Sample(pixels, box, centres, region, 7, np.full(len(centres), 7.0), labels, True)


SAMPLES = [create_sample(96, 130, seed=0), create_sample(150, 70, seed=1)]


def test_warp_interpolates_each_crop_from_its_own_sample():
    linear_maps = np.array([[[0.8, -0.6], [0.6, 0.8]], [[-1.1, 0], [0, 0.9]]])
    indices, centres_xy = np.array([1, 0]), np.array([[60.33, 40.27], [10.12, 20.73]])
    source = CropSource(SAMPLES, 48, torch.device("cpu"))
    pixels, labels = source.warp(indices, linear_maps, centres_xy)
    for crop, index in enumerate(indices):
        offsets_xy = np.tensordot(np.linalg.inv(linear_maps[crop]), source.grid_xy.numpy(), 1)
        x, y = offsets_xy + centres_xy[crop, :, None, None]
        sample = SAMPLES[index]
        expected = map_coordinates(sample.pixels[1], [y - 0.5, x - 0.5], order=1, mode="nearest")
        assert pixels[crop, 1].numpy() == pytest.approx(expected, abs=1e-3)
        padded = np.pad(sample.labels, 50, constant_values=OFF_IMAGE)
        expected_labels = padded[np.floor(y + 50).astype(int), np.floor(x + 50).astype(int)]
        assert expected_labels.min() == OFF_IMAGE and expected_labels.max() > 0
        assert np.array_equal(labels[crop], expected_labels)


def test_offsets_and_radii_describe_each_warped_cell(monkeypatch):
    monkeypatch.setattr(augment, "_ARTEFACT_PROBABILITY", 0)
    batch = Crops(SAMPLES, PLAN, 64, np.random.default_rng(0)).draw_batch(12)
    positions_xy, cell_count = np.indices((64, 64))[::-1] + 0.5, 0
    for _, labels, _, offsets_xy, radii_px in zip(*(part.numpy() for part in batch), strict=True):
        for label in set(labels.ravel()) - {
            0,
            *labels[[0, -1]].ravel(),
            *labels[:, [0, -1]].ravel(),
        }:
            mask, cell_count = labels == label, cell_count + 1
            targets_xy = (positions_xy + offsets_xy)[:, mask].T
            assert np.abs(targets_xy - positions_xy[:, mask].mean(axis=1)).max() < 0.5
            assert radii_px[mask] == pytest.approx(np.sqrt(mask.sum() / np.pi), rel=0.05)
    assert cell_count > 10


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_seed_gives_the_same_crops_on_the_gpu():
    expected, actual = (
        Crops(SAMPLES, PLAN, 64, np.random.default_rng(0), True, torch.device(name)).draw_batch(50)
        for name in ("cpu", "cuda")
    )
    for expected_part, actual_part in zip(expected, actual, strict=True):
        assert actual_part.cpu().isclose(expected_part, atol=1e-3).float().mean() > 0.9999
