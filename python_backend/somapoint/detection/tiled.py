"""Running a method over an image of any size, on every core."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import shapely
from joblib import cpu_count

from somapoint.cells.artefacts import unite_artefacts
from somapoint.cells.table import Cells
from somapoint.cells.tissue_map import TissueMap
from somapoint.detection.blocks import Block, plan_blocks, quickest_tile_px
from somapoint.detection.measuring import Measurer
from somapoint.detection.patches import BlockPatches, assemble_tissue_map
from somapoint.images import local_statistics
from somapoint.images.image import Box, Image
from somapoint.images.scaling import FluorescenceImage, Scaled
from somapoint.images.tissue import TissueFinder
from somapoint.methods.interface import Segmenter
from somapoint.methods.model import Model
from somapoint.progress import SILENT, Progress
from somapoint.tissue import classifier
from somapoint.tissue.classifier import TissueClassifier

#: On a smaller image, looking for glass could save no time worth having.
_MIN_SKIPPING_PX = 1 << 22


class Detector:
    """One model on one image. Each block's cells depend on nothing but the block."""

    def __init__(
        self,
        model: Model,
        image: Image,
        area: shapely.Geometry | None = None,
        channels: Sequence[str] = (),
        texture: bool = False,
    ) -> None:
        """Only cells whose centroids lie in `area` count. `channels` replace the model's choice."""
        self._model, self._area, plan = model, area, model.plan.with_channels(channels)
        self.scaled, self.pixel_size_um = plan.prepare(image), image.pixel_size_um
        self._measurer = Measurer(image, self.scaled, plan, texture)
        self._tissue = None
        if math.prod(self.scaled.box.shape) > _MIN_SKIPPING_PX:
            self._tissue = TissueFinder(self.scaled, plan.reach_px, model.segmenter.alignment_px)
        self._classifier = TissueClassifier(self.scaled, model.tissue_reference, plan.radius_px)
        self.searched = shapely.box(*image.box) if area is None else area
        shapely.prepare(self.searched)

    def blocks(self, tile_px: int | None = None) -> list[Block]:
        area, segmenter = self._area, self._model.segmenter
        # A cell outside the area may make tissue of a patch on its border.
        reach_px = self._model.plan.reach_px + self._classifier.patch_px
        whole, downsample = self.scaled.box, self.scaled.view.downsample
        if area is not None and area.is_empty:
            return []
        wanted = whole if area is None else Box.around(area.bounds, downsample).grown(reach_px)
        wanted, halo_px = wanted.clipped(whole), segmenter.halo_px
        tile_px = tile_px or quickest_tile_px(wanted, halo_px, self._most_workers())
        blocks = plan_blocks(wanted, whole, tile_px, halo_px, segmenter.alignment_px)
        if area is None:
            return blocks
        near = np.reshape([block.core.grown(reach_px) for block in blocks], (-1, 4)) * downsample
        touched = shapely.intersects(area, shapely.box(*near.T))
        return [block for block, needed in zip(blocks, touched, strict=True) if needed]

    def detect_block(self, block: Block, threads: int) -> tuple[Cells, BlockPatches]:
        """Return the block's measured cells, those in artefacts included, and its patches."""
        self._prefetch(block)
        # All of the core is classified: tissue without cells is not segmented, yet has an area.
        grid, states = self._classifier.classify_patches(block.core)
        cells = self._segment(block, threads)
        cell_rows = np.column_stack([cells.centroids_xy, cells.areas_px2, cells.confidence])
        return self.described(self._select_searched(cells)), BlockPatches(grid, states, cell_rows)

    def cells_of(self, block: Block, threads: int) -> Cells:
        """The cells of `detect_block`, without the cost of classifying its patches."""
        return self.described(self._select_searched(self._segment(block, threads)))

    def map_tissue(self, blocks: Iterable[BlockPatches], min_confidence: float) -> TissueMap:
        view, patch_px = self.scaled.view, self._classifier.patch_px
        return assemble_tissue_map(blocks, view, patch_px, self.searched, min_confidence)

    def _prefetch(self, block: Block) -> None:
        """Decode once what the classifier and the segmenter need. The view keeps its last read."""
        is_fluorescence = isinstance(self.scaled, FluorescenceImage)
        segmented = block.padded.grown(local_statistics.MAX_DISTANCE_PX * is_fluorescence)
        classified = block.core.grown(classifier.MAX_DISTANCE_PX + self._classifier.patch_px)
        both = Box(
            *map(min, segmented[:2], classified[:2]), *map(max, segmented[2:], classified[2:])
        )
        self.scaled.view.read(both.clipped(self.scaled.box))

    def _segment(self, block: Block, threads: int) -> Cells:
        """Return the block's cells in full-resolution pixels."""
        model, keep = self._model, None
        if self._tissue:
            block, keep = _on_tissue(block, self._tissue, model.segmenter)
        if not all(block.core.shape):
            return Cells.concatenate([])
        return segment_block(
            model.segmenter, self.scaled, block, model.min_confidence, threads, keep
        ).scaled(self.scaled.view.downsample)

    def _select_searched(self, cells: Cells) -> Cells:
        return cells if self._area is None else cells.select(cells.inside(self._area))

    def described(self, cells: Cells) -> Cells:
        """Neighbouring cells with their measurements and, if the model has several, classes."""
        model, downsample = self._model, self.scaled.view.downsample
        if model.classifier:
            cells = model.classifier.classified(
                cells, self.scaled, model.plan.radius_px, downsample
            )
        return self._measurer.measured(cells)

    def in_parallel[Item, Result](
        self, work: Callable[[Item, int], Result], items: Sequence[Item], progress: Progress
    ) -> Iterator[Result]:
        """The results of `work(item, threads)` in order. Each item is a block's worth."""
        cores, workers = cpu_count(), max(1, min(self._most_workers(), len(items)))
        # Measuring no cells loads numba, which then happens beside the first blocks' networks.
        results = _in_order(
            lambda item: work(item, cores // workers), items, workers, self.no_cells
        )
        return (each for _, each in zip(progress.track("Detecting", items), results, strict=True))

    def _most_workers(self) -> int:
        return cpu_count() if self._model.segmenter.parallel_blocks else 1

    def detect_image(
        self, tile_px: int | None = None, progress: Progress = SILENT
    ) -> tuple[Cells, TissueMap]:
        """Return all cells, those in artefacts included, and the tissue map."""
        results = list(self.in_parallel(self.detect_block, self.blocks(tile_px), progress))
        cells = Cells.concatenate([cells for cells, _ in results] or [self.no_cells()])
        patches = (patches for _, patches in results)
        return cells, self.map_tissue(patches, self._model.min_confidence)

    def all_cells(self, tile_px: int | None = None, progress: Progress = SILENT) -> Cells:
        """Return the cells that count by default, which are those outside the artefacts."""
        cells, tissue_map = self.detect_image(tile_px, progress)
        return cells.select(~cells.inside(unite_artefacts(tissue_map.artefacts)))

    def no_cells(self) -> Cells:
        """An empty table, with the columns that any other has."""
        return self.described(Cells.concatenate([]))


def segment_block(
    segmenter: Segmenter,
    pixels: Scaled,
    block: Block,
    min_confidence: float,
    threads: int,
    keep: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Cells:
    """The cells that the block owns, in unrounded working pixels. `keep` judges their anchors."""
    found, image = segmenter.segment(pixels, block.padded, threads), pixels.box
    from somapoint.cells.outlines import trace_outlines  # The network need not wait for numba.

    inside = block.padded.clipped(image)
    window = inside.within(block.padded).slices
    edge_map = None if found.edge_map is None else found.edge_map[window]
    cells, ids = trace_outlines(found.labels[window], found.confidence, edge_map)
    anchors_xy = np.clip(found.anchors_xy[ids - 1] + block.padded[:2], 0, np.array(image[2:]) - 1)
    owned = ((anchors_xy >= block.core[:2]) & (anchors_xy < block.core[2:])).all(axis=1)
    if keep:
        owned[owned] = keep(anchors_xy[owned])
    return cells.select(owned & (cells.confidence >= min_confidence)).shifted(inside[:2])


def _on_tissue(
    block: Block, finder: TissueFinder, segmenter: Segmenter
) -> tuple[Block, Callable[[np.ndarray], np.ndarray]]:
    """The block shrunk to its tissue, and a test of whether points lie on that.

    Cells on the glass that is left must go too, or they would come and go with the tile size.
    """
    grid, is_tissue = finder.patches(block.core, block.padded)
    places_xy = np.argwhere(is_tissue)[:, ::-1] + grid[:2]
    core = Box(0, 0, 0, 0)
    if len(places_xy):
        corners = np.append(places_xy.min(axis=0), places_xy.max(axis=0) + 1) * finder.patch_px
        core = Box(*corners.tolist()).clipped(block.core)
    halo_px = math.ceil(segmenter.halo_px / segmenter.alignment_px) * segmenter.alignment_px

    def keep(points_xy: np.ndarray) -> np.ndarray:
        return is_tissue[*(points_xy // finder.patch_px - grid[:2]).T[::-1]]

    return Block(core, core.grown(halo_px).clipped(block.padded)), keep


def _in_order[Item, Result](
    work: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int,
    meanwhile: Callable[[], object],
) -> Iterator[Result]:
    """Like a parallel map, but never far ahead of a slow consumer, and quick to abandon."""
    pool = ThreadPoolExecutor(workers)
    try:
        pending = deque(pool.submit(work, item) for item in items[: 2 * workers])
        meanwhile()
        for item in items[2 * workers :]:
            pending.append(pool.submit(work, item))
            yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
