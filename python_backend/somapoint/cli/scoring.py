"""The commands that score detections, models and methods."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from somapoint.cli import options
from somapoint.cli.terminal import figure, progress_bars
from somapoint.errors import InputError
from somapoint.methods.registry import METHODS

if TYPE_CHECKING:
    from somapoint.metrics.bands import Band
    from somapoint.metrics.scores import Scores
    from somapoint.workflows.reference import Evaluation

_COLUMNS = ("det-F1", "seg-F1", "Dice", "RCE")


def evaluate(
    detections: Annotated[
        Path, Argument(help="A GeoJSON file or a folder of them; with --images, a model.")
    ],
    annotations: Annotated[Path, Option(help="The reference clicks: a file or a folder.")],
    masks: options.Masks = None,
    classes: options.Classes = None,
    images: Annotated[
        list[Path] | None, Option(help="Run the model, and each member of it, on these.")
    ] = None,
    beside: Annotated[
        list[Path] | None, Option(metavar="MODEL", help="A further model for the same table.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="A box plot of det-F1 per region: PNG, SVG or PDF.")
    ] = None,
    channels: options.Channels = None,
    pixel_size: options.PixelSize = None,
    include_training_regions: Annotated[
        bool,
        Option("--include-training-regions", help="Also score regions that a model trained on."),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Score detections or models against clicks and, with --masks, against outlines."""
    from somapoint.workflows import evaluate as workflow

    if plot:
        from somapoint.reports import score_plot

        score_plot.check_plot_path(plot)
    if not images and (beside or detections.suffix.lower() == ".somapoint"):
        raise InputError(detections, "a model needs images to be scored on", "Give --images")
    if channels and not images:
        raise InputError("--channels", "applies only to a model", "Give --images, or leave it out")
    names = options.listed(classes)
    with progress_bars() as progress:
        if images:
            rows = workflow.evaluate_models(
                [detections, *(beside or [])],
                images,
                annotations,
                masks,
                classes=names,
                pixel_size_um=pixel_size,
                channels=options.listed(channels) or (),
                include_training_regions=include_training_regions,
                progress=progress,
            )
        else:
            found = workflow.evaluate_detections(
                detections, annotations, masks, names, progress, include_training_regions
            )
            rows = {detections.resolve().name: found}
    if plot:
        score_plot.write_box_plot(plot, rows)
    first = next(iter(rows.values()))
    if as_json:
        table = {"models": {name: _facts(row) for name, row in rows.items()}} if images else {}
        echo(json.dumps(_facts(first) | table, indent=2))
    elif images:
        _print_table({name: row.scores for name, row in rows.items()})
    else:
        _print_scores(first.scores)
    if not as_json and len(rows) == 1:
        _print_errors(first)


def compare(
    images: options.Images,
    methods: Annotated[str, Option(metavar="A,B", help=f"Of: {', '.join(METHODS)}.")],
    out: Annotated[Path, Option(help="The folder for the tables and figures.")],
    annotations: options.Annotations = None,
    masks: options.Masks = None,
    learn_from: Annotated[
        str | None, Option(help="clicks or masks. Default: clicks, if there are any.")
    ] = None,
    groups: Annotated[
        Path | None, Option(metavar="CSV", help="Each image's experiment: columns image and group.")
    ] = None,
    folds: Annotated[
        int | None, Option(min=2, help="Default: one for each group, or else five.")
    ] = None,
    classes: options.Classes = None,
    channels: options.Channels = None,
    effort: options.Effort = "standard",
    members: options.Members = None,
    from_scratch: options.FromScratch = None,
    scheduler: options.Scheduler = None,
    pixel_size: options.PixelSize = None,
    seed: options.Seed = 0,
) -> None:
    """Choose a method by cross-validation on your own images."""
    from somapoint.reports import comparison

    with progress_bars() as progress:
        compared = comparison.compare(
            images,
            options.listed(methods) or (),
            out,
            annotations=annotations,
            masks=masks,
            learn_from=learn_from,
            groups=groups,
            folds=folds,
            classes=options.listed(classes),
            channels=options.listed(channels) or (),
            effort=effort,
            seed=seed,
            members=options.listed(members) or (),
            from_scratch=options.listed(from_scratch) or (),
            pixel_size_um=pixel_size,
            scheduler=scheduler,
            progress=progress,
        )
    _print_table({method: outcome.scores for method, outcome in compared.outcomes.items()})
    echo(f"Wrote the tables and figures to {out}")


def _facts(row: Evaluation) -> dict[str, object]:
    from somapoint.serialization import encode_record

    regions = [
        {
            "image": score.image,
            "region": score.region,
            "det_f1": score.matches.f1,
            "matched": score.matches.matched,
            "found": score.matches.found,
            "true": score.matches.true,
        }
        for score in row.regions
    ]
    return encode_record(row.scores) | {
        "excluded_count": row.excluded_count,
        "regions": regions,
        "by_density": [_band_facts(band, "per_mpx") for band in row.by_density],
        "by_size": [_band_facts(band, "px") for band in row.by_size],
    }


def _band_facts(band: Band, unit: str) -> dict[str, object]:
    return {
        f"from_{unit}": band.low,
        f"to_{unit}": band.high,
        "true_count": band.true_count,
        "found_count": band.found_count,
        "signed_error": band.signed_error,
        "recall": band.recall,
    }


def _print_table(rows: Mapping[str, Scores]) -> None:
    width = max(map(len, rows))
    echo(" " * width + "".join(f"{heading:>11}" for heading in _COLUMNS))
    for name, scores in rows.items():
        figures = map(figure, (scores.det_f1, scores.seg_f1, scores.dice, scores.rce))
        echo(name.ljust(width) + "".join(f"{each:>11}" for each in figures))


def _print_errors(row: Evaluation) -> None:
    from somapoint.metrics.confusion import confusion_text

    tables = {"density, in cells per megapixel": row.by_density, "diameter, in px": row.by_size}
    for title, bands in tables.items():
        if bands:
            echo(f"\nCount error by {title}:")
        for band in bands:
            span, count = f"{band.low:,.0f} to {band.high:,.0f}", band.true_count
            echo(f"{span:>18} {band.signed_error:+7.1%} of {count:,}, recall {band.recall:.3f}")
    if row.scores.confusion:
        echo("\n" + confusion_text(row.scores.confusion))


def _print_scores(scores: Scores) -> None:
    echo(f"{scores.images} image(s), {scores.true_count:,} cells, {scores.found_count:,} found")
    rows = {"det-F1": scores.det_f1, "RCE": scores.rce}
    if scores.f1_by_iou:
        rows |= {"seg-F1": scores.seg_f1, "Dice": scores.dice, "AJI": scores.aji, "PQ": scores.pq}
        rows |= {f"F1 at IoU {iou}": f1 for iou, f1 in scores.f1_by_iou.items()}
    for name, value in rows.items():
        echo(f"{name:15} {figure(value)}")
