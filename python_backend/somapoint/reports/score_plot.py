"""The neuron paper's Figure 3: how det-F1 spreads over the regions."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from somapoint.errors import InputError
from somapoint.files import make_folder
from somapoint.ownership import require_replaceable, write_output
from somapoint.workflows.reference import Evaluation

_FORMATS = (".png", ".svg", ".pdf")
_OWNER = "plot"


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(path, "is no name for a plot", f"End it in {' or '.join(_FORMATS)}")
    make_folder(path.parent)
    require_replaceable(path, owner=_OWNER)


def write_box_plot(path: Path, rows: Mapping[str, Evaluation]) -> None:
    """A box for each model, with a dot for each region."""
    values = [
        [region.matches.f1 for region in row.regions if region.matches.f1 is not None]
        for row in rows.values()
    ]
    figure = Figure((max(4, 1.5 + 0.6 * len(rows)), 4), layout="constrained")
    axes = figure.subplots()
    axes.boxplot(values, showfliers=False, medianprops={"color": "black"})
    for position, own in enumerate(values, 1):
        axes.plot(position + np.linspace(-0.15, 0.15, len(own)), own, ".", color="tab:blue")
    axes.set_xticks(range(1, len(rows) + 1), list(rows), rotation=35, ha="right", parse_math=False)
    axes.set_ylabel("det-F1 per region")
    axes.grid(axis="y", alpha=0.3)
    save_figure(path, figure)


def save_figure(path: Path, figure: Figure) -> None:
    write_output(path, encode_figure(figure, path.suffix), owner=_OWNER)


def encode_figure(figure: Figure, suffix: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix[1:].lower(), dpi=130)
    return buffer.getvalue()
