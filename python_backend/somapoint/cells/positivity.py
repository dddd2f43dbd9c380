"""Calling cells positive on a second stain, such as c-Fos in NeuN."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from somapoint.cells.table import Cells
from somapoint.errors import InputError


@dataclass(frozen=True)
class Positivity:
    """A cell is positive if its mean in `channel` is above a level."""

    channel: str
    above: float

    def __str__(self) -> str:
        return f"{self.channel} > {self.above:g}"

    @classmethod
    def of(cls, channel: str | None, above: float | None) -> Positivity | None:
        if channel is None and above is None:
            return None
        # A level found by itself would call half the cells of a negative control positive.
        if not channel or above is None or not math.isfinite(above):
            raise InputError(
                "--positive",
                "takes both a channel and a level",
                "Give --positive and --positive-above. Choose the level from the cells' "
                '"Mean" measurements in a control',
            )
        return cls(channel, above)

    def column(self, measured: Collection[str], image_name: str) -> str:
        channels = [name.removesuffix(": Mean") for name in measured if name.endswith(": Mean")]
        for channel in sorted(channels, key=lambda name: name != self.channel):
            if channel.casefold() == self.channel.casefold():
                return f"{channel}: Mean"
        raise InputError(
            image_name,
            f'has no channel "{self.channel}" to call cells positive on',
            f"Choose from {', '.join(channels)}",
        )

    def test(self, cells: Cells, image_name: str) -> np.ndarray:
        return cells.measurements[self.column(cells.measurements, image_name)] > self.above


def class_names(bases: Sequence[str | None], positivity: Positivity | None) -> list[str | None]:
    """Each base, or its negative and then its positive class, as QuPath names those."""
    if positivity is None:
        return list(bases)
    return [
        f"{base}: {call}" if base else call for base in bases for call in ("Negative", "Positive")
    ]
