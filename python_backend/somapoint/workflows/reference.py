"""What one image's detections are scored against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from somapoint.annotations.model import Annotations, is_cell_class
from somapoint.annotations.regions import checked_on_image, clicked_regions, scored_area
from somapoint.cells.raster import paint_cells
from somapoint.cells.table import Cells, points_inside
from somapoint.images.image import Box
from somapoint.images.opening import ImageSource
from somapoint.labels.mask_file import read_mask
from somapoint.labels.sample import label_moments
from somapoint.metrics.bands import Band, Traits, bands_of, densities_per_mpx, diameters_px
from somapoint.metrics.confusion import MISSED, Pairs, class_pairs, confusion_of
from somapoint.metrics.detection import Matches, match_points, point_of_each
from somapoint.metrics.scores import Scores
from somapoint.metrics.segmentation import Overlaps

#: Stored areas are rounded, and must leave no sliver of the region that they were made from.
_WKT_TOLERANCE_PX = 1e-5


@dataclass(frozen=True)
class RegionScore:
    image: str
    region: str
    matches: Matches


@dataclass(frozen=True)
class ImageScore:
    points: Matches
    outlines: Overlaps | None
    regions: list[RegionScore]
    densities: Traits
    #: Empty if the cells have no classes.
    classes: Pairs


@dataclass(frozen=True)
class Evaluation:
    """The scores of a set of images, and the matches in each of their regions."""

    scores: Scores
    regions: list[RegionScore]
    #: In true cells per megapixel.
    by_density: list[Band]
    #: By diameter in pixels, if there are masks.
    by_size: list[Band]
    #: The number of reference cells in training areas, which no score includes.
    excluded_count: int = 0

    @classmethod
    def of(cls, images: Sequence[ImageScore]) -> Evaluation:
        outlines = [image.outlines for image in images if image.outlines]
        scores = Scores.of([image.points for image in images], outlines)
        if any(found != MISSED for image in images for _, found in image.classes):
            scores = replace(scores, confusion=confusion_of(image.classes for image in images))
        regions = [region for image in images for region in image.regions]
        by_density = bands_of([image.densities for image in images])
        return cls(scores, regions, by_density, bands_of(list(map(diameters_px, outlines))))


class Reference:
    def __init__(
        self,
        image_name: str,
        image_box: Box | None,
        annotations: Annotations,
        mask_source: ImageSource | None,
        classes: Sequence[str] | None,
        training_areas: Sequence[shapely.Geometry] = (),
    ) -> None:
        """`training_areas` are those of the models to be scored, and are not scored."""
        if image_box:
            annotations = checked_on_image(annotations, image_box, image_name)
        self._name, self.area = image_name, scored_area(annotations, image_box)
        self._regions = [
            (region.name or f"Region {number}", region.geometry)
            for number, region in enumerate(clicked_regions(annotations, image_box), 1)
        ]
        is_cell = annotations.is_cell(classes) & points_inside(annotations.points_xy, self.area)
        excluded = shapely.union_all(training_areas).buffer(_WKT_TOLERANCE_PX)
        #: Whether the training areas leave nothing to score.
        self.is_excluded = excluded.covers(self.area)
        if excluded.intersects(self.area):
            self.area = self.area.difference(excluded)
            remaining = ((name, region.difference(excluded)) for name, region in self._regions)
            self._regions = [(name, region) for name, region in remaining if not region.is_empty]
        shapely.prepare(self.area)
        is_scored = is_cell & points_inside(annotations.points_xy, self.area)
        self.excluded_count = int(is_cell.sum() - is_scored.sum())
        self._clicks, self._classes = annotations.select(is_scored), classes
        self._labels = None
        if mask_source is not None:
            mask = read_mask(mask_source, image_box.shape if image_box else None)
            _, centroids_xy = label_moments(mask, int(mask.max()))
            self._labels = np.where(points_inside(centroids_xy, self.area)[mask], mask, 0)

    def score(self, cells: Cells) -> ImageScore:
        cells, outlines = cells.select(cells.inside(self.area)), None
        clicks_xy = self._clicks.points_xy
        if self._classes and cells.is_classified:
            wanted = [name for name in set(cells.classes) if is_cell_class(name, self._classes)]
            cells = cells.select(np.isin(cells.classes, wanted))
        if self._labels is not None:
            outlines = Overlaps.between(self._labels, paint_cells(cells, self._labels.shape))
        held = point_of_each(cells, clicks_xy)
        densities = densities_per_mpx(cells.centroids_xy, clicks_xy, held[held >= 0])
        points = Matches(len(densities.matched), len(cells), len(clicks_xy))
        regions = [
            RegionScore(
                self._name,
                name,
                points if len(self._regions) == 1 else self._matches(cells, region),
            )
            for name, region in self._regions
        ]
        pairs = Pairs()
        if cells.is_classified or not len(cells):
            pairs = class_pairs(cells, clicks_xy, self._clicks.classes)
        return ImageScore(points, outlines, regions, densities, pairs)

    def _matches(self, cells: Cells, area: shapely.Geometry) -> Matches:
        inside = cells.select(cells.inside(area))
        clicks_xy = self._clicks.points_xy
        return match_points(inside, clicks_xy[points_inside(clicks_xy, area)])
