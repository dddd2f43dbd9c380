"""A model sees the stains that it was trained on, whatever their order in an image."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import somapoint
import toys
from somapoint import InputError
from somapoint.detection.tiled import Detector
from somapoint.images.image import ArrayImage
from somapoint.server.client_image import ClientImage, ClientTiles
from somapoint.server.schemas import ImageSpec
from somapoint.training.channels import match_channels
from somapoint.training.training_channels import align_channels
from somapoint.workflows import distil

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1"
NUCLEI_XY = toys.scattered(192, seed=3)
POSITIVE_XY = NUCLEI_XY[::3]
DAPI, CFOS = toys.fluorescence(192, NUCLEI_XY), toys.fluorescence(192, POSITIVE_XY)


def make_image(names, *planes):
    """Return an image with these comma-separated channel names, or without names if empty."""
    image = ArrayImage(np.dstack(planes or [DAPI] * len(names.split(","))), 1.0, names or "unnamed")
    image.channel_names = tuple(names.split(",")) if names else ()
    return image


def train_model(*images, **options):
    clicks = [POSITIVE_XY] * len(images)
    return somapoint.train(list(images), clicks, method="yen-watershed", **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "cfos.somapoint"
    train_model(make_image("DAPI,cFos", DAPI, CFOS)).save(path)
    return somapoint.load_model(path)


@pytest.mark.parametrize(
    ("reference", "used", "names", "expected"),
    [
        ("DAPI,cFos", [0, 1], "cFos,DAPI", [1, 0]),
        ("DAPI,cFos", [0, 1], "CFOS, dapi", [1, 0]),
        ("DAPI,cFos", [0, 1], "NeuN,cFos,DAPI", [2, 1]),
        ("DAPI,cFos", [0, 1], "DAPI,NeuN", None),
        ("DAPI,cFos", [1], "Hoechst,NeuN,cFos", [2]),
        ("DAPI,cFos", [0, 1], "Channel 1,Channel 2", [0, 1]),
        ("DAPI,cFos", [0, 1], "Channel:0:0,Channel:0:1", [0, 1]),
        ("DAPI,cFos", [0, 1], "c:1/2 - a.czi #1,c:2/2 - a.czi #1", [0, 1]),
        ("DAPI,cFos", [0, 1], "DAPI,Channel 2", [0, 1]),
        ("DAPI,cFos", [0, 1], "Channel 1,DAPI", None),
        ("DAPI,cFos", [1], "Channel 1,Channel 2,Channel 3", None),
        ("DAPI,cFos", [0, 1], "DAPI,cFos,cFos", None),
        ("Channel 1,Channel 2", [0, 1], "DAPI,cFos", [0, 1]),
        ("Channel 1,Channel 2", [0, 1], "Channel 0,Channel 1", [0, 1]),
        ("Channel 1,Channel 2", [0, 1], "Channel 2,Channel 1", [1, 0]),
        ("Channel 1,Channel 2", [1], "Channel 1,Channel 2,Channel 3", [1]),
        ("Channel 1,Channel 2", [0, 1], "DAPI,cFos,NeuN", None),
        ("405,488", [0, 1], "405,594", None),
        ("Cy3,Cy5", [0, 1], "Cy5,Cy3", [1, 0]),
        ("Red,Green,Blue", [0, 1, 2], "Blue,Green,Red", [2, 1, 0]),
        ("Red,Green,Blue", [0, 1, 2], "Channel 1,Channel 2,Channel 3", [0, 1, 2]),
        ("Red,Green,Blue", [1], "Green,Red", [0]),
        ("NeuN,cFos,DAPI", [0, 1, 2], "Red,Green,Blue", [0, 1, 2]),
        ("GFP,GFP,DAPI", [0, 1, 2], "GFP,GFP,DAPI", [0, 1, 2]),
        ("GFP,GFP,DAPI", [0, 1, 2], "DAPI,GFP,GFP", None),
        ("cFos", [0], "DAPI", None),
        ("cFos", [0], "Channel 1", [0]),
        ("cFos", [0], "DAPI,cFos", [1]),
    ],
)
def test_channels_are_matched(reference, used, names, expected):
    assert match_channels(reference.split(","), used, names.split(",")) == expected


@pytest.mark.parametrize(
    "image",
    [
        make_image("DAPI,cFos", DAPI, CFOS),
        make_image("cFos,DAPI", CFOS, DAPI),
        make_image("cfos,NeuN,DAPI", CFOS, DAPI, DAPI),
        make_image("", DAPI, CFOS),
    ],
    ids=lambda image: image.name,
)
def test_detection_counts_the_trained_stain(model, image):
    assert model.plan.source_channels == ("DAPI", "cFos")
    assert somapoint.evaluate(somapoint.detect(model, image), POSITIVE_XY).det_f1 == 1


def test_measurements_keep_their_channel_names_after_reordering(model):
    cells = somapoint.detect(model, make_image("cFos,DAPI", CFOS, DAPI // 2))
    assert cells.measurements["cFos: Mean"].min() > 1.8 * cells.measurements["DAPI: Mean"].max()


def test_other_names_are_refused_and_the_remedy_works(model, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    model.save("m.somapoint")
    toys.save_tiff("a.tif", CFOS, DAPI, names=["AF488", "Hoechst"])
    np.savetxt("a.csv", POSITIVE_XY, delimiter=",", header="x,y", comments="")
    count = len(POSITIVE_XY)
    for command, expected in {
        "detect m.somapoint a.tif --out out": f"a.tif: {count} cells",
        "evaluate m.somapoint --images a.tif --annotations a.csv --json": f'"found_count": {count}',
    }.items():
        status, _, errors = run(*command.split())
        assert status == 2 and "--channels" in errors and "AF488" in errors
        status, output, _ = run(*command.split(), "--channels", "Hoechst,AF488")
        assert status == 0 and expected in output


def test_image_from_qupath_is_matched_by_name(model):
    pixels = np.dstack([CFOS, DAPI])

    def fetch_tile(request):
        tile = pixels[request["y"] :, request["x"] :][: request["height"], : request["width"]]
        return tile[..., request["channels"]].tobytes()

    levels = [{"width": 192, "height": 192}]
    spec = ImageSpec(
        key="k", name="a", levels=levels, channels=["cFos", "DAPI"], dtype="uint16", pixel_size_um=1
    )
    cells = Detector(model, ClientImage(spec, ClientTiles(fetch_tile))).all_cells()
    assert somapoint.evaluate(cells, POSITIVE_XY).det_f1 == 1


def test_training_images_in_different_orders_give_the_same_model():
    first = make_image("DAPI,cFos", DAPI, CFOS)
    aligned = train_model(first, make_image("DAPI,cFos", DAPI, CFOS))
    mixed = train_model(first, make_image("cFos,DAPI", CFOS, DAPI))
    assert (mixed.plan, mixed.learned) == (aligned.plan, aligned.learned)


def test_training_refuses_other_names_and_the_remedy_works():
    images = make_image("DAPI,cFos", DAPI, CFOS), make_image("Hoechst,AF488", DAPI, CFOS)
    with pytest.raises(InputError, match="give --channels 1,2"):
        train_model(*images)
    trained = train_model(*images, channels=["1", "2"])
    assert len(somapoint.detect(trained, make_image("cFos,DAPI", CFOS, DAPI))) == len(POSITIVE_XY)


def test_channel_chosen_by_number_is_stored_by_name():
    trained = train_model(make_image("DAPI,cFos", DAPI, CFOS), channels=["2"])
    assert trained.plan.chosen_channels == ("cFos",)
    for image in (make_image("cFos,DAPI", CFOS, DAPI), make_image("", CFOS)):
        assert len(somapoint.detect(trained, image)) == len(POSITIVE_XY)


def test_names_come_from_a_training_image_that_has_them():
    alignment = align_channels([make_image("", DAPI, CFOS), make_image("DAPI,cFos")], ["cfos"])
    assert alignment == (("DAPI", "cFos"), ("cFos",), [[1], [1]])


@pytest.mark.parametrize(
    ("names", "requested", "message"),
    [
        (["DAPI,cFos", "cFos,DAPI"], ["2"], "Choose the channels by name"),
        (["DAPI,cFos", "cFos,DAPI", "C1,C2"], None, "different channel orders"),
        (["GFP,GFP"], ["GFP"], 'no single channel "GFP"'),
    ],
)
def test_ambiguous_training_channels_are_refused(names, requested, message):
    with pytest.raises(InputError, match=message):
        align_channels(list(map(make_image, names)), requested)


def test_one_channel_model_takes_grey_rgb():
    grey = np.uint8(CFOS // 16)
    trained = train_model(make_image("cFos", grey), make_image("", grey, grey, grey))
    assert len(somapoint.detect(trained, make_image("", grey, grey, grey))) == len(POSITIVE_XY)


def test_released_model_without_names_is_matched_by_position():
    released = somapoint.load_model(FORMAT_1 / "yen-taught.somapoint")
    assert len(somapoint.detect(released, make_image("Hoechst,AF488", DAPI, CFOS))) == len(
        NUCLEI_XY
    )


def test_distillation_matches_and_stores_names(model, monkeypatch):
    def fit_like_teacher(task):
        counts.append(sum(len(sample.clicks_xy) for sample in (*task.samples, *task.held_back)))
        return replace(model, plan=task.plan)

    counts = []
    monkeypatch.setattr(distil, "fit_model", fit_like_teacher)
    swapped, renamed = make_image("cFos,DAPI", CFOS, DAPI), make_image("A,B", CFOS, DAPI)
    assert somapoint.distil(model, [swapped]).plan.source_channels == ("DAPI", "cFos")
    with pytest.raises(InputError, match="--channels"):
        somapoint.distil(model, [renamed])
    somapoint.distil(model, [renamed], channels=["B", "A"])
    assert counts == [len(POSITIVE_XY)] * 2

    unnamed = replace(model, plan=replace(model.plan, source_channels=()))
    named = make_image("Hoechst,AF488", DAPI, CFOS)
    assert somapoint.distil(unnamed, [named]).plan.source_channels == ("Hoechst", "AF488")
    with pytest.raises(InputError, match="different channel orders"):
        somapoint.distil(unnamed, [named, make_image("AF488,Hoechst", CFOS, DAPI)])


@pytest.mark.parametrize(
    "command", ["labels --synthesis forest", "compare --methods yen-watershed --folds 2"]
)
def test_commands_that_train_take_the_remedy(command, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    for stem, names in {"a": ["DAPI", "cFos"], "b": ["Hoechst", "AF488"]}.items():
        toys.save_tiff(f"{stem}.tif", DAPI, CFOS, names=names)
        np.savetxt(f"{stem}.csv", POSITIVE_XY, delimiter=",", header="x,y", comments="")
    arguments = (*command.split(), "a.tif", "b.tif", "--out", "out")
    status, _, errors = run(*arguments)
    assert status == 2 and "--channels" in errors
    assert run(*arguments, "--channels", "1,2")[0] == 0
