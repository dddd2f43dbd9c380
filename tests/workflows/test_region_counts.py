import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from shapely import box

import somapoint
import toys
from somapoint import Annotations, Area
from somapoint.annotations.hierarchy import region_trees
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.cells.region_counts import RegionTally

WHOLE = box(0, 0, 512, 512)
GRID = np.indices((512, 512)).reshape(2, -1).T.astype(float)


def abba():
    """As ABBA names and measures them. CTX has one child of the same shape, and that one two."""
    areas = [Area(WHOLE, "Adult Mouse Brain", "Root")]
    for side, left in (("Left", 0), ("Right", 256)):
        for name, own, parent, top, bottom in (
            ("CA1", 382, 695, 0, 100),
            ("CTXpl", 695, 688, 0, 300),
            ("root", 997, None, 0, 512),
            ("CTX", 688, 997, 0, 300),
            ("CA3", 463, 695, 100, 250),
        ):
            shape = box(left, top, left + 256, bottom)
            areas.append(Area(shape, f"{side}: {name}", name, atlas_id=own, atlas_parent_id=parent))
    return areas


def counted(areas, points_xy=GRID):
    """With a cell on every pixel's corner, and so on every border, a count equals an area."""
    rows = []
    for tree in region_trees(areas, WHOLE):
        tally = RegionTally(tree, 1.0)
        tally.add(
            tree.assign(points_xy), np.full(len(points_xy), 100.0), np.zeros(len(points_xy), bool)
        )
        rows += tally.counts()
    return {(row.region_id, row.side): row for row in rows}


def test_an_atlas_nests_by_its_ids_and_every_sum_holds():
    rows = counted(abba())
    assert rows["Root", "both"].count == 512 * 512
    assert [rows[key, "left"].parent_id for key in ("382", "695", "688", "997")] == [
        "695",
        "688",
        "997",
        "Root",
    ]
    assert [rows[key, "right"].own_count for key in ("382", "695", "688")] == [25_600, 12_800, 0]
    for (key, side), row in rows.items():
        children = [r.count for r in rows.values() if (r.parent_id, r.side) == (key, side)]
        assert row.count == row.own_count + sum(children) == row.area_px2
        if side == "left":
            assert row.count + rows[key, "right"].count == rows[key, "both"].count


def test_an_atlas_that_was_imported_twice_is_counted_once():
    once, twice = counted(abba()), counted(abba() + abba())
    assert {key: row.count for key, row in twice.items()} == {
        key: row.count for key, row in once.items()
    }


def test_a_box_across_an_atlas_takes_nothing_from_it():
    alone = counted(abba())
    with_box = counted([*abba(), Area(box(200, 50, 300, 150), name="382")])
    assert with_box.pop(("Other/382", "both")).count == 10_000
    assert with_box == alone


def test_drawn_regions_nest_by_place_and_share_no_cell():
    rows = counted(
        [
            Area(box(0, 0, 200, 200), name="V1"),
            Area(box(0, 0, 204, 50), name="Layer 1"),
            Area(box(300, 0, 500, 200), name="M1"),
            Area(box(300, 0, 500, 40), name="Layer 1"),
            Area(box(150, 150, 250, 250), name="Lesion"),
        ]
    )
    assert {key: row.count for (key, _), row in rows.items()} == {
        "(All regions)": 87_700,
        "V1": 40_000 + 200 - 2500,
        "V1/Layer 1": 10_200,
        "M1": 40_000,
        "M1/Layer 1": 8000,
        "Lesion": 10_000,
    }
    assert all(row.count == row.area_px2 for row in rows.values())


def test_a_drawn_hemisphere_gives_its_side_to_the_regions_in_it():
    halves = [Area(box(0, 0, 256, 512), "Left"), Area(box(256, 0, 512, 512), "right")]
    rows = counted([*halves, Area(box(0, 0, 10, 10), "CA1"), Area(box(300, 0, 320, 10), "CA1")])
    assert [rows["CA1", side].count for side in ("left", "right", "both")] == [100, 200, 300]


def test_sizes_are_pooled_from_their_histograms():
    (tree,) = region_trees([Area(WHOLE, name="All")], WHOLE)
    diameters_px = np.random.default_rng(0).lognormal(3, 0.4, 1001)
    tally = RegionTally(tree, 0.5)
    tally.add(tree.assign(GRID[:1001]), np.pi * diameters_px**2 / 4, np.zeros(1001, bool))
    (row,) = tally.counts()
    expected_um = np.quantile(diameters_px / 2, (0.25, 0.5, 0.75))
    assert (row + row).diameter_quantiles((0.25, 0.5, 0.75)) == pytest.approx(expected_um, rel=0.01)


def test_a_tear_leaves_count_and_area_and_the_cells_table_gives_the_counts(slide, run):
    tear = Area(box(0, 0, 128, 512), "Ignore*")
    write_geojson(Path("atlas.geojson"), Annotations.of([], (*abba(), tear)))
    assert json.loads(Path("atlas.geojson").read_text())["features"][1]["properties"][
        "measurements"
    ] == {"ID": 382, "Parent ID": 695}
    assert (
        run(
            "detect",
            "model.somapoint",
            "a.tif",
            "--regions",
            "atlas.geojson",
            "--out",
            "out",
            "--format",
            "csv",
        )[0]
        == 0
    )
    rows = {(row["region_id"], row["side"]): row for row in toys.table("out/counts.csv")}
    left, right = rows["997", "left"], rows["997", "right"]
    assert int(left["count"]) == ((slide[:, 0] > 128) & (slide[:, 0] < 256)).sum()
    assert int(right["count"]) == (slide[:, 0] > 256).sum()
    assert 2 * float(left["area_mm2"]) == float(right["area_mm2"]) == 0.256 * 0.512
    per_cell = Counter((cell["region_id"], cell["side"]) for cell in toys.table("out/a.csv"))
    sided = {key: int(row["own_count"]) for key, row in rows.items() if key[1] != "both"}
    assert per_cell == +Counter(sided)


def test_with_everything_ignored_each_format_is_written_empty(slide):
    ignored = Annotations.of([], (Area(WHOLE, "Ignore*"),))
    formats = ["geojson", "csv", "parquet", "labels"]
    (result,) = somapoint.detect_to_folder(
        "model.somapoint", "a.tif", "out", regions=ignored, formats=formats
    )
    assert (result.counts[0].count, result.counts[0].density_per_mm2) == (0, None)
    assert len(somapoint.read_detections(result.detections)) == len(toys.table("out/a.csv")) == 0
