"""Scores of a set of images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated

from somapoint.metrics.confusion import Confusion
from somapoint.metrics.detection import Matches
from somapoint.metrics.segmentation import IOU_THRESHOLDS, Overlaps
from somapoint.serialization import Key


@dataclass(frozen=True)
class Scores:
    """F1 and Dice pool their counts; RCE, AJI and PQ are means over images. None is undefined."""

    images: Annotated[int, Key("images")]
    true_count: Annotated[int, Key("true_count")]
    found_count: Annotated[int, Key("found_count")]
    det_f1: Annotated[float | None, Key("det_f1")]
    rce: Annotated[float | None, Key("rce")]
    seg_f1: Annotated[float | None, Key("seg_f1")] = None
    dice: Annotated[float | None, Key("dice")] = None
    aji: Annotated[float | None, Key("aji")] = None
    pq: Annotated[float | None, Key("pq")] = None
    f1_by_iou: Annotated[dict[str, float | None] | None, Key("f1_by_iou")] = None
    #: Of classified cells: by the click's class, and then by the detection's.
    confusion: Annotated[Confusion | None, Key("confusion")] = None

    @classmethod
    def of(cls, points: Sequence[Matches], outlines: Sequence[Overlaps] = ()) -> Scores:
        """From each image's matches to points and, where there are masks, its overlaps."""
        pooled = sum(points, Matches())
        curve = {
            f"{iou:.2f}": sum((image.matches(iou) for image in outlines), Matches()).f1
            for iou in IOU_THRESHOLDS
        }
        return cls(
            images=len(points),
            true_count=pooled.true,
            found_count=pooled.found,
            det_f1=pooled.f1,
            rce=_mean(image.relative_count_error for image in points),
            seg_f1=curve["0.50"],
            dice=sum((image.pixel_matches() for image in outlines), Matches()).f1,
            aji=_mean(image.aggregated_jaccard() for image in outlines),
            pq=_mean(image.panoptic_quality() for image in outlines),
            f1_by_iou=curve if outlines else None,
        )


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None
