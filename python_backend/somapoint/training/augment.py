"""Random training crops: rotated, scaled, restained and overlaid with artefacts.

NumPy draws a few parameters for each crop, and the training device renders the pixels. A seed
therefore gives the same crops on every device.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from somapoint.images.scaling import SCALED_RANGE, Brightfield
from somapoint.images.white_point import WHITE_STEP_DENSITY
from somapoint.labels.sample import Sample, label_moments
from somapoint.training.artefacts import ArtefactGenerator
from somapoint.training.crop_source import OFF_IMAGE, UNKNOWN, CropSource
from somapoint.training.plan import Plan

_CLICK_PROBABILITY = 0.8
_EMPTY_FIELD_PROBABILITY, _ARTEFACT_PROBABILITY = 0.03, 0.08
_BLUR_PROBABILITY = 0.2
#: A network memorises the noise of a few noisy images, unless about as much again is added.
_NOISE_PROBABILITY, _MAX_NOISE_RATIO = 0.7, 1.2
#: For noisier cameras than that of the training images.
_CAMERA_NOISE_PROBABILITY, _MAX_CAMERA_NOISE_STD = 0.3, 0.06
_EXPOSURE_PROBABILITY = 0.15
_SHUFFLE_PROBABILITY, _INVERSION_PROBABILITY = 0.1, 0.02
_BLUR_RADIUS_SIGMAS = 4
_NOISE_BANK_PX = 512
_NORMAL_MEDIAN_DEVIATION = 0.6745
_CPU = torch.device("cpu")


class Batch(NamedTuple):
    """Crops, with each pixel's cell described in the crop's own pixels."""

    #: (crops, channels, side, side)
    pixels: torch.Tensor
    #: (crops, side, side): 0 for background, and no label used by two cells of a crop.
    labels: torch.Tensor
    #: (crops, side, side): the pixels that contribute to the loss.
    known: torch.Tensor
    #: (crops, 2, side, side): x and y from each cell pixel to its cell's centroid.
    offsets_xy: torch.Tensor = torch.empty(0)
    #: (crops, side, side): the radius of a disk of that cell's area; 1 on background.
    radii_px: torch.Tensor = torch.empty(0)


class Crops:
    """Draws batches from the labels that the samples had when it was made."""

    def __init__(
        self,
        samples: Sequence[Sample],
        plan: Plan,
        side_px: int,
        random: np.random.Generator,
        recolours: bool = False,
        device: torch.device = _CPU,
    ) -> None:
        self._side_px, self._random = side_px, random
        self._source = source = CropSource(samples, side_px, device)
        self._is_brightfield = isinstance(plan.scaling, Brightfield)
        #: How far the tissue's own stain lies above clear glass.
        self._tissue_levels = np.zeros(plan.channels)
        self._white_step = 0.0
        if isinstance(plan.scaling, Brightfield):
            self._white_step = WHITE_STEP_DENSITY / plan.scaling.cell_density
            self._tissue_levels += plan.scaling.background_density
            self._tissue_levels /= plan.scaling.cell_density
        self._channels, self._recolours = plan.channels, recolours and self._is_brightfield
        self._region_boxes = np.array([cv2.boundingRect(s.region.view(np.uint8)) for s in samples])
        self._click_counts = np.array([len(sample.clicks_xy) for sample in samples])
        # These tables have a row for each label of each sample, its background included.
        self._first_rows = np.append(0, np.cumsum(self._click_counts + 1)[:-1])
        self._clicks_xy = np.vstack([rows for s in samples for rows in ((0, 0), s.clicks_xy)])
        moments = [np.column_stack(label_moments(s.labels, len(s.clicks_xy))) for s in samples]
        self._moments = source.upload(np.concatenate(moments).T)
        # Between equal probabilities for each region and for each cell.
        weights = (self._click_counts + 5) ** 0.7
        self._probabilities = weights / weights.sum()
        self._noise = source.upload(random.standard_normal((_NOISE_BANK_PX, _NOISE_BANK_PX)))
        self._noise_stds = np.array([estimate_noise_std(sample.pixels) for sample in samples])
        self._artefacts = ArtefactGenerator(samples, plan, side_px, random)

    def draw_batch(self, crop_count: int) -> Batch:
        indices = self._random.choice(len(self._probabilities), crop_count, p=self._probabilities)
        linear_maps, centres_xy = self._draw_linear_maps(crop_count), self._draw_centres(indices)
        pixels, labels = self._source.warp(indices, linear_maps, centres_xy)
        for crop in self._select_crops(crop_count, _EMPTY_FIELD_PROBABILITY):
            pixels[crop] = self._draw_empty_field()
            labels[crop].masked_fill_(labels[crop] != OFF_IMAGE, 0)
        for crop in self._select_crops(crop_count, _ARTEFACT_PROBABILITY):
            self._add_artefact(pixels[crop], labels[crop])
        pixels = self._restain(pixels)
        self._add_noise(pixels, self._noise_stds[indices])
        if self._recolours:
            self._recolour(pixels)
        pixels *= (labels != OFF_IMAGE)[:, None]
        cells = labels.clamp(min=0)
        targets = self._compute_cell_geometry(cells, indices, linear_maps, centres_xy)
        return Batch(pixels, cells, labels != UNKNOWN, *targets)

    def _select_crops(self, crop_count: int, probability: float) -> list[int]:
        return np.flatnonzero(self._random.random(crop_count) < probability).tolist()

    def _draw_centres(self, indices: np.ndarray) -> np.ndarray:
        random, count, click_counts = self._random, len(indices), self._click_counts[indices]
        corners_xy, sizes_xy = np.hsplit(self._region_boxes[indices], 2)
        rows = self._first_rows[indices] + random.integers(click_counts > 0, click_counts + 1)
        centres_xy = np.where(
            ((click_counts > 0) & (random.random(count) < _CLICK_PROBABILITY))[:, None],
            self._clicks_xy[rows] + random.uniform(-0.4, 0.4, (count, 2)) * self._side_px,
            corners_xy + random.random((count, 2)) * sizes_xy,
        )
        # Kept mostly inside the region, since the rest has no labels.
        insets_xy = np.minimum(0.35 * self._side_px, sizes_xy / 2)
        return np.clip(centres_xy, corners_xy + insets_xy, corners_xy + sizes_xy - insets_xy)

    def _draw_linear_maps(self, count: int) -> np.ndarray:
        random = self._random
        # Half of the crops keep their edges upright, as the edges of real images are.
        is_oblique = random.integers(2, size=count)
        angles = np.pi / 2 * (random.integers(4, size=count) + random.random(count) * is_oblique)
        cos, sin = np.cos(angles), np.sin(angles)
        log_zooms = random.uniform(-0.18, 0.18, (count, 1))
        scales_xy = np.exp(log_zooms + random.uniform(-0.1, 0.1, (count, 2)))
        scales_xy[:, 0] *= 1 - 2 * random.integers(2, size=count)
        return np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) * scales_xy[:, None]

    def _compute_cell_geometry(
        self,
        cells: torch.Tensor,
        indices: np.ndarray,
        linear_maps: np.ndarray,
        centres_xy: np.ndarray,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return `Batch.offsets_xy` and `Batch.radii_px`, which hold for cells cut by the crop."""
        upload = self._source.upload
        rows = cells + upload(self._first_rows[indices], np.int64)[:, None, None]
        areas_px2, x, y = (column.take(rows) for column in self._moments)
        shifts_xy = -np.matvec(linear_maps, centres_xy)
        affine = np.dstack([linear_maps, shifts_xy]).transpose(2, 0, 1)
        per_x, per_y, shift = upload(affine)[..., None, None]
        offsets_xy = shift + per_x * x[:, None] + per_y * y[:, None] - self._source.grid_xy
        area_scales = upload(np.abs(np.linalg.det(linear_maps)) / np.pi)[:, None, None]
        return offsets_xy * (cells > 0)[:, None], (areas_px2 * area_scales).clamp_(min=1).sqrt_()

    def _add_artefact(self, pixels: torch.Tensor, labels: torch.Tensor) -> None:
        artefact, upload = self._artefacts.draw_artefact(), self._source.upload
        pixels.mul_(upload(artefact.transmission)).add_(upload(artefact.offset))
        pixels.clamp_(*SCALED_RANGE)
        labels.masked_fill_(upload(artefact.mask, bool) & (labels != OFF_IMAGE), 0)

    def _restain(self, pixels: torch.Tensor) -> torch.Tensor:
        """Simulate another batch of stain, lamp and focus."""
        random, count, channels = self._random, len(pixels), self._channels
        for crop in self._select_crops(count, _BLUR_PROBABILITY):
            pixels[crop] = self._blur(pixels[crop], random.uniform(0.4, 1.2))
        max_log_gain, max_level = (0.45, 0.25) if self._is_brightfield else (0.55, 0.08)
        log_gains = max_log_gain * random.uniform(-1, 1, (count, 1))
        gains = np.exp(log_gains + random.normal(0, 0.06, (count, channels)))
        mixing = gains[:, None] * np.eye(channels)
        if self._is_brightfield:
            mixing += random.normal(0, 0.025, mixing.shape)
        levels = max_level * (
            random.uniform(-1, 1, (count, 1)) + random.normal(0, 0.3, gains.shape)
        )
        exposures = random.uniform(-1, 1, (count, 1)) * self._white_step
        levels += exposures * (random.random((count, 1)) < _EXPOSURE_PROBABILITY)
        # A stronger stain darkens the tissue between the cells too.
        levels += (gains - 1) * self._tissue_levels
        upload = self._source.upload
        return upload(levels[..., None]).baddbmm(upload(mixing), pixels.flatten(2)).view_as(pixels)

    def _add_noise(self, pixels: torch.Tensor, own_stds: np.ndarray) -> None:
        """`own_stds` is (crops, channels): the noise of each crop's sample."""
        random, shape = self._random, (len(pixels), 1)
        ratios = random.uniform(0, _MAX_NOISE_RATIO, shape)
        ratios *= random.random(shape) < _NOISE_PROBABILITY
        camera_stds = random.uniform(0, _MAX_CAMERA_NOISE_STD, shape)
        camera_stds *= random.random(shape) < _CAMERA_NOISE_PROBABILITY
        stds = self._source.upload(np.hypot(ratios * own_stds, camera_stds)[..., None, None])
        pixels.addcmul_(torch.stack([self._draw_noise() for _ in range(len(pixels))]), stds)

    def _blur(self, planes: torch.Tensor, sigma_px: float) -> torch.Tensor:
        """Apply a Gaussian as two matrix products, which at this size beat a convolution."""
        positions = self._source.grid_xy[0]
        squares = ((positions - positions.T) / sigma_px).square_()
        kernel = (-0.5 * squares).where(squares <= _BLUR_RADIUS_SIGMAS**2, -torch.inf).softmax(1)
        return kernel @ planes @ kernel.T

    def _recolour(self, pixels: torch.Tensor) -> None:
        for crop in self._select_crops(len(pixels), _SHUFFLE_PROBABILITY):
            order = self._source.upload(self._random.permutation(self._channels), np.int64)
            pixels[crop] = pixels[crop, order]
        for crop in self._select_crops(len(pixels), _INVERSION_PROBABILITY):
            pixels[crop] = 1 - pixels[crop]

    def _draw_empty_field(self) -> torch.Tensor:
        """Return glass or blotchy noise, which slides hold much of and training regions do not."""
        random, size_px = self._random, (self._side_px, self._side_px)
        coarse = random.standard_normal((random.integers(3, 24),) * 2)
        blotches = cv2.resize(coarse, size_px, interpolation=cv2.INTER_CUBIC)
        blotch_std, noise_std = random.uniform(0, 0.08, 2).tolist()
        level = random.uniform(-0.8 if self._is_brightfield else -0.1, 0.25)
        return self._source.upload(level + blotch_std * blotches) + noise_std * self._draw_noise()

    def _draw_noise(self) -> torch.Tensor:
        side_px = self._side_px
        corners = self._random.integers(_NOISE_BANK_PX - side_px, size=(self._channels, 2)).tolist()
        return torch.stack([self._noise[y : y + side_px, x : x + side_px] for y, x in corners])


def estimate_noise_std(pixels: np.ndarray) -> np.ndarray:
    """Return, per channel, the white noise of (channels, height, width) pixels.

    It is the median diagonal detail, to which smooth cells add little. Some rows are enough.
    """
    if min(pixels.shape[1:]) < 2:
        return np.zeros(len(pixels))
    detail = np.diff(pixels[:, 1::8] - pixels[:, :-1:8], axis=2)
    return np.median(np.abs(detail), axis=(1, 2)) / (2 * _NORMAL_MEDIAN_DEVIATION)
