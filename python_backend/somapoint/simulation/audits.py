"""Made-up tissue and detectors whose true counts are known, to test the audit's interval on."""

from typing import NamedTuple

import numpy as np
import shapely

from somapoint.annotations.model import Annotations, Area
from somapoint.cells.audited_count import AuditedCount
from somapoint.workflows.audit_plan import AuditPlan, Detected, lay_frames

SIDE_PX = 2000
#: Clicks and centroids both lie a little off a cell's centre, so they can disagree at a border.
_OFF_CENTRE_PX = 0.1


class Tissue(NamedTuple):
    true_xy: np.ndarray
    detected_xy: np.ndarray


def uniform(random: np.random.Generator) -> Tissue:
    """The detector misses a tenth, and invents 4%."""
    return _detected(random, _scattered(random, 6000), 0.9, 240)


def sparse(random: np.random.Generator) -> Tissue:
    """Few cells, of which the detector misses six in a thousand."""
    return _detected(random, _scattered(random, 1000), 0.994, 0)


def packed_band(random: np.random.Generator, found_share: float = 0.3, bend: float = 0) -> Tissue:
    """A band on a hundredth of the area holds a fifth of the cells, and most are missed."""
    around = _detected(random, _scattered(random, 6000), 0.97, 60)
    along_px = random.uniform(0, SIDE_PX, 1500)
    wave_px = bend * SIDE_PX * np.sin(4 * along_px / SIDE_PX + random.uniform(0, 2 * np.pi))
    across_px = wave_px + SIDE_PX * (
        random.uniform(0.3, 0.7) + random.uniform(0, 0.01, len(along_px))
    )
    band = _detected(random, np.column_stack([along_px, across_px]), found_share, 0)
    return Tissue(*map(np.concatenate, zip(around, band, strict=True)))


def audit_of(tissue: Tissue, seed: int) -> tuple[AuditPlan, AuditedCount]:
    """With the usual number of frames, in which every true cell is clicked."""
    true_xy, detected_xy = tissue
    cells = Detected("simulated", (0, 0), detected_xy, np.ones(len(detected_xy)), None, [], None)
    whole = Area(shapely.box(0, 0, SIDE_PX, SIDE_PX), name="Tissue")
    plan = lay_frames(cells, whole, [], seed=seed)
    return plan, plan.score(Annotations.of(true_xy), all_clicked=True)


def _scattered(random: np.random.Generator, count: int) -> np.ndarray:
    return random.uniform(0, SIDE_PX, (count, 2))


def _detected(
    random: np.random.Generator, true_xy: np.ndarray, found_share: float, invented: int
) -> Tissue:
    found_xy = true_xy[random.random(len(true_xy)) < found_share]
    found_xy = (found_xy + random.normal(0, _OFF_CENTRE_PX, found_xy.shape)).clip(0, SIDE_PX - 0.01)
    return Tissue(true_xy, np.concatenate([found_xy, _scattered(random, invented)]))
