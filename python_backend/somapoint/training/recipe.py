"""What the user chooses about training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from somapoint.errors import InputError

EFFORTS = ("quick", "standard", "thorough")
SYNTHESES = ("forest", "refined")
#: They start from ImageNet weights.
PRETRAINED_METHODS = ("ensemble", "kaggle2018", "mask-rcnn")


@dataclass(frozen=True)
class Recipe:
    """`somapoint.train` describes each field."""

    method: str = "fast"
    effort: str = "standard"
    seed: int = 0
    synthesis: str = "refined"
    members: Sequence[str] = ()
    from_scratch: Sequence[str] = ()
    encoder_weights: Path | None = None

    def __post_init__(self) -> None:
        check_choice("--effort", self.effort, EFFORTS)
        check_choice("--synthesis", self.synthesis, SYNTHESES)
        if not 0 <= self.seed < 2**32:
            raise InputError("--seed", f"{self.seed} is out of range", f"Give 0 to {2**32 - 1}")
        if self.members and self.method != "ensemble":
            raise InputError(
                "--members",
                f"does not apply to {self.method}",
                "Add --method ensemble, or leave it out",
            )
        if (self.from_scratch or self.encoder_weights) and self.method not in PRETRAINED_METHODS:
            raise InputError(
                "--from-scratch and --encoder-weights",
                f"do not apply to {self.method}",
                f"Leave them out, or use --method {' or '.join(PRETRAINED_METHODS)}",
            )


def check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(option, f'"{value}" is not a choice', f"Use {' or '.join(choices)}")
