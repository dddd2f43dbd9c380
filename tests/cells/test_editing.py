import numpy as np
import pytest
from shapely import box

from somapoint import InputError
from somapoint.cells.editing import merge_cells, split_cell


def test_split_gives_each_click_its_nearest_part():
    parts = split_cell(box(0, 0, 30, 10), np.array([[2, 5], [18, 5]]))
    assert sorted(parts.areas_px2) == [100, 200]


@pytest.mark.parametrize("clicks", [[], [[2, 5]], [[2, 5], [2, 5]], [[2, 5], [50, 5]]])
def test_split_needs_two_clicks_in_the_cell(clicks):
    with pytest.raises(InputError, match="two or more clicks"):
        split_cell(box(0, 0, 30, 10), np.array(clicks))


def test_merge_bridges_a_gap_but_not_a_gulf():
    (area_px2,) = merge_cells([box(0, 0, 10, 10), box(11, 0, 21, 10)]).areas_px2
    assert area_px2 == pytest.approx(210, abs=2)
    with pytest.raises(InputError, match="too far apart"):
        merge_cells([box(0, 0, 10, 10), box(90, 0, 100, 10)])
