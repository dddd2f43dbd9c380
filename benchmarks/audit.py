"""How often the audit's 95% interval holds the true count, in seeded simulations."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import stdtrit

from somapoint.simulation import audits

CASES = {
    "uniform tissue": audits.uniform,
    "sparse tissue, good detector": audits.sparse,
    "thin packed band, 70% of it missed": audits.packed_band,
    "the same, winding": partial(audits.packed_band, bend=0.2),
    "straight, 90% missed": partial(audits.packed_band, found_share=0.1),
}


def plain_ratio_holds(tissue: audits.Tissue, side_px: float, seed: int) -> bool:
    """The usual estimator, for comparison: clicks over detections in 5 x 5 evenly spaced frames."""
    step_px = audits.SIDE_PX / 5
    origin_xy = np.random.default_rng(seed).uniform(0, step_px, 2)
    counts = []
    for points_xy in tissue:
        squares, within_px = np.divmod((points_xy - origin_xy) % audits.SIDE_PX, step_px)
        counts.append(np.bincount(np.int32(squares @ (5, 1))[within_px.max(1) < side_px], None, 25))
    (clicked, detected), (true, total) = counts, map(len, tissue)
    ratio = clicked.sum() / detected.sum()
    error = np.std(clicked - ratio * detected, ddof=1) / 5 / detected.mean()
    return abs(ratio * total - true) <= stdtrit(24, 0.975) * error * total


def outcome(make: Callable, seed: int) -> tuple:
    tissue = make(np.random.default_rng([seed, 1]))
    (plan, audit), true = audits.audit_of(tissue, seed), len(tissue.true_xy)
    side_px = max(frame.geometry.area for frame in plan.frames) ** 0.5
    return (
        audit.detected / true - 1,
        audit.corrected.low <= true <= audit.corrected.high,
        audit.true_count.half_width / true,
        audit.frames_alone_half_width / true,
        plain_ratio_holds(tissue, side_px, seed),
        audit.clicks,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.audits)
    print("| case | bias | holds | half-width | frames alone | plain ratio holds | clicks |")
    for name, make in CASES.items():
        *shares, clicks = np.mean([outcome(make, seed) for seed in seeds], axis=0)
        print(f"| {name} | {' | '.join(f'{s:.1%}' for s in shares)} | {clicks:.0f} |", flush=True)


if __name__ == "__main__":
    main()
