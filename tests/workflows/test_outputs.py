import gzip
import json
import uuid
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import shapely
import tifffile
from scipy.spatial import KDTree
from skimage.feature import graycomatrix, graycoprops

import somapoint
import toys
from somapoint.cells.feature_lines import feature_lines
from somapoint.cells.raster import paint_cells
from somapoint.images.intensities import stain_intensities
from somapoint.images.texture import haralick

DETECT = ("detect", "model.somapoint", "a.tif", "--out", "out")


def test_every_format_holds_the_same_cells(slide, run):
    formats = ("--format", "geojson,geojson.gz,parquet", "--format", "csv,labels")
    assert run(*DETECT, *formats, "--tile-size", 200)[0] == 0
    cells = somapoint.detect("model.somapoint", "a.tif", tile_px=200)
    plain = Path("out/a.geojson").read_bytes()
    assert gzip.decompress(Path("out/a.geojson.gz").read_bytes()) == plain
    assert np.array_equal(
        somapoint.read_detections(Path("out/a.geojson.gz")).vertices_xy, cells.vertices_xy
    )
    parquet = pyarrow.parquet.read_table("out/a.parquet")
    assert json.loads(parquet.schema.metadata[b"geo"])["columns"]["geometry"]["crs"] is None
    assert shapely.equals_exact(
        shapely.from_wkb(parquet["geometry"].to_pylist()), cells.polygons
    ).all()
    features, rows = json.loads(plain)["features"], toys.table("out/a.csv")
    assert [int(row["cell"]) for row in rows] == list(range(1, len(slide) + 1))
    for name, values in cells.measurements.items():
        assert [f["properties"]["measurements"][name] for f in features] == pytest.approx(
            values, rel=1e-5
        )
        assert [float(row[name]) for row in rows] == pytest.approx(values, rel=1e-5)
        assert parquet[name].to_pylist() == pytest.approx(values, rel=1e-5)
    assert np.array_equal(tifffile.imread("out/a.labels.ome.tif"), paint_cells(cells, (512, 512)))


def test_the_label_image_is_a_pyramid_across_tiles(tmp_path, yen_model):
    centres = toys.scattered(1100, seed=1)
    tifffile.imwrite(tmp_path / "a.tif", toys.brightfield(1100, centres)[:700])
    for _ in range(2):  # The second run must not take the first one's output for an image.
        (result,) = somapoint.detect_to_folder(yen_model, tmp_path, tmp_path, formats=["labels"])
    labels, cells = (
        somapoint.open_image(result.detections),
        somapoint.detect(yen_model, tmp_path / "a.tif"),
    )
    assert [level.downsample for level in labels.levels] == [1, 4]
    description = tifffile.xml2dict(tifffile.tiffcomment(result.detections))
    assert uuid.UUID(description["OME"]["UUID"]).version == 4  # Version 1 holds a MAC address.
    differing = labels.read(labels.box)[..., 0] != paint_cells(cells, (700, 1100))
    # A pixel whose centre lies exactly on an outline may go either way.
    centres = shapely.points(np.argwhere(differing)[:, ::-1] + 0.5)
    assert shapely.dwithin(centres, shapely.multipolygons(cells.polygons).boundary, 1e-6).all()
    coarse = labels.read(labels.levels[1].box, 1)[..., 0]
    assert coarse[*(cells.centroids_xy // 4).astype(int).T[::-1]].tolist()[:50] == list(
        range(1, 51)
    )


def test_numbers_and_names_survive_the_bulk_encoder():
    values = np.array([0, -0.5, 1234567.891, 3e-9, 0.99999999, np.nan, np.inf, 100])
    cells = toys.boxes(*[(0, 0.05, 200000.1, 7)] * 8).with_measurements({'a "b"': values})
    lines = feature_lines(cells, [None, "Ünï\n"], np.arange(8) % 2, (3, 0))
    features = json.loads(b"[" + lines[1:] + b"]")
    assert [f["properties"]["measurements"]['a "b"'] for f in features] == [
        0,
        -0.5,
        1234568,
        3e-9,
        1,
        None,
        None,
        100,
    ]
    assert [f["properties"].get("classification") for f in features[:2]] == [None, "Ünï\n"]
    assert features[0]["geometry"]["coordinates"] == [cells.vertices_xy[:5].tolist()]
    assert features[0]["geometry"]["plane"]["z"] == 3


def test_measurements_are_in_microns_and_do_not_depend_on_tiles(slide):
    cells, tiled = (somapoint.detect("model.somapoint", "a.tif", tile_px=px) for px in (512, 100))
    measured = cells.measurements
    assert np.median(measured["Area µm^2"]) == pytest.approx(np.pi * 49, rel=0.08)
    assert np.median(measured["Channel 1: Mean"]) == pytest.approx(2350, rel=0.03)
    nearest_um = KDTree(slide).query(cells.centroids_xy, k=2)[0][:, 1]
    assert measured["Nearest neighbour distance µm"] == pytest.approx(nearest_um, abs=0.7)
    for name, values in measured.items():
        assert np.sort(values) == pytest.approx(
            np.sort(tiled.measurements[name]), rel=1e-3, abs=0.01
        )
    doubled = np.kron(toys.fluorescence(512, slide), np.ones((2, 2), np.uint16))
    finer = somapoint.detect("model.somapoint", doubled, pixel_size_um=0.5).measurements
    assert np.sort(finer["Length µm"]) == pytest.approx(np.sort(measured["Length µm"]), rel=1e-3)


def test_stains_are_unmixed():
    vectors = np.array([(0.65, 0.70, 0.29), (0.27, 0.57, 0.78)])
    densities = (
        np.array([(0.2, 0.5), (0.2, 0.7), (0.6, 0)])
        @ (vectors.T / np.linalg.norm(vectors, axis=1)).T
    )
    rgb = np.float32(255 * 10**-densities).T[:, None]
    found = stain_intensities(np.array([[1, 1, 2]]), 3, rgb, np.array(255))
    assert found["DAB: Mean"] == pytest.approx([0.6, 0, np.nan], abs=1e-4, nan_ok=True)
    assert found["DAB: Std.Dev."][0] == pytest.approx(np.std([0.5, 0.7], ddof=1), abs=1e-4)
    assert found["Hematoxylin: Mean"][:2] == pytest.approx([0.2, 0.6], abs=1e-4)


def test_texture_agrees_with_scikit_image():
    grey = np.random.default_rng(0).integers(0, 8, (20, 40)).cumsum(axis=0) % 32
    labels = np.repeat([1, 2], 20) * np.ones((20, 1), int)
    found = haralick(labels, 2, (grey + 0.5) * 3 / 32 - 0.5)
    pairs = graycomatrix(grey[:, 20:], [1], np.arange(4) * np.pi / 4, 32, True, True)
    for ours, theirs, unit in (
        ("Angular second moment (F0)", "ASM", 1),
        ("Contrast (F1)", "contrast", 1),
        ("Correlation (F2)", "correlation", 1),
        ("Sum of squares (F3)", "variance", 1),
        ("Inverse difference moment (F4)", "homogeneity", 1),
        ("Sum average (F5)", "mean", 2),
        ("Entropy (F8)", "entropy", 1 / np.log(2)),
    ):
        assert found[f"Haralick {ours}"][1] == pytest.approx(
            unit * graycoprops(pairs, theirs).mean(), rel=1e-4
        )


def test_cells_are_called_positive_on_a_channel_that_the_model_does_not_see(slide, run):
    channels = toys.fluorescence(512, slide[::5], 4), toys.fluorescence(512, slide)
    toys.save_tiff("a.tif", *channels, names=["=cFos", "NeuN"])
    calling = ("--channels", "NeuN", "--positive", "=cfos", "--positive-above", 700)
    assert run(*DETECT, *calling, "--format", "geojson,csv", "--texture")[0] == 0
    (row,) = toys.table("out/counts.csv")
    assert (int(row["count"]), int(row["positive_count"])) == (len(slide), len(slide[::5]))
    cells = toys.table("out/a.csv")
    positive_xy = [(float(c["x_px"]), float(c["y_px"])) for c in cells if c["class"] == "Positive"]
    assert KDTree(slide[::5]).query(positive_xy)[0].max() < 1
    assert {"'=cFos: Mean", "Haralick Contrast (F1)"} < set(cells[0])
    finished = {path: path.read_bytes() for path in Path("out").glob("[!.]*")}
    status, _, errors = run(*DETECT, "--channels", "2", "--positive", "GFP", "--positive-above", 1)
    assert status == 2 and "Choose from =cFos, NeuN" in errors
    status, _, errors = run(*DETECT, "--positive", "NeuN")
    assert status == 2 and "--positive-above" in errors
    assert {path: path.read_bytes() for path in Path("out").glob("[!.]*")} == finished


def test_every_scene_is_searched_on_its_first_filled_plane(slide, run):
    with tifffile.TiffWriter("a.tif", ome=True) as file:
        for centres in (slide, slide[:9]):
            stack = np.stack([np.zeros((512, 512), np.uint16), toys.fluorescence(512, centres)])
            file.write(stack, metadata={"axes": "ZYX", "PhysicalSizeX": 1.0})
    status, _, notes = run(*DETECT)
    assert status == 0 and "z 1 is searched" in notes
    counts = {row["detections_file"]: int(row["count"]) for row in toys.table("out/counts.csv")}
    assert counts == {"a.geojson": len(slide), "a-scene1.geojson": 9}
    assert len(somapoint.detect("model.somapoint", "a.tif", scene=1, z=0)) == 0
    rows = toys.table("out/counts.csv")
    assert run(*DETECT, "--scene", 2)[0] == 2
    assert toys.table("out/counts.csv") == rows
    Path("a.tif").write_bytes(b"no image")
    assert run(*DETECT)[0] == 2
    assert [(row["count"], row["status"][:6]) for row in toys.table("out/counts.csv")] == [
        (row["count"], "failed") for row in rows
    ]


def test_an_edited_table_is_kept_and_a_stale_one_is_not(slide, run):
    run(*DETECT, "--format", "csv,parquet")
    with Path("out/a.csv").open("a") as file:
        file.write("my own line")
    run(*DETECT, "--format", "csv", "--texture")
    assert sorted(path.name for path in Path("out").glob("a*")) == ["a-2.csv", "a.csv"]
    assert Path("out/a.csv").read_text("utf-8").endswith("my own line")
    assert [row["detections_file"] for row in toys.table("out/counts.csv")] == ["a-2.csv"]
