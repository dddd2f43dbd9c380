"""Scores against reference outlines, all from one table of overlaps."""

from dataclasses import dataclass

import numpy as np

from somapoint.metrics.detection import Matches

IOU_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))


@dataclass(frozen=True, eq=False)
class Overlaps:
    """The areas of the true and found cells of one image, and of each pair that intersects."""

    true_px: np.ndarray
    found_px: np.ndarray
    pair_true: np.ndarray
    pair_found: np.ndarray
    pair_px: np.ndarray

    @classmethod
    def between(cls, true_labels: np.ndarray, found_labels: np.ndarray) -> Overlaps:
        """From two label images of one shape, with 0 for background and any other numbering."""
        true, found = true_labels.ravel(), found_labels.ravel()
        # Along a row, the pair of labels seldom changes.
        changes = np.flatnonzero((true[1:] != true[:-1]) | (found[1:] != found[:-1])) + 1
        starts = np.append(0, changes)
        lengths_px = np.diff(starts, append=len(true))
        true, found = true[starts], found[starts]

        def areas_px(keys: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            ids, places = np.unique(keys[kept], return_inverse=True)
            return ids, np.bincount(places, lengths_px[kept]).astype(int)

        true_ids, true_px = areas_px(true, true > 0)
        found_ids, found_px = areas_px(found, found > 0)
        columns = max(len(found_ids), 1)
        keys = np.searchsorted(true_ids, true) * columns + np.searchsorted(found_ids, found)
        pairs, pair_px = areas_px(keys, (true > 0) & (found > 0))
        return cls(true_px, found_px, pairs // columns, pairs % columns, pair_px)

    @property
    def union_px(self) -> np.ndarray:
        return self.true_px[self.pair_true] + self.found_px[self.pair_found] - self.pair_px

    @property
    def iou(self) -> np.ndarray:
        return self.pair_px / self.union_px

    def matches(self, iou_above: float = 0.5) -> Matches:
        """Above an IoU of 0.5, matches between label images are one-to-one by themselves."""
        return Matches(int((self.iou > iou_above).sum()), len(self.found_px), len(self.true_px))

    def pixel_matches(self) -> Matches:
        """Foreground pixels, whose F1 is the Dice coefficient."""
        return Matches(int(self.pair_px.sum()), int(self.found_px.sum()), int(self.true_px.sum()))

    def panoptic_quality(self) -> float | None:
        cells = len(self.true_px) + len(self.found_px)
        return float(2 * self.iou[self.iou > 0.5].sum() / cells) if cells else None

    def aggregated_jaccard(self) -> float | None:
        """Each true cell pairs with its best IoU; whatever is left over adds to the union."""
        by_iou = np.argsort(-self.iou, kind="stable")
        best = by_iou[np.unique(self.pair_true[by_iou], return_index=True)[1]]
        union_px = (
            self.union_px[best].sum()
            + np.delete(self.true_px, self.pair_true[best]).sum()
            + np.delete(self.found_px, self.pair_found[best]).sum()
        )
        return float(self.pair_px[best].sum() / union_px) if union_px else None
