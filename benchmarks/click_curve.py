"""Accuracy against the number of cells that were clicked or, where there are masks, outlined."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from boxes import Boxes
from data_sets import scores_on


def curve(data: Path, counts: list[int], from_masks: bool, seed: int) -> list[float]:
    """Each model learns from the boxes of the one before, and more."""
    training, test = (sorted((data / split / "images").iterdir()) for split in ("train", "test"))
    boxes, chosen, seg_f1 = Boxes(training, seed), [], []
    for count in counts:
        chosen = boxes.extended(chosen, list(range(len(boxes.boxes))), count)
        seg_f1.append(scores_on(test, boxes.trained(chosen, from_masks)).seg_f1)
    return seg_f1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="each holds train/ and test/")
    parser.add_argument("--clicks", type=int, nargs="+", default=[50, 200, 800, 3200])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("benchmark-results/click-curve.png"))
    given = parser.parse_args()
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, data in enumerate(given.sets):
        for from_masks in (False, True) if (data / "train/masks").exists() else (False,):
            name = f"{data.name}, {'masks' if from_masks else 'clicks'}"
            seg_f1 = curve(data, given.clicks, from_masks, given.seed)
            print(f"| {name} |", *(f"{each:.3f} |" for each in seg_f1), flush=True)
            style = "o--" if from_masks else "o-"
            axes.semilogx(given.clicks, seg_f1, style, color=f"C{index}", label=name)
    axes.set_xticks(given.clicks, map(str, given.clicks))
    axes.minorticks_off()
    axes.set(xlabel="Cells clicked or outlined", ylabel="seg-F1")
    axes.legend(frameon=False)
    given.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(given.out, dpi=110)


if __name__ == "__main__":
    main()
