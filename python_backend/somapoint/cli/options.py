"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from somapoint.methods.registry import METHODS

Images = Annotated[list[Path], Argument(help="Image files, or folders of them.")]
Annotations = Annotated[
    Path | None,
    Option(
        help="Clicks: a file, or a folder of files named after the images. Default: beside each."
    ),
]
TrainingRegions = Annotated[
    Path | None, Option(help="The areas in which every cell is clicked, if not with the clicks.")
]
Classes = Annotated[
    str | None, Option(metavar="A,B", help="The classes of clicks that are cells. Default: all.")
]
Channels = Annotated[
    str | None, Option(metavar="A,B", help="The channels for the model, by name or number from 1.")
]
Z = Annotated[int | None, Option("--z", min=0, help="The plane of a z-stack, counted from 0.")]
T = Annotated[int, Option("--t", min=0, help="The time point, counted from 0.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
Results = Annotated[Path, Argument(help="The --out of `somapoint detect`.")]
Animals = Annotated[Path | None, Option(help="A CSV with the columns image, animal and group.")]
Masks = Annotated[Path | None, Option(help="A folder of label images named after the images.")]
PixelSize = Annotated[
    float | None,
    Option(metavar="UM", help="Micrometres per pixel, in place of what the files say."),
]
TrainedPixelSize = Annotated[
    float | None,
    Option(metavar="UM", help="Micrometres per pixel of training images that did not say."),
]
Method = Annotated[str | None, Option(help=f"One of: {', '.join(METHODS)}. Default: fast.")]
ModelOut = Annotated[Path, Option(help="The model file to write.")]
Synthesis = Annotated[
    str, Option(help="The labels: forest, as published; or refined by a network's redrawing.")
]
Members = Annotated[
    str | None, Option(metavar="A,B", help="Of the ensemble's networks, only these.")
]
FromScratch = Annotated[
    str | None,
    Option(metavar="A,B", help="The networks to train without ImageNet weights, or all."),
]
Effort = Annotated[str, Option(help="quick, standard or thorough.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
KeepArtefacts = Annotated[
    bool,
    Option("--keep-artefacts", help="Count folded, out-of-focus and inked areas too."),
]


def listed(names: str | None) -> list[str] | None:
    return [name.strip() for name in (names or "").split(",") if name.strip()] or None
