import os
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import distributed
import numpy as np
import pytest
import shapely
import tifffile

import somapoint
import toys
from somapoint.detection import tiled
from somapoint.detection.cluster import worker_gpus
from somapoint.methods.fast.method import FastSegmenter


class Log(somapoint.Progress):
    def __init__(self):
        self.notes, self.blocks = "", 0

    def update(self, stage, done, total):
        self.blocks = total if stage == "Detecting" else self.blocks

    def note(self, message):
        self.notes += message


def detect(out="out", model="model.somapoint", progress=None, **choices):
    progress = progress or Log()
    (result,) = somapoint.detect_to_folder(
        model, "a.tif", out, tile_px=64, progress=progress, **choices
    )
    assert result.error is None
    return progress


def kill_part_way():
    program = (
        "import os, somapoint\n"
        "class Dying(somapoint.Progress):\n"
        "    def update(self, stage, done, total):\n"
        "        if stage == 'Detecting' and done == 20: os._exit(9)\n"
        "somapoint.detect_to_folder('model.somapoint', 'a.tif', 'out', tile_px=64,"
        " progress=Dying())"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    assert not list(Path("out").glob("[!.]*"))


def test_a_killed_run_goes_on_and_a_finished_one_is_not_repeated(slide):
    kill_part_way()
    assert 0 < detect().blocks <= 64 - 20
    assert detect("fresh").blocks == 64
    assert Path("out/a.geojson").read_bytes() == Path("fresh/a.geojson").read_bytes()
    assert detect().blocks == 0
    assert toys.table("out/counts.csv") == toys.table("fresh/counts.csv")
    assert not list(Path("out").rglob("*.npz"))


@pytest.mark.parametrize("changed", ["model", "image", "regions"])
@pytest.mark.parametrize("finished", [False, True])
def test_a_change_is_noticed(slide, fluorescence_model, changed, finished):
    class Stopping(Log):
        def update(self, stage, done, total):
            if done == 20 and not finished:
                raise KeyboardInterrupt

    try:
        detect(progress=Stopping())
    except KeyboardInterrupt:
        assert list(Path("out").rglob("*.npz"))
    choices, expected = {}, len(slide) - 1
    if changed == "model":
        choices, expected = {"model": fluorescence_model.with_min_confidence(1)}, 0
    elif changed == "image":
        before = Path("a.tif").stat()
        toys.save_tiff("a.tif", toys.fluorescence(512, slide[1:]))
        os.utime("a.tif", ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        tear = somapoint.Area(shapely.Point(slide[0]).buffer(3), "Ignore*")
        choices = {"regions": somapoint.Annotations.of([], (tear,))}
    assert detect(**choices).blocks == 64
    assert int(toys.table("out/counts.csv")[0]["count"]) == expected


def test_a_corrupt_tile_fails_its_slide_alone(slide, run):
    toys.save_tiff("b.tif", toys.fluorescence(512, slide), tile=(128, 128), compression="zlib")
    with tifffile.TiffFile("b.tif") as file:
        start = file.pages[0].dataoffsets[9]
    with Path("b.tif").open("rb+") as file:
        file.seek(start)
        file.write(bytes(50))
    assert run("detect", "model.somapoint", "b.tif", "a.tif", "--out", "out")[0] == 2
    assert [row["count"] for row in toys.table("out/counts.csv")] == ["", str(len(slide))]


def test_two_dask_workers_give_the_local_cells_though_one_is_killed(slide):
    detect("local")
    quiet = {"dashboard_address": None, "host": "127.0.0.1", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **quiet) as cluster,
        distributed.Client(cluster) as client,
    ):
        pids = list(client.run(os.getpid).values())

        class Killing(Log):
            def update(self, stage, done, total):
                if stage == "Detecting" and done == 10:
                    os.kill(pids.pop(), signal.SIGTERM)

        detect("calm", scheduler=cluster.scheduler_address)
        detect("killed", scheduler=cluster.scheduler_address, progress=Killing())
    assert len(pids) == 1
    for out in ("calm", "killed"):
        assert Path(out, "a.geojson").read_bytes() == Path("local/a.geojson").read_bytes()


def test_each_gpu_that_the_job_was_given_gets_a_worker():
    assert worker_gpus(2, "3,5") == ["3", "5"]
    assert worker_gpus(2, None) == ["0", "1"]
    assert worker_gpus(0, "") == []


@pytest.mark.parametrize("pyramid", [False, True])
@pytest.mark.parametrize("stain", ["brightfield", "fluorescence"])
def test_glass_is_skipped_but_no_lone_or_pale_cell(request, monkeypatch, tmp_path, stain, pyramid):
    model, draw = request.getfixturevalue(f"{stain}_model"), getattr(toys, stain)
    crowd, lone = (
        toys.scattered(400, seed=3) + 100,
        [(2000.0, 255.5), (1151.0, 1984.0), (5.0, 2090.0)],
    )
    pixels = draw(2100, [*crowd, *lone])
    blank = pixels[600:900, 600:900].copy()
    pale = draw(300, toys.scattered(300, seed=4))
    pixels[1200:1500, 1200:1500] = 0.4 * blank + 0.6 * pale
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(pixels, tile=(256, 256), subifds=int(pyramid))
        if pyramid:
            file.write(
                cv2.resize(pixels, (525, 525), interpolation=cv2.INTER_AREA),
                tile=(256, 256),
                subfiletype=1,
            )
    seen_px, segment = [], FastSegmenter.segment

    def watched(self, pixels, box, threads):
        seen_px.append(np.prod(box.shape))
        return segment(self, pixels, box, threads)

    def outlines(tile_px):
        size_um = model.plan.working_pixel_um
        cells = somapoint.detect(model, tmp_path / "a.tif", tile_px=tile_px, pixel_size_um=size_um)
        return toys.in_reading_order(cells)

    monkeypatch.setattr(FastSegmenter, "segment", watched)
    skipping = outlines(700)
    assert sum(seen_px) < 0.4 * 2100**2
    assert len(skipping) > len(crowd) + len(lone)
    assert shapely.equals_exact(skipping, outlines(4000), 0.011).all()
    monkeypatch.setattr(tiled, "_MIN_SKIPPING_PX", np.inf)
    assert shapely.equals_exact(skipping, outlines(2100), 0.011).all()


def test_a_stopped_run_starts_over_in_another_engine(slide, monkeypatch):
    monkeypatch.setenv("SOMAPOINT_ENGINE", "int8")

    class Stopping(somapoint.Progress):
        def update(self, stage, done, total):
            if stage == "Detecting" and done:
                raise KeyboardInterrupt

    notes, progress = [], somapoint.Progress()
    monkeypatch.setattr(progress, "note", notes.append)
    with pytest.raises(KeyboardInterrupt):
        somapoint.detect_to_folder(
            "model.somapoint", "a.tif", "out", tile_px=64, progress=Stopping()
        )
    monkeypatch.setenv("SOMAPOINT_ENGINE", "fp32")
    somapoint.detect_to_folder("model.somapoint", "a.tif", "out", tile_px=64, progress=progress)
    assert any("starts over" in note for note in notes)
