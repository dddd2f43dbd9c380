"""After the 2018 Data Science Bowl's winners: one pretrained U-Net with a class for contacts."""

from somapoint.methods.bodies import BodySegmenter
from somapoint.methods.engines import ANY_GPU, ENGINES, integer_file
from somapoint.methods.ensemble.runner import MemberRunner
from somapoint.methods.interface import Learned, Needs
from somapoint.training.plan import Plan
from somapoint.training.schedule import Schedule
from somapoint.training.task import TrainingTask

NEEDS = Needs(gpus=ANY_GPU, engines=ENGINES)
SCHEDULES = Schedule(
    steps=1000,
    crops_per_step=4,
    crop_px=128,
    learning_rate=1e-3,
    pretrained_learning_rate=3e-4,
    mixes_precision=True,
    fixed_statistics_share=0.25,
).by_effort()
_MEMBER = "resnet34"
_FILE = f"{_MEMBER}.onnx"


def fit(task: TrainingTask) -> list[Learned]:
    # These import PyTorch.
    from somapoint.methods.ensemble.fitting import quantise_member, train_member
    from somapoint.methods.ensemble.pretrained import starting_points
    from somapoint.methods.fast.fitting import prepare_labels

    start = starting_points({_MEMBER: task.earlier_weights.get(_FILE)}, task)[_MEMBER]
    prepare_labels(task)
    network, _ = train_member(_MEMBER, start, SCHEDULES[task.recipe.effort], task)
    integers = quantise_member(_MEMBER, network, task)
    return [Learned(weights={_FILE: network, integer_file(_MEMBER): integers})]


def load(plan: Plan, learned: Learned) -> BodySegmenter:
    return BodySegmenter(MemberRunner(_MEMBER, learned.weights, plan.channels).run, plan)
