"""Whole sections: speed, memory and accuracy on two sizes, many regions, and a Dask cluster."""

import argparse
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import shapely

import somapoint
from harness import SOMAPOINT, machine
from somapoint.annotations.hierarchy import region_trees
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.cells.region_counts import RegionTally
from somapoint.metrics.detection import match_points
from somapoint.simulation.section import SimulatedSection

#: The glass on each side of a square section that leaves half of it tissue.
GLASS_SHARE = (1 - 0.5**0.5) / 2


def section_of(gigapixels: float, out: Path) -> tuple[SimulatedSection, Path]:
    side_px = int(np.ceil((gigapixels * 1e9) ** 0.5))
    section = SimulatedSection(side_px, side_px, seed=103, glass_share=GLASS_SHARE)
    path = out / f"section-{gigapixels:g}.tif"
    if not path.exists():
        section.save(path)
    # The outline of the whole slide leaves it to somapoint to find the tissue.
    areas = (somapoint.Area(shapely.box(*section.box), name="slide"), *section.areas)
    write_geojson(path.with_suffix(".geojson"), somapoint.Annotations.of([], areas))
    return section, path


def detect(model: Path, slide: Path, found: Path, *options: str) -> tuple[float, float]:
    """The seconds and peak megabytes of a whole process."""
    shutil.rmtree(found, ignore_errors=True)
    regions = ("--regions", slide.with_suffix(".geojson"))
    command = [*SOMAPOINT, "detect", model, slide, *regions, "--out", found, *options]
    start_s = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak_kb = 0
    # Not getrusage, whose peak for a child begins at its parent's size.
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kb = int(status.split("VmHWM:")[1].split()[0]) if "VmHWM:" in status else peak_kb
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed")
    return time.perf_counter() - start_s, peak_kb / 1000


def time_slide(model: Path, gigapixels: float, out: Path) -> None:
    section, slide = section_of(gigapixels, out)
    seconds, peak_mb = detect(model, slide, out / "found")
    cells = somapoint.read_detections(out / "found" / slide.with_suffix(".geojson").name)
    print(
        f"{gigapixels:g} Gpx: {seconds:.1f} s, {1000 * gigapixels / seconds:.0f} Mpx/s, "
        f"{peak_mb:.0f} MB, {len(cells):,} cells, "
        f"det-F1 {match_points(cells, section.centres_xy).f1:.3f}",
        flush=True,
    )


def time_regions() -> None:
    """Four levels of ragged regions, which cut their parents into parts."""
    random, side_px = np.random.default_rng(0), 100_000
    areas = [somapoint.Area(shapely.box(0, 0, side_px, side_px), name="root")]
    level = [areas[0].geometry]
    for parts in (4, 5, 4, 5):
        children = []
        for parent in level:
            seeds_xy = random.uniform(parent.bounds[:2], parent.bounds[2:], (200, 2))
            seeds = shapely.multipoints(seeds_xy[shapely.contains_xy(parent, seeds_xy)][:parts])
            shares = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=parent))
            children += list(shapely.intersection(shares, parent))
        level = children
        areas += [somapoint.Area(part, name=f"r{len(areas) + n}") for n, part in enumerate(level)]

    def ragged(xy: np.ndarray) -> np.ndarray:
        return xy + 60 * np.sin(xy[:, ::-1] / 150)

    shapes = shapely.transform(shapely.segmentize([a.geometry for a in areas], 40), ragged)
    shapes = shapely.make_valid(shapes, method="structure")
    areas = [somapoint.Area(shape, name=a.name) for shape, a in zip(shapes, areas, strict=True)]
    points_xy = random.uniform(100, side_px - 100, (1_000_000, 2))
    start_s = time.perf_counter()
    (tree,) = region_trees(areas, areas[0].geometry)
    tally = RegionTally(tree, 0.22)
    tally.add(
        tree.assign(points_xy), np.full(len(points_xy), 2000.0), np.zeros(len(points_xy), bool)
    )
    counted, seconds = tally.counts()[0].count, time.perf_counter() - start_s
    print(
        f"{counted:,} cells nested, assigned and counted in {len(areas)} regions of "
        f"{shapely.get_num_coordinates(shapes).sum():,} vertices: {seconds:.1f} s"
    )


def check_dask(model: Path, gigapixels: float, out: Path) -> None:
    import distributed
    import psutil

    _, slide = section_of(gigapixels, out)
    name = slide.with_suffix(".geojson").name
    detect(model, slide, out / "local")

    class Killing(somapoint.Progress):
        def update(self, stage: str, done: int, total: int) -> None:
            if stage == "Detecting" and done == total // 3:
                psutil.Process(next(iter(client.run(os.getpid).values()))).kill()

    local_only = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local_only) as cluster,
        distributed.Client(cluster) as client,
    ):
        for case, progress in (("two workers", somapoint.Progress()), ("one killed", Killing())):
            shutil.rmtree(out / "dask", ignore_errors=True)
            start_s = time.perf_counter()
            choices = {"regions": slide.with_suffix(".geojson"), "progress": progress}
            somapoint.detect_to_folder(
                model, slide, out / "dask", scheduler=cluster.scheduler_address, **choices
            )
            same = (out / "dask" / name).read_bytes() == (out / "local" / name).read_bytes()
            print(f"Dask, {case}: {time.perf_counter() - start_s:.1f} s, the same bytes: {same}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Linux only.")
    parser.add_argument(
        "--model",
        type=Path,
        default=Path("benchmark-results/simulated-clicks-standard-0.somapoint"),
    )
    parser.add_argument("--gigapixels", type=float, nargs="+", default=[0.5, 5])
    parser.add_argument("--out", type=Path, default=Path("benchmark-results/whole-slide"))
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    print(machine())
    for gigapixels in given.gigapixels:
        time_slide(given.model, gigapixels, given.out)
    time_regions()
    check_dask(given.model, given.gigapixels[0], given.out)


if __name__ == "__main__":
    main()
