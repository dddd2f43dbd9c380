"""Models move between QuPath and the command line, whose channel names may differ."""

import numpy as np
import pytest
import shapely

import somapoint
import toys
from serving import create_feature, decode_batch, get_result, image_spec, run_job, upload_file

CENTERS_XY = toys.scattered(200, seed=4)
STAINS = {
    "DAPI": toys.fluorescence(200, toys.scattered(200, seed=8)[:12]),
    "NeuN": toys.fluorescence(200, CENTERS_XY),
}


def stack_stains(stains):
    return np.dstack([STAINS[stain] for stain in stains])


def save_stains(path, stains):
    toys.save_tiff(path, *(STAINS[stain] for stain in stains), names=list(stains))
    return path


@pytest.mark.parametrize(
    ("qupath_names", "file_stains"),
    [(("Channel 1", "Channel 2"), ("DAPI", "NeuN")), (("DAPI", "NeuN"), ("NeuN", "DAPI"))],
)
def test_model_from_qupath_works_on_the_file(client, tmp_path, qupath_names, file_stains):
    pixels = stack_stains(STAINS)
    objects = {"name": "a", "features": [create_feature(shapely.MultiPoint(CENTERS_XY))]}
    image = image_spec(pixels, "stains", qupath_names, pixel_size_um=1)
    images = [{"image": image, "objects": objects}]
    file_id = get_result(client, pixels, kind="train", method="yen-watershed", images=images)[
        "file"
    ]
    (tmp_path / "m.somapoint").write_bytes(client.get(f"/files/{file_id}").content)
    path = save_stains(tmp_path / "a.ome.tif", file_stains)
    assert len(somapoint.detect(tmp_path / "m.somapoint", path)) == len(CENTERS_XY)


def test_model_from_the_file_works_in_qupath(client, tmp_path):
    path = save_stains(tmp_path / "a.ome.tif", STAINS)
    model = upload_file(
        client, somapoint.train(path, CENTERS_XY, method="yen-watershed").to_bytes()
    )

    def detect_cells(stains, qupath_names):
        pixels = stack_stains(stains)
        image = image_spec(pixels, "-".join(qupath_names), qupath_names, pixel_size_um=1)
        return run_job(client, pixels, kind="detect", model=model, image=image)

    for stains, names in [(STAINS, ("Channel 1", "Channel 2")), (("NeuN", "DAPI"),) * 2]:
        status = detect_cells(stains, names)
        _, columns, polygons = decode_batch(client.get(f"/jobs/{status['id']}/cells/0").content)
        cells = polygons[columns["Confidence"] >= status["result"]["min_confidence"]]
        assert len(cells) == len(CENTERS_XY)
        assert shapely.contains_xy(shapely.union_all(cells), CENTERS_XY).all()
    assert "was trained on DAPI, NeuN" in detect_cells(STAINS, ("GFP", "cFos"))["error"]
