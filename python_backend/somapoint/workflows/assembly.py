"""The steps after detection that need all of an image's blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from somapoint.annotations.artefacts import select_artefacts
from somapoint.annotations.model import Area
from somapoint.cells.artefacts import unite_artefacts
from somapoint.cells.counted_area import CountedArea
from somapoint.cells.measurements import Neighbours
from somapoint.cells.table import Cells
from somapoint.cells.tissue_map import TissueMap
from somapoint.detection.tiled import Detector
from somapoint.methods.model import Model
from somapoint.progress import SILENT, Progress
from somapoint.training.looks import LooksCheck


@dataclass(frozen=True)
class AreaRules:
    """What decides, besides the pixels, which of the searched area is counted."""

    #: The image's annotations. Only those of class `Artefact*` and `Keep*` matter.
    annotations: Sequence[Area] = ()
    keep_artefacts: bool = False
    has_regions: bool = False


class Assembly:
    """An image's counted area, appearance warning and cells. It holds one batch at a time."""

    def __init__(
        self,
        detector: Detector,
        model: Model,
        rules: AreaRules,
        tissue_map: TissueMap,
        batch_count: int,
        load_batch: Callable[[int], Cells],
    ) -> None:
        """`model` gives the threshold of the cells that count. The detector's may be lower."""
        self._detector, self._batch_count, self._load_batch = detector, batch_count, load_batch
        searched, artefacts = detector.searched, []
        if not rules.keep_artefacts:
            artefacts = select_artefacts(tissue_map.artefacts, rules.annotations, searched)
        #: Its artefacts are those that are left out.
        self.tissue_map = replace(tissue_map, artefacts=artefacts)
        self.area = CountedArea(searched, [(searched, tissue_map)], artefacts, rules.has_regions)
        judged = searched - unite_artefacts(artefacts)
        check = LooksCheck(model.looks, detector.scaled, model.min_confidence, judged)
        centroids_xy = [np.empty((0, 2))]
        for index in range(batch_count):
            cells = check.consider(self._load_counted(index))
            centroids_xy.append(cells.centroids_xy[cells.confidence >= model.min_confidence])
        self.warning = check.warning()
        self._neighbours = Neighbours(np.concatenate(centroids_xy), detector.pixel_size_um)

    def iterate_batches(self) -> Iterator[Cells]:
        """Yield at least one batch of the cells outside the artefacts, with their neighbours."""
        if not self._batch_count:
            yield self._neighbours.measured(self._detector.no_cells())
        yield from self._detector.in_parallel(
            lambda index, _: self._neighbours.measured(self._load_counted(index)),
            range(self._batch_count),
            SILENT,
        )

    def note_warnings(self, image_name: str, progress: Progress) -> None:
        """Unlike the tables' warning, the note also reports a small artefact."""
        for warning in filter(None, (self.area.get_warning(min_fraction=0), self.warning)):
            progress.note(f"{image_name}: {warning}.")

    def _load_counted(self, index: int) -> Cells:
        cells = self._load_batch(index)
        if not self.area.artefacts:
            return cells
        return cells.select(~self.area.is_left_out(cells.centroids_xy))
