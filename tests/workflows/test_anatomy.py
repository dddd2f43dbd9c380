"""Which annotations are anatomy or excluded, on the command line, in QuPath and in audits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from shapely import box

import somapoint
import toys
from somapoint import Annotations, Area, InputError, Progress
from somapoint.annotations.corrections import PRESENT_ROW, ImageObjects
from somapoint.annotations.coverage import Coverage
from somapoint.annotations.ledger import LEDGER_ROW
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.annotations.regions import clicked_regions, counting_regions, scored_area
from somapoint.cells.table import points_inside
from somapoint.images.image import Box
from somapoint.workflows.reviewed_counts import count_reviewed

WHOLE = box(0, 0, 512, 512)
CORTEX = Area(box(0, 0, 320, 512), name="Cortex")
#: Smaller than CORTEX and across its border, so as a region it would take cells from it.
BOX = box(160, 0, 416, 256)
CLICK_XY = [(200, 100)]
ROOT = Area(WHOLE, "allen_mouse", "Root")
CA1 = Area(box(0, 0, 256, 256), "Left: CA1", "CA1", atlas_id=382, atlas_parent_id=997)
ATLAS = (ROOT, Area(box(0, 0, 256, 512), "Left: root", "root", atlas_id=997), CA1)


def get_totals(counts):
    return {row.region: (row.count, row.area_px2) for row in counts if row.side == "both"}


def count_in_qupath(centres_xy, annotations):
    """Count as Study table does after Detect on the whole image."""
    cells = np.zeros(len(centres_xy), PRESENT_ROW)
    cells["x"], cells["y"] = centres_xy.T
    cells["run"], cells["index"], cells["radius_px"] = 1, range(len(cells)), toys.RADIUS_PX
    coverage = (Coverage(1, WHOLE, (0, 0), "model", 0.5, {}),)
    objects = ImageObjects(annotations, cells, [""], (), np.empty(0, LEDGER_ROW), coverage)
    (section,) = count_reviewed(somapoint.open_image("a.tif"), objects, None, None, Progress())
    return get_totals(section.counts)


def count_from_file(annotations):
    write_geojson(Path("regions.geojson"), annotations)
    (result,) = somapoint.detect_to_folder(
        "model.somapoint", "a.tif", "out", regions="regions.geojson"
    )
    if result.error:
        raise result.error
    return get_totals(result.counts)


def count_inside(centres_xy, geometry):
    return points_inside(centres_xy, geometry).sum(), geometry.area


@pytest.mark.parametrize(
    ("areas", "clicks_xy"),
    [
        ([Area(BOX, "Training", "Box 1")], []),
        ([Area(BOX, "Unfinished*", "Box 1")], CLICK_XY),
        ([Area(BOX, "Region*")] * 2, CLICK_XY),
        ([Area(BOX)], CLICK_XY),
        ([Area(BOX, is_finished=True)], []),
        ([Area(BOX, "Background")], []),
        ([Area(BOX, "Audit*", "Frame 1")], CLICK_XY),
    ],
)
def test_only_anatomy_is_counted_by_both_interfaces(slide, areas, clicks_xy):
    annotations = Annotations.of(clicks_xy, (CORTEX, *areas))
    expected = {"Cortex": count_inside(slide, CORTEX.geometry)}
    assert count_from_file(annotations) == count_in_qupath(slide, annotations) == expected


def test_drawn_cell_outline_is_not_a_region(slide):
    annotations = Annotations.of([], (CORTEX, Area(BOX, "Neuron", is_outline=True)))
    cell_count, area_px2 = count_inside(slide, CORTEX.geometry)
    assert count_from_file(annotations) == {"Cortex": (cell_count, area_px2)}
    # In QuPath it is one more cell.
    assert count_in_qupath(slide, annotations) == {"Cortex": (cell_count + 1, area_px2)}


def test_unnamed_outline_round_a_clicked_box_is_anatomy(slide):
    annotations = Annotations.of(CLICK_XY, (Area(BOX, "Region*"), Area(box(0, 0, 448, 512))))
    expected = {"Region 1": count_inside(slide, box(0, 0, 448, 512))}
    assert count_from_file(annotations) == count_in_qupath(slide, annotations) == expected


@pytest.mark.parametrize(("class_name", "row_name"), [("Region*", "Region 1"), ("Training",) * 2])
def test_file_without_anatomy_searches_its_training_boxes(slide, class_name, row_name):
    areas = (Area(BOX, class_name), Area(box(100, 100, 200, 200), "Background"))
    assert count_from_file(Annotations.of(CLICK_XY, areas)) == {row_name: count_inside(slide, BOX)}


@pytest.mark.parametrize(
    "exclusion",
    [
        Area(CA1.geometry, "Ignore*"),
        Area(CA1.geometry, "Exclude"),
        replace(CA1, class_name="Exclude"),
    ],
    ids=["Ignore*", "drawn", "duplicated"],
)
def test_excluded_area_is_cut_out_everywhere(slide, exclusion):
    annotations = Annotations.of([], (*ATLAS, exclusion))
    remaining = WHOLE.difference(CA1.geometry)
    expected = {
        "Root": count_inside(slide, remaining),
        "root": count_inside(slide, box(0, 256, 256, 512)),
        "CA1": (0, 0),
    }
    assert count_from_file(annotations) == count_in_qupath(slide, annotations) == expected

    clicks = Annotations.of(slide, (Area(WHOLE, "Region*"), exclusion))
    (training_region,) = clicked_regions(clicks, Box(0, 0, 512, 512))
    assert training_region.geometry.equals(remaining)
    assert scored_area(clicks, None).equals(remaining)

    somapoint.detect_to_folder("model.somapoint", "a.tif", "whole")
    (frames_path,) = somapoint.lay_audit_frames("whole", regions=annotations)
    frames = [frame.geometry for frame in somapoint.read_annotations(frames_path).areas]
    assert frames and shapely.union_all(frames).intersection(CA1.geometry).area < 1


def test_click_of_class_exclude_is_not_a_cell():
    assert Annotations.of(CLICK_XY, class_name="Exclude").is_cell(None).tolist() == [False]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (replace(ROOT, class_name="kim_mouse"), 'several atlases: "allen_mouse" and "kim_mouse"'),
        (replace(CA1, name="Pir", atlas_parent_id=5), 'several atlases: .*"CA1".*"Pir".*ID 382'),
    ],
)
def test_two_atlases_are_refused_by_both_interfaces(slide, other, cause):
    annotations = Annotations.of([], (*ATLAS, other))
    with pytest.raises(InputError, match=rf"regions\.geojson: .*{cause}"):
        count_from_file(annotations)
    with pytest.raises(InputError, match=cause):
        count_in_qupath(slide, annotations)


def test_one_atlas_may_be_imported_twice_and_have_two_sides():
    right = Area(box(256, 0, 512, 512), "Right: root", "root")
    assert len(counting_regions(Annotations.of([], (*ATLAS, *ATLAS, right)))) == 7
