import base64
import json

import numpy as np
import pytest
import shapely
from PIL import Image

import somapoint
import toys
from serving import follow, image_spec, run_job, upload_file
from somapoint.annotations.corrections import PRESENT_ROW
from somapoint.annotations.qupath_geojson import geojson_text
from somapoint.qupath.image_file import identify_image

CENTRES = toys.scattered(300, seed=4)
PIXELS = toys.brightfield(300, CENTRES)


@pytest.fixture
def detect_spec(client, brightfield_model):
    model = client.post("/files", content=brightfield_model.to_bytes()).json()["file"]
    return {"kind": "detect", "model": model, "image": image_spec(PIXELS)}


def clicked(image, marks):
    features = json.loads(geojson_text(marks))["features"]
    return [{"image": image, "objects": {"name": image["name"], "features": features}}]


def confidences(client, status):
    batch = client.get(f"/jobs/{status['id']}/cells/0").content
    count, start = status["result"]["count"], 4 + int.from_bytes(batch[:4], "little")
    return np.frombuffer(batch, "<f4", count, start + 8 * count)


def workers_of(process):
    return [child for child in process.children() if "spawn_main" in " ".join(child.cmdline())]


def test_detect_job_gives_the_cells_of_a_local_run(client, detect_spec, brightfield_model):
    status = run_job(client, PIXELS, **detect_spec)
    found = confidences(client, status)
    local = somapoint.detect(brightfield_model, PIXELS).confidence
    assert found[found >= status["result"]["min_confidence"]] == pytest.approx(local, abs=1e-4)


def test_pixels_that_were_just_sent_are_not_asked_for_again(client, detect_spec):
    asked = set()

    def note_tiles(status):
        asked.update(tile["id"] for tile in status["tiles_wanted"])

    job = client.post("/jobs", json=detect_spec).json()["id"]
    assert follow(client, job, PIXELS, until=note_tiles)["result"]["count"] > 50
    assert len(asked) == 1


def test_training_takes_the_chosen_channel_and_plane_and_scores_the_earlier_model(client, tmp_path):
    cells, other = (toys.fluorescence(300, xy) for xy in (CENTRES, toys.scattered(300, 8)))
    stack = np.stack([np.dstack([other, other]), np.dstack([other, cells])])
    image = image_spec(stack, "stack", ("DAPI", "NeuN"), planes=2)
    marks = somapoint.Annotations.of(CENTRES)
    marks.planes[:, 0] = 1
    spec = {
        "kind": "train",
        "method": "yen-watershed",
        "images": clicked(image, marks),
        "channels": ["NeuN"],
    }
    first = run_job(client, stack, **spec)["result"]
    second = run_job(client, stack, **spec, earlier_model=first["file"])["result"]
    assert first["held_back"]["det_f1"] == 1
    assert first["earlier_held_back"] is second["earlier_held_back"] is None
    spec["images"] = clicked(image | {"name": "unseen"}, marks)
    third = run_job(client, stack, **spec, earlier_model=first["file"])["result"]
    assert third["earlier_held_back"] == third["compared_held_back"] == first["held_back"]

    swapped = image_spec(stack[1, ..., ::-1], "swapped", ("NeuN", "DAPI"))
    status = run_job(client, stack[1, ..., ::-1], kind="detect", model=first["file"], image=swapped)
    assert (confidences(client, status) >= status["result"]["min_confidence"]).sum() == len(CENTRES)
    (tmp_path / "m.somapoint").write_bytes(client.get(f"/files/{first['file']}").content)
    assert len(somapoint.detect(tmp_path / "m.somapoint", stack[1])) == len(CENTRES)


def test_cancel_ends_the_training_process_and_the_queue_goes_on(shared_server, client, detect_spec):
    images = clicked(image_spec(PIXELS), somapoint.Annotations.of(CENTRES))
    training = client.post(
        "/jobs", json={"kind": "train", "effort": "thorough", "images": images}
    ).json()
    waiting = client.post("/jobs", json=detect_spec).json()
    status = follow(
        client, training["id"], PIXELS, lambda s: s["stage"] == "Training" and s["seconds_left"]
    )
    assert status["state"] == "running" and "Training on" in " ".join(status["log"])
    assert client.get(f"/jobs/{waiting['id']}").json()["state"] == "queued"

    click = {"kind": "outline", "click_xy": CENTRES[0].tolist()}
    workers = workers_of(shared_server[0])
    assert run_job(client, PIXELS, **detect_spec | click)["state"] == "done"
    assert client.post(f"/jobs/{training['id']}/cancel").json()["state"] == "cancelled"
    assert follow(client, waiting["id"], PIXELS)["state"] == "done"
    assert not all(worker.is_running() for worker in workers)


def test_crashed_job_fails_alone(shared_server, client, detect_spec):
    doomed, spared = (client.post("/jobs", json=detect_spec).json()["id"] for _ in range(2))
    follow(client, doomed, until=lambda status: status["tiles_wanted"])
    for worker in workers_of(shared_server[0]):
        worker.kill()
    assert "ended unexpectedly" in follow(client, doomed, PIXELS)["error"]
    assert client.get(f"/jobs/{doomed}/cells/0").status_code == 409
    assert follow(client, spared, PIXELS)["state"] == "done"


def test_bad_input_fails_the_job_with_a_remedy_that_fits_qupath(client, detect_spec):
    status = run_job(
        client, PIXELS, **detect_spec | {"image": image_spec(PIXELS, pixel_size_um=0.5)}
    )
    assert (status["state"], status["bad_input"]) == ("failed", True)
    assert "pixel size" in status["error"] and "--" not in status["error"]


def test_import_replaces_only_where_the_file_was_searched(client, brightfield_model, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    left = somapoint.Annotations.of([], (somapoint.Area(shapely.box(0, 0, 160, 300)),))
    (result,) = somapoint.detect_to_folder(
        brightfield_model, tmp_path / "a.png", tmp_path, regions=left
    )
    file = client.post("/files", content=result.detections.read_bytes()).json()["file"]
    status = run_job(client, PIXELS, kind="import", file=file, image=image_spec(PIXELS))
    assert status["result"]["count"] == (CENTRES[:, 0] < 160).sum()
    rows = np.zeros(2, PRESENT_ROW)
    rows["run"], rows["index"], rows["x"], rows["y"] = 5, [0, 1], [100, 200], 100
    objects = {"name": "a", "cells": base64.b64encode(rows).decode(), "class_names": [""]}
    assert (
        base64.b64decode(client.post(f"/jobs/{status['id']}/merge", json=objects).json()["remove"])
        == b"\1\0"
    )
    other = run_job(client, PIXELS, kind="import", file=file, image=image_spec(PIXELS[:200]))
    assert "300 x 300 px" in other["error"]


def test_import_refuses_another_image_of_the_same_size_and_name(client, yen_model, tmp_path):
    paths = [tmp_path / animal / "a.png" for animal in ("mouse1", "mouse2")]
    for path, pixels in zip(paths, (PIXELS, PIXELS[::-1]), strict=True):
        path.parent.mkdir()
        Image.fromarray(pixels).save(path)
    (result,) = somapoint.detect_to_folder(yen_model, paths[0], tmp_path / "found")
    spec = {"kind": "import", "file": upload_file(client, result.detections.read_bytes())}

    def import_into(path):
        builder = {"builderType": "uri", "uri": path.as_uri()}
        fingerprint = identify_image(path.name, builder, 300, 300)
        image = image_spec(PIXELS, path.name)
        return run_job(client, PIXELS, **spec, image=image, image_fingerprint=fingerprint)

    assert "its file differs from" in import_into(paths[1])["error"]
    renamed = paths[0].rename(tmp_path / "renamed.png")
    assert import_into(renamed)["result"]["count"] == len(CENTRES)
    without_fingerprint = run_job(client, PIXELS, **spec, image=image_spec(PIXELS, "b.png"))
    assert str(paths[0].resolve()) in without_fingerprint["result"]["warning"]
