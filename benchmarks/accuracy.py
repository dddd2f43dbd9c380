"""Train on each set's train/ folder with default settings, and score its test/.

A model that is already in --out is scored without being trained again, so a long run can resume.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import somapoint
from data_sets import SIMULATED, folder_of, unseen_section, write_discs
from harness import SOMAPOINT, machine, scores_of, timed
from somapoint.simulation.demo import score_areas

COLUMNS = ("det_f1", "seg_f1", "dice", "aji", "pq", "rce")


@dataclass(frozen=True)
class Case:
    set_name: str
    #: Of the training images, by name.
    images: slice | None = None
    #: What the names of the folders of clicks and masks end in.
    ending: str = ""


CASES = {name: Case(name) for name in ("nissl", "dsb2018", "monuseg", "cfos", SIMULATED)} | {
    "nissl-two-tiles": Case("nissl", images=slice(0, 31, 30)),
    "nissl-all-cells": Case("nissl", ending="_all_cells"),
}


def measure(name: str, seed: int, given: argparse.Namespace) -> dict[str, float]:
    case = CASES[name]
    data = folder_of(case.set_name, given.data, given.out)
    found = given.out / f"{name}-{given.source}-{given.effort}-{seed}"
    model, test = found.with_suffix(".somapoint"), data / "test"
    if not model.exists():
        images = sorted((data / "train/images").glob("[!.]*"))[case.images or slice(None)]
        labels = data / f"train/{given.source}{case.ending}"
        if given.source == "discs":
            labels = write_discs(images, given.out / "data" / f"{name}-discs")
        option = "--annotations" if given.source == "clicks" else "--masks"
        options = (option, labels, "--effort", given.effort)
        train_s, _ = timed(*SOMAPOINT, "train", *images, *options, "--seed", seed, "--out", model)
        print(f"  {model.name}: trained in {train_s:.0f} s", flush=True)
    timed(*SOMAPOINT, "detect", model, test / "images", "--out", found)
    scores = scores_of(found, test / f"clicks{case.ending}", test / f"masks{case.ending}")
    figures = {column: scores[column] for column in COLUMNS}
    if name == SIMULATED:
        cells = somapoint.read_detections(found / "section.geojson")
        figures |= {area: each.f1 for area, each in score_areas(unseen_section(), cells).items()}
    return figures


def print_row(name: str, runs: list[dict[str, float]]) -> None:
    means = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
    figures = " | ".join(f"{means.pop(column):.3f}" for column in COLUMNS)
    seg_f1 = [run["seg_f1"] for run in runs]
    print(f"| {name} | {figures} | {min(seg_f1):.3f} to {max(seg_f1):.3f} |", flush=True)
    for area, det_f1 in means.items():
        print(f"  {area}: det-F1 {det_f1:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds <set>/{train,test}/{images,clicks,masks}")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--source", choices=("clicks", "masks", "discs"), default="clicks")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    print(machine())
    print("| case | det-F1 | seg-F1 | Dice | AJI | PQ | RCE | seg-F1 over the seeds |")
    for name in given.cases:
        print_row(name, [measure(name, seed, given) for seed in given.seeds])


if __name__ == "__main__":
    main()
