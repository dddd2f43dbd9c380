"""A folder of results under a full disk, and under two runs at once."""

import errno
import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import somapoint
import toys


def visible(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def test_whenever_the_disk_fills_the_earlier_results_stand(slide, fluorescence_model, monkeypatch):
    strict, formats = fluorescence_model.with_min_confidence(1), ["geojson", "csv"]
    somapoint.detect_to_folder(strict, "a.tif", "expected", formats=formats)
    somapoint.detect_to_folder(fluorescence_model, "a.tif", "earlier", formats=formats)
    for room in itertools.count():
        shutil.copytree("earlier", out := f"out-{room}")
        writes = itertools.count()

        def fsync(file, room=room, writes=writes):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                somapoint.detect_to_folder(strict, "a.tif", out, formats=formats)
                break
            except OSError:
                assert visible(out) == visible("earlier")
        somapoint.detect_to_folder(strict, "a.tif", out, formats=formats)
        assert visible(out) == visible("expected")
    assert room > 4


@pytest.mark.parametrize(("others", "waits"), [(["b.tif", "a.tif"], True), (["c.tif"], False)])
def test_a_run_waits_for_one_that_has_its_images(slide, fluorescence_model, others, waits):
    for name in ("b.tif", "c.tif"):
        shutil.copy("a.tif", name)
    strict, may_go_on, later = fluorescence_model.with_min_confidence(1), threading.Event(), []

    class Second(somapoint.Progress):
        has_waited = False

        def note(self, message):
            if message.startswith("Waiting"):
                Second.has_waited = True
                may_go_on.set()

    class First(somapoint.Progress):
        def update(self, stage, done, total):
            if (stage, done) == ("Images", 1):
                run = somapoint.detect_to_folder
                later.append(pool.submit(run, strict, others, "out", progress=Second()))
                later[0].add_done_callback(lambda _: may_go_on.set())
                may_go_on.wait()

    with ThreadPoolExecutor() as pool:
        somapoint.detect_to_folder(fluorescence_model, ["a.tif", "b.tif"], "out", progress=First())
        later[0].result()
    models = {row["image"]: row["model_id"] for row in toys.table("out/counts.csv")}
    assert Second.has_waited == waits
    assert models["a.tif"] == models["b.tif"] == (strict if waits else fluorescence_model).id


def test_an_image_called_counts_keeps_its_cells_and_the_table(slide, fluorescence_model):
    shutil.copy("a.tif", "counts.tif")
    (result,) = somapoint.detect_to_folder(fluorescence_model, "counts.tif", "out", formats=["csv"])
    assert len(toys.table(result.detections)) == len(slide)
    assert toys.table("out/counts.csv")[0]["count"] == str(len(slide))


def test_a_run_says_once_where_it_detects(slide, run, monkeypatch):
    monkeypatch.delenv("SOMAPOINT_ENGINE", raising=False)
    shutil.copy("a.tif", "b.tif")
    errors = run("detect", "model.somapoint", "a.tif", "b.tif", "--out", "out")[2]
    assert errors.count("Device: CPU (") == 1
