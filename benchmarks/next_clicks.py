"""Which rule for choosing the next boxes teaches most for the same number of clicks.

It uses a set's training images alone: every fourth is scored, and the others are cut into boxes.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely

import somapoint
from boxes import Boxes
from data_sets import scores_on
from somapoint.images.resampling import Resampled
from somapoint.workflows.suggest import look_of, most_varied

FIRST_CLICKS, ALL_CLICKS = 100, 300
OFFERED_BOXES = 300
LOWEST_SHARE = 0.4
#: A box costs as much as this many clicks, so one doubtful speck does not make the best box.
CLICKS_PER_BOX = 5


def doubt_of(confidence: np.ndarray, threshold: float) -> float:
    """The cells near the threshold, for each click that the box would take."""
    nearness = np.interp(confidence, (LOWEST_SHARE * threshold, threshold, 1), (0, 1, 0))
    return np.square(nearness).sum() / (np.sum(confidence >= threshold) + CLICKS_PER_BOX)


def orders(pool: Boxes, model: somapoint.Model) -> dict[str, list[int]]:
    looks = [look_of(Resampled(pool.images[file], 2), box) for file, box in pool.boxes]
    generous, doubts = model.with_min_confidence(LOWEST_SHARE * model.min_confidence), []
    for file, box in pool.boxes:
        area = somapoint.Annotations.of([], [somapoint.Area(shapely.box(*box))])
        cells = somapoint.detect(generous, file, regions=area)
        doubts.append(doubt_of(cells.confidence, model.min_confidence))
    return {
        "random": list(range(len(pool.boxes))),
        "varied": most_varied(np.array(looks), len(looks)),
        "doubtful": np.argsort(doubts)[::-1].tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="holds images/ and clicks/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    files, scores = sorted((arguments.train / "images").iterdir()), defaultdict(list)
    scored = files[1::4][:40]
    for seed in arguments.seeds:
        pool = Boxes([file for file in files if file not in files[1::4]], seed, OFFERED_BOXES)
        first = pool.extended([], list(range(len(pool.boxes))), FIRST_CLICKS)
        model = pool.trained(first)
        scores["first boxes alone"].append(scores_on(scored, model).det_f1)
        for rule, order in orders(pool, model).items():
            better = pool.trained(pool.extended(first, order, ALL_CLICKS))
            scores[rule].append(scores_on(scored, better).det_f1)
        print(
            f"seed {seed}:", {rule: round(own[-1], 3) for rule, own in scores.items()}, flush=True
        )
    for rule, own in scores.items():
        print(f"| {rule} | {np.mean(own):.3f} ({min(own):.3f} to {max(own):.3f}) |")


if __name__ == "__main__":
    main()
