"""What a method must provide to get tiling, polygons and metrics."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled
from somapoint.metrics.scores import Scores
from somapoint.training.plan import Plan
from somapoint.training.task import TrainingTask


@dataclass(frozen=True)
class Learned:
    """What fitting leaves behind, as it is stored in the model file."""

    settings: dict[str, Any] = field(default_factory=dict)
    #: File name to content, in formats that hold no code.
    weights: dict[str, bytes] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Tuned:
    learned: Learned
    min_confidence: float
    held_back: Scores


@dataclass(frozen=True)
class Needs:
    """What a method wants of its training task, and of the machine."""

    held_back_share: float = 0.15
    held_back_labels: bool = False
    #: Whether large regions each give up a strip, however many there are.
    prefers_strips: bool = False
    #: The kinds of GPU that it detects on by default.
    gpus: tuple[str, ...] = ()
    #: The engines that run its networks. The first stands in for any other.
    engines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Instances:
    """The cells of one block. Row `i` of each table describes label `i + 1`."""

    labels: np.ndarray
    #: From 0 to 1. Leaving out a cell must not change any other.
    confidence: np.ndarray
    #: A pixel (column, row) of each cell, within the plan's reach of all its others. The block
    #: whose core holds it owns the cell.
    anchors_xy: np.ndarray
    #: Optional: positive in cells, and zero at their sub-pixel edge.
    edge_map: np.ndarray | None = None


class Segmenter(Protocol):
    #: The context that a cell's anchor needs on every side for the cell to come out the same.
    halo_px: int
    #: Blocks begin and end at multiples of this.
    alignment_px: int
    #: Whether to work on a block per core, rather than on one block with every core.
    parallel_blocks: bool

    def segment(self, pixels: Scaled, box: Box, threads: int) -> Instances:
        """The cells in `box`, measured from its corner. Many threads may call it at once."""


class Method(Protocol):
    """A module with these three names, and perhaps `load_with_members` (see `Model`)."""

    NEEDS: Needs

    def fit(self, task: TrainingTask) -> list[Learned] | Tuned:
        """Candidates for tuning to choose from, the likeliest first; or its own choice."""

    def load(self, plan: Plan, learned: Learned) -> Segmenter: ...
