"""The review state in a format-1 QuPath project, as that release's Groovy sends it."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile

import toys
from serving import decode_batch, decode_table, get_result, run_job, upload_file
from somapoint.annotations.corrections import PRESENT_ROW

FIXTURE = Path(__file__).parents[1] / "compatibility" / "format-1" / "qupath"
REQUEST = json.loads((FIXTURE / "sent" / "count.json").read_bytes())
IMAGE, OBJECTS = REQUEST["image"], REQUEST["objects"]
PIXELS = np.moveaxis(tifffile.imread(FIXTURE / "section.tif"), 0, -1)


@pytest.fixture
def model_id(client):
    (model_path,) = (FIXTURE / "project" / "somapoint" / "models").glob("*.somapoint")
    return upload_file(client, model_path.read_bytes())


def test_study_tables_have_the_released_values(client, model_id):
    positivity = {"positive": "Channel 2", "positive_above": 900}
    counted = get_result(client, PIXELS, kind="count", model=model_id, **REQUEST, **positivity)
    entry = {"id": "1", "name": "section.tif", "metadata": {"Animal": "m1", "Group": "control"}}
    request = {"entries": [entry | counted], "model": model_id}
    files = client.post("/study", json=request).raise_for_status().json()["files"]
    for name in ("counts.csv", "study.csv"):
        expected = [row for row in toys.table(FIXTURE / "received" / name) if row["region"]]
        rows = [
            {column: row[column] for column in expected[0]} for row in decode_table(files[name])
        ]
        assert rows == expected
    assert "78 (67 to 89)" in base64.b64decode(files["report.html"]).decode()


def test_audit_has_the_released_result(client):
    result = get_result(client, PIXELS, kind="audit", image=IMAGE, objects=OBJECTS)
    assert result["text"] + "\n" == (FIXTURE / "received" / "audit.txt").read_text("utf-8")


def test_training_data_are_the_released_clicks_and_regions(client):
    expected = json.loads((FIXTURE / "received" / "annotations.geojson").read_bytes())
    assert client.post("/annotations", json=OBJECTS).json() == expected
    assert client.post("/survey", json=[OBJECTS]).json()["teaching"] == {"Neuron": 38}


def test_new_run_keeps_every_correction(client, model_id):
    status = run_job(client, PIXELS, kind="detect", model=model_id, image=IMAGE)
    plan = client.post(f"/jobs/{status['id']}/merge", json=OBJECTS).json()
    # The released menu fails on any further key.
    assert plan.keys() == {"remove", "add", "ledger", "coverage"}
    added, removed = (np.frombuffer(base64.b64decode(plan[key]), bool) for key in ("add", "remove"))
    polygons = decode_batch(client.get(f"/jobs/{status['id']}/cells/0").content)[2]
    centers_xy = toys.scattered(384, seed=2)
    # Deleted, added by hand, reclassified, split and reshaped.
    corrected_xy = centers_xy[centers_xy[:, 0] > 192][:5]
    reviewed_region = shapely.box(0, 224, 128, 320)
    kept_xy = [*corrected_xy, *centers_xy[shapely.contains_xy(reviewed_region, centers_xy)]]
    assert len(polygons) == len(centers_xy)
    assert (~added).tolist() == shapely.intersects(polygons, shapely.MultiPoint(kept_xy)).tolist()
    cells = np.frombuffer(base64.b64decode(OBJECTS["cells"]), PRESENT_ROW)
    in_review = shapely.contains_xy(reviewed_region, cells["x"], cells["y"])
    assert (cells["hidden"].sum(), cells["reclassified"].sum()) == (13, 1)
    assert (~removed).tolist() == (in_review | (cells["reclassified"] > 0)).tolist()
