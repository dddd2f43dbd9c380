import numpy as np
import pytest
import tifffile
import zarr

from czi_files import Tile, write_czi
from somapoint import open_image, read_annotations
from somapoint.annotations.clicked_image import ClickedImage

PIXELS = np.ones((8, 8), np.uint8)


def write_image(directory, name, width_um, height_um):
    path = directory / name
    if name == "a.czi":
        write_czi(path, [Tile(PIXELS[..., None])], pixel_size_xy_um=(width_um, height_um))
    elif name == "a.ome.tif":
        sizes = {"PhysicalSizeY": height_um * 1000, "PhysicalSizeYUnit": "nm"}
        tifffile.imwrite(path, PIXELS, metadata={"PhysicalSizeX": width_um, **sizes})
    elif name == "a.tif":
        resolution = (1 / width_um, 1 / height_um)
        tifffile.imwrite(path, PIXELS, imagej=True, resolution=resolution, metadata={"unit": "um"})
    else:
        group = zarr.create_group(path, zarr_format=2)
        group.create_array("0", data=PIXELS)
        scale = [{"type": "scale", "scale": [height_um, width_um]}]
        axes = [{"name": axis, "unit": "micrometer"} for axis in "yx"]
        datasets = [{"path": "0", "coordinateTransformations": scale}]
        group.attrs["multiscales"] = [{"axes": axes, "datasets": datasets}]
    return path


@pytest.mark.parametrize("name", ["a.czi", "a.ome.tif", "a.tif", "a.zarr"])
@pytest.mark.parametrize(("height_um", "expected_um"), [(0.5, 0.5), (0.51, 0.505), (2, 1)])
def test_pixel_size_is_the_mean_of_the_sides_unless_areas_would_be_wrong(
    tmp_path, name, height_um, expected_um
):
    image = open_image(write_image(tmp_path, name, 0.5, height_um))
    assert image.pixel_size_um == pytest.approx(expected_um, rel=1e-7)


def test_pixel_without_a_height_is_square(tmp_path):
    assert open_image(write_image(tmp_path, "a.czi", 0.5, 0)).pixel_size_um == 0.5


@pytest.mark.parametrize(("override_um", "expected_xy"), [(None, [4, 1]), (1, [2, 2])])
def test_clicks_in_micrometres_are_converted_per_axis(tmp_path, override_um, expected_xy):
    image = ClickedImage.of(write_image(tmp_path, "a.czi", 0.5, 2), override_um)
    (tmp_path / "a.csv").write_text("x µm,y µm\n2,2\n", "utf-8")
    assert read_annotations(tmp_path / "a.csv", image).points_xy.tolist() == [expected_xy]
