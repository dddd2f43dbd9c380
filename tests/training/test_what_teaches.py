import numpy as np
import pytest
from scipy.ndimage import minimum_filter
from scipy.spatial import KDTree
from shapely import box

import toys
from somapoint import Annotations, Area, InputError
from somapoint.cells.table import points_inside
from somapoint.labels.growing import synthesise_labels
from somapoint.progress import SILENT
from somapoint.training import augment
from somapoint.training.augment import Crops
from somapoint.training.holding_back import hold_back
from somapoint.workflows.training_data import TrainingInput, open_training_data

CENTRES = toys.scattered(400, seed=0)
PIXELS = toys.fluorescence(400, CENTRES)
REGION = box(40, 40, 240, 240)
CLICKS = CENTRES[points_inside(CENTRES, REGION)]


def prepared(pixels, annotations, **options):
    with open_training_data(TrainingInput(pixels, annotations, **options), SILENT) as data:
        return data.plan, data.cutouts


def cell_pixels_taught_as_background(*areas):
    plan, cutouts = prepared(PIXELS, Annotations.of(CLICKS, areas))
    samples = [cutout.sample for cutout in cutouts]
    synthesise_labels([s for s in samples if len(s.clicks_xy)], plan.stain_weights, 0)
    batch = Crops(samples, plan, 96, np.random.default_rng(0)).draw_batch(100)
    deep_in_a_cell = minimum_filter(batch.pixels[:, 0], (1, 5, 5), mode="constant") > 0.85
    return (deep_in_a_cell & (batch.known & (batch.labels == 0)).numpy()).sum()


def test_neither_cells_outside_a_region_nor_an_empty_region_teach_background(monkeypatch):
    monkeypatch.setattr(augment, "_ARTEFACT_PROBABILITY", 0)
    clicked, elsewhere = Area(REGION, "Region*"), box(250, 0, 400, 400)
    assert cell_pixels_taught_as_background(clicked) == 0
    assert cell_pixels_taught_as_background(clicked, Area(elsewhere, "Region*")) == 0
    assert cell_pixels_taught_as_background(clicked, Area(elsewhere, "Background")) > 100


def test_single_region_is_split_in_space():
    _, cutouts = prepared(PIXELS, CENTRES)
    training, held_back = (part.sample for (part,) in hold_back(cutouts, 0.15, seed=0))
    assert not (training.region[held_back.box.slices] & held_back.region).any()
    assert np.array_equal(held_back.pixels, training.pixels[:, *held_back.box.slices])
    assert len(training.clicks_xy) + len(held_back.clicks_xy) == len(CENTRES)
    assert len(held_back.clicks_xy) / len(CENTRES) == pytest.approx(0.15, abs=0.02)


def test_clicks_in_one_column_of_pixels_do_not_leave_a_strip_empty():
    centres = np.array([(x, y) for x in (30.0, 90, 150, 210) for y in (30.0, 70)])
    _, cutouts = prepared(toys.fluorescence(256, centres), centres)
    counts = [len(part.sample.clicks_xy) for (part,) in hold_back(cutouts, 0.1, seed=0)]
    assert counts == [6, 2]


def test_each_of_many_large_regions_gives_up_a_strip_and_keeps_its_clicks_in_place():
    centres = np.array([(x, y) for x in range(10, 800, 20) for y in range(10, 600, 20)], float)
    corners = [(x, y) for x in range(0, 800, 200) for y in range(0, 600, 200)]
    areas = tuple(Area(box(x, y, x + 200, y + 200)) for x, y in corners)
    _, cutouts = prepared(toys.fluorescence(800, centres), Annotations.of(centres, areas))
    assert len(hold_back(cutouts, 0.15, seed=0)[1]) == 2
    training, held_back = hold_back(cutouts, 0.15, seed=0, prefers_strips=True)
    assert len(training) == len(held_back) == 12
    placed = [(c.sample.clicks_xy + c.sample.box[:2]) * c.downsample for c in training + held_back]
    assert sorted(np.concatenate(placed).tolist()) == sorted(centres.tolist())


def test_of_many_small_regions_some_are_held_back_whole():
    corners = [(x, y) for x in range(0, 400, 100) for y in range(0, 400, 100)]
    areas = tuple(Area(box(x, y, x + 100, y + 100)) for x, y in corners)
    _, cutouts = prepared(PIXELS, Annotations.of(CENTRES, areas))
    training, held_back = hold_back(cutouts, 0.15, seed=0, prefers_strips=True)
    assert (len(training), len(held_back)) == (14, 2)
    assert {*training, *held_back} == set(cutouts)


def test_thinly_clicked_region_is_refused_with_its_place():
    annotations = Annotations.of(CENTRES[::15], (Area(box(0, 0, 400, 390), name="CA1"),))
    with pytest.raises(InputError, match='region "CA1" at x 0 to 400, y 0 to 390'):
        prepared(PIXELS, annotations)


def doubts(clicks_xy):
    with open_training_data(TrainingInput(PIXELS, clicks_xy), SILENT) as data:
        return data.doubts


def test_double_and_stray_clicks_are_reported_with_their_places():
    assert doubts(CENTRES) == []
    steps = np.arange(32, 400, 32)
    corners = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    stray = corners[KDTree(CENTRES).query(corners)[0].argmax()]
    twin = np.round(CENTRES[5] + (1, 0))
    doubled, strays = doubts(np.vstack([CENTRES, twin, stray]))
    assert doubled.startswith("1 double") and f"x {twin[0]:.0f}, y {twin[1]:.0f}" in doubled
    assert strays.startswith("1 click(s) on nothing") and f"x {stray[0]}, y {stray[1]}" in strays


def test_a_half_clicked_region_is_reported():
    (sentence,) = doubts(CENTRES[CENTRES[:, 0] < 200])
    assert "half clicked" in sentence and "x 0 to 400, y 0 to 400" in sentence


@pytest.mark.parametrize("stain", [toys.brightfield, toys.fluorescence])
@pytest.mark.parametrize(("radius_px", "downsample"), [(2.5, 0.5), (7, 1), (24, 4)])
def test_cell_size_and_resolution_are_measured(stain, radius_px, downsample):
    size_px = int(radius_px * 36)
    centres = toys.scattered(size_px, seed=0, spacing_px=4.5 * radius_px)
    plan, _ = prepared(stain(size_px, centres, radius_px), centres)
    assert type(plan.scaling).__name__.lower() == stain.__name__
    assert plan.downsample == downsample
    assert plan.radius_px * downsample == pytest.approx(radius_px, rel=0.2)


def test_images_at_different_pixel_sizes_meet_at_one_working_size():
    fine = toys.fluorescence(800, 2 * CENTRES, 2 * toys.RADIUS_PX)
    _, cutouts = prepared([PIXELS, fine], [CENTRES, 2 * CENTRES], pixel_size_um=[1.0, 0.5])
    samples = [cutout.sample for cutout in cutouts]
    assert samples[0].pixels.shape == samples[1].pixels.shape
    assert samples[0].clicks_xy == pytest.approx(samples[1].clicks_xy)


def test_outline_that_the_user_drew_is_kept_exactly():
    x, y = np.round(CLICKS[3])
    drawn = Area(box(x - 10, y - 4, x + 10, y + 4), is_outline=True)
    plan, (cutout,) = prepared(PIXELS, Annotations.of(CLICKS, (Area(REGION), drawn)))
    sample = cutout.sample
    synthesise_labels([sample], plan.stain_weights, 0)
    label = sample.labels[int(y) - sample.box.top, int(x) - sample.box.left]
    assert (sample.labels == label).sum() == 20 * 8
