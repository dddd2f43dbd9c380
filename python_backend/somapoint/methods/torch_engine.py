"""A network in PyTorch, on a GPU if there is one, fed by many threads at once."""

import threading
from concurrent.futures import Future

import numpy as np
import torch

from somapoint.training.devices import best_device, memory_layout, mixed_precision

_MAX_BATCH_PX = 1 << 24


class TorchEngine:
    """Blocks that arrive while the device is busy go through it together, as the next batch."""

    def __init__(self, network: torch.nn.Module) -> None:
        self._device = best_device()
        self._layout, self._pins = memory_layout(self._device), self._device.type == "cuda"
        self._network = network.eval().to(self._device, memory_format=self._layout)  # type: ignore[call-overload]
        self._waiting: dict[Future[torch.Tensor], torch.Tensor] = {}
        self._busy = threading.Lock()

    def run(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        answer: Future[torch.Tensor] = Future()
        # Each thread makes its own copies to and from pinned memory, outside the lock.
        staged = torch.empty(pixels.shape, pin_memory=self._pins)
        staged.numpy()[:] = pixels
        self._waiting[answer] = staged
        with self._busy:
            if not answer.done():
                self._answer_with_its_like(answer)
        return answer.result().numpy()

    def run_batch(self, images: np.ndarray, threads: int) -> np.ndarray:
        with self._busy:
            return self._predicted(list(torch.from_numpy(images))).numpy()

    def _answer_with_its_like(self, first: Future[torch.Tensor]) -> None:
        own = self._waiting.pop(first)
        alike = [answer for answer, its in self._waiting.copy().items() if its.shape == own.shape]
        others = alike[: max(_MAX_BATCH_PX // own[0].numel() - 1, 0)]
        blocks, answers = [own, *map(self._waiting.pop, others)], [first, *others]
        try:
            for answer, maps in zip(answers, self._predicted(blocks), strict=True):
                answer.set_result(maps)
        except BaseException as error:
            for answer in answers:
                answer.set_exception(error)

    @torch.inference_mode()
    def _predicted(self, blocks: list[torch.Tensor]) -> torch.Tensor:
        device = self._device
        batch = torch.stack([block.to(device, non_blocking=self._pins) for block in blocks])
        with torch.autocast(device.type, torch.float16, mixed_precision(device)):
            maps = self._network(batch.contiguous(memory_format=self._layout))
        # The device widens half precision far faster than NumPy does.
        maps = maps.float().contiguous()
        return torch.empty(maps.shape, pin_memory=self._pins).copy_(maps)
