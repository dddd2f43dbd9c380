"""What an audit found: a corrected count, and how far it can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from somapoint.serialization import Key


class Estimate(NamedTuple):
    value: float
    variance: float
    degrees_of_freedom: float

    @classmethod
    def sum_of(cls, parts: Sequence[Estimate]) -> Estimate:
        """Of independent parts, with Satterthwaite's degrees of freedom."""
        variance = sum(part.variance for part in parts)
        spread = sum(part.variance**2 / part.degrees_of_freedom for part in parts)
        return cls(sum(part.value for part in parts), variance, variance**2 / spread)

    def times(self, factor: float) -> Estimate:
        return Estimate(factor * self.value, factor**2 * self.variance, self.degrees_of_freedom)

    @property
    def half_width(self) -> float:
        """Of the 95% interval."""
        from scipy.special import stdtrit  # Slow to import.

        return float(stdtrit(self.degrees_of_freedom, 0.975)) * math.sqrt(self.variance)


class Interval(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class AuditedCount:
    """Of one region of one section, less its training regions."""

    region: Annotated[str, Key("region")]
    model_ids: Annotated[list[str], Key("model_ids")]
    frames: Annotated[int, Key("frames")]
    #: In the frames.
    clicks: Annotated[int, Key("clicks")]
    #: In all of the audited area, when the frames were laid.
    detected: Annotated[int, Key("detected")]
    #: In the training regions, which the audit says nothing about.
    kept_out: Annotated[int, Key("kept_out")]
    true_count: Annotated[Estimate, Key("true_count")]
    #: What as many frames, laid evenly at random and without detections, would have given.
    frames_alone_half_width: Annotated[float, Key("frames_alone_half_width")]
    #: The mean diameter of the detected profiles, which stands in for the cells' height.
    diameter_um: Annotated[float | None, Key("diameter_um")] = None
    thickness_um: Annotated[float | None, Key("thickness_um")] = None
    #: Repeated clicks on one cell in the frames, which `clicks` excludes.
    double_click_count: Annotated[int, Key("double_clicks")] = 0

    @property
    def corrected(self) -> Interval:
        return _count_interval(self.true_count, self.clicks)

    @property
    def abercrombie(self) -> Interval | None:
        """Cells whose centres lie in the section, as against profiles."""
        if not (self.thickness_um and self.diameter_um):
            return None
        share = self.thickness_um / (self.thickness_um + self.diameter_um)
        return Interval(*(share * count for count in self.corrected))


def bias_of(audits: Sequence[AuditedCount]) -> Interval | None:
    """Detected over true, less 1, of the audited areas together. None if no cell was clicked."""
    clicks, detected = sum(a.clicks for a in audits), sum(a.detected for a in audits)
    if not clicks:
        return None
    true = _count_interval(Estimate.sum_of([audit.true_count for audit in audits]), clicks)
    return Interval(*(detected / count - 1 for count in (true.value, true.high, true.low)))


def bias_difference(first: Interval, second: Interval) -> Interval:
    """First less second. Each end combines the two margins that lead to it (Zou and Donner)."""
    value = first.value - second.value
    return Interval(
        value,
        value - math.hypot(first.value - first.low, second.high - second.value),
        value + math.hypot(first.high - first.value, second.value - second.low),
    )


def _count_interval(estimate: Estimate, clicks: int) -> Interval:
    """There are at least as many cells as were clicked."""
    value, half_width = max(estimate.value, clicks), estimate.half_width
    return Interval(value, max(value - half_width, clicks), value + half_width)
