"""A network in 8-bit integers, which processors multiply two to four times as fast."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from somapoint.training.augment import Crops
from somapoint.training.task import TrainingTask

_CROP_PX = 128


def example_batches(task: TrainingTask, count: int, crops_each: int) -> list[np.ndarray]:
    """Re-stained as in training, so that the integers' ranges hold for other slides too."""
    crops = Crops(task.samples, task.plan, _CROP_PX, np.random.default_rng(task.recipe.seed))
    return [crops.draw_batch(crops_each).pixels.numpy() for _ in range(count)]


def quantised(network: bytes, examples: Iterable[np.ndarray], is_pretrained: bool = False) -> bytes:
    """Each layer's range is fixed here, so that no answer depends on the rest of its block."""
    from onnxruntime import quantization

    model = onnx.load_from_string(network)
    # The runtime pads only floats, and would convert there and back.
    padding = [node.name for node in model.graph.node if node.op_type == "Pad"]
    choices: dict[str, Any] = {"nodes_to_exclude": padding}
    if is_pretrained:
        # ImageNet encoders have channels too faint to share a range before they are normalised,
        # and rare values so large that a range must be the batches' mean, not their largest.
        choices = {
            "op_types_to_quantize": ["Conv", "Relu"],
            "nodes_to_exclude": [next(n.name for n in model.graph.node if n.op_type == "Conv")],
            "extra_options": {"CalibMovingAverage": True},
        }

    class Examples(quantization.CalibrationDataReader):
        batches = iter(examples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({"pixels": batch} for batch in self.batches), None)

    with tempfile.TemporaryDirectory() as folder, _without_advice():
        path = Path(folder, "network.onnx")
        quantization.quantize_static(
            model,
            path,
            Examples(),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # With weights of more than 7 bits, AVX2's sums of two products would overflow.
            reduce_range=True,
            **choices,
        )
        integers = onnx.load(path)
    _carry_rounding_errors(integers, onnx.load_from_string(network))
    _take_shapes_from_integers(integers)
    return integers.SerializeToString()


def _take_shapes_from_integers(model: onnx.ModelProto) -> None:
    """Otherwise a whole image is turned into floats each time that its size is asked for."""
    nodes = model.graph.node
    sources = {n.output[0]: n.input[0] for n in nodes if n.op_type == "DequantizeLinear"}
    for node in nodes:
        if node.op_type == "Shape":
            node.input[0] = sources.get(node.input[0], node.input[0])


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantiser logs advice for programmers, on the root logger."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _carry_rounding_errors(integers: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Each weight makes up for the last one's rounding, as neighbouring pixels are much alike."""
    stored = {tensor.name: tensor for tensor in integers.graph.initializer}
    for kernel in original.graph.initializer:
        if len(kernel.dims) == 4 and (rounded := stored.get(f"{kernel.name}_quantized")):
            steps = to_array(stored[f"{kernel.name}_scale"])[:, None]
            sums = (to_array(kernel).reshape(len(steps), -1) / steps).cumsum(1, dtype=float).round()
            weights = np.diff(sums, prepend=0).clip(-64, 64).astype(np.int8)
            rounded.CopyFrom(from_array(weights.reshape(kernel.dims), rounded.name))
