"""A training region, cut out at the working resolution."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np

from somapoint.images.image import Box

CONTEXT_PX = 48
_STUNTED_SHARE, _DOUBTFUL_RADII = 0.6, 1.2


@dataclass(eq=False)
class Sample:
    """Positions and lengths are in working pixels, from the corner of `box`."""

    #: (channels, height, width) scaled intensities, with some context round the region.
    pixels: np.ndarray
    #: Where the cut-out lies in the working image.
    box: Box
    clicks_xy: np.ndarray
    #: Where every cell is clicked.
    region: np.ndarray
    #: The typical radius of this region's cells, and a rough one for each click.
    radius_px: float
    click_radii_px: np.ndarray
    #: Cell `i + 1` belongs to click `i`.
    labels: np.ndarray
    #: Whether `labels` are outlines that the user gave, which are never redrawn.
    exact: bool = False
    #: Labels of the single cells that the user drew, if there are any; 0 elsewhere.
    drawn: np.ndarray | None = None
    #: Each click's class name, empty for none. By default no click has one.
    click_classes: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    #: Where the user has said that whatever is not clicked is no cell; None for nowhere.
    confirmed: np.ndarray | None = None
    #: Unclicked pixels that are probably cells, and contribute nothing to the loss.
    ignored: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not len(self.click_classes):
            self.click_classes = np.full(len(self.clicks_xy), "")

    def relabel(self, labels: np.ndarray) -> None:
        """Take synthesised labels, for all cells but those that the user drew."""
        if self.drawn is not None:
            labels = np.where(
                (self.drawn > 0) | np.isin(labels, np.unique(self.drawn)), self.drawn, labels
            )
        self.labels = labels

    def is_confirmed_background(self, points_xy: np.ndarray) -> np.ndarray:
        """Return which unclicked objects at `points_xy` cannot be cells that the user missed."""
        if self.exact or not len(self.clicks_xy):
            return np.ones(len(points_xy), bool)
        if self.confirmed is None:
            return np.zeros(len(points_xy), bool)
        columns, rows = points_xy.astype(int).T
        return self.confirmed.take(
            np.ravel_multi_index((rows, columns), self.confirmed.shape, mode="clip")
        )

    def of_clicks_in(self, where: np.ndarray) -> Sample:
        """The part of the region in a boolean image, with the cells that are clicked there."""
        columns, rows = self.clicks_xy.astype(int).T
        keep = where[rows, columns]
        renumbered = np.concatenate([[0], np.cumsum(keep) * keep]).astype(np.int32)
        # The other cells reach across the cut, and must not pass for background.
        foreign = (self.labels > 0) & (renumbered[self.labels] == 0)
        return replace(
            self,
            clicks_xy=self.clicks_xy[keep],
            click_classes=self.click_classes[keep],
            click_radii_px=self.click_radii_px[keep],
            region=self.region & where & ~foreign,
            labels=renumbered[self.labels],
            drawn=None if self.drawn is None else renumbered[self.drawn],
        )

    def trimmed(self) -> Sample:
        """Without the pixels that lie further from the region than its context."""
        left, top, width, height = cv2.boundingRect(self.region.view(np.uint8))
        left, top = left + self.box.left, top + self.box.top
        box = Box(left, top, left + width, top + height).grown(CONTEXT_PX).clipped(self.box)
        kept = box.within(self.box)
        return replace(
            self,
            pixels=self.pixels[:, *kept.slices],
            box=box,
            clicks_xy=self.clicks_xy - kept[:2],
            region=self.region[kept.slices].copy(),
            labels=self.labels[kept.slices].copy(),
            drawn=None if self.drawn is None else self.drawn[kept.slices],
            confirmed=None if self.confirmed is None else self.confirmed[kept.slices],
            ignored=None if self.ignored is None else self.ignored[kept.slices],
        )

    @cached_property
    def certain(self) -> np.ndarray:
        """The region less a cell-wide rim, into which unclicked cells may reach from outside."""
        if self.exact or self.region.all():
            return self.region
        return distance_to(~self.region) > 2 * self.radius_px

    @property
    def known(self) -> np.ndarray:
        """The pixels that teach."""
        background = self.certain if self.ignored is None else self.certain & ~self.ignored
        if len(self.clicks_xy) and not self.exact:
            # Round a label far smaller than its cell should be, the rest of the cell may lie.
            nearest, radii = self.nearest_click()
            areas_px2 = np.bincount(self.labels.ravel(), minlength=len(self.clicks_xy) + 1)
            stunted = areas_px2 < _STUNTED_SHARE * np.pi * np.square([0, *self.click_radii_px])
            background = background & ~(stunted[nearest] & (radii < _DOUBTFUL_RADII))
        return background | ((self.labels > 0) & self.region)

    def nearest_click(self) -> tuple[np.ndarray, np.ndarray]:
        """For each pixel, the label of the nearest click and the distance in that cell's radii."""
        seeds = np.zeros(self.region.shape, np.int32)
        columns, rows = self.clicks_xy.astype(int).T
        seeds[rows, columns] = np.arange(1, len(rows) + 1)
        nearest, distance_px = nearest_label(seeds)
        return nearest, distance_px / np.array([1, *self.click_radii_px], np.float32)[nearest]


def distance_to(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest true pixel; huge if there is none."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def nearest_label(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the nearest label and the distance to it."""
    empty = labels == 0
    distance, index = cv2.distanceTransformWithLabels(
        empty.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
    )
    lookup = np.zeros(index.max() + 1, np.int32)
    lookup[index[~empty]] = labels[~empty]
    return lookup[index], distance


def label_moments(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The area and the centroid (x, y) of labels 0 to `count`; both are 0 for the background."""
    rows, columns = np.nonzero(labels)
    ids = labels[rows, columns]
    areas_px2 = np.bincount(ids, minlength=count + 1)
    sums = [np.bincount(ids, position + 0.5, count + 1) for position in (columns, rows)]
    return areas_px2, np.stack(sums, axis=1) / np.maximum(areas_px2, 1)[:, None]
