import numpy as np
import pytest

import somapoint
from somapoint.images.image import Box
from somapoint.labels.three_class import CONTACT, three_class_mask
from somapoint.simulation.section import SimulatedSection


@pytest.fixture(scope="module")
def section():
    return SimulatedSection(seed=2)


def test_somata_span_6_to_40_um(section):
    diameters_um = 2 * section.somata["radius"]
    assert 6 <= diameters_um.min() < 7 and 35 < diameters_um.max() <= 40


def test_hippocampus_is_packed(section):
    labels = section.true_labels(Box.around(section.areas[2].geometry.bounds))
    touching = np.unique(labels[(three_class_mask(labels, 2) == CONTACT) & (labels > 0)])
    assert (labels > 0).mean() >= 0.6
    assert len(touching) / len(np.unique(labels[labels > 0])) >= 0.9


def test_each_centre_lies_in_its_own_soma(section):
    columns, rows = section.centres_xy.astype(int).T
    assert section.true_labels(section.box)[rows, columns].tolist() == list(range(1, len(rows) + 1))


def test_pixels_do_not_depend_on_the_tile(section):
    outer, inner = Box(900, 4000, 1400, 4400), Box(1011, 4100, 1200, 4333)
    assert np.array_equal(section.read(outer)[inner.within(outer).slices], section.read(inner))


def test_demo_says_that_it_is_simulated_and_writes_its_files(run, tmp_path):
    status, printed, _ = run("demo", "--out", tmp_path)
    assert status == 0 and "simulated" in printed
    assert somapoint.open_image(tmp_path / "simulated_neun.tif").pixel_size_um == pytest.approx(
        0.22
    )
    found = somapoint.read_detections(tmp_path / "simulated_neun.geojson")
    assert len(found) == pytest.approx(len(SimulatedSection().somata), rel=0.1)
    assert "hippocampus" in (tmp_path / "counts.csv").read_text("utf-8")
    assert (tmp_path / "simulated_neun.overlay.png").stat().st_size > 100_000
