"""Our scripts and the paquo path in a real QuPath. They are skipped if there is none."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.spatial import KDTree

import somapoint
import toys
from meddling import Meddling
from somapoint import InputError
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.qupath.closed_project import detect_project
from somapoint.qupath.jvm import scripts_folder
from somapoint.simulation.artefacts import add_defocus

SCRIPTS = Path(__file__).parent / "scripts"
FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1" / "qupath"
CENTRES = toys.scattered(512, seed=2)


def script(qupath, file, *options, arguments=()):
    given = [part for argument in arguments for part in ("--args", argument)]
    done = subprocess.run(
        [qupath / "bin" / "QuPath", "script", *options, *given, file],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def saved_objects(qupath, project):
    printed = script(qupath, SCRIPTS / "dump.groovy", "--project", project, "--image", "dots")
    return json.loads(printed.split("OBJECTS ")[1].splitlines()[0])


@pytest.fixture
def project(tmp_path):
    """Three entries: one with its own pixel size, one cropped and rotated, one with bounds."""
    folder = tmp_path / "projects"
    shutil.copytree(Path(__file__).parents[1] / "data" / "qupath" / "projects", folder)
    for file in (*folder.rglob("*.qpproj"), *folder.rglob("server.json")):
        file.write_bytes(file.read_bytes().replace(b"/tmp/example", bytes(folder)))
    pixels = toys.brightfield(512, CENTRES)
    tifffile.imwrite(
        folder / "images" / "dots.tif",
        pixels,
        imagej=True,
        resolution=(2, 2),
        metadata={"unit": "um"},
    )
    return folder / "project-0.5.1" / "project.qpproj"


def test_tiles_are_the_pixels_that_qupath_shows(qupath, project, tmp_path):
    stack = np.random.default_rng(0).integers(0, 65535, (3, 2, 100, 120), np.uint16)
    tifffile.imwrite(tmp_path / "stack.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    where, given = (
        ("--project", project, "--image", "dots"),
        (scripts_folder(), tmp_path / "stack.tif"),
    )
    assert "CHECKED 5" in script(qupath, SCRIPTS / "pixels.groovy", *where, arguments=given)


def test_corrections_survive_runs_and_saves_and_nothing_else_changes(qupath, tmp_path):
    centres = toys.scattered(400, seed=2)
    Image.fromarray(toys.brightfield(400, centres)).save(tmp_path / "cells.png")
    (tmp_path / "other").mkdir()
    Image.fromarray(toys.brightfield(400, centres)[::-1]).save(tmp_path / "other" / "cells.png")
    np.savetxt(tmp_path / "centres.txt", centres)
    given = (scripts_folder(), sys.executable, tmp_path)
    assert "FINISHED" in script(qupath, SCRIPTS / "review.groovy", arguments=given)


def test_artefacts_are_annotated_left_out_and_overruled(qupath, run, yen_model, tmp_path):
    image, model = tmp_path / "dots.tif", tmp_path / "m.somapoint"
    coverage = np.ones((768, 768))
    coverage[:, 192:576] = 0
    pixels = add_defocus(toys.brightfield(768, toys.scattered(768, seed=2)), 4, coverage)
    tifffile.imwrite(image, pixels, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    # The patches' edges then lie between pixels, where QuPath rounds them.
    yen_model.trained_at(0.4567).save(model)
    expected = {}
    for name, keep_artefacts in (("found", False), ("kept", True)):
        somapoint.detect_to_folder(model, image, tmp_path / name, keep_artefacts=keep_artefacts)
        (row,) = toys.table(tmp_path / name / "counts.csv")
        expected[name] = [int(row[key]) for key in ("count", "area_px2", "artefact_area_px2")]
    arguments = (scripts_folder(), sys.executable, tmp_path)
    printed = script(qupath, SCRIPTS / "artefacts.groovy", arguments=arguments)
    report = json.loads(printed.split("REPORT ")[1].splitlines()[0])
    assert report["imported"] == report["selections"] == report["whole"] == expected["found"]
    assert report["kept"] == expected["kept"] and expected["found"][0] < 0.6 * expected["kept"][0]

    project = tmp_path / "project" / "project.qpproj"
    for options, expected_classes in (((), ["Artefact*"] * 2), (("--keep-artefacts",), [])):
        status, _, errors = run("project", "detect", project, "--qupath", qupath, *options)
        assert status == 0, errors
        classes = [
            [each["pathClass"] for each in objects if not each["detection"]]
            for objects in saved_objects(qupath, project)
        ]
        assert classes == [["Tumor"], expected_classes]


def test_format_1_project_opens_whole(qupath, tmp_path):
    directory = shutil.copytree(FORMAT_1, tmp_path / "example")
    for path in (*directory.rglob("*.qpproj"), *directory.rglob("server.json")):
        path.write_bytes(path.read_bytes().replace(b"/tmp/example", bytes(directory)))
    arguments = (scripts_folder(), sys.executable, directory)
    assert "FINISHED" in script(qupath, SCRIPTS / "released.groovy", arguments=arguments)
    sent = json.loads((FORMAT_1 / "sent" / "count.json").read_bytes())["objects"]
    objects = json.loads((directory / "objects.json").read_bytes())
    for key in ("ledger", "coverage", "audits"):
        assert objects[key] == sent[key]
    received = FORMAT_1 / "received"
    assert (directory / "audit.txt").read_bytes() == (received / "audit.txt").read_bytes()
    for name in ("counts.csv", "study.csv"):
        (path,) = (directory / "project" / "somapoint" / "studies").glob(f"*/{name}")
        expected = toys.table(received / name)
        assert [{key: row[key] for key in expected[0]} for row in toys.table(path)] == expected


def test_models_match_channels_between_qupath_and_the_command_line(qupath, tmp_path):
    section, swapped = shutil.copy(FORMAT_1 / "section.tif", tmp_path), tmp_path / "swapped.tif"
    metadata = {"axes": "CYX", "unit": "um", "Labels": ["cFos", "NeuN"]}
    pixels = tifffile.imread(section)[::-1]
    tifffile.imwrite(swapped, pixels, imagej=True, resolution=(1, 1), metadata=metadata)
    clicks = somapoint.Annotations.of(toys.scattered(384, seed=2))
    write_geojson(tmp_path / "section.geojson", clicks)
    model = somapoint.train(section, clicks, method="yen-watershed")
    model.save(tmp_path / "command-line.somapoint")
    arguments = (scripts_folder(), sys.executable, tmp_path)
    assert "FINISHED" in script(qupath, SCRIPTS / "channels.groovy", arguments=arguments)
    assert len(somapoint.detect(tmp_path / "numbered.somapoint", section)) == 114
    assert len(somapoint.detect(tmp_path / "named.somapoint", swapped)) == 114


def test_closed_project_gets_outlines_in_qupaths_coordinates(
    qupath, project, run, yen_model, tmp_path
):
    before, model = saved_objects(qupath, project), tmp_path / "m.somapoint"
    original = (project.parent / "data" / "1" / "data.qpdata").read_bytes()
    yen_model.trained_at(0.4).save(model)
    for _ in range(2):
        status, _, errors = run("project", "detect", project, "--model", model, "--qupath", qupath)
        assert status == 0, errors
    after = saved_objects(qupath, project)
    assert all(each in now for earlier, now in zip(before, after, strict=True) for each in earlier)
    plain, rotated, _ = (
        np.array([(each["x"], each["y"]) for each in now if each not in earlier])
        for earlier, now in zip(before, after, strict=True)
    )
    # The view is x 100 to 400 and y 50 to 250, turned a quarter clockwise.
    in_view = CENTRES[((CENTRES > (112, 62)) & (CENTRES < (388, 238))).all(axis=1)]
    turned = np.stack([250 - in_view[:, 1], in_view[:, 0] - 100], axis=1)
    assert KDTree(rotated).query(turned)[0].max() < 0.5
    assert KDTree(CENTRES).query(plain)[0].max() < 0.5
    assert len(CENTRES) - 6 <= len(plain) <= len(CENTRES)  # Less those in Ignore* areas.
    first_backup = min((project.parent / "somapoint" / "backups").iterdir())
    assert (first_backup / "data" / "1" / "data.qpdata").read_bytes() == original
    assert (first_backup / "project.qpproj").exists()


def test_closed_project_is_not_saved_over_a_file_that_changed(qupath, project, yen_model, tmp_path):
    data_file = project.parent / "data" / "1" / "data.qpdata"
    original = data_file.read_bytes()
    yen_model.trained_at(0.4).save(tmp_path / "m.somapoint")
    with pytest.raises(InputError, match="changed while dots was worked on"):
        detect_project(project, tmp_path / "m.somapoint", qupath, partial(Meddling, data_file))
    assert data_file.read_bytes() == original


def test_data_that_qupath_cannot_read_is_not_saved_over(qupath, project, run, yen_model, tmp_path):
    damaged, spared = (project.parent / "data" / n / "data.qpdata" for n in "12")
    damaged.write_bytes(content := damaged.read_bytes()[:1500])
    summary = spared.with_name("summary.json")
    before = json.loads(summary.read_bytes())["hierarchy"]["nObjects"]
    yen_model.trained_at(0.4).save(model := tmp_path / "m.somapoint")
    status, _, errors = run("project", "detect", project, "--model", model, "--qupath", qupath)
    assert status == 2 and "1 of 3 images failed" in errors and "cannot read" in errors
    assert damaged.read_bytes() == content
    assert json.loads(summary.read_bytes())["hierarchy"]["nObjects"] > before
    status, _, errors = run("project", "train", project, "--out", model, "--qupath", qupath)
    assert status == 2 and "cannot read" in errors


def test_installed_scripts_run_headless_and_uninstall_undoes_it(qupath, project, run, tmp_path):
    (tmp_path / "mine.groovy").write_text("println 'mine'")
    preference = tmp_path / "preference.groovy"
    preference.write_text(
        "def prefs = qupath.lib.gui.prefs.PathPrefs\n"
        "if (args) { prefs.startupScriptProperty().set(args[0]); prefs.savePreferences() }\n"
        "println 'STARTUP ' + prefs.startupScriptProperty().get()"
    )
    script(qupath, preference, arguments=[tmp_path / "mine.groovy"])
    for _ in range(2):
        status, printed, _ = run("qupath", "install", "--qupath", qupath)
    commands = Path(printed.splitlines()[0].split(" are in ")[1])
    startup = Path(script(qupath, preference).split("STARTUP ")[1].splitlines()[0])
    assert status == 0 and str(tmp_path / "mine.groovy") in startup.read_text()

    def command(name, *arguments):
        where = ("--project", project, "--image", "dots cropped and rotated", "--save")
        return script(qupath, commands / f"{name}.groovy", *where, arguments=arguments)

    click = tmp_path / "click.groovy"
    inside = CENTRES[((CENTRES > (100, 50)) & (CENTRES < (400, 250))).all(axis=1)]
    xs, ys = (250 - inside[:, 1]).tolist(), (inside[:, 0] - 100).tolist()
    click.write_text(
        f"addObject(PathObjects.createAnnotationObject(ROIs.createPointsROI({xs} as double[], "
        f"{ys} as double[], ImagePlane.defaultPlane)))"
    )
    script(qupath, click, "--project", project, "--image", "dots cropped and rotated", "--save")
    assert "now in use" in command("Train", "method=yen-watershed")
    printed = script(qupath, commands / "Detect.groovy", "--project", project, "--save")
    assert printed.count("cells added") == 3
    found = [
        (each["x"], each["y"]) for each in saved_objects(qupath, project)[1] if each["detection"]
    ]
    assert np.median(KDTree(found).query(np.transpose([xs, ys]))[0]) < 0.5

    assert run("qupath", "uninstall", "--qupath", qupath)[0] == 0
    assert f"STARTUP {tmp_path / 'mine.groovy'}" in script(qupath, preference)
    assert not (tmp_path / "home" / "QuPath").exists() or not list(
        (tmp_path / "home" / "QuPath").iterdir()
    )


def test_project_train_only_reads_even_when_the_project_is_open(qupath, run, tmp_path):
    centres = toys.scattered(300, seed=2)
    Image.fromarray(toys.brightfield(300, centres)).save(tmp_path / "cells.png")
    folder = tmp_path / "project"
    (folder / "somapoint" / "open").mkdir(parents=True)
    (folder / "somapoint" / "open" / "mark.json").write_text('{"host": "elsewhere", "pid": 1}')
    (tmp_path / "make.groovy").write_text(
        "def made = qupath.lib.projects.Projects.createProject(\n"
        "    new File(args[0]), java.awt.image.BufferedImage)\n"
        "def entry = made.addImage(buildServer(args[1]).builder), data = entry.readImageData()\n"
        f"def points = ROIs.createPointsROI({centres[:, 0].tolist()} as double[], "
        f"{centres[:, 1].tolist()} as double[], ImagePlane.defaultPlane)\n"
        "data.hierarchy.addObject(PathObjects.createAnnotationObject(points))\n"
        "entry.imageName = 'cells'; entry.saveImageData(data); made.syncChanges()"
    )
    script(qupath, tmp_path / "make.groovy", arguments=[folder, tmp_path / "cells.png"])
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    options = ("--qupath", qupath, "--method", "yen-watershed", "--out", tmp_path / "m.somapoint")
    status, printed, errors = run("project", "train", folder, *options)
    assert status == 0 and "det-F1 1.000" in printed, errors
    status, _, errors = run(
        "project", "detect", folder, "--model", tmp_path / "m.somapoint", "--qupath", qupath
    )
    assert status == 2 and "open in QuPath on elsewhere" in errors
    assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before
