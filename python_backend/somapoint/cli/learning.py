"""The commands that learn from clicks."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from somapoint.cli import options
from somapoint.cli.terminal import figure, progress_bars
from somapoint.errors import InputError
from somapoint.files import make_folder
from somapoint.training.recipe import check_choice

if TYPE_CHECKING:
    from somapoint.methods.model import Model


def demo(
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("somapoint-demo"),
) -> None:
    """Train and detect on a simulated NeuN section. Needs no data and no download."""
    from somapoint.simulation.demo import run_demo

    echo("The demo's section and clicks are simulated: its scores say nothing of real tissue.")
    with progress_bars() as progress:
        result = run_demo(out, progress)
    echo("Outside the clicked boxes:")
    for name, matches in result.matches.items():
        echo(
            f"  {name:12} {matches.found:5} found of {matches.true:5}   det-F1 {figure(matches.f1)}"
        )
    echo("\n  ".join(["Wrote:", *map(str, result.files)]))


def labels(
    images: options.Images,
    out: Annotated[Path, Option(help="The folder for masks and overlays.")],
    annotations: options.Annotations = None,
    synthesis: options.Synthesis = "refined",
    label_format: Annotated[
        str, Option("--format", help="masks, or voc for Pascal VOC boxes as well.")
    ] = "masks",
    regions: options.TrainingRegions = None,
    classes: options.Classes = None,
    channels: options.Channels = None,
    pixel_size: options.PixelSize = None,
    seed: options.Seed = 0,
) -> None:
    """Write the outlines that are synthesised from the clicks, to look at."""
    from somapoint.reports.label_pictures import write_label_pictures
    from somapoint.workflows.train import labelled_regions
    from somapoint.workflows.training_data import TrainingInput

    check_choice("--format", label_format, ("masks", "voc"))
    make_folder(out)
    given = TrainingInput(
        images,
        annotations,
        regions,
        options.listed(classes),
        None,
        pixel_size,
        options.listed(channels),
    )
    with progress_bars() as progress, labelled_regions(given, synthesis, seed, progress) as cutouts:
        overlays = write_label_pictures(cutouts, out, label_format == "voc", progress)
    echo(f"Wrote the masks of {len(overlays)} region(s) to {out}. Start with {overlays[0]}")


def train(
    images: options.Images,
    out: options.ModelOut,
    annotations: options.Annotations = None,
    regions: options.TrainingRegions = None,
    classes: options.Classes = None,
    masks: options.Masks = None,
    method: options.Method = None,
    effort: options.Effort = "standard",
    synthesis: options.Synthesis = "refined",
    start_from: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Continue from this model.")
    ] = None,
    members: options.Members = None,
    from_scratch: options.FromScratch = None,
    encoder_weights: Annotated[
        Path | None, Option(help="A folder of <encoder>.safetensors, in place of downloads.")
    ] = None,
    channels: options.Channels = None,
    scene: Annotated[int, Option(min=0, help="The scene that was clicked, counted from 0.")] = 0,
    z: options.Z = None,
    t: options.T = 0,
    pixel_size: options.PixelSize = None,
    seed: options.Seed = 0,
) -> None:
    """Train a model from one click per cell, or from --masks."""
    from somapoint.methods.model import check_model_path
    from somapoint.workflows import train as workflow

    check_model_path(out)
    with progress_bars() as progress:
        model = workflow.train(
            images,
            annotations,
            regions=regions,
            classes=options.listed(classes),
            masks=masks,
            method=method,
            effort=effort,
            seed=seed,
            synthesis=synthesis,
            start_from=start_from,
            members=options.listed(members) or (),
            from_scratch=options.listed(from_scratch) or (),
            encoder_weights=encoder_weights,
            channels=options.listed(channels),
            scene=scene,
            z=z,
            t=t,
            pixel_size_um=pixel_size,
            progress=progress,
        )
    _save(model, out, "Held back", "clicked")


def suggest(
    images: options.Images,
    out: Annotated[Path, Option(help="The folder for the boxes, as GeoJSON.")],
    annotations: options.Annotations = None,
    boxes: Annotated[int, Option(min=1, help="How many, over all the images.")] = 6,
    pixel_size: options.PixelSize = None,
) -> None:
    """Propose the few small regions whose clicks would teach the most."""
    from somapoint.workflows.suggest import suggest_boxes

    with progress_bars() as progress:
        written = suggest_boxes(
            images,
            out,
            annotations=annotations,
            boxes=boxes,
            pixel_size_um=pixel_size,
            progress=progress,
        )
    echo("\n".join(f"Wrote {path}" for path in written))
    echo("Import them into QuPath, click every cell in each box, export, and train.")


def distil(
    teacher: Annotated[Path, Argument(help="A trained model, usually an ensemble.")],
    images: options.Images,
    out: options.ModelOut,
    effort: options.Effort = "standard",
    channels: options.Channels = None,
    pixel_size: options.PixelSize = None,
    trained_pixel_size: options.TrainedPixelSize = None,
    seed: options.Seed = 0,
) -> None:
    """Teach a fast model from a slower one, on images that need no clicks."""
    from somapoint.methods.model import check_model_path, load_model
    from somapoint.workflows import distil as workflow

    check_model_path(out)
    loaded = load_model(teacher).trained_at(trained_pixel_size)
    if out.exists() and out.samefile(teacher):
        raise InputError(out, "is the teacher itself", "Give --out a new name")
    with progress_bars() as progress:
        model = workflow.distil(
            loaded,
            images,
            effort=effort,
            seed=seed,
            pixel_size_um=pixel_size,
            channels=options.listed(channels) or (),
            progress=progress,
        )
    _save(model, out, "Against the teacher", "by the teacher")


def _save(model: Model, out: Path, heading: str, reference: str) -> None:
    from somapoint.metrics.confusion import confusion_text

    model.save(out)
    scores = model.held_back
    echo(
        f"{heading}: det-F1 {figure(scores.det_f1)}, count error {figure(scores.rce)} "
        f"({scores.found_count:,} found, {scores.true_count:,} {reference})."
    )
    if scores.confusion:
        echo(confusion_text(scores.confusion))
    echo(f"Wrote {out}")
