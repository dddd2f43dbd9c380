"""The routes that answer without a job."""

import pytest
import shapely

from serving import create_feature, decode_batch, describe_cells, upload_file
from somapoint.annotations.model import FINISHED, REVIEWED

BOX = create_feature(shapely.box(0, 0, 100, 100), "Unfinished*", id="box")
FRAME = create_feature(shapely.box(40, 40, 120, 120), "Audit*", id="frame")
CLICKS = create_feature(shapely.MultiPoint([(60, 60), (70, 90)]))


def request_finish(client, annotations, view_center_xy=(80, 80), **fields):
    request = {"name": "a", "annotations": annotations, "view_center_xy": view_center_xy}
    return client.post("/finish", json=request | fields).json()


def request_edit(client, action, polygons, **fields):
    cells = [create_feature(polygon, object_type="detection") for polygon in polygons]
    response = client.post("/edits", json={"action": action, "cells": cells} | fields)
    return decode_batch(response.raise_for_status().content)[1:]


def test_survey_counts_only_clicks_in_finished_regions(client):
    features = [
        BOX,
        create_feature(shapely.box(200, 0, 300, 100), "Training", {FINISHED: 1}),
        create_feature(shapely.MultiPoint([(10, 10), (210, 10), (220, 20)]), "Neuron"),
        create_feature(shapely.MultiPoint([(230, 30)]), "Glia"),
    ]
    survey = client.post("/survey", json=[{"name": "a", "features": features}] * 2).json()
    assert survey["teaching"] == {"Neuron": 4, "Glia": 2}
    assert "8 clicks so far, 6 of them" in survey["advice"] and "2 box(es)" in survey["advice"]


def test_annotations_have_a_click_on_each_visible_cell_of_a_reviewed_region(client):
    reviewed = create_feature(shapely.box(0, 0, 100, 100), "CA1", {REVIEWED: 2})
    centers_xy = [(20, 30), (60, 70), (80, 20), (150, 50)]
    objects = describe_cells(centers_xy, [reviewed], hidden=[0, 0, 1, 0])
    region, clicks = client.post("/annotations", json=objects).json()["features"]
    assert region["properties"]["measurements"] == {REVIEWED: 2}
    assert clicks["geometry"]["coordinates"] == [[20, 30], [60, 70]]
    assert clicks["properties"]["classification"] == "Neuron"


def test_edits_split_merge_and_accept(client):
    cell = shapely.box(0, 0, 20, 10)
    _, halves = request_edit(client, "split", [cell], clicks_xy=[(5, 5), (15, 5)])
    assert shapely.area(halves) == pytest.approx([100, 100], rel=0.05)
    assert shapely.contains_xy(halves, [(5, 5), (15, 5)]).all()
    _, (merged,) = request_edit(client, "merge", halves)
    assert merged.symmetric_difference(cell).area < 10
    measurements, (accepted,) = request_edit(client, "accept", [cell], pixel_size_um=0.5)
    assert accepted.equals(cell) and measurements["Area µm^2"].tolist() == [50]


def test_models_describes_a_model_and_refuses_other_files(client, fluorescence_model):
    described = client.get(f"/models/{upload_file(client, fluorescence_model.to_bytes())}").json()
    assert (described["method"], described["plan"]["working_pixel_um"]) == ("fast", 1)
    assert described["min_confidence"] == fluorescence_model.min_confidence
    assert described["held_back"]["det_f1"] == fluorescence_model.held_back.det_f1
    response = client.get(f"/models/{upload_file(client, b'clicks')}")
    assert response.status_code == 400 and "cannot be read as a model" in response.json()["detail"]


def test_finish_during_an_audit_takes_the_frame_and_not_the_box_under_it(client):
    plan = request_finish(client, [BOX, FRAME, CLICKS])
    assert plan == {"area_ids": ["frame"], "is_audit": True, "warnings": []}
    same_center = create_feature(shapely.box(30, 30, 130, 130), "Unfinished*", id="box")
    assert request_finish(client, [same_center, FRAME, CLICKS]) == plan


@pytest.mark.parametrize(
    ("frame", "fields"),
    [
        (FRAME, {"view_center_xy": (50, 50)}),
        (FRAME, {"selected_ids": ["box"]}),
        (create_feature(shapely.box(40, 40, 120, 120), "Audit*", {FINISHED: 1}), {}),
        (create_feature(shapely.box(400, 400, 480, 480), "Audit*"), {}),
    ],
    ids=["box centred", "box selected", "frame finished", "frame elsewhere"],
)
def test_finish_asks_before_a_box_is_taken_for_a_frame(client, frame, fields):
    plan = request_finish(client, [BOX, frame, CLICKS], **fields)
    assert (plan["area_ids"], plan["is_audit"]) == (["box"], False)
    assert "not one of the audit's counting frames" in plan["warnings"][0]


def test_finish_without_an_audit_asks_only_about_an_empty_box(client):
    assert request_finish(client, [BOX, CLICKS])["warnings"] == []
    clicks_on_other_plane = create_feature(shapely.MultiPoint([(60, 60)]), z=1)
    assert "no clicks" in request_finish(client, [BOX, clicks_on_other_plane])["warnings"][0]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"z": 1}, "no unfinished box or frame"),
        ({"view_center_xy": (300, 300)}, "no unfinished box or frame"),
        ({"selected_ids": ["box", "frame"]}, "both counting frames and other areas"),
    ],
)
def test_finish_refuses_without_one_kind_of_area(client, fields, cause):
    assert cause in request_finish(client, [BOX, FRAME, CLICKS], **fields)["detail"]
