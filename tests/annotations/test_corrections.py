from dataclasses import replace

import numpy as np
import pytest
from shapely import Point, box

from somapoint import Annotations, Area, InputError
from somapoint.annotations.corrections import PRESENT_ROW, ImageObjects, plan_merge
from somapoint.annotations.ledger import LEDGER_ROW, pack_ledger, unpack_ledger
from somapoint.annotations.regions import clicked_regions
from somapoint.images.image import Box

#: Six cells in a row; LEFT holds the first three.
XS = [10, 30, 50, 70, 90, 110]
EVERYWHERE, LEFT = Area(box(0, 0, 200, 50)), Area(box(0, 0, 60, 50))


def found_by(run, shift_px=0.0):
    rows = np.zeros(len(XS), LEDGER_ROW)
    rows["run"], rows["index"], rows["radius_px"] = run, range(len(XS)), 5
    rows["x"], rows["y"] = np.array(XS) + shift_px, 20
    return rows


def image(ledger, without=(), areas=(), manual=(), clicks=(), **flagged):
    """The image after a run, with some cells missing and others hidden or reclassified."""
    live = ledger[ledger["deleted"] == 0]
    cells = np.zeros(len(live), PRESENT_ROW)
    for name in set(PRESENT_ROW.names) & set(LEDGER_ROW.names):
        cells[name] = live[name]
    for flag, indices in flagged.items():
        cells[flag][indices] = 1
    cells["class"] = cells["reclassified"]
    marks = Annotations.of(clicks, tuple(areas), "Neuron")
    return ImageObjects(marks, np.delete(cells, without or []), ["Neuron", "Glia"], manual, ledger)


def rerun(objects, searched=EVERYWHERE, run=3):
    plan = plan_merge(objects, found_by(run, shift_px=1.5), [searched])
    return plan.remove.tolist(), plan.add.tolist(), plan.ledger


def test_rerun_replaces_our_cells():
    removed, added, ledger = rerun(image(found_by(2)))
    assert removed == added == [True] * 6
    assert ledger["run"].tolist() == [3] * 6


def test_cells_outside_the_regions_stay_and_are_not_doubled():
    removed, added, _ = rerun(image(found_by(2)), LEFT)
    assert removed == added == [True] * 3 + [False] * 3


def test_deleted_cell_stays_deleted_through_every_later_run():
    _, added, ledger = rerun(image(found_by(2), without=[1]))
    assert added == [True, False, True, True, True, True]
    assert rerun(image(unpack_ledger(pack_ledger(ledger), "a")), run=4)[1] == added


def test_clearing_everything_or_a_whole_region_is_no_correction():
    assert all(rerun(image(found_by(2), without=[0, 1, 2, 3, 4, 5]))[1])
    added = rerun(image(found_by(2), without=[0, 1, 2, 4], areas=[LEFT]))[1]
    assert added == [True, True, True, True, False, True]


def test_clearing_a_region_together_with_its_annotation_is_no_correction():
    ledger = found_by(2)
    ledger["region"][:3] = 1
    assert all(rerun(image(ledger, without=[0, 1, 2]))[1])


def test_cell_hidden_by_the_slider_is_not_a_deleted_one():
    removed, added, _ = rerun(image(found_by(2), hidden=[2]))
    assert all(removed) and all(added)


def test_reclassified_cell_and_cell_made_by_hand_stay():
    by_hand = (Area(box(62, 12, 98, 28)),)
    removed, added, _ = rerun(image(found_by(2), without=[3, 4], manual=by_hand, reclassified=[0]))
    assert removed == [False, True, True, True]
    assert added == [False, True, True, False, False, True]


def test_reviewed_region_is_left_alone_until_it_is_cleared():
    reviewed = [replace(LEFT, reviewed_cells=3)]
    removed, added, _ = rerun(image(found_by(2), areas=reviewed))
    assert removed == added == [False] * 3 + [True] * 3
    cleared = image(found_by(2), without=[0, 1, 2], areas=reviewed)
    assert all(rerun(cleared)[1])
    assert clicked_regions(cleared.teaching(), Box(0, 0, 200, 50)) == []


def test_other_planes_are_left_alone():
    ledger = found_by(2)
    ledger["z"] = 1
    removed, added, _ = rerun(image(ledger))
    assert not any(removed) and all(added)


def test_merging_one_run_twice_does_not_double_it():
    plan = plan_merge(image(found_by(2)), found_by(2), [LEFT])
    assert plan.remove.all() and plan.add.all() and len(plan.ledger) == 6


def test_reviewed_region_teaches_its_corrected_cells_once_each():
    redrawn = Area(Point(30, 40).buffer(5), "Neuron", is_outline=True)
    atlas_region = replace(LEFT, class_name="Left: CA1", reviewed_cells=3)
    objects = image(found_by(2), [1], [atlas_region], (redrawn,), [(12, 21)], reclassified=[2])
    taught = objects.teaching()
    assert taught.points_xy.round().tolist() == [[10, 20], [50, 20], [30, 40]]
    assert taught.classes.tolist() == ["Neuron", "Glia", "Neuron"]
    assert redrawn in taught.areas
    assert [r.class_name for r in clicked_regions(taught, Box(0, 0, 200, 50))] == ["Left: CA1"]


def test_box_teaches_only_once_finished():
    unfinished = replace(LEFT, class_name="Unfinished*")
    for area, expected in ((unfinished, []), (replace(unfinished, is_finished=True), [3000])):
        marks = Annotations.of([(10, 20)], (area, EVERYWHERE))
        assert [r.geometry.area for r in clicked_regions(marks, Box(0, 0, 200, 50))] == expected


def test_newer_ledger_is_refused_rather_than_ignored():
    with pytest.raises(InputError, match="Upgrade somapoint"):
        unpack_ledger(b"somapoint ledger 2\n", "a")
