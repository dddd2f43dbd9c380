"""Round objects that may be cells, found without a model."""

import cv2
import numpy as np

#: The radii that are searched for, in typical radii.
BLOB_RADII = (0.4, 1.0, 2.5)
#: For each radius. A disk of the typical contrast gives 0.37. Defocused cells are large and faint.
_MIN_RESPONSES = (0.12, 0.12, 0.06)
_SIGMA_PX = 1.6
_CELL_RADII = 1.5


def find_undetected_blobs(
    planes: np.ndarray, cells_xy: np.ndarray, typical_radius_px: float, typical_contrast: float
) -> list[np.ndarray]:
    """Return, for each of `BLOB_RADII`, the (n, 2) positions of the blobs that are not cells.

    Args:
        planes: Scaled (channels, height, width) pixels.
        cells_xy: The centres of the detected cells, in the coordinates of `planes`.
    """
    stain = planes.mean(axis=0)
    is_cell = np.zeros(stain.shape, np.uint8)
    for center_xy in cells_xy.astype(int).tolist():
        cv2.circle(is_cell, center_xy, round(_CELL_RADII * typical_radius_px), (1,), cv2.FILLED)
    blobs = (
        _find_blobs(stain, radii * typical_radius_px, min_response * typical_contrast)
        for radii, min_response in zip(BLOB_RADII, _MIN_RESPONSES, strict=True)
    )
    return [blobs_xy[is_cell[*blobs_xy.T[::-1]] == 0] for blobs_xy in blobs]


def _find_blobs(stain: np.ndarray, radius_px: float, min_response: float) -> np.ndarray:
    """Return the peaks of the smaller principal curvature, which is 0 on edges and ridges."""
    shape = np.array(stain.shape)
    coarse_shape = np.rint(shape * min(1, _SIGMA_PX * 2**0.5 / radius_px)).astype(int).clip(min=1)
    coarse = cv2.resize(stain, coarse_shape[::-1].tolist(), interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(coarse, (0, 0), _SIGMA_PX)
    xx, yy, xy = (
        cv2.Sobel(smooth, -1, *orders, scale=-(_SIGMA_PX**2) / 4)
        for orders in ((2, 0), (0, 2), (1, 1))
    )
    response = (xx + yy) / 2 - cv2.magnitude((xx - yy) / 2, xy)
    is_peak = (response > min_response) & (response == cv2.dilate(response, np.ones((5, 5))))
    return ((np.argwhere(is_peak) + 0.5) * shape / coarse_shape).astype(int)[:, ::-1]
