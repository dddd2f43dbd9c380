from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import shapely

from somapoint import Annotations, Area, InputError
from somapoint.cells.audited_count import Interval, bias_difference
from somapoint.metrics.stratified import draw_squares, estimate_total
from somapoint.simulation import audits
from somapoint.workflows.audit_plan import Detected, lay_frames

WHOLE = Area(shapely.box(0, 0, 600, 600), name="All")


def plan_over(points_xy, taught=(), count=25):
    cells = Detected("a", (0, 0), points_xy, np.ones(len(points_xy)), None, [], None)
    return lay_frames(cells, WHOLE, taught, count)


@pytest.mark.parametrize(
    ("make_tissue", "audit_count", "max_relative_width"),
    [
        (audits.uniform, 40, 0.5),
        (audits.sparse, 40, 0.25),
        (audits.packed_band, 40, 0.5),
        (partial(audits.packed_band, found_share=0.1), 120, 1),
    ],
    ids=["uniform", "sparse", "band", "nearly undetected band"],
)
def test_interval_covers_the_true_count_and_beats_frames_alone(
    make_tissue, audit_count, max_relative_width
):
    tissues = [make_tissue(np.random.default_rng([seed, 1])) for seed in range(audit_count)]
    results = [audits.audit_of(tissue, seed)[1] for seed, tissue in enumerate(tissues)]
    true_counts = np.array([len(tissue.true_xy) for tissue in tissues])
    estimates, lows, highs = np.transpose([audit.corrected for audit in results])
    assert np.mean((lows <= true_counts) & (true_counts <= highs)) >= 0.95
    assert np.mean(estimates / true_counts) == pytest.approx(1, abs=0.025)
    widths = np.mean(
        [(a.true_count.half_width, a.frames_alone_half_width) for a in results], axis=0
    )
    assert widths[0] < max_relative_width * widths[1]


def test_clicks_on_the_very_detections_give_no_bias_but_some_width():
    # Whole numbers put many cells exactly on a frame's border.
    indices = np.random.default_rng(0).choice(600 * 600, 3000, replace=False)
    points_xy = np.column_stack(np.divmod(indices, 600)).astype(float)
    audit = plan_over(points_xy).score(Annotations.of(points_xy), all_clicked=True)
    assert audit.corrected.low < audit.corrected.value == 3000 < audit.corrected.high


def test_frames_keep_out_of_training_regions():
    points_xy, taught = (
        np.random.default_rng(0).uniform(0, 600, (3000, 2)),
        shapely.box(0, 0, 433, 600),
    )
    plan = plan_over(points_xy, [taught])
    assert all(frame.geometry.intersection(taught).area == 0 for frame in plan.frames)
    assert {frame.geometry.geom_type for frame in plan.frames} == {"Polygon"}
    assert (plan.kept_out, plan.detected) == ((points_xy[:, 0] < 433).sum(), 3000 - plan.kept_out)


def test_a_click_on_a_neighbours_border_does_not_make_a_frame_done():
    points_xy = np.random.default_rng(0).uniform(0, 600, (3000, 2))
    squares = [shapely.box(x, 0, x + 50, 50).wkt for x in (0, 50)]
    plan = replace(plan_over(points_xy), frames_wkt=squares)
    with pytest.raises(InputError, match="in frame 2"):
        plan.score(Annotations.of([(25, 25), (52, 25)]))


def test_a_single_cell_can_be_audited():
    points_xy = np.array([[300.0, 200]])
    audit = plan_over(points_xy).score(Annotations.of(points_xy), all_clicked=True)
    assert audit.corrected.value == 1 < audit.corrected.high


def test_a_rare_density_gets_frames_of_its_own():
    densities = np.concatenate([np.random.default_rng(0).poisson(10, 990), np.arange(60, 160, 10)])
    squares, strata, sizes = draw_squares(densities, 25, np.random.default_rng(0))
    assert len(set(squares)) == 25 and sizes.sum() == 1000
    assert (densities[squares] >= 60).any() and np.bincount(strata).tolist() == [5] * 5


def test_each_stratum_weighs_by_its_size():
    clicked, detected = np.array([5, 7, 30, 30]), np.array([5, 5, 20, 20])
    estimate = estimate_total(clicked, detected, np.array([0, 0, 1, 1]), np.array([100, 4]), 600)
    assert estimate.value == 600 + 100 * 1 + 4 * 10


def test_the_margins_of_a_difference_combine():
    difference = bias_difference(Interval(0.1, 0.07, 0.15), Interval(-0.1, -0.22, -0.06))
    assert difference == pytest.approx((0.2, 0.15, 0.33))
