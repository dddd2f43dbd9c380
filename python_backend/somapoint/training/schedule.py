"""How long and how a network learns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Convergence:
    """When to stop before the schedule's last step."""

    #: The validation loss is taken this often, on so many fixed batches of held-back crops.
    every_steps: int
    batches: int
    #: The number of checks in a row without progress.
    patience: int


@dataclass(frozen=True)
class Schedule:
    """An amount of work that no clock decides, so that a seed reproduces a model."""

    steps: int
    crops_per_step: int
    crop_px: int
    learning_rate: float
    #: The shares of the steps after which the labels are redrawn.
    redraw_at: Sequence[float] = ()
    #: If not 0, the hidden kernels learn by Muon at this rate, and only the rest by Adam.
    muon_rate: float = 0.0
    weight_decay: float = 0.02
    #: Whether brightfield crops also have their channels shuffled and their colours inverted.
    recolours: bool = False
    #: On devices that gain from it.
    mixes_precision: bool = False
    convergence: Convergence | None = None
    #: For weights that have learned already, if they are to learn more slowly.
    pretrained_learning_rate: float | None = None
    #: The last share of the steps, in which batch normalisation works as it will in detection.
    fixed_statistics_share: float = 0.0

    def by_effort(self) -> dict[str, Schedule]:
        """This as the quick schedule, beside one of 3 times the work and one of 64 times."""
        return {
            "quick": self,
            "standard": replace(self, steps=3 * self.steps),
            "thorough": replace(
                self, steps=16 * self.steps, crops_per_step=4 * self.crops_per_step
            ),
        }
