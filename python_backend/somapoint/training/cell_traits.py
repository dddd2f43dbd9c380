"""Size, contrast, sharpness, noise and colour of cells, measured on rays from their centres."""

from enum import IntEnum

import cv2
import numpy as np

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled
from somapoint.training.tile_sampling import sample_points_by_tile

MAX_CELL_COUNT = 96
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
#: In typical radii.
_MAX_EDGE_RADII, _RAY_RADII = 2.6, 3.0
#: In each cell's own radii.
_INTERIOR_RADII, _SURROUND_RADII = 0.7, np.array([1.5, 1.75, 2.0])
#: Rays extend this far at both ends, as support for the gradient filters.
_RAY_MARGIN_PX = 4
_FINE_SIGMA_PX, _MEDIUM_SIGMA_PX, _COARSE_SIGMA_PX = 0.7, 1.5, 3.0
#: As fractions of the contrast. Without them, the noise ratio of a clean image would be 0 / 0.
_MIN_NOISE, _MIN_TEXTURE = 0.003, 0.02
_EPSILON = 1e-4


class Trait(IntEnum):
    """The columns of a table of traits. Their order is stored in models.

    All but the colour are natural logarithms.
    """

    RADIUS = 0
    CONTRAST = 1
    #: The edge's gradient at the fine scale over that at the medium scale.
    SHARPNESS = 2
    #: The radius times a measure of the edge's width. Magnification changes both factors.
    SCALE = 3
    EDGE_GRADIENT = 4
    #: Pixel noise over the spread of the surrounding tissue.
    NOISE = 5
    #: From this column on, each channel's fraction of the contrast.
    COLOR = 6


def sample_traits(pixels: Scaled, centers_xy: np.ndarray, typical_radius_px: float) -> np.ndarray:
    """Return a row of traits for each of up to `MAX_CELL_COUNT` cells, in working pixels."""
    distances_px = np.arange(-_RAY_MARGIN_PX, int(_RAY_RADII * typical_radius_px) + _RAY_MARGIN_PX)
    rays = []
    for points_xy in sample_points_by_tile(centers_xy, MAX_CELL_COUNT):
        box = Box.around((*points_xy.min(axis=0), *points_xy.max(axis=0)))
        box = box.grown(int(distances_px[-1]) + 2).clipped(pixels.box)
        rays.append(_sample_rays(pixels.read(box), points_xy - box[:2], distances_px))
    max_radius_px = _MAX_EDGE_RADII * typical_radius_px
    return _measure_rays(np.concatenate(rays, axis=1), distances_px, max_radius_px)


def _sample_rays(
    planes: np.ndarray, centers_xy: np.ndarray, distances_px: np.ndarray
) -> np.ndarray:
    """Return (channels, cells, angles, distances) values, mirroring the image at its edges."""
    map_x, map_y = (
        (centers[:, None] - 0.5 + np.outer(trig(_ANGLES), distances_px).ravel()).astype(np.float32)
        for centers, trig in zip(centers_xy.T, (np.cos, np.sin), strict=True)
    )
    values = [
        cv2.remap(plane, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        for plane in planes
    ]
    return np.reshape(values, (len(planes), len(centers_xy), len(_ANGLES), -1))


def _measure_rays(rays: np.ndarray, distances_px: np.ndarray, max_radius_px: float) -> np.ndarray:
    stain = rays.mean(axis=0)
    gradients = [
        _compute_gradients(stain, sigma_px)
        for sigma_px in (_FINE_SIGMA_PX, _MEDIUM_SIGMA_PX, _COARSE_SIGMA_PX)
    ]
    edge_indices = _locate_edges(gradients[1], distances_px, max_radius_px)
    radii_px = distances_px[edge_indices].mean(axis=1)
    fine, medium, coarse = (
        np.take_along_axis(each, edge_indices[..., None], 2).clip(min=0).mean(axis=(1, 2))
        + _EPSILON
        for each in gradients
    )
    contrasts, texture = _measure_contrasts(rays, distances_px, radii_px)
    contrast = contrasts.mean(axis=0).clip(min=_EPSILON)
    curvatures = np.sort(np.abs(np.diff(stain[..., _RAY_MARGIN_PX:], 2)).reshape(len(stain), -1))
    noise = curvatures[:, curvatures.shape[1] // 2]
    values = {
        Trait.RADIUS: radii_px,
        Trait.CONTRAST: contrast,
        Trait.SHARPNESS: fine / medium,
        Trait.SCALE: radii_px * coarse / fine,
        Trait.EDGE_GRADIENT: medium,
        Trait.NOISE: (noise + _MIN_NOISE * contrast) / (texture + _MIN_TEXTURE * contrast),
    }
    fractions = np.abs(contrasts) / np.abs(contrasts).sum(axis=0).clip(min=_EPSILON)
    return np.column_stack([*(np.log(values[trait]) for trait in sorted(values)), *fractions])


def _compute_gradients(rays: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return the outward decrease per pixel, by a derivative of Gaussian on the last axis."""
    kernel_radius_px = int(3 * sigma_px + 1)
    offsets_px = np.arange(-kernel_radius_px, kernel_radius_px + 1)
    kernel = offsets_px * np.exp(-0.5 * (offsets_px / sigma_px) ** 2)
    kernel = -kernel / (kernel @ offsets_px)
    rows = rays.reshape(-1, rays.shape[-1])
    return cv2.filter2D(rows, -1, kernel[None], borderType=cv2.BORDER_REPLICATE).reshape(rays.shape)


def _locate_edges(
    gradients: np.ndarray, distances_px: np.ndarray, max_radius_px: float
) -> np.ndarray:
    """Return the (cells, angles) index of each ray's largest gradient near its cell's radius."""
    # The interquartile mean ignores the rays that cross a neighbour.
    quartile = len(_ANGLES) // 4
    profiles = np.sort(gradients, axis=1)[:, quartile:-quartile].mean(axis=1)
    is_possible = (distances_px >= 2) & (distances_px <= max_radius_px)
    radii_px = distances_px[np.where(is_possible, profiles, -np.inf).argmax(axis=1), None]
    is_near = (np.abs(distances_px - radii_px) <= radii_px / 2 + 1) & (distances_px >= 1)
    return np.where(is_near[:, None], gradients, -np.inf).argmax(axis=2)


def _measure_contrasts(
    rays: np.ndarray, distances_px: np.ndarray, radii_px: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (channels, cells) contrasts, and the spread of each cell's surroundings."""
    is_interior = (distances_px >= 0) & (distances_px <= _INTERIOR_RADII * radii_px[:, None] + 0.5)
    interior = (rays.mean(axis=2) * is_interior).sum(axis=2) / is_interior.sum(axis=1)
    indices = distances_px[:-1].searchsorted(np.outer(radii_px, _SURROUND_RADII) + 0.5)
    surround = np.take_along_axis(rays, indices[None, :, None], 3).reshape(*interior.shape, -1)
    surround.sort()
    # Only the lower half is used, since neighbouring cells occupy the upper.
    count = surround.shape[-1]
    background = surround[..., count // 6 : count // 2].mean(axis=2)
    spread = surround[..., count // 2] - surround[..., count // 10]
    return interior - background, spread.mean(axis=0)
