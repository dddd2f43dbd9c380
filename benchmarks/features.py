"""Every feature on a small input and on one ten times as large, with sparse and packed cells."""

import argparse
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import shapely
import tifffile
import zarr

import somapoint
from harness import SOMAPOINT, machine, seconds_of, server_detection, timed, timed_afresh
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.cells.editing import cells_of
from somapoint.cells.raster import paint_cells
from somapoint.images.image import Box
from somapoint.workflows.train import labelled_regions
from somapoint.workflows.training_data import TrainingInput

SPACINGS_PX = {"sparse": 90, "packed": 18}
SMALL_PX, SMALL_CLICKED_PX = 2048, 512
FORMATS = ("geojson.gz", "parquet", "csv", "labels")
Works = Iterator[tuple[str, Callable[[], object]]]


class Case:
    """A toy image with its clicks, its mask and a grid of regions, as files."""

    def __init__(self, density: str, scale: int, out: Path) -> None:
        import toys

        self.folder, side_px = out / f"{density}-{scale}", round(SMALL_PX * scale**0.5)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.scale, self.found = scale, self.folder / "found"
        self.clicks_xy = toys.scattered(side_px, scale, SPACINGS_PX[density])
        self.pixels = toys.brightfield(side_px, self.clicks_xy)
        self.image, self.clicks, self.regions, self.mask = (
            self.folder / name for name in ("a.tif", "a.geojson", "regions.geojson", "mask.tif")
        )
        tifffile.imwrite(self.image, self.pixels, tile=(512, 512))
        whole = somapoint.Area(shapely.box(0, 0, side_px, side_px), "Region*", "all")
        write_geojson(self.clicks, somapoint.Annotations.of(self.clicks_xy, (whole,)))
        middles = shapely.points(np.mgrid[128:side_px:256, 128:side_px:256].reshape(2, -1).T)
        parts = [somapoint.Area(p.buffer(125), name=f"r{n}") for n, p in enumerate(middles)]
        write_geojson(self.regions, somapoint.Annotations.of([], (whole, *parts)))
        disks = shapely.buffer(shapely.points(self.clicks_xy), toys.RADIUS_PX, quad_segs=4)
        tifffile.imwrite(self.mask, paint_cells(cells_of(disks), (side_px, side_px)))
        clicked_px = round(SMALL_CLICKED_PX * scale**0.5)
        within = (self.clicks_xy < clicked_px).all(axis=1)
        self.clicked = self.pixels[:clicked_px, :clicked_px], self.clicks_xy[within]

    def to_folder(self, model: somapoint.Model, images: Path, **choices: object) -> None:
        shutil.rmtree(self.found, ignore_errors=True)
        for result in somapoint.detect_to_folder(model, images, self.found, **choices):
            if result.error:
                raise result.error

    def in_other_formats(self) -> dict[str, Path]:
        from czi_files import Tile, write_czi  # In tests/, which `harness` puts on the path.

        names = ("jpeg.tif", "lzw-strips.tif", "a.png", "a.jpg", "a.czi", "a.ome.zarr")
        paths = {name: self.folder / name for name in names}
        tifffile.imwrite(paths["jpeg.tif"], self.pixels, tile=(256, 256), compression="jpeg")
        tifffile.imwrite(paths["lzw-strips.tif"], self.pixels, compression="lzw")
        for name in ("a.png", "a.jpg"):
            cv2.imwrite(str(paths[name]), self.pixels[..., ::-1])
        boxes = Box(0, 0, *self.pixels.shape[1::-1]).tiles(1024, 1024)
        write_czi(paths["a.czi"], [Tile(self.pixels[b.slices], b[:2]) for b in boxes], "zstd1")
        group = zarr.create_group(paths["a.ome.zarr"], zarr_format=2)
        group.create_array("0", data=self.pixels.transpose(2, 0, 1), chunks=(1, 512, 512))
        axes = [{"name": axis} for axis in "cyx"]
        group.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "0"}]}]
        return paths

    def as_many_fields(self) -> Path:
        folder = self.folder / "fields"
        folder.mkdir()
        for number in range(50 * self.scale):
            tifffile.imwrite(folder / f"{number}.tif", self.pixels[number:, :256][:256])
        return folder


def learning(case: Case, given: argparse.Namespace) -> Works:
    def synthesise() -> None:
        with labelled_regions(TrainingInput(*case.clicked), "forest"):
            pass

    yield "label synthesis", synthesise
    yield "`quick` training", partial(somapoint.train, *case.clicked, effort="quick")
    unclicked = shutil.copy(case.image, case.folder / "unclicked.tif")
    yield "suggesting boxes", partial(somapoint.suggest_boxes, unclicked, case.folder / "boxes")


def detecting(case: Case, given: argparse.Namespace) -> Works:
    model = somapoint.load_model(given.model)
    command = (*SOMAPOINT, "detect", given.model, case.image, "--out", case.found)
    yield "detect: Python", partial(somapoint.detect, model, case.pixels)
    yield "detect: command", partial(timed_afresh, case.found, *command)
    with server_detection(given.model, case.folder / "home") as detect:
        detect(case.pixels[:256, :256])
        yield "detect: server", partial(detect, case.pixels)
    yield "with texture", partial(somapoint.detect, model, case.pixels, texture=True)
    yield "50 or 500 small images", partial(case.to_folder, model, case.as_many_fields())
    yield "to geojson", partial(case.to_folder, model, case.image)
    for name in FORMATS:
        yield f"to {name}", partial(case.to_folder, model, case.image, formats=[name])
    for name, path in case.in_other_formats().items():
        yield f"from {name}", partial(case.to_folder, model, path)


def using_results(case: Case, given: argparse.Namespace) -> Works:
    model = somapoint.load_model(given.model)
    yield "in 64 or 625 regions", partial(case.to_folder, model, case.image, regions=case.regions)
    yield "report", partial(somapoint.report, case.found)
    yield "laying audit frames", partial(somapoint.lay_audit_frames, case.found)
    yield "reading detections", partial(somapoint.read_detections, case.found / "a.geojson")
    yield "evaluate on clicks", partial(somapoint.evaluate, case.found, case.clicks)
    yield "evaluate on masks", partial(somapoint.evaluate, case.found, case.clicks, case.mask)
    options = ("--annotations", case.clicks, "--masks", case.mask)
    yield "the same: command", partial(timed, *SOMAPOINT, "evaluate", case.found, *options)


def other_methods(case: Case, given: argparse.Namespace) -> Works:
    for model in map(somapoint.load_model, given.other_models):
        pixels = case.clicked[0] if model.plan.channels == 3 else 255 - case.clicked[0][..., 2]
        somapoint.detect(model, pixels[:64, :64])
        yield f"`{model.method}`, on the clicked part", partial(somapoint.detect, model, pixels)


def main() -> None:
    groups = {each.__name__: each for each in (learning, detecting, using_results, other_methods)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument("--other-models", type=Path, nargs="+", default=[], help="no pixel size")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results/features"))
    given = parser.parse_args()
    print(machine())
    cases = [Case(density, scale, given.out) for density in SPACINGS_PX for scale in (1, 10)]
    given.model = given.out / "toy.somapoint"
    if not given.model.exists():
        taught = [case.clicked for case in cases[::2]]
        somapoint.train(*zip(*taught, strict=True), effort="quick").save(given.model)
    print("| seconds |", " | ".join(f"{len(case.clicks_xy):,} cells" for case in cases), "|")
    for group in map(groups.get, given.groups):
        for works in zip(*(group(case, given) for case in cases), strict=True):
            if group is not learning:
                works[0][1]()  # The first run imports what it needs.
            figures = " | ".join(f"{seconds_of(work):.2f}" for _, work in works)
            print(f"| {works[0][0]} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
