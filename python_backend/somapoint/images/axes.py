"""One plane of an array that has more axes than rows, columns and channels."""

from typing import Any

import numpy as np

from somapoint.images.image import Box


class PlaneAxes:
    """`axes` has a letter per dimension: X, Y, Z, T, C, and S for a pixel's samples."""

    def __init__(self, axes: str, plane: tuple[int, int]) -> None:
        self._axes = axes
        # Pages that the file does not explain are channels, unless it has channels already.
        self._kept = "YX" + ("CS" if set(axes) & set("CS") else "QI")
        self._position = dict(zip("ZT", plane, strict=True))

    def size(self, shape: tuple[int, ...], axis: str) -> int:
        return shape[self._axes.index(axis)] if axis in self._axes else 1

    def other_sizes(self, shape: tuple[int, ...]) -> list[int]:
        """Pyramid levels that differ in these have lost planes, and cannot stand in for level 0."""
        return [size for axis, size in zip(self._axes, shape, strict=False) if axis not in "YX"]

    def read(self, array: Any, box: Box) -> np.ndarray:
        """The (height, width, channels) values of anything that can be sliced like an array."""
        spans = dict(zip("YX", box.slices, strict=True))
        index = tuple(
            spans.get(axis, slice(None)) if axis in self._kept else self._position.get(axis, 0)
            for axis in self._axes
        )
        kept = [axis for axis in self._axes if axis in self._kept]
        rows_first = np.moveaxis(array[index], (kept.index("Y"), kept.index("X")), (0, 1))
        native = rows_first.dtype.newbyteorder("=")
        return rows_first.reshape(*box.shape, -1).astype(native, copy=False)
