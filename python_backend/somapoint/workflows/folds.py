"""Splitting images for cross-validation, so that no group is on both sides."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from somapoint.errors import InputError

_USUAL_FOLDS = 5


def assign_folds(
    groups: Sequence[str], fold_count: int | None, seed: int, are_named: bool
) -> list[int]:
    """Each image's fold. By default a named group is a fold, and lone images make five."""
    sizes = Counter(groups)
    count = fold_count or (len(sizes) if are_named else min(_USUAL_FOLDS, len(sizes)))
    if not 2 <= count <= len(sizes):
        kind = "group(s)" if are_named else "different annotated image(s)"
        raise InputError(
            "Cross-validation",
            f"cannot make {max(count, 2)} folds of {len(sizes)} {kind}",
            "Give more images, or --folds from 2 to their number",
        )
    shuffled = np.random.default_rng(seed).permutation(sorted(sizes)).tolist()
    loads, fold_of = np.zeros(count, int), {}
    # The largest group goes first, and each to the emptiest fold.
    for group in sorted(shuffled, key=lambda group: -sizes[group]):
        fold_of[group] = int(loads.argmin())
        loads[fold_of[group]] += sizes[group]
    return [fold_of[group] for group in groups]
