"""Pixels for the eye."""

import numpy as np

from somapoint.images.image import Box
from somapoint.images.resampling import Resampled


def displayed(view: Resampled, box: Box) -> np.ndarray:
    """8-bit colour as it is; anything else stretched, with further channels folded into three."""
    planes = view.read(box)
    if not (len(planes) == 3 and view.image.dtype == np.uint8):
        low, high = np.percentile(planes, (1, 99.8), axis=(1, 2), keepdims=True)
        planes = 255 * (planes - low) / np.maximum(high - low, 1e-12)
        planes = np.stack([planes[c % len(planes) :: 3].max(axis=0) for c in range(3)])
    return np.ascontiguousarray(planes.clip(0, 255).round().astype(np.uint8).transpose(1, 2, 0))
