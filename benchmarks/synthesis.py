"""Score the labels that each synthesis makes from a set's training clicks against its masks."""

import argparse
from pathlib import Path

import somapoint
from data_sets import companion
from somapoint.training.recipe import SYNTHESES
from somapoint.workflows.train import labelled_regions
from somapoint.workflows.training_data import TrainingInput


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "train", type=Path, help="holds images, clicks and masks; a region per image"
    )
    train = parser.parse_args().train
    for synthesis in SYNTHESES:
        with labelled_regions(
            TrainingInput(train / "images", train / "clicks"), synthesis
        ) as cutouts:
            labels = [cutout.outlines() for cutout in cutouts]
            files = [train / "images" / Path(cutout.marked.image.name).name for cutout in cutouts]
        clicks, masks = ([companion(file, kind) for file in files] for kind in ("clicks", "masks"))
        scores = somapoint.evaluate(labels, clicks, masks)
        print(f"{synthesis}: seg-F1 {scores.seg_f1:.3f}, Dice {scores.dice:.3f}", flush=True)


if __name__ == "__main__":
    main()
