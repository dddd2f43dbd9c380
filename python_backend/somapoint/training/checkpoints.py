"""Finished stages of a training run, kept so that a stopped run can go on."""

import io
import shutil
import time
from collections.abc import Callable
from importlib.metadata import version

import numpy as np

from somapoint.digests import compute_cache_key
from somapoint.files import write_whole
from somapoint.training.task import TrainingTask
from somapoint.user_folder import cache_folder

_FINISHED = "finished"
_ABANDONED_AFTER_S = 30 * 24 * 3600


class Checkpoints:
    """A folder named after all that the run learns from, so nothing stale is ever reused."""

    def __init__(self, task: TrainingTask) -> None:
        self._samples = [*task.samples, *task.held_back]
        arrays = [
            array
            for s in self._samples
            for array in (s.pixels, s.clicks_xy, s.region, s.labels, s.drawn, s.exact)
        ]
        choices = (len(task.samples), task.plan, task.recipe.seed, task.recipe.synthesis)
        key = compute_cache_key(version("somapoint"), *choices, *arrays)
        self._folder = cache_folder() / "training" / key
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / _FINISHED).unlink(missing_ok=True)

    def has(self, name: str) -> bool:
        return (self._folder / name).exists()

    def read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        write_whole(self._folder / name, content)

    def relabel(self, improve_labels: Callable[[], None]) -> None:
        """Improve the samples' labels, or take them from the run that did."""
        if not self.has("labels.npz"):
            improve_labels()
            packed = io.BytesIO()
            np.savez_compressed(packed, *(sample.labels for sample in self._samples))
            self.write("labels.npz", packed.getvalue())
        with np.load(self._folder / "labels.npz") as stored:
            for index, sample in enumerate(self._samples):
                sample.labels = stored[f"arr_{index}"]

    def finish(self) -> None:
        """This run stays, as its model is not saved yet. Earlier finished ones go."""
        for other in self._folder.parent.iterdir():
            is_abandoned = time.time() - other.stat().st_mtime > _ABANDONED_AFTER_S
            if other != self._folder and (is_abandoned or (other / _FINISHED).exists()):
                shutil.rmtree(other, ignore_errors=True)
        self.write(_FINISHED, b"")
