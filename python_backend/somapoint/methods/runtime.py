"""Running a trained network without PyTorch."""

import io
import threading
import warnings
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime

from somapoint.errors import InputError

if TYPE_CHECKING:
    import torch

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(3)  # Errors. Its warnings are about the graph.
# One arena for all networks: each of an ensemble's would otherwise keep a whole window's memory.
onnxruntime.create_and_register_allocator(
    onnxruntime.OrtMemoryInfo(
        "Cpu",
        onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR,
        0,
        onnxruntime.OrtMemType.DEFAULT,
    ),
    onnxruntime.OrtArenaCfg({}),
)
_HALF = ":half"
#: The key under which an ONNX tensor names an external file. Protobuf stores strings verbatim.
_EXTERNAL_DATA_KEY = b"location"


def export_network(network: torch.nn.Module, channels: int, fold: bool = True) -> bytes:
    """The network as ONNX, for any number of images of any size."""
    import torch

    stored = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter takes many seconds, and writes the user's paths into the file.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        warnings.filterwarnings("ignore", "Constant folding")
        torch.onnx.export(
            network,
            (torch.zeros(1, channels, 64, 64),),
            stored,  # type: ignore[arg-type]
            input_names=["pixels"],
            output_names=["maps"],
            dynamic_axes={
                "pixels": {0: "images", 2: "height", 3: "width"},
                "maps": {0: "images", 2: "rows", 3: "columns"},
            },
            opset_version=17,
            do_constant_folding=fold,
            # Otherwise weights that happen to be equal are stored under one name.
            keep_initializers_as_inputs=not fold,
            dynamo=False,
        )
    return stored.getvalue()


def export_with_weights(network: torch.nn.Module, channels: int) -> bytes:
    """ONNX that `stored_weights` can take apart, so that a large network is stored only once.

    Kernels are kept in half precision, and widened when they are loaded.
    """
    import onnx

    model = onnx.load_from_string(export_network(network, channels, fold=False))
    del model.graph.input[1:]
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:
            name, kernel = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(kernel, name + _HALF))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return model.SerializeToString()


def stored_weights(network: bytes) -> dict[str, torch.Tensor]:
    import onnx
    import torch

    _refuse_external_data(network)
    return {
        tensor.name.removesuffix(_HALF): torch.tensor(onnx.numpy_helper.to_array(tensor)).float()
        for tensor in onnx.load_from_string(network).graph.initializer
    }


def _refuse_external_data(network: bytes) -> None:
    if _EXTERNAL_DATA_KEY in network:
        raise InputError(
            "The model",
            "holds a network that cannot be loaded (its weights refer to another file)",
            "Give a file that `somapoint train` wrote",
        )


class Runtime:
    """An ONNX network on the CPU."""

    def __init__(self, network: bytes) -> None:
        _refuse_external_data(network)
        self._network = network
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}
        self._starting = threading.Lock()

    def run(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        """(maps, height, width) from (channels, height, width)."""
        return self.run_batch(pixels[None], threads)[0]

    def run_batch(self, images: np.ndarray, threads: int) -> np.ndarray:
        return self._session(threads).run(None, {"pixels": images})[0]

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        with self._starting:
            if threads not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                options.add_session_config_entry("session.use_env_allocators", "1")
                # Blocks vary in size, and a memory plan for each size would only pile up.
                options.enable_mem_pattern = False
                # Spinning threads would take the cores from decoding.
                options.add_session_config_entry("session.force_spinning_stop", "1")
                try:
                    self._sessions[threads] = onnxruntime.InferenceSession(
                        self._network, options, providers=["CPUExecutionProvider"]
                    )
                except Exception as error:  # Its errors have no base class of their own.
                    raise InputError(
                        "The model",
                        f"holds a network that cannot be loaded ({error})",
                        "Upgrade somapoint, or give a file that `somapoint train` wrote",
                    ) from error
            return self._sessions[threads]
