"""The commands that apply a model, and those that look at files."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

from somapoint.cli import options
from somapoint.cli.terminal import complain, progress_bars


def inspect(
    path: Annotated[Path, Argument(help="An image, an annotation file or a model.")],
    as_json: options.Json = False,
) -> None:
    """Say what somapoint sees in a file."""
    from somapoint.workflows import inspect as workflow

    facts = workflow.inspect(path)
    if as_json:
        echo(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        shown = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
        echo(f"{name}: {'unknown' if value is None else shown}")


def detect(
    model: Annotated[Path, Argument(help="A file from `somapoint train`.")],
    images: options.Images,
    out: Annotated[Path, Option(help="The folder for the cells and counts.csv.")],
    regions: Annotated[
        Path | None,
        Option(help="Areas to search: a file, or a folder of files named after the images."),
    ] = None,
    tile_size: Annotated[
        int | None, Option(metavar="PX", help="Block size. It changes memory and speed, not cells.")
    ] = None,
    formats: Annotated[
        list[str] | None,
        Option(
            "--format", metavar="A,B", help="geojson (default), geojson.gz, parquet, csv, labels."
        ),
    ] = None,
    scheduler: options.Scheduler = None,
    scene: Annotated[int | None, Option(min=0, help="Only this one, counted from 0.")] = None,
    z: options.Z = None,
    t: options.T = 0,
    channels: options.Channels = None,
    positive: Annotated[
        str | None, Option(metavar="CHANNEL", help="Call cells positive on this channel or stain.")
    ] = None,
    positive_above: Annotated[
        float | None, Option(metavar="LEVEL", help="The mean above which a cell is positive.")
    ] = None,
    texture: Annotated[bool, Option("--texture", help="Measure Haralick's features too.")] = False,
    keep_artefacts: options.KeepArtefacts = False,
    pixel_size: options.PixelSize = None,
    trained_pixel_size: options.TrainedPixelSize = None,
) -> None:
    """Outline, measure and count the cells of whole images."""
    from somapoint.methods.model import load_model
    from somapoint.workflows.detect import detect_to_folder

    loaded = load_model(model).trained_at(trained_pixel_size)
    with progress_bars() as progress:
        results = detect_to_folder(
            loaded,
            images,
            out,
            regions=regions,
            tile_px=tile_size,
            pixel_size_um=pixel_size,
            scene=scene,
            z=z,
            t=t,
            channels=options.listed(channels) or (),
            texture=texture,
            keep_artefacts=keep_artefacts,
            positive=positive,
            positive_above=positive_above,
            formats=options.listed(",".join(formats or ())) or (),
            scheduler=scheduler,
            progress=progress,
        )
    for result in results:
        if result.error:
            complain(result.error)
        else:
            artefacts = f"; left-out areas in {result.artefacts}" if result.artefacts else ""
            count = result.counts[0].count
            echo(f"{result.image}: {count:,} cells in {result.detections}{artefacts}")
    if any(result.error for result in results):
        raise Exit(2)


def report(results: options.Results, animals: options.Animals = None) -> None:
    """Write a study's HTML report and, with --animals, its table of counts per animal."""
    from somapoint.reports import study_files

    with progress_bars() as progress:
        written = study_files.report(results, animals=animals, progress=progress)
    echo("\n".join(f"Wrote {path}" for path in written))
