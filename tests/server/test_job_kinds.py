"""The results of the jobs that surround training and detection, and the study made from them."""

import base64
import itertools
import time

import numpy as np
import pytest
import shapely

import toys
from serving import (
    create_feature,
    decode_batch,
    decode_table,
    describe_cells,
    get_result,
    image_spec,
    run_job,
    upload_file,
)
from somapoint.annotations.model import FINISHED
from somapoint.images.opening import open_image
from somapoint.workflows.estimate import estimate_detection_s

CENTERS_XY = toys.scattered(320, seed=4)
PIXELS = toys.brightfield(320, CENTERS_XY)
IMAGE = image_spec(PIXELS, pixel_size_um=0.5)
WHOLE_IMAGE = shapely.box(0, 0, 320, 320)


def describe_clicks(points_xy):
    clicks = create_feature(shapely.MultiPoint(points_xy))
    return [{"image": IMAGE, "objects": {"name": "image", "features": [clicks]}}]


def count_cells(client, centers_xy=CENTERS_XY, **options):
    objects = describe_cells(centers_xy, searched=WHOLE_IMAGE, **options)
    return get_result(client, PIXELS, kind="count", image=IMAGE, objects=objects)


def request_study(client, entries, **fields):
    entries = [{"id": str(index), "name": "image"} | entry for index, entry in enumerate(entries)]
    return client.post("/study", json={"entries": entries} | fields).json()


def test_check_locates_a_double_click(client):
    assert get_result(client, PIXELS, kind="check", images=describe_clicks(CENTERS_XY)) == {
        "doubts": []
    }
    images = describe_clicks([*CENTERS_XY, (106.6, 111.2)])
    (warning,) = get_result(client, PIXELS, kind="check", images=images)["doubts"]
    assert "1 double click(s)" in warning and "x 107, y 111" in warning


def test_preview_outlines_each_clicked_cell(client):
    result = get_result(client, PIXELS, kind="preview", images=describe_clicks(CENTERS_XY))
    polygons = decode_batch(base64.b64decode(result["cells"]))[2]
    contains = shapely.contains_xy(polygons[:, None], *CENTERS_XY.T)
    assert (contains.sum(axis=0) == 1).all() and (contains.sum(axis=1) == 1).all()
    assert np.median(shapely.area(polygons)) == pytest.approx(np.pi * toys.RADIUS_PX**2, rel=0.25)


def test_estimate_job_returns_a_duration(client, yen_model):
    model = upload_file(client, yen_model.to_bytes())
    result = get_result(client, PIXELS, kind="estimate", model=model, image=image_spec(PIXELS))
    assert result["seconds"] > 0


def test_estimate_scales_the_samples_time_by_area(brightfield_model, monkeypatch):
    image = open_image(np.tile(PIXELS, (1, 10, 1)))
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    assert estimate_detection_s(brightfield_model, image) == 3200 / 1280


def test_boxes_are_disjoint_and_avoid_existing_boxes(client):
    pixels = np.tile(PIXELS, (3, 4, 1))
    existing = shapely.box(0, 0, 480, 960)
    images = [
        {
            "image": image_spec(pixels, "tiled"),
            "annotations": [create_feature(existing, "Training")],
        }
    ]
    (bounds,) = get_result(client, pixels, kind="boxes", images=images)["boxes"]
    boxes = shapely.box(*np.transpose(bounds))
    assert len(boxes) == 6 and shapely.box(480, 0, 1280, 960).covers(boxes).all()
    assert shapely.union_all(boxes).area == shapely.area(boxes).sum()


def test_count_is_of_visible_cells_by_anatomical_region(client):
    features = [
        create_feature(shapely.box(0, 0, 160, 320), "CA1"),
        create_feature(shapely.box(160, 0, 320, 320), "CA3"),
        create_feature(shapely.box(0, 0, 96, 96), "Training"),
        create_feature(shapely.box(160, 0, 320, 160), "Ignore*"),
    ]
    x, y = CENTERS_XY.T
    hidden = np.arange(len(x)) % 5 == 0
    study = request_study(client, [count_cells(client, features=features, hidden=hidden)])
    rows = {row["region"]: row for row in decode_table(study["files"]["counts.csv"])}
    assert set(rows) == {"All regions", "CA1", "CA3"}
    assert int(rows["CA1"]["count"]) == (~hidden & (x < 160)).sum()
    assert int(rows["CA3"]["count"]) == (~hidden & (x > 160) & (y > 160)).sum()
    assert float(rows["CA3"]["area_mm2"]) == pytest.approx(0.08**2)


def test_count_refuses_an_image_that_was_not_searched(client):
    status = run_job(client, PIXELS, kind="count", image=IMAGE, objects=describe_cells(CENTERS_XY))
    assert status["bad_input"] and "has not been searched" in status["error"]


def test_study_sums_sections_by_animal_and_reports_failures(client):
    entries = [
        count_cells(client, CENTERS_XY[:count]) | {"metadata": {"Animal": animal, "Group": "g"}}
        for animal, count in (("m1", 10), ("m1", 20), ("m2", 5))
    ]
    entries.append({"name": "lost", "metadata": entries[2]["metadata"], "failure": "lost: moved"})
    study = request_study(client, entries)
    columns = ("animal", "count", "sections", "failed_sections")
    rows = [[row[name] for name in columns] for row in decode_table(study["files"]["study.csv"])]
    assert rows == [["m1", "30", "2", "0"], ["m2", "5", "1", "1"]]
    assert "lost" in study["notes"][0]


def test_study_refuses_sections_of_different_models(client):
    entries = [count_cells(client, model_id=digit * 12) for digit in "01"]
    assert "model" in request_study(client, entries)["detail"]


def test_frames_avoid_training_regions_and_the_audit_counts_their_clicks(client):
    training_box = shapely.box(0, 0, 96, 320)
    training = create_feature(training_box, "Training", {FINISHED: 1})
    objects = describe_cells(CENTERS_XY, [training], searched=WHOLE_IMAGE)
    sampled = get_result(client, PIXELS, kind="frames", image=IMAGE, objects=objects, frames=10)
    frames = shapely.from_wkt([frame["wkt"] for frame in sampled["frames"]])
    assert len(frames) == 10 and shapely.box(96, 0, 320, 320).covers(frames).all()

    def run_audit(measurements, points_xy):
        features = [create_feature(frame, "Audit*", measurements) for frame in frames]
        features += [training, create_feature(shapely.MultiPoint(points_xy))]
        audited = objects | {"features": features, "audits": sampled["audits"]}
        return run_job(client, PIXELS, kind="audit", image=IMAGE, objects=audited)

    assert "lacks the clicks" in run_audit(None, [])["error"]
    clicks_xy = CENTERS_XY[shapely.contains_xy(shapely.union_all(frames), CENTERS_XY)]
    text = run_audit({FINISHED: 1}, clicks_xy)["result"]["text"]
    count = (CENTERS_XY[:, 0] > 96).sum()
    assert f"{count} detected; {len(clicks_xy)} clicks in 10 frames" in text
    assert f"95% interval: {count} (" in text
