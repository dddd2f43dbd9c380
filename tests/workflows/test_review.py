import numpy as np
import pytest
import shapely

import toys
from somapoint import Annotations, Area, InputError, open_image
from somapoint.progress import SILENT
from somapoint.workflows.review import outline_at
from somapoint.workflows.suggest import varied_boxes


@pytest.mark.parametrize("contrast", [1, 0.2])
def test_click_gets_the_cells_outline_even_if_it_is_too_faint_for_the_model(
    brightfield_model, contrast
):
    plain, stained = (toys.brightfield(128, centres) for centres in ([], [(60, 70)]))
    image = open_image(np.uint8(contrast * stained + (1 - contrast) * plain))
    (outline,) = outline_at(brightfield_model, image, np.array([62.0, 69]), []).polygons
    disk = shapely.Point(60, 70).buffer(toys.RADIUS_PX)
    assert outline.intersection(disk).area / outline.union(disk).area > 0.7


def test_new_outline_keeps_out_of_its_neighbours(brightfield_model):
    image, neighbour = open_image(toys.brightfield(128, [(60, 70)])), shapely.box(64, 60, 80, 80)
    (outline,) = outline_at(brightfield_model, image, np.array([58.0, 70]), [neighbour]).polygons
    assert outline.area > 80 and outline.intersection(neighbour).area == 0
    with pytest.raises(InputError, match="a cell here already"):
        outline_at(brightfield_model, image, np.array([66.0, 70]), [neighbour])


def test_boxes_lie_on_free_tissue_of_every_kind():
    sparse, dense = (toys.brightfield(1024, toys.scattered(1024, 0, px)) for px in (60, 20))
    image = open_image(np.hstack([toys.brightfield(1024, []), sparse, dense]))
    ignored = Area(shapely.box(0, 0, 3072, 256), "Ignore*")
    (boxes,) = varied_boxes([(image, Annotations.of([], (ignored,)))], 6, SILENT)
    assert len(set(boxes)) == 6
    assert {box.left // 1024 for box in boxes} == {1, 2}
    assert min(box.top for box in boxes) >= 256
