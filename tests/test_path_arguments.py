"""Every public function takes a path as a `str` or as any `os.PathLike`."""

import shutil
from contextlib import closing
from pathlib import Path, PurePath

import pytest

import somapoint
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.simulation.section import SimulatedSection

FORMAT_1 = Path(__file__).parent / "compatibility" / "format-1"


@pytest.fixture(params=[str, PurePath])
def path(request, tmp_path, monkeypatch):
    """Change to a copy of the stored study, and return the type of path to test."""
    monkeypatch.chdir(shutil.copytree(FORMAT_1 / "study", tmp_path / "study"))
    shutil.copy(FORMAT_1 / "yen-taught.somapoint", "m.somapoint")
    Path("images/broken.tif").unlink()
    return request.param


def test_readers(path):
    assert len(somapoint.read_detections(path("results/a.geojson"))) == 35
    assert len(somapoint.read_detections(path("regions/a.geojson"))) == 3
    assert len(somapoint.read_annotations(path("regions/a.geojson")).areas) == 3
    image = somapoint.open_image(path("images/a.ome.tif"))
    assert image.channel_names == ("DAPI", "cFos")
    image.close()
    somapoint.load_model(path("m.somapoint")).save(path("copy.somapoint"))
    assert Path("copy.somapoint").read_bytes() == Path("m.somapoint").read_bytes()


def test_writers_that_the_examples_use(path):
    write_geojson(path("new.geojson"), somapoint.Annotations.of([(1, 2)]))
    assert somapoint.read_annotations("new.geojson").points_xy.tolist() == [[1, 2]]
    SimulatedSection(64, 64).save(path("new.tif"))
    with closing(somapoint.open_image("new.tif")) as image:
        assert image.box.shape == (64, 64)


def test_detection_and_report(path):
    model, image, regions = map(path, ("m.somapoint", "images/a.ome.tif", "regions/a.geojson"))
    assert len(somapoint.detect(model, image, regions=regions)) == 35
    (result,) = somapoint.detect_to_folder(model, [image], path("out"), regions=[regions])
    assert result.counts[0].count == 35
    assert Path("results/report.html") in somapoint.report(
        path("results"), animals=path("animals.csv")
    )


def test_evaluation(path):
    clicks, masks = path("clicks"), path("masks")
    assert somapoint.evaluate(path("results"), clicks, masks).found_count == 17 + 31
    scores = somapoint.evaluate(
        [path("results/a.geojson")], [path("clicks/a.geojson")], [path("masks/a.png")]
    )
    assert scores.found_count == 17
    for models in (path("m.somapoint"), [path("m.somapoint")]):
        rows = somapoint.evaluate_models(models, path("images/b.ome.tif"), clicks, masks)
        assert rows["m"].scores.found_count == 36


def test_audit(path):
    files = somapoint.lay_audit_frames(path("results"), path("b.ome.tif"), regions=path("regions"))
    assert files == [Path("results/audit/b-2.geojson")]
    sections = somapoint.score_audit(path("results"), path("audit-clicks"), all_clicked=True)
    assert sections[0].audits[0].corrected.value == 19.25


@pytest.mark.parametrize("path", [str], indirect=True)
def test_training_and_suggestion(path):
    images = [path("images/a.ome.tif")]
    model = somapoint.train(
        images,
        path("clicks"),
        regions=path("clicks"),
        masks=path("masks"),
        start_from=path("m.somapoint"),
    )
    assert model.held_back.det_f1 == 1
    files = somapoint.suggest_boxes(images, path("boxes"), annotations=path("regions"), boxes=1)
    assert files == [Path("boxes/a-next.geojson")]


@pytest.mark.parametrize("path", [str], indirect=True)
def test_comparison(path):
    Path("groups.csv").write_text("image,group\na.ome.tif,1\nb.ome.tif,2\n")
    comparison = somapoint.compare(
        path("images"),
        ["yen-watershed"],
        path("comparison"),
        annotations=path("clicks"),
        masks=path("masks"),
        learn_from="masks",
        groups=path("groups.csv"),
    )
    assert comparison.outcomes["yen-watershed"].scores.images == 2
