"""The commands of the count audit."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from somapoint.cli import options
from somapoint.cli.terminal import progress_bars

audit = Typer(help="Check a count by clicking in random frames.", no_args_is_help=True)


@audit.command()
def frames(
    results: options.Results,
    images: Annotated[
        list[str] | None,
        Argument(help="The names or paths of the sections to audit. Default: all."),
    ] = None,
    regions: Annotated[
        Path | None, Option(help="The areas to audit. Default: all that was searched.")
    ] = None,
    region: Annotated[
        str | None, Option(metavar="NAME", help="Of --regions, only those of this name or class.")
    ] = None,
    count: Annotated[int, Option("--frames", help="How many, in each section.")] = 25,
    seed: options.Seed = 0,
) -> None:
    """Lay counting frames, to import into QuPath without the detections."""
    from somapoint.workflows.audit import lay_audit_frames

    with progress_bars() as progress:
        written = lay_audit_frames(
            results,
            images or (),
            regions=regions,
            region=region,
            frames=count,
            seed=seed,
            progress=progress,
        )
    echo("\n".join(f"Wrote {path}" for path in written))
    echo(
        "Click the middle of every cell in or on each frame, export the annotations, and run "
        "`somapoint audit score`."
    )


@audit.command()
def score(
    results: options.Results,
    annotations: Annotated[Path, Option(help="The frames with their clicks: a file or a folder.")],
    thickness: Annotated[
        float | None, Option(metavar="UM", help="Of the sections, for Abercrombie's correction.")
    ] = None,
    animals: options.Animals = None,
    all_clicked: Annotated[
        bool, Option("--all-clicked", help="Frames without clicks really hold no cell.")
    ] = False,
) -> None:
    """Give the detector's bias and a corrected count. `somapoint report` then shows them too."""
    from somapoint.annotations.subjects import read_subjects
    from somapoint.reports.audit_text import audit_text, group_text
    from somapoint.workflows.audit import score_audit
    from somapoint.workflows.group_bias import group_biases

    with progress_bars() as progress:
        sections = score_audit(
            results, annotations, thickness_um=thickness, all_clicked=all_clicked, progress=progress
        )
    name_counts = Counter(section.image for section in sections)
    sections = [section for section in sections if section.audits]
    for section in sections:
        name = section.image if name_counts[section.image] == 1 else section.image_path
        echo("\n".join(audit_text(name, audit) for audit in section.audits))
    if not sections:
        echo("The audited counts have been replaced by another model's. Lay new frames.")
    for row in group_biases(sections, read_subjects(animals, sections) if animals else ()):
        echo(group_text(row))
