"""Simulated pen, dust, bubbles and section edges, which training crops show as background."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from somapoint.images.scaling import MIN_FLUORESCENCE, Brightfield
from somapoint.labels.sample import Sample
from somapoint.training.plan import Plan

_CANDIDATE_COUNT, _MAX_CELL_COUNT = 256, 400
#: A colour this close to a clicked cell's, relative to its own norm, at any of these stain
#: strengths, is no artefact's. Otherwise a black chromogen would be learned as dust.
_MIN_COLOUR_DISTANCE = 0.12
_STAIN_STRENGTHS = np.geomspace(0.5, 2, 9)
#: Of the clicked cells; the percentile ignores a stray click on real dust.
_NEAREST_PERCENTILE = 2
_MAX_OPTICAL_DENSITY = 3.4
_GLASS_PROBABILITY = 0.3
#: Pixels with at least this coverage are labelled background.
_MASK_COVERAGE = 0.3


class Artefact(NamedTuple):
    """It turns a crop's pixels into `pixels * transmission + offset`."""

    #: (side, side)
    transmission: np.ndarray
    #: (channels, side, side)
    offset: np.ndarray
    #: (side, side): where no cell can be seen.
    mask: np.ndarray


class _Layer(NamedTuple):
    #: (side, side), about 1 in the artefact and 0 outside it.
    coverage: np.ndarray
    #: (channels,) scaled intensities.
    colour: np.ndarray
    #: Whether it replaces the tissue. Otherwise it adds to it.
    is_opaque: bool = False


class ArtefactGenerator:
    """Sizes are relative to the clicked cells, and no artefact resembles them."""

    def __init__(
        self, samples: Sequence[Sample], plan: Plan, side_px: int, random: np.random.Generator
    ) -> None:
        self._random, self._side_px = random, side_px
        self._radius_px, self._reach_px = plan.radius_px, plan.reach_px
        self._y, self._x = np.indices((side_px, side_px), np.float32) + (0.5 - side_px / 2)
        self._is_brightfield = isinstance(plan.scaling, Brightfield)
        cell_colours = _sample_cell_colours(samples)
        self._cell_colour = np.median(cell_colours, axis=0)
        if isinstance(plan.scaling, Brightfield):
            self._glass = -np.divide(plan.scaling.background_density, plan.scaling.cell_density)
            cells, maximum = cell_colours - self._glass, _MAX_OPTICAL_DENSITY
            maximum /= plan.scaling.cell_density
            self._dust_colours = _draw_distinct_colours(cells, maximum, 0.05, random)
            inks = _draw_distinct_colours(cells, maximum, 0.6, random)
            self._pen_colours = np.vstack([inks, self._dust_colours[::2]])
        else:
            # Brightness cannot set these apart, since activated cells are bright too. Shape does.
            self._glass = np.zeros(plan.channels)
            hues = random.uniform(0.4, 1, (_CANDIDATE_COUNT, plan.channels))
            self._dust_colours = random.uniform(2, 6, (_CANDIDATE_COUNT, 1)) * hues
            self._pen_colours = 0.5 * self._dust_colours

    def draw_artefact(self) -> Artefact:
        random, shape = self._random, self._x.shape
        kinds = (self._draw_edge, self._draw_pen, self._draw_dust, self._draw_bubble)
        kind = random.choice(len(kinds), p=(0.25, 0.25, 0.35, 0.15))
        # A grey image of very dark cells may leave no distinct colour.
        kind *= bool(len(self._dust_colours))
        layers = kinds[kind]()
        if kind and random.random() < _GLASS_PROBABILITY:
            layers.insert(0, _Layer(np.ones(shape), self._draw_glass_colour(), is_opaque=True))
        transmission, offset = np.ones(shape), np.zeros((len(self._glass), *shape))
        for coverage, colour, is_opaque in layers:
            if is_opaque:
                transmission *= 1 - coverage
                offset *= 1 - coverage
            offset += colour[:, None, None] * coverage
        mask = np.max([layer.coverage for layer in layers], axis=0) >= _MASK_COVERAGE
        return Artefact(transmission, offset, mask)

    def _draw_edge(self) -> list[_Layer]:
        """Glass on one side of a ragged line, along which stain has collected."""
        random, radius_px = self._random, self._radius_px
        distance_px = self._draw_line_distance()
        distance_px += random.uniform(0, 0.5) * radius_px * self._draw_texture(1.5 * radius_px)
        rim = np.exp(-np.square(distance_px / (random.uniform(0.15, 0.6) * radius_px)))
        rim *= (1 + 0.35 * self._draw_texture(radius_px)).clip(min=0)
        return [
            _Layer(self._soften(distance_px), self._draw_glass_colour(), is_opaque=True),
            _Layer(rim, random.uniform(-0.5, 1.5) * self._cell_colour.clip(min=0)),
        ]

    def _draw_pen(self) -> list[_Layer]:
        random, radius_px = self._random, self._radius_px
        half_width_px = radius_px * random.uniform(1.5, 6)
        depth_px = half_width_px - np.abs(self._draw_line_distance(half_width_px))
        coverage = (depth_px / (random.uniform(0.1, 0.8) * radius_px)).clip(0, 1)
        # In fluorescence, blotches as large and strong as cells would be a packed layer.
        grain = random.uniform(0, 0.35 if self._is_brightfield else 0.1)
        coverage *= 1 + grain * self._draw_texture(random.uniform(0.3, 2) * radius_px)
        return [_Layer(coverage.clip(min=0), random.choice(self._pen_colours))]

    def _draw_dust(self) -> list[_Layer]:
        random, layers = self._random, []
        shapes = (self._draw_fibre, self._draw_flake, self._draw_speck)
        # In fluorescence, a round speck could be a cell.
        probabilities = (0.2, 0.25, 0.55) if self._is_brightfield else (0.2, 0.8, 0)
        for _ in range(random.integers(1, 5)):
            depth_px = shapes[random.choice(len(shapes), p=probabilities)]()
            colour = self._glass + random.choice(self._dust_colours)
            layers.append(_Layer(self._soften(depth_px), colour, is_opaque=True))
        return layers

    def _draw_fibre(self) -> np.ndarray:
        half_width_px = self._random.uniform(0.08, 0.3) * self._radius_px
        return half_width_px - np.abs(self._draw_line_distance())

    def _draw_flake(self) -> np.ndarray:
        """Return each pixel's depth inside a polygon with sharp corners."""
        random, mask = self._random, np.zeros(self._x.shape, np.uint8)
        corners_xy = random.uniform(-1, 1, (random.integers(3, 8), 2)) * random.uniform(0.6, 2)
        corners_xy = corners_xy * self._radius_px + random.uniform(0, self._side_px, 2)
        cv2.fillPoly(mask, [corners_xy.astype(np.int32)], (1,))
        return 3 * cv2.blur(mask.astype(np.float32), (3, 3)) - 1.5

    def _draw_speck(self) -> np.ndarray:
        """Return each pixel's depth inside a roughly round speck."""
        random = self._random
        centre_x, centre_y = random.uniform(-0.45, 0.45, 2) * self._side_px
        x, y = self._x - centre_x, self._y - centre_y
        roughness = random.uniform(0, 0.35)
        angles = np.sort(random.uniform(-np.pi, np.pi, 2 * random.integers(4, 8)))
        radii = 1 + roughness * np.resize((1, -1), len(angles)) * random.uniform(
            0.6, 1, len(angles)
        )
        outline = np.interp(np.arctan2(y, x), angles, radii, period=2 * np.pi)
        return random.uniform(0.3, 1.4) * self._radius_px * outline - np.hypot(x, y)

    def _draw_bubble(self) -> list[_Layer]:
        random = self._random
        smallest_px = self._radius_px if self._is_brightfield else self._reach_px
        bubble_radius_px = smallest_px * np.exp(random.uniform(0, 2))
        angle, shift_px = random.uniform(0, 2 * np.pi), random.uniform(-0.4, 0.4) * self._side_px
        x, y = self._rotate_grid(angle)
        distance_px = np.hypot(x + bubble_radius_px + shift_px, y) - bubble_radius_px
        half_width_px = min(random.uniform(0.1, 0.6) * self._radius_px, bubble_radius_px / 4)
        colour = random.uniform(0.4, 1) * random.choice(self._dust_colours)
        return [_Layer(self._soften(half_width_px - np.abs(distance_px)), colour)]

    def _draw_line_distance(self, margin_px: float = 0) -> np.ndarray:
        """Return the signed distance to a curve that passes within `margin_px` of the crop."""
        random, side_px = self._random, self._side_px
        x, y = self._rotate_grid(random.uniform(0, 2 * np.pi))
        shift_px = random.uniform(-1, 1) * (0.35 * side_px + margin_px / 2)
        return y + shift_px + random.normal(0, 0.4) * x**2 / side_px

    def _rotate_grid(self, angle: float) -> tuple[np.ndarray, np.ndarray]:
        cos, sin = np.cos(angle), np.sin(angle)
        return cos * self._x + sin * self._y, cos * self._y - sin * self._x

    def _draw_texture(self, grain_px: float) -> np.ndarray:
        coarse = self._random.standard_normal((2 + int(self._side_px / grain_px),) * 2)
        return cv2.resize(coarse, self._x.shape, interpolation=cv2.INTER_CUBIC)

    def _draw_glass_colour(self) -> np.ndarray:
        limits = (0, 0.15) if self._is_brightfield else (MIN_FLUORESCENCE, 0)
        return self._glass + self._random.uniform(*limits)

    def _soften(self, depth_px: np.ndarray) -> np.ndarray:
        return (0.5 + depth_px / self._random.uniform(1, 3)).clip(0, 1)


def _sample_cell_colours(samples: Sequence[Sample]) -> np.ndarray:
    """Return the (cells, channels) mean scaled intensities of labelled cells."""
    colours = []
    for sample in samples:
        is_cell = sample.labels > 0
        labels = sample.labels[is_cell]
        areas_px2 = np.bincount(labels)
        sums = np.transpose([np.bincount(labels, plane[is_cell]) for plane in sample.pixels])
        colours.append(sums[areas_px2 > 0] / areas_px2[areas_px2 > 0, None])
    pooled = np.concatenate(colours)
    return pooled[:: len(pooled) // _MAX_CELL_COUNT + 1]


def _draw_distinct_colours(
    cell_colours: np.ndarray, maximum: float, hue_std: float, random: np.random.Generator
) -> np.ndarray:
    """Return (colours, channels) densities above glass, darker than the median cell."""
    typical = np.median(cell_colours, axis=0).max()
    hues = np.exp(random.normal(0, hue_std, (_CANDIDATE_COUNT, cell_colours.shape[1])))
    peaks = np.exp(random.uniform(0, np.log(4.5), (_CANDIDATE_COUNT, 1))) * typical
    candidates = np.minimum(peaks, maximum) * hues / hues.max(axis=1, keepdims=True)
    restained = np.multiply.outer(_STAIN_STRENGTHS, cell_colours)
    distances = np.linalg.norm(candidates[:, None, None] - restained, axis=-1).min(axis=1)
    nearest = np.percentile(distances, _NEAREST_PERCENTILE, axis=1)
    return candidates[nearest > _MIN_COLOUR_DISTANCE * np.linalg.norm(candidates, axis=1)]
