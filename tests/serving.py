"""A real server in a process of its own, and a small client for it."""

import base64
import csv
import io
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import httpx
import numpy as np
import shapely

from somapoint.annotations.corrections import PRESENT_ROW
from somapoint.annotations.ledger import LEDGER_ROW, pack_ledger


@contextmanager
def running_server(folder, *options):
    """Gives the process, its URL and its token."""
    command = [sys.executable, "-m", "somapoint", "serve", "--port", "0", *map(str, options)]
    environment = os.environ | {"SOMAPOINT_HOME": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process, process.stdout.readline().split()[-1], (folder / "token").read_text()
        finally:
            process.terminate()


def client_for(url, token, **options):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(
        base_url=f"{url}/v1", headers=headers, timeout=60, trust_env=False, **options
    )


def image_spec(pixels, key="image", channels=("Red", "Green", "Blue"), **fields):
    levels = [{"width": pixels.shape[-2], "height": pixels.shape[-3]}]
    described = {"key": key, "name": key, "levels": levels, "dtype": pixels.dtype.name}
    return described | {"channels": list(channels)} | fields


def follow(client, job_id, pixels=None, until=lambda status: False):
    """Send tiles of (z,) height, width, channel `pixels` until the job ends or `until` holds."""
    status = {"revision": -1}
    while True:
        status = client.get(
            f"/jobs/{job_id}", params={"after": status["revision"], "wait_s": 1}
        ).json()
        if status["state"] not in ("queued", "running") or until(status):
            return status
        for tile in status["tiles_wanted"]:
            plane = pixels[tile["z"]] if pixels.ndim == 4 else pixels
            window = np.s_[
                tile["y"] : tile["y"] + tile["height"], tile["x"] : tile["x"] + tile["width"]
            ]
            client.put(
                f"/jobs/{job_id}/tiles/{tile['id']}",
                content=plane[window][..., tile["channels"]].tobytes(),
            )


def run_job(client, pixels, **spec):
    return follow(client, client.post("/jobs", json=spec).raise_for_status().json()["id"], pixels)


def get_result(client, pixels, **spec):
    """Run a job that must succeed, and return its result."""
    status = run_job(client, pixels, **spec)
    assert status["state"] == "done", (status["error"], status["log"])
    return status["result"]


def upload_file(client, content):
    return client.post("/files", content=content).json()["file"]


def decode_batch(packed):
    """Return the header, measurement columns and polygons of a binary batch."""
    start = 4 + int.from_bytes(packed[:4], "little")
    header = json.loads(packed[4:start])
    count, names = header["count"], header["measurements"]
    vertex_counts = np.frombuffer(packed, "<i4", count, start + 4 * count)
    floats = np.frombuffer(packed, "<f4", offset=start + 8 * count)
    columns = dict(zip(names, floats[: count * len(names)].reshape(-1, count), strict=True))
    rings = np.split(floats[count * len(names) :].reshape(-1, 2), np.cumsum(vertex_counts)[:-1])
    return header, columns, np.array([shapely.Polygon(ring) for ring in rings])


def decode_table(encoded):
    """Return the rows of a base64 CSV file from /study."""
    return list(csv.DictReader(io.StringIO(base64.b64decode(encoded).decode("utf-8-sig"))))


def create_feature(geometry, class_name=None, measurements=None, *, z=0, **fields):
    """Return a GeoJSON feature as QuPath writes it. `fields` are `id` and `object_type`."""
    properties = {"objectType": fields.pop("object_type", "annotation")}
    properties |= {"classification": {"name": class_name}} if class_name else {}
    properties |= {"measurements": measurements} if measurements else {}
    geometry = shapely.geometry.mapping(geometry) | {"plane": {"c": -1, "z": z, "t": 0}}
    return {"type": "Feature", "geometry": geometry, "properties": properties} | fields


def describe_cells(centers_xy, features=(), hidden=0, searched=None, model_id="0" * 12):
    """Return the `objects` of an image with one run's cells, of class Neuron and radius 7 px."""
    cells, ledger = np.zeros(len(centers_xy), PRESENT_ROW), np.zeros(len(centers_xy), LEDGER_ROW)
    for rows in (cells, ledger):
        rows["run"], rows["index"], rows["radius_px"] = 5, range(len(rows)), 7
        rows["x"], rows["y"] = np.transpose(centers_xy)
    cells["hidden"] = hidden
    run = {"run": 5, "plane": [0, 0], "model_id": model_id, "min_confidence": 0.5}
    run["settings"] = {"version": "0.1.0"}
    runs = [run | {"area": searched.wkb_hex}] if searched else []
    return {
        "name": "image",
        "features": list(features),
        "cells": base64.b64encode(cells).decode(),
        "class_names": ["Neuron"],
        "ledger": base64.b64encode(pack_ledger(ledger)).decode(),
        "coverage": json.dumps({"version": 1, "runs": runs}),
    }
