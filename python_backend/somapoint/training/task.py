"""What a method is given to learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from somapoint.labels.sample import Sample
from somapoint.progress import Progress
from somapoint.training.plan import Plan
from somapoint.training.recipe import Recipe


@dataclass(frozen=True)
class TrainingTask:
    """The samples come with labels, which a method may improve in place unless they are exact."""

    samples: Sequence[Sample]
    #: No network learns from these. They have labels only if the method asks for them.
    held_back: Sequence[Sample]
    plan: Plan
    recipe: Recipe
    progress: Progress
    #: The weights of an earlier model of the same method, to continue from.
    earlier_weights: Mapping[str, bytes] = field(default_factory=dict, repr=False)
