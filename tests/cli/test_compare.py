import shutil
from pathlib import Path
from xml.etree import ElementTree

import distributed
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import somapoint
import toys
from somapoint.workflows import fold_run
from somapoint.workflows.folds import assign_folds

COMPARE = ("compare", "images", "--methods", "yen-watershed", "--out", "out")


@pytest.fixture
def trainings(study, monkeypatch):
    """Adds images c and d, and groups. Gives the image names that each training reads."""
    for seed, name in enumerate("cd", 50):
        centres = toys.scattered(200, seed)
        Image.fromarray(toys.brightfield(200, centres)).save(f"images/{name}.png")
        Image.fromarray(toys.true_labels(200, centres).astype("uint16")).save(f"masks/{name}.png")
        np.savetxt(f"clicks/{name}.csv", centres, delimiter=",")
    Path("groups.csv").write_text("image,split,group\na,x,one\nb,x,two\nc,x,One\nd,x,three\n")
    seen, train = [], fold_run.train_beside

    def watched(given, *others):
        seen.append("".join(path.stem for path in given.images))
        return train(given, *others)

    monkeypatch.setattr(fold_run, "train_beside", watched)
    return seen


@given(
    st.lists(st.sampled_from("abcdefgh"), min_size=8).filter(lambda g: len(set(g)) > 2),
    st.integers(2, 3),
)
def test_no_group_is_in_two_folds_and_no_fold_is_empty(groups, count):
    folds = assign_folds(groups, count, 0, True)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(count))


def test_no_model_is_tested_on_a_group_that_it_saw_and_finished_folds_are_kept(run, trainings):
    command = (*COMPARE, "--annotations", "clicks", "--masks", "masks", "--groups", "groups.csv")
    assert run(*command)[0] == 0
    tested = [row["tested_on"] for row in toys.table("out/folds.csv")]
    assert dict(zip(tested, trainings, strict=True)) == {"one": "bd", "two": "acd", "three": "abc"}
    (row,) = toys.table("out/comparison.csv")
    assert row["images"] == "4" and float(row["f1_at_0.50"]) > 0.95 > float(row["f1_at_0.95"])
    assert all(
        Image.open(f"out/{name}.png").width > 500 for name in ("f1_by_iou", "times", "overlays")
    )
    assert run(*command)[0] == 0
    assert (len(trainings), toys.table("out/comparison.csv")) == (3, [row])
    Path("clicks/d.csv").write_text("\n".join(Path("clicks/d.csv").read_text().splitlines()[1:]))
    assert run(*command)[0] == 0
    assert len(trainings) == 6


def test_copies_of_an_image_stay_on_one_side(run, trainings):
    for folder in ("images", "masks"):
        shutil.copy(f"{folder}/a.png", f"{folder}/b.png")
    assert run(*COMPARE, "--masks", "masks")[0] == 0
    assert sorted(trainings) == ["abc", "abd", "cd"]
    status, _, errors = run(*COMPARE, "--masks", "masks", "--groups", "groups.csv")
    assert status == 2 and "its copy b.png" in errors


def test_folds_on_dask_score_as_local_ones_do(trainings):
    choices = {"annotations": "clicks", "folds": 3}
    local = somapoint.compare("images", ["yen-watershed"], "local", **choices)
    local_only = {"processes": False, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, protocol="tcp", **local_only) as cluster:
        choices["scheduler"] = cluster.scheduler_address
        spread = somapoint.compare("images", ["yen-watershed"], "spread", **choices)
    assert len(trainings) == 6
    assert spread.outcomes["yen-watershed"].scores == local.outcomes["yen-watershed"].scores


def test_too_many_folds_are_refused_before_training(run, trainings):
    assert "cannot make 5 folds of 4" in run(*COMPARE, "--masks", "masks", "--folds", 5)[2]
    assert not trainings


def test_foreign_and_modified_files_are_neither_replaced_nor_deleted(run, study):
    command = (*COMPARE, "--annotations", "clicks", "--folds", 2)
    Path("out").mkdir()
    expected = {"folds.csv": b"user's table", "f1_by_iou.png": b"user's figure"}
    for name, content in expected.items():
        Path("out", name).write_bytes(content)
    assert run(*command)[0] == 0
    expected["comparison.csv"] = Path("out/comparison.csv").read_bytes() + b"comment"
    Path("out/comparison.csv").write_bytes(expected["comparison.csv"])
    status, _, errors = run(*command)
    assert status == 0 and "The new output is comparison-2.csv" in errors
    assert {name: Path("out", name).read_bytes() for name in expected} == expected
    assert [path.name for path in sorted(Path("out").glob("*-?.*"))] == [
        "comparison-2.csv",
        "folds-2.csv",
    ]


def test_voc_boxes_hold_their_labels_exactly(run, study):
    options = ("--annotations", "clicks", "--synthesis", "forest", "--format", "voc")
    assert run("labels", "images/a.png", *options, "--out", "labels")[0] == 0
    root, labels = ElementTree.parse("labels/a.xml"), tifffile.imread("labels/a.instances.tif")
    assert (root.findtext("filename"), root.findtext("size/width")) == ("a.png", "256")
    boxes = [[int(edge.text) for edge in box] for box in root.findall("object/bndbox")]
    assert len(boxes) == study["a"]
    for number, box in enumerate(boxes, 1):
        pixels_xy = np.argwhere(labels == number)[:, ::-1] + 1
        assert box == [*pixels_xy.min(axis=0), *pixels_xy.max(axis=0)]
