import numpy as np
import pytest

from somapoint.labels.edges import fit_edges

YS, XS = np.indices((80, 80)) + 0.5
FROM_CENTRE_PX = np.hypot(XS - 40, YS - 40)


def iou(labels, truth):
    return ((labels > 0) & truth).sum() / ((labels > 0) | truth).sum()


def fitted(start, stain):
    return fit_edges(start.astype(np.int32), stain.astype(np.float32), 12)


def test_nucleus_with_only_a_dark_rim_is_outlined_outside_the_rim():
    truth = FROM_CENTRE_PX < 12
    assert iou(fitted(FROM_CENTRE_PX < 9.5, truth & (FROM_CENTRE_PX > 10)), truth) > 0.85


def test_outline_does_not_leak_into_a_dark_process():
    truth = FROM_CENTRE_PX < 12
    process = (abs(YS - 40) < 2) & (XS > 40)
    labels = fitted(truth | (process & (XS < 58)), truth | process)
    assert not labels[:, 56:].any() and iou(labels, truth) > 0.9


def test_thin_slanted_cell_keeps_its_length():
    def ellipse(scale):
        return np.hypot((XS + YS - 80) / 36, (XS - YS) / 8) < scale

    assert iou(fitted(ellipse(0.8), ellipse(1)), ellipse(1)) > 0.85


def test_cell_without_stain_keeps_its_outline():
    start = FROM_CENTRE_PX < 12
    assert iou(fitted(start, np.zeros_like(XS)), start) > 0.95


@pytest.mark.parametrize("cell", [np.s_[0, 0], np.s_[5, 10:30], np.s_[:, :]])
def test_odd_label_survives_with_its_number(cell):
    labels = np.zeros((80, 80), np.int32)
    labels[cell] = 3
    assert fitted(labels, labels > 0).max() == 3
