import numpy as np
import pytest
from shapely import box

from somapoint import Annotations, Area, InputError, Progress
from somapoint.annotations.corrections import PRESENT_ROW, ImageObjects
from somapoint.annotations.coverage import Coverage, pack_coverage, unpack_coverage
from somapoint.annotations.ledger import CELL_FIELDS, LEDGER_ROW
from somapoint.images.image import ArrayImage
from somapoint.workflows.reviewed_counts import count_reviewed

IMAGE = ArrayImage(np.zeros((100, 300)), 1.0)
A, B, C = (
    Area(box(x, 0, x + 100, 100), name=name) for x, name in zip((0, 100, 200), "ABC", strict=True)
)


def counted(present=range(10), areas=(A, B, C), runs=((2, 0, 200, "new"),), glia=(), by_hand=()):
    """Run 2 put five cells into A and five into B."""
    ledger = np.zeros(10, LEDGER_ROW)
    ledger["run"], ledger["index"], ledger["radius_px"] = 2, range(10), 4
    ledger["x"], ledger["y"] = 10 + 20 * np.arange(10), 50
    cells = np.zeros(10, PRESENT_ROW)
    for name, _ in CELL_FIELDS:
        cells[name] = ledger[name]
    cells["class"][list(glia)] = cells["reclassified"][list(glia)] = 1
    coverage = [
        Coverage(run, box(left, 0, right, 100), (0, 0), model, 0.5, {"class_names": ["Neuron"]})
        for run, left, right, model in runs
    ]
    marks, stored = Annotations.of([], areas), unpack_coverage(pack_coverage(coverage), "")
    objects = ImageObjects(marks, cells[list(present)], ["Neuron", "Glia"], by_hand, ledger, stored)
    (section,) = count_reviewed(IMAGE, objects, None, None, Progress())
    return section, {count.region: (count.count, count.area_px2) for count in section.counts}


def test_corrections_are_counted_and_an_unsearched_region_has_no_area():
    added = Area(box(150, 5, 158, 13), "Neuron")
    section, counts = counted(present=range(1, 10), glia=[1], by_hand=(added,))
    assert counts == {"All regions": (9, 20_000), "A": (3, 10_000), "B": (6, 10_000), "C": (0, 0)}
    assert (section.manual_edits, section.model_ids, section.min_confidence) == (3, ["new"], 0.5)


def test_a_cleared_region_is_unsearched_not_empty():
    assert counted(present=range(5))[1]["B"] == (0, 0)
    with pytest.raises(InputError, match="has not been searched"):
        counted(present=[])


def test_training_boxes_are_no_regions():
    _, counts = counted(areas=(Area(box(0, 0, 50, 50), "Training", "Box 1"),))
    assert counts == {"Image": (10, 20_000)}


def test_an_earlier_model_counts_unless_its_area_was_reviewed():
    runs = ((3, 200, 300, "old"), (2, 0, 200, "new"))
    assert counted(runs=runs)[0].model_ids == ["old", "new"]
    reviewed = Area(C.geometry, name="C", reviewed_cells=0)
    assert counted(runs=runs, areas=(A, B, reviewed))[0].model_ids == ["new"]
