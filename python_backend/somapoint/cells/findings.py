"""An image's finished cells, as each output format is given them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from somapoint.cells.regions import Region
from somapoint.cells.table import Cells
from somapoint.cells.tissue_map import TISSUE_MAP_KEY, TissueMap
from somapoint.serialization import Key

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Provenance:
    """What a file of detections was made from."""

    image: Annotated[str, Key("image")]
    image_path: Annotated[str, Key("image_path")]
    image_fingerprint: Annotated[str, Key("image_fingerprint")]
    width_px: Annotated[int, Key("width_px")]
    height_px: Annotated[int, Key("height_px")]
    pixel_size_um: Annotated[float | None, Key("pixel_size_um")]
    model_id: Annotated[str, Key("model_id")]
    min_confidence: Annotated[float, Key("min_confidence")]
    #: The regions that were searched, if not the whole image.
    searched_wkt: Annotated[str | None, Key("searched_wkt")] = None
    scene: Annotated[int, Key("scene")] = 0
    z: Annotated[int, Key("z")] = 0
    t: Annotated[int, Key("t")] = 0
    #: Both are None in format 1, and so is the engine of a method without a network.
    normalisation: Annotated[str | None, Key("normalisation")] = None
    engine: Annotated[str | None, Key("engine")] = None
    #: With the artefacts that were left out, whose cells the file lacks. None in format 1.
    tissue: Annotated[TissueMap | None, TISSUE_MAP_KEY] = None
    #: The appearance warning.
    warning: Annotated[str | None, Key("warning")] = None
    format_version: Annotated[int, Key("format_version")] = FORMAT_VERSION


class Batch(NamedTuple):
    cells: Cells
    #: Cells are numbered from 1 through all the batches.
    first_number: int
    #: For each cell, an index into the class names, and one into the regions.
    classes: np.ndarray
    regions: np.ndarray


@dataclass(frozen=True)
class Heading:
    """What holds for every batch."""

    provenance: Provenance
    class_names: Sequence[str | None]
    regions: Sequence[Region] = ()


class Writer(ABC):
    """Made from a path and a heading, and given at least one batch."""

    @abstractmethod
    def write(self, batch: Batch) -> None: ...

    def finish(self) -> None:  # noqa: B027 - most formats need no ending
        """Called after the last batch, unless the run has failed."""

    @abstractmethod
    def close(self) -> None: ...
