import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

import somapoint
import toys
from somapoint.detection.tiled import Detector
from somapoint.images.image import Box
from somapoint.images.scaling import ScaledArray
from somapoint.labels.sample import Sample
from somapoint.training.cell_traits import MAX_CELL_COUNT, Trait, sample_traits
from somapoint.training.looks import Looks, LooksCheck
from somapoint.training.tile_sampling import MAX_TILE_COUNT, sample_points_by_tile

CENTRES = toys.scattered(320, seed=5, spacing_px=40)
PIXELS = toys.brightfield(320, CENTRES)
LARGE_CELLS = toys.brightfield(320, CENTRES, radius_px=13)
BLANK = toys.brightfield(320, [])


def collect_warnings(model, pixels, **options):
    notes, progress = [], somapoint.Progress()
    progress.note = notes.append
    somapoint.detect(model, pixels, progress=progress, **options)
    return " ".join(notes)


def check_cells(model, pixels, centres_xy, area=None):
    """Return the warning for an image in which only `centres_xy` were detected."""
    scaled = Detector(model, somapoint.open_image(pixels)).scaled
    check = LooksCheck(model.looks, scaled, 0.5, area)
    check.consider(toys.boxes(*[(x - 1, y - 1, x + 1, y + 1) for x, y in centres_xy]))
    return check.warning()


def defocus(pixels, sigma_px):
    """Blur the cells and keep the noise."""
    signal = cv2.GaussianBlur(np.float32(pixels) - BLANK, (0, 0), sigma_px)
    return np.uint8(np.rint(BLANK + signal))


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (LARGE_CELLS, "are larger"),
        (toys.brightfield(320, CENTRES, radius_px=4.5), "are smaller"),
        (np.ascontiguousarray(PIXELS[..., ::-1]), "another colour"),
        (defocus(PIXELS, 2), "are less sharp"),
        (np.uint8(0.6 * BLANK + 0.4 * PIXELS), "are fainter"),
        (np.uint8(np.clip(PIXELS + 5.0 * (BLANK - BLANK.mean((0, 1)))[::-1], 0, 255)), "noisier"),
    ],
)
def test_the_warning_names_the_difference(yen_model, pixels, expected):
    assert expected in check_cells(yen_model, pixels, CENTRES)


def test_similar_cells_at_any_density_give_no_warning(yen_model):
    for centres in (toys.scattered(320, seed=0), CENTRES, CENTRES[::5], CENTRES[:1]):
        assert collect_warnings(yen_model, toys.brightfield(320, centres)) == ""
    assert collect_warnings(yen_model, BLANK) == "array: no tissue was found."


def test_the_fraction_of_cells_with_a_second_marker_gives_no_warning():
    def create_image(positive_xy):
        return np.dstack([toys.fluorescence(320, CENTRES), toys.fluorescence(320, positive_xy)])

    model = somapoint.train(create_image(CENTRES[::2]), CENTRES, method="yen-watershed")
    for positive_xy in (CENTRES[::8], CENTRES):
        assert check_cells(model, create_image(positive_xy), CENTRES) is None


def test_undetected_objects_give_a_warning_only_inside_the_searched_area(yen_model):
    pixels = toys.brightfield(320, CENTRES[CENTRES[:, 0] < 160])
    assert "undetected round objects" in check_cells(yen_model, pixels, [])
    assert check_cells(yen_model, pixels, [], shapely.box(180, 0, 320, 320)) is None


def test_detection_warns_if_it_finds_none_of_the_objects(yen_model):
    model = yen_model.with_min_confidence(1.1)
    assert "0 cell(s) but more undetected round objects" in collect_warnings(model, PIXELS)


def test_a_negative_control_with_edges_and_a_few_specks_gives_no_warning(yen_model):
    specks_xy = CENTRES[::5]
    pixels = toys.brightfield(320, specks_xy, radius_px=3)
    pixels[:, 157:163], pixels[:10] = (120, 70, 45), 255
    assert check_cells(yen_model, pixels, specks_xy) is None


def test_the_warning_does_not_depend_on_the_tile_size(yen_model):
    warnings = {collect_warnings(yen_model, LARGE_CELLS, tile_px=size) for size in (None, 64, 100)}
    assert len(warnings) == 1 and "are larger" in warnings.pop()


def test_sampling_is_bounded_and_ignores_the_order_of_the_cells():
    points_xy = np.random.default_rng(0).uniform(0, 20_000, (50_000, 2))
    forward, backward = (
        sample_points_by_tile(points, MAX_CELL_COUNT) for points in (points_xy, points_xy[::-1])
    )
    assert len(forward) == MAX_TILE_COUNT and sum(map(len, forward)) == MAX_CELL_COUNT
    assert np.array_equal(np.concatenate(forward), np.concatenate(backward))


def test_traits_measure_radius_contrast_and_colour():
    planes = np.float32(np.multiply.outer([1.5, 0.5], toys.cover(320, CENTRES, radius_px=9)))
    traits = np.median(sample_traits(ScaledArray(planes), CENTRES, 7), axis=0)
    assert np.exp(traits[[Trait.RADIUS, Trait.CONTRAST]]) == pytest.approx([9, 1], rel=0.03)
    assert traits[Trait.COLOR :] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(("radii_px", "expected"), [((7, 7, 7), True), ((4, 5.5, 7), False)])
def test_limits_are_wider_if_the_training_regions_differ(radii_px, expected):
    def create_sample(radius_px):
        planes = np.float32(toys.cover(320, CENTRES, radius_px)[None])
        region, labels = np.ones((320, 320), bool), np.zeros((320, 320), np.int32)
        radii_px = np.full(len(CENTRES), radius_px)
        return Sample(planes, Box(0, 0, 320, 320), CENTRES, region, 7, radii_px, labels)

    looks = Looks.of(list(map(create_sample, radii_px)))
    traits = sample_traits(ScaledArray(create_sample(7).pixels), CENTRES, 7)
    traits[:, Trait.SCALE] += 0.1
    assert bool(looks.describe_differences(traits, False, True)) == expected


def test_a_format_1_model_is_checked_against_its_stored_ranges(brightfield_model):
    assert not brightfield_model.looks.means
    assert collect_warnings(brightfield_model, PIXELS) == ""
    assert "are larger" in check_cells(brightfield_model, LARGE_CELLS, CENTRES)


def test_a_model_without_a_stored_appearance_gives_no_warning(yen_model):
    assert collect_warnings(replace(yen_model, looks=None), LARGE_CELLS) == ""


def test_the_check_imports_no_scipy():
    code = "import sys, somapoint.training.looks; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_warning_stays_with_the_counts(yen_model, tmp_path):
    Image.fromarray(LARGE_CELLS).save(tmp_path / "a.png")
    yen_model.save(tmp_path / "m.somapoint")
    assert somapoint.load_model(tmp_path / "m.somapoint").looks.means == yen_model.looks.means
    somapoint.detect_to_folder(tmp_path / "m.somapoint", tmp_path / "a.png", tmp_path / "out")
    assert "are larger" in toys.table(tmp_path / "out/counts.csv")[0]["warning"]
    assert "are larger" in somapoint.report(tmp_path / "out")[0].read_text()
