"""The appearance warning: a comparison of an image's cells with those of the training regions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import shapely
from numpy.typing import ArrayLike

from somapoint.cells.table import Cells, points_inside
from somapoint.images.image import Box
from somapoint.images.scaling import FluorescenceImage, Scaled, ScaledArray, ScaledImage
from somapoint.labels.rings import stain_of
from somapoint.labels.sample import Sample, label_moments
from somapoint.serialization import Key
from somapoint.training.blobs import BLOB_RADII, find_undetected_blobs
from somapoint.training.cell_traits import Trait, sample_traits
from somapoint.training.tile_sampling import MAX_TILE_COUNT, list_shuffled_tiles

_MIN_CELL_COUNT = 8
#: Under this count, undetected objects are evidence too.
_LOW_CELL_COUNT = 30
#: A low count under this fraction of the lowest training density may be that of the small, faint
#: false positives in a negative control.
_CONTROL_DENSITY_FRACTION = 0.25
#: The signs of the differences that such false positives do not explain.
_CONTROL_SIGNS = {Trait.RADIUS: 1, Trait.SCALE: 1, Trait.SHARPNESS: -1, Trait.NOISE: 1}
#: The difference that is allowed beyond the standard error. `benchmarks/appearance.py` tests them.
_TOLERANCES = {
    Trait.RADIUS: 0.2,
    Trait.CONTRAST: 0.6,
    Trait.SHARPNESS: 0.08,
    Trait.SCALE: 0.07,
    Trait.EDGE_GRADIENT: 0.5,
    Trait.NOISE: 0.16,
    Trait.COLOR: 0.1,
}
#: For a value that is too low and too high, with the most specific traits first.
_DESCRIPTIONS = {
    Trait.COLOR: ("have another colour",) * 2,
    Trait.RADIUS: ("are smaller", "are larger"),
    Trait.CONTRAST: ("are fainter", "are more strongly stained"),
    Trait.SHARPNESS: ("are less sharp", "are sharper or noisier"),
    Trait.SCALE: ("are smaller or sharper", "are larger or less sharp"),
    Trait.EDGE_GRADIENT: ("have weaker edges", "have stronger edges"),
    Trait.NOISE: ("have a smoother background", "have a noisier background"),
}
_CALIBRATION_PERCENTILE, _MAX_LIMIT_FACTOR = 90, 2.0
_MAX_DESCRIPTION_COUNT = 2
_TRIMMED_FRACTION = 0.2
#: Blobs are unexpected above this multiple of the highest density in a training region.
_BLOB_DENSITY_FACTOR = 1.5
_MIN_UNEXPECTED_BLOB_COUNT = 8
_REMEDY = "Check the pixel size and focus, audit it, or click some boxes in it and train again"
_EMPTY_AREA = shapely.Polygon()


@dataclass(frozen=True)
class Looks:
    """The appearance of the cells in a model's training regions."""

    #: A row of traits for all regions together, then one for each, and their standard errors.
    means: Annotated[Sequence[Sequence[float]], Key("trait_means")] = field(default_factory=list)
    standard_errors: Annotated[Sequence[Sequence[float]], Key("trait_standard_errors")] = field(
        default_factory=list
    )
    typical_radius_px: Annotated[float | None, Key("typical_radius_px")] = None
    min_cells_per_mpx: Annotated[float | None, Key("min_cells_per_mpx")] = None
    #: For each of `BLOB_RADII`, the highest density in a region of blobs that are not cells.
    blobs_per_mpx: Annotated[Sequence[float], Key("blobs_per_mpx")] = field(default_factory=list)
    #: The factor on every limit. It is above 1 if the regions differ much from each other.
    limit_factor: Annotated[float, Key("limit_factor")] = 1.0
    #: If given, the channels are projected on these weights before anything is measured.
    stain_weights: Annotated[Sequence[float], Key("stain_weights")] = field(default_factory=list)
    #: Format 1 has only these: the lowest and the highest of the regions' medians.
    radius_range_px: Annotated[Sequence[float], Key("radius_px")] = field(default_factory=list)
    contrast_range: Annotated[Sequence[float], Key("contrast")] = field(default_factory=list)
    color_ranges: Annotated[Sequence[Sequence[float]], Key("colour")] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        samples: Sequence[Sample],
        detections: Sequence[Cells] = (),
        stain_weights: Sequence[float] = (),
    ) -> Looks:
        """Measure the training regions.

        Args:
            detections: The model's cells in each sample. They are a better reference than the
                labels, which are the default, because a model misses the faintest clicked cells.
            stain_weights: For fluorescence, so that a marker in only some cells has no effect.
        """
        centers = [cells.centroids_xy for cells in detections]
        if not any(map(len, centers)):
            centers = list(map(_get_label_centers, samples))
        images = [_project_channels(ScaledArray(s.pixels), stain_weights) for s in samples]
        radius_px = round(float(np.median([sample.radius_px for sample in samples])), 2)
        tables = [
            sample_traits(image, centers_xy, radius_px)
            for image, centers_xy in zip(images, centers, strict=True)
            if len(centers_xy)
        ]
        tables = [np.concatenate(tables), *(t for t in tables if len(t) >= _MIN_CELL_COUNT)]
        means, errors = np.stack([_compute_trimmed_means(t) for t in tables], axis=1).round(3)
        contrast = np.exp(means[0, Trait.CONTRAST])
        areas_mpx = np.array([max(sample.region.sum(), 1) / 1e6 for sample in samples])
        cell_densities = list(map(len, centers)) / areas_mpx
        blob_counts = [
            [
                sample.region[*blobs_xy.T[::-1]].sum()
                for blobs_xy in find_undetected_blobs(
                    image.read(image.box), centers_xy, radius_px, contrast
                )
            ]
            for sample, image, centers_xy in zip(samples, images, centers, strict=True)
        ]
        return cls(
            means.tolist(),
            errors.tolist(),
            radius_px,
            round(float(cell_densities[cell_densities > 0].min()), 1),
            np.max(blob_counts / areas_mpx[:, None], axis=0).round(1).tolist(),
            _calibrate_limit_factor(means[1:], errors[1:]),
            list(stain_weights),
        )

    @property
    def search_radius_px(self) -> float:
        return self.typical_radius_px or float(np.mean(self.radius_range_px))

    def describe_differences(
        self, traits: np.ndarray, may_be_control: bool, compares_color: bool
    ) -> list[str]:
        """Return how the cells differ from the most similar region; nothing if one matches."""
        mean, error = _compute_trimmed_means(traits)
        columns = _list_traits(len(mean))
        means = self.means or self._clip_to_ranges(mean)[None]
        deviations = _compute_deviations(mean, error, means, self.standard_errors or 0)
        deviations /= self.limit_factor
        deviations[:, Trait.COLOR :] *= compares_color
        if may_be_control:
            deviations *= np.sign(deviations) == [_CONTROL_SIGNS.get(t, 0) for t in columns]
        deviation = deviations[np.abs(deviations).max(axis=1).argmin()]
        exceeded = {t: value for t, value in zip(columns, deviation, strict=True) if abs(value) > 1}
        if Trait.RADIUS in exceeded or Trait.SHARPNESS in exceeded:
            exceeded.pop(Trait.SCALE, None)
        return [pair[int(exceeded[t] > 0)] for t, pair in _DESCRIPTIONS.items() if t in exceeded]

    def _clip_to_ranges(self, mean: np.ndarray) -> np.ndarray:
        """Return the nearest traits within a format 1 model's ranges."""
        ranges = np.column_stack([mean, mean])
        ranges[Trait.RADIUS] = np.log(self.radius_range_px)
        ranges[Trait.CONTRAST] = np.log(np.maximum(self.contrast_range, np.finfo(float).tiny))
        ranges[Trait.COLOR :] = self.color_ranges
        return mean.clip(*ranges.T)


class LooksCheck:
    """Collects an image's cells batch by batch, and then compares them with the training cells."""

    def __init__(
        self,
        looks: Looks | None,
        scaled: ScaledImage,
        min_confidence: float,
        area: shapely.Geometry | None = _EMPTY_AREA,
    ) -> None:
        """`area` is the searched area, or None for the whole image, as for `Detector`.

        If few cells are found, it is searched for undetected ones. By default nothing is.
        """
        self._looks, self._scaled, self._min_confidence = looks, scaled, min_confidence
        self._pixels = _project_channels(scaled, looks.stain_weights if looks else ())
        self._batches_xy = [np.empty((0, 2))]
        #: In working pixels.
        self._area = shapely.box(*scaled.box)
        if area is not None:
            self._area &= shapely.transform(area, lambda xy: xy / scaled.view.downsample)

    def consider(self, cells: Cells) -> Cells:
        """Record the positions of `cells`, and return them unchanged."""
        self._batches_xy.append(cells.centroids_xy[cells.confidence >= self._min_confidence])
        return cells

    def warning(self) -> str | None:
        """Return why the count may be wrong, or None."""
        if (looks := self._looks) is None:
            return None
        centers_xy = np.concatenate(self._batches_xy) / self._scaled.view.downsample
        count = len(centers_xy)
        if count >= _MIN_CELL_COUNT:
            control_count = _CONTROL_DENSITY_FRACTION * self._get_min_expected_count(looks)
            may_be_control = count < min(_LOW_CELL_COUNT, control_count)
            traits = sample_traits(self._pixels, centers_xy, looks.search_radius_px)
            # In fluorescence, colour is the expression of markers, which a study measures.
            compares_color = not isinstance(self._scaled, FluorescenceImage)
            if differences := looks.describe_differences(traits, may_be_control, compares_color):
                return (
                    f"its cells {' and '.join(differences[:_MAX_DESCRIPTION_COUNT])} than in the "
                    f"most similar training region, so the count may be off. {_REMEDY}"
                )
        if (
            count < _LOW_CELL_COUNT
            and self._count_unexpected_blobs(looks, centers_xy) >= _MIN_UNEXPECTED_BLOB_COUNT
        ):
            return (
                f"it has {count} cell(s) but more undetected round objects than any "
                f"training region, so the count may be too low. {_REMEDY}"
            )
        return None

    def _get_min_expected_count(self, looks: Looks) -> float:
        """Return the area's count at the lowest training density, or infinity if it is unknown."""
        return (looks.min_cells_per_mpx or 0) * self._area.area / 1e6 or np.inf

    def _count_unexpected_blobs(self, looks: Looks, centers_xy: np.ndarray) -> float:
        """Return the largest excess of blobs of one radius in a sample of the searched tiles."""
        area = self._area
        if not looks.means or not area.area:
            return 0
        shapely.prepare(area)
        tiles = list_shuffled_tiles(Box.around(area.bounds))
        tiles = tiles[shapely.intersects(area, shapely.box(*tiles.T))][:MAX_TILE_COUNT]
        contrast, excess = np.exp(looks.means[0][Trait.CONTRAST]), np.zeros(len(BLOB_RADII))
        for tile in map(Box._make, tiles.tolist()):
            blobs = find_undetected_blobs(
                self._pixels.read(tile), centers_xy - tile[:2], looks.search_radius_px, contrast
            )
            counts = [points_inside(blobs_xy + tile[:2], area).sum() for blobs_xy in blobs]
            area_mpx = shapely.clip_by_rect(area, *tile).area / 1e6
            expected = _BLOB_DENSITY_FACTOR * area_mpx * np.array(looks.blobs_per_mpx)
            # Tiles of glass must not offset tiles of tissue. The square root is Poisson's error.
            excess += (counts - expected - np.sqrt(expected)).clip(min=0)
        return float(excess.max())


class _StainProjection(Scaled):
    def __init__(self, pixels: Scaled, weights: Sequence[float]) -> None:
        self._pixels, self._weights, self.box, self.channels = pixels, tuple(weights), pixels.box, 1

    def _fill(self, target: np.ndarray, inside: Box) -> None:
        target[0] = stain_of(self._pixels.read(inside), self._weights)


def _project_channels(pixels: Scaled, weights: Sequence[float]) -> Scaled:
    return _StainProjection(pixels, weights) if len(weights) > 1 else pixels


def _get_label_centers(sample: Sample) -> np.ndarray:
    """Return each label's centroid, or its click if it has no pixels."""
    areas_px2, centroids_xy = label_moments(sample.labels, len(sample.clicks_xy))
    return np.where(areas_px2[1:, None] > 0, centroids_xy[1:], sample.clicks_xy)


def _list_traits(column_count: int) -> list[Trait]:
    return [Trait(min(index, Trait.COLOR)) for index in range(column_count)]


def _compute_deviations(
    mean: np.ndarray, error: np.ndarray, other_means: ArrayLike, other_errors: ArrayLike
) -> np.ndarray:
    """Return the (others, traits) signed differences, in units of their limits."""
    tolerances = [_TOLERANCES[trait] for trait in _list_traits(len(mean))]
    return np.subtract(mean, other_means) / (tolerances + np.hypot(error, other_errors))


def _calibrate_limit_factor(means: np.ndarray, errors: np.ndarray) -> float:
    """Return the factor at which most regions would match another, had they been left out."""
    if len(means) < 3:
        return 1.0
    # The nearest is the region itself, and the next may be its own held-back strip.
    distances = [
        np.sort(np.abs(_compute_deviations(mean, error, means, errors)).max(axis=1))[2]
        for mean, error in zip(means, errors, strict=True)
    ]
    factor = np.percentile(distances, _CALIBRATION_PERCENTILE).clip(1, _MAX_LIMIT_FACTOR)
    return round(float(factor), 2)


def _compute_trimmed_means(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's trimmed mean and its standard error, from the winsorised variance."""
    trimmed_count, ordered = int(_TRIMMED_FRACTION * len(table)), np.sort(table, axis=0)
    kept = ordered[trimmed_count : len(table) - trimmed_count]
    std = ordered.clip(kept[0], kept[-1]).std(axis=0)
    return kept.mean(axis=0), std * np.sqrt(len(table)) / len(kept)
