"""Comparing methods by cross-validation, and writing what came of it."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

from somapoint.cells.counts_file import Row
from somapoint.cells.spreadsheet import table_bytes
from somapoint.errors import InputError
from somapoint.files import PathLike, make_folder
from somapoint.methods.registry import method_named
from somapoint.metrics.scores import Scores
from somapoint.ownership import remove_output, write_available_output
from somapoint.progress import SILENT, Progress
from somapoint.reports import comparison_figures
from somapoint.reports.score_plot import encode_figure
from somapoint.serialization import encode_record
from somapoint.training.recipe import PRETRAINED_METHODS, Recipe, check_choice
from somapoint.workflows.cross_validation import (
    Comparison,
    cross_validate,
    gather_examples,
    groups_of,
)
from somapoint.workflows.folds import assign_folds

_OWNER = "compare"
_HIDDEN = ".somapoint-compare"
_SCORE_KEYS = ("images", "det_f1", "seg_f1", "dice", "aji", "pq", "rce")


def compare(
    images: PathLike | Sequence[PathLike],
    methods: Sequence[str],
    out: PathLike,
    *,
    annotations: PathLike | None = None,
    masks: PathLike | None = None,
    learn_from: str | None = None,
    groups: PathLike | None = None,
    folds: int | None = None,
    classes: Sequence[str] | None = None,
    channels: Sequence[str] = (),
    effort: str = "standard",
    seed: int = 0,
    members: Sequence[str] = (),
    from_scratch: Sequence[str] = (),
    pixel_size_um: float | None = None,
    scheduler: str | None = None,
    progress: Progress = SILENT,
) -> Comparison:
    """Cross-validate methods, and write tables and figures to `out`. Finished folds are kept.

    Args:
        masks: Label images, against which the outlines are scored.
        learn_from: "clicks" or "masks". By default, clicks if there are any.
        groups: A CSV file with the columns image and group. No group is on both sides of a split.
        folds: By default, one for each group; without groups, five.
        scheduler: The address of a Dask scheduler whose workers see the same files.

    The other arguments are those of `train`.
    """
    if not methods:
        raise InputError("--methods", "names none", "Give some, such as fast,yen-watershed")
    recipes = []
    for method in dict.fromkeys(methods):
        method_named(method)
        chosen = members if method == "ensemble" else ()
        scratch = from_scratch if method in PRETRAINED_METHODS else ()
        recipes.append(Recipe(method, effort, seed, members=chosen, from_scratch=scratch))
    examples = gather_examples(
        images, annotations, masks, classes, pixel_size_um, progress, channels
    )
    names = groups_of(examples, groups)
    assigned = assign_folds(names, folds, seed, groups is not None)
    usable = [
        kind for kind, file in (("clicks", examples[0].clicks), ("masks", examples[0].mask)) if file
    ]
    check_choice("--learn-from", learn_from or usable[0], usable)
    make_folder(Path(out) / _HIDDEN)
    root = Path(out).resolve() / _HIDDEN
    progress.note(
        f"{len(recipes)} method(s) x {max(assigned) + 1} folds of {len(examples)} images, "
        f"learning from {learn_from or usable[0]}."
    )
    from_masks = (learn_from or usable[0]) == "masks"
    outcomes = cross_validate(examples, assigned, recipes, from_masks, root, scheduler, progress)
    comparison = Comparison(examples, names, assigned, outcomes)
    _write(comparison, Path(out), progress)
    return comparison


def summary_rows(comparison: Comparison) -> list[Row]:
    """Scores are over all images. Their spread over folds says how far to trust a difference."""
    rows: list[Row] = []
    for method, outcome in comparison.outcomes.items():
        row, scores = {"method": method} | _columns(outcome.scores), outcome.scores
        per_fold = [
            encode_record(comparison.fold_scores(method, fold)) for fold in set(comparison.folds)
        ]
        for name in ("det_f1", "seg_f1"):
            values = [each[name] for each in per_fold if each[name] is not None]
            row[f"{name}_fold_sd"] = round(stdev(values), 4) if len(values) > 1 else None
        row["training_s"] = round(fmean(outcome.training_s), 1)
        row["s_per_image"] = round(fmean(outcome.detecting_s), 3)
        rows.append(
            row | {f"f1_at_{iou}": _rounded(f1) for iou, f1 in (scores.f1_by_iou or {}).items()}
        )
    return rows


def _write(comparison: Comparison, out: Path, progress: Progress) -> None:
    grouped = dict(zip(comparison.groups, comparison.folds, strict=True))
    fold_rows: list[Row] = [
        {"method": method, "fold": fold + 1, "training_s": round(training_s, 1)}
        | _columns(comparison.fold_scores(method, fold))
        | {"tested_on": "; ".join(group for group, own in grouped.items() if own == fold)}
        for method, outcome in comparison.outcomes.items()
        for fold, training_s in enumerate(outcome.training_s)
    ]
    tables = {"comparison.csv": summary_rows(comparison), "folds.csv": fold_rows}
    figures = {
        "times.png": comparison_figures.time_bars(comparison),
        "overlays.png": comparison_figures.side_by_side(comparison),
    }
    if comparison.examples[0].mask:
        scores = {method: outcome.scores for method, outcome in comparison.outcomes.items()}
        figures["f1_by_iou.png"] = comparison_figures.f1_curves(scores)
    else:
        remove_output(out / "f1_by_iou.png", owner=_OWNER)
    contents = {name: table_bytes(list(rows[0]), rows) for name, rows in tables.items()}
    contents |= {name: encode_figure(figure, ".png") for name, figure in figures.items()}
    for name, content in contents.items():
        write_available_output(out / name, content, progress, owner=_OWNER)


def _columns(scores: Scores) -> Row:
    stored = encode_record(scores)
    return {key: _rounded(stored[key]) for key in _SCORE_KEYS}


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
