from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely

import somapoint
import toys
from somapoint.detection.blocks import plan_blocks
from somapoint.images.image import Box
from somapoint.images.scaling import Brightfield, ScaledArray
from somapoint.labels.sample import Sample
from somapoint.methods.ensemble.candidates import find_candidates
from somapoint.methods.ensemble.features import features_of
from somapoint.methods.ensemble.filter_fitting import fit_filter
from somapoint.methods.ensemble.iou_filter import MIN_IOU, choose
from somapoint.methods.ensemble.stitching import Stitcher
from somapoint.methods.windows import Windows
from somapoint.training.plan import Plan

PLAN = Plan(1, None, 1, toys.RADIUS_PX, 32, Brightfield((0,), 1), (1,))


def poor_at_the_edges(pixels, threads):
    """Says 0.5 everywhere, but up to 0.9 where it lacks context."""
    inside = np.pad(np.ones(np.subtract(pixels.shape[1:], 2), np.uint8), 1)
    error = np.clip(1 - cv2.distanceTransform(inside, cv2.DIST_C, 3) / 8, 0, 1)
    return np.stack([0.5 + 0.4 * error] * 2)


def largest_error_inside(windows):
    pixels = ScaledArray(np.zeros((1, 2700, 2700), np.float32))
    maps = Stitcher(poor_at_the_edges, windows).maps(pixels, pixels.box, 1)
    return np.abs(maps[:, 10:-10, 10:-10] - 0.5).max()


def test_the_weight_map_leaves_no_seam_where_plain_averaging_does():
    class Flat(Windows):
        def weights(self, window):
            return np.ones(window.shape, np.float32)

    assert largest_error_inside(Windows()) < 0.01
    assert largest_error_inside(Flat()) > 0.1


def test_stitching_puts_each_pixel_back_and_predicts_each_window_once():
    values, calls = np.random.default_rng(0).random((2, 2600, 3900), np.float32), []

    def echo(pixels, threads):
        calls.append(pixels.shape)
        return pixels

    pixels, stitcher = ScaledArray(values), Stitcher(echo, Windows())
    for _, padded in plan_blocks(pixels.box, pixels.box, 1000, 200, 1):
        assert np.allclose(stitcher.maps(pixels, padded, 1), pixels.read(padded), atol=1e-3)
    assert len(calls) == 3 * 4
    assert max(calls) == (2, 1344, 1344)


def test_cells_do_not_depend_on_tiles_or_the_selection(small_ensemble):
    settings = small_ensemble.learned.settings | {"windows": {"side_px": 160, "stride_px": 128}}
    model = replace(small_ensemble, learned=replace(small_ensemble.learned, settings=settings))
    centres = toys.scattered(540, seed=2, spacing_px=20)
    pixels = toys.brightfield(540, centres)
    whole, tiled = (somapoint.detect(model, pixels, tile_px=side) for side in (2000, 150))
    assert len(whole) > 0.7 * len(centres)
    assert shapely.equals_exact(*map(toys.in_reading_order, (whole, tiled)), 0.011).all()
    assert np.sort(whole.confidence) == pytest.approx(np.sort(tiled.confidence))
    area = somapoint.Area(shapely.box(250, 250, 330, 330))
    part = somapoint.detect(model, pixels, regions=somapoint.Annotations.of([], (area,)))
    expected = whole.confidence[whole.inside(area.geometry)]
    assert np.sort(part.confidence) == pytest.approx(np.sort(expected))


def with_planted_specks(seed):
    """Maps that are as sure of small specks as of the cells, and the sample that knows better."""
    spots = toys.scattered(400, seed)
    cells, specks = np.delete(spots, np.s_[::4], axis=0), spots[::4]
    body = np.float32(toys.cover(400, cells) + toys.cover(400, specks, 3))
    region, radii_px = np.ones((400, 400), bool), np.full(len(cells), 7.0)
    labels = toys.true_labels(400, cells)
    sample = Sample(body[None], Box(0, 0, 400, 400), cells, region, 7, radii_px, labels, True)
    return np.stack([body, 0 * body]), sample, specks


def test_the_filter_removes_planted_false_candidates():
    maps, sample, _ = with_planted_specks(1)
    iou_filter, rule, scores = fit_filter([maps], [sample], PLAN, seed=0)
    assert scores.det_f1 == 1
    maps, sample, specks = with_planted_specks(2)
    found = find_candidates(maps, PLAN)
    chosen = choose(found, iou_filter.predict(features_of(found, maps[0], 7)), rule)

    def confidence_at(points_xy):
        labels = chosen.labels[*points_xy.astype(int).T[::-1]]
        assert labels.all()
        return chosen.confidence[labels - 1]

    assert confidence_at(specks).max() < MIN_IOU
    assert confidence_at(sample.clicks_xy).min() > 2 * MIN_IOU


def test_a_weak_contact_offers_a_split_that_the_scores_decide():
    body = np.float32(toys.cover(64, [(26, 32), (38, 32)]))
    contact = np.zeros_like(body)
    contact[:, 31:33] = 0.2 * body[:, 31:33]
    found = find_candidates(np.stack([body - contact, contact]), PLAN)
    assert (found.wholes.max(), found.parents.tolist()) == (1, [0, 0])
    assert ((found.parts > 0) == (found.wholes > 0)).all()

    def labels_for(ious, rule):
        return np.unique(choose(found, np.array(ious), rule).labels)[1:].tolist()

    assert labels_for([0.2, 0.8, 0.7], "mean") == [2, 3]
    assert labels_for([0.6, 0.8, 0.1], "mean") == [1]
    assert labels_for([0.6, 0.8, 0.1], "best") == [2, 3]


def test_a_clump_wider_than_any_cell_is_cut_at_its_peaks():
    centres = [(x, 32) for x in range(20, 180, 12)]
    found = find_candidates(np.float32([toys.cover(200, centres, 7.5), np.zeros((200, 200))]), PLAN)
    assert len({found.wholes[y, x] for x, y in centres} - {0}) == len(centres)
