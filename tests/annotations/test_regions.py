import pytest
from shapely import box

from somapoint import Annotations, Area, InputError
from somapoint.annotations.regions import clicked_regions
from somapoint.images.image import Box

IMAGE = Box(0, 0, 100, 100)
CLICKED = Area(box(0, 0, 20, 20), "Region*")


def taught_px2(*areas, clicks=((5, 5),), image=IMAGE):
    return [r.geometry.area for r in clicked_regions(Annotations.of(clicks, areas), image)]


@pytest.mark.parametrize("class_name", ["Region*", "training", None])
def test_area_with_clicks_teaches(class_name):
    assert taught_px2(Area(box(0, 0, 20, 20), class_name)) == [400]


def test_empty_area_teaches_only_as_background():
    assert taught_px2(CLICKED, Area(box(50, 50, 60, 60), "Region*")) == [400]
    assert taught_px2(CLICKED, Area(box(50, 50, 60, 60), "Background")) == [400, 100]


@pytest.mark.parametrize("class_name", ["Left: CA1", "Region*", None])
def test_atlas_region_or_outline_round_a_training_region_does_not_teach(class_name):
    assert taught_px2(Area(box(0, 0, 90, 90), class_name), CLICKED) == [400]


def test_ignored_area_overlap_and_what_is_off_the_image_are_cut_out():
    overlapping, ignored = Area(box(10, -50, 30, 20)), Area(box(0, 10, 5, 20), "Ignore*")
    assert taught_px2(CLICKED, overlapping, ignored, clicks=[(5, 5), (25, 5)]) == [350, 200]


def test_clicks_without_a_region_cover_only_a_small_image():
    assert taught_px2(image=Box(0, 0, 2048, 10)) == [20480]
    with pytest.raises(InputError, match="--regions"):
        taught_px2(image=Box(0, 0, 2049, 10))


def test_clicks_that_miss_every_region_are_refused():
    with pytest.raises(InputError, match="none of its clicks"):
        taught_px2(Area(box(50, 50, 60, 60), "Region*"))
