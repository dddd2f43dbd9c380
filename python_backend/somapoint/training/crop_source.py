"""All training samples in flat tensors, so that one gather warps a whole batch of crops."""

from collections.abc import Sequence

import numpy as np
import torch

from somapoint.labels.sample import Sample

#: Labels of pixels that do not contribute to the loss, and of those outside their sample.
UNKNOWN, OFF_IMAGE = -1, -2


class CropSource:
    """A copy of the samples' pixels and current labels on `device`."""

    def __init__(self, samples: Sequence[Sample], side_px: int, device: torch.device) -> None:
        self.device = device
        sizes_xy = np.array([sample.labels.shape[::-1] for sample in samples])
        ends = sizes_xy.prod(axis=1).cumsum()
        starts = np.append(0, ends[:-1])
        self._layouts = np.column_stack([starts, sizes_xy])
        # Half precision halves the copy; scaled intensities lie between -2 and 6.
        shape = (len(samples[0].pixels), int(ends[-1]))
        self._pixels = torch.empty(shape, dtype=torch.float16, device=device)
        self._labels = torch.empty(shape[1], dtype=torch.int32, device=device)
        for sample, start, end in zip(samples, starts, ends, strict=True):
            labels = np.where(sample.known, sample.labels, UNKNOWN)
            self._pixels[:, start:end] = torch.from_numpy(sample.pixels).flatten(1)
            self._labels[start:end] = torch.from_numpy(labels).flatten()
        #: (2, side, side): x and y of each pixel's centre, relative to the centre of the crop.
        self.grid_xy = self.upload(np.indices((side_px, side_px))[::-1] + 0.5 - side_px / 2)

    def upload(self, array: np.ndarray, dtype: type = np.float32) -> torch.Tensor:
        """Copy `array` to the device. CUDA stages it, so queued kernels need not finish first."""
        tensor = torch.from_numpy(array.astype(dtype))
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    def warp(
        self, indices: np.ndarray, linear_maps: np.ndarray, centres_xy: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return (crops, channels, side, side) pixels and (crops, side, side) labels.

        Crop `i` is centred on `centres_xy[i]` of sample `indices[i]`, and the 2 x 2 matrix
        `linear_maps[i]` takes the sample's axes to the crop's. Pixels are interpolated
        bilinearly, and repeat the sample's edge outside it.
        """
        start, width, height = self.upload(self._layouts[indices].T, np.int64)[..., None, None]
        affine = np.dstack([np.linalg.inv(linear_maps), centres_xy]).transpose(2, 1, 0)
        per_column, per_row, origin = self.upload(affine)[..., None, None]
        x, y = origin + per_column * self.grid_xy[0] + per_row * self.grid_xy[1]
        is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        left, right, x_weight = _find_neighbours(x, width)
        top, bottom, y_weight = _find_neighbours(y, height)
        top, bottom = start + top * width, start + bottom * width
        corners = torch.stack([top + left, top + right, bottom + left, bottom + right]).flatten()
        values = torch.stack([plane.index_select(0, corners) for plane in self._pixels])
        values = values.float().view(-1, 2, 2, *x.shape)
        rows = values[:, :, 0].lerp(values[:, :, 1], x_weight)
        pixels = rows[:, 0].lerp(rows[:, 1], y_weight).transpose(0, 1)
        nearest = bottom.where(y_weight >= 0.5, top) + right.where(x_weight >= 0.5, left)
        return pixels, self._labels.take(nearest).where(is_inside, OFF_IMAGE)


def _find_neighbours(
    position: torch.Tensor, size: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the indices of the pixels before and after `position`, and the latter's weight."""
    index = (position - 0.5).clamp_(min=0)
    before, last = index.long(), size - 1
    return before.minimum(last), (before + 1).minimum(last), index.frac_()
