"""What a study keeps of each section: its counts, how they came about, and a few pictures."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from somapoint.cells.artefacts import Artefact
from somapoint.cells.audited_count import AuditedCount
from somapoint.cells.counted_area import TissuePreview
from somapoint.cells.region_counts import RegionCount
from somapoint.serialization import Key, decode_record, encode_record

_MAP_BINS = 96
_MIN_BIN_PX = 32


class Overlay(NamedTuple):
    """A small picture, and the outlines on it in its own pixels."""

    jpeg_base64: str
    width_px: int
    height_px: int
    outlines: list[list[float]]

    @classmethod
    def of(cls, jpeg: bytes, shape: tuple[int, int], rings_xy: list[np.ndarray]) -> Overlay:
        outlines = [np.round(ring.astype(float), 1).ravel().tolist() for ring in rings_xy]
        return cls(base64.b64encode(jpeg).decode(), shape[1], shape[0], outlines)


class DensityMap:
    """Cells per square of a coarse grid from the image's origin."""

    def __init__(self, width_px: int, height_px: int) -> None:
        self.bin_px = max(_MIN_BIN_PX, -(-max(width_px, height_px) // _MAP_BINS))
        self.counts = np.zeros([-(-side // self.bin_px) for side in (height_px, width_px)], int)

    def add(self, centroids_xy: np.ndarray) -> None:
        last_xy = np.array(self.counts.shape[::-1]) - 1
        columns, rows = np.clip(centroids_xy // self.bin_px, 0, last_xy).astype(int).T
        np.add.at(self.counts, (rows, columns), 1)


@dataclass(frozen=True)
class Section:
    """One plane of one scene. If `failure` is set, it has no counts."""

    #: The file's name, with its scene if that is not the first.
    image: Annotated[str, Key("image")]
    image_path: Annotated[str, Key("image_path")] = ""
    failure: Annotated[str | None, Key("failure")] = None
    z: Annotated[int, Key("z")] = 0
    t: Annotated[int, Key("t")] = 0
    pixel_size_um: Annotated[float | None, Key("pixel_size_um")] = None
    #: More than one if parts of it were searched with different models.
    model_ids: Annotated[list[str], Key("model_ids")] = field(default_factory=list)
    min_confidence: Annotated[float | None, Key("min_confidence")] = None
    manual_edits: Annotated[int, Key("manual_edits")] = 0
    #: How cells were called positive, if they were.
    positive_rule: Annotated[str | None, Key("positive_rule")] = None
    #: For the methods paragraph: the version, and the model's manifest.
    settings: Annotated[dict[str, Any], Key("settings")] = field(default_factory=dict)
    #: When it was counted, in seconds since 1970.
    counted_at_s: Annotated[float, Key("counted_at_s")] = 0.0
    counts: Annotated[list[RegionCount], Key("counts")] = field(default_factory=list)
    density_bin_px: Annotated[int, Key("density_bin_px")] = 0
    density_counts: Annotated[list[list[int]], Key("density_counts")] = field(
        default_factory=list, repr=False
    )
    overlays: Annotated[list[Overlay], Key("overlays")] = field(default_factory=list, repr=False)
    #: The areas of this image that the model learned from.
    taught_wkt: Annotated[str | None, Key("taught_wkt")] = None
    #: Why the count may be off, if the cells look unlike the training cells.
    warning: Annotated[str | None, Key("warning")] = None
    audits: Annotated[list[AuditedCount], Key("audits")] = field(default_factory=list)
    #: What the areas in `counts` are of. None if the tissue is unknown, as in release 0.1.0.
    area_basis: Annotated[str | None, Key("area_basis")] = None
    #: Those that were left out of the counts and areas.
    artefacts: Annotated[list[Artefact], Key("artefacts")] = field(default_factory=list, repr=False)
    #: Why the density is missing or describes only part of the tissue.
    area_warning: Annotated[str | None, Key("area_warning")] = None
    tissue_preview: Annotated[TissuePreview | None, Key("tissue_preview")] = field(
        default=None, repr=False
    )

    @property
    def warnings(self) -> list[str]:
        return [warning for warning in (self.area_warning, self.warning) if warning]

    def with_audits(self, audits: Sequence[AuditedCount]) -> Section:
        """The last for each region, of those that were of this section's models."""
        current = {audit.region: audit for audit in audits if audit.model_ids == self.model_ids}
        return replace(self, audits=list(current.values()))

    def to_json(self) -> dict[str, Any]:
        return encode_record(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Section:
        return decode_record(cls, fields)
