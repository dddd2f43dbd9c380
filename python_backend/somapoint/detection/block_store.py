"""Each block's results in a file of its own, so that memory stays flat and a run can resume."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from somapoint.cells.table import Cells
from somapoint.detection.blocks import Block
from somapoint.detection.patches import BlockPatches
from somapoint.detection.tiled import Detector
from somapoint.files import write_whole
from somapoint.images.image import Box
from somapoint.progress import Progress

#: Part of a run's cache key, so that blocks of another layout are not resumed.
BLOCK_VERSION = 2
_PATCH_KEYS = ("patch_grid", "patch_states", "cell_rows")


@dataclass(frozen=True)
class BlockStore:
    folder: Path

    def has(self, number: int) -> bool:
        return self._path(number).exists()

    def save(self, number: int, cells: Cells, patches: BlockPatches | None = None) -> None:
        packed = io.BytesIO()
        patch_arrays: dict[str, Any] = dict(zip(_PATCH_KEYS, patches or (), strict=False))
        np.savez(
            packed,
            vertices_xy=cells.vertices_xy,
            offsets=cells.offsets,
            confidence=cells.confidence,
            classes=cells.classes,
            names=np.array(list(cells.measurements), str),
            values=np.array(list(cells.measurements.values())),
            **patch_arrays,
        )
        write_whole(self._path(number), packed.getvalue())

    def fill(self, detector: Detector, blocks: Mapping[int, Block], progress: Progress) -> None:
        """Detect in these blocks on this machine. Each thread reads, predicts and saves."""

        def save_block(number: int, threads: int) -> None:
            self.save(number, *detector.detect_block(blocks[number], threads))

        for _ in detector.in_parallel(save_block, list(blocks), progress):
            pass

    def load_patches(self, block_count: int) -> Iterator[BlockPatches]:
        for number in range(block_count):
            with np.load(self._path(number)) as stored:
                grid, states, cell_rows = (stored[key] for key in _PATCH_KEYS)
            yield BlockPatches(Box(*grid.tolist()), states, cell_rows)

    def load(self, number: int) -> Cells:
        with np.load(self._path(number)) as stored:
            columns = dict(zip(stored["names"].tolist(), stored["values"], strict=True))
            outlines = stored["vertices_xy"], stored["offsets"]
            return Cells(*outlines, stored["confidence"], columns, stored["classes"])

    def _path(self, number: int) -> Path:
        return self.folder / f"block-{number}.npz"
