"""One scene of one file, from its pixels to its saved cells and counts."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from somapoint.annotations.model import Plane
from somapoint.annotations.reading import AnnotationSource
from somapoint.cells.findings import Batch, Heading, Provenance
from somapoint.cells.positivity import class_names
from somapoint.cells.section import Section
from somapoint.detection.block_store import BLOCK_VERSION, BlockStore
from somapoint.detection.blocks import Block
from somapoint.detection.tiled import Detector
from somapoint.digests import change_stamps, compute_cache_key, fingerprint
from somapoint.errors import InputError
from somapoint.images.image import Image
from somapoint.images.listing import files_of_image
from somapoint.methods.engines import describe_device
from somapoint.methods.model import Model
from somapoint.progress import Progress
from somapoint.workflows.assembly import Assembly
from somapoint.workflows.counting import SectionCounter, settings_of
from somapoint.workflows.formats import Format
from somapoint.workflows.results_folder import ImageResult, ResultsFolder
from somapoint.workflows.samples_shown import SamplePicker
from somapoint.workflows.search import Search, section_path
from somapoint.workflows.section_record import Source

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Batchwork:
    """What is the same for every section of a run."""

    model: Model
    engine: str | None
    search: Search
    formats: Sequence[Format]
    folder: ResultsFolder
    cluster: Client | None
    progress: Progress
    device_notes: set[str] = field(default_factory=set)


def run_section(
    work: Batchwork, path: Path, scene: int, regions: AnnotationSource | None
) -> ImageResult:
    image, plane = work.search.open(path, scene, work.progress)
    with closing(image):
        return _SectionRun(work, path, scene, image, plane, regions).result()


class _SectionRun:
    def __init__(
        self,
        work: Batchwork,
        path: Path,
        scene: int,
        image: Image,
        plane: Plane,
        regions: AnnotationSource | None,
    ) -> None:
        self._work, self._path, self._scene = work, path.resolve(), scene
        self._image, self._plane = image, plane
        self._areas, self._area, self._rules = work.search.read_area(image, plane, regions)
        self._files = files_of_image(path)
        self._stamps = change_stamps(self._files)
        name = section_path(path, scene).name
        self._source = Source(name, str(self._path), fingerprint(self._files))
        search, area_wkb = work.search, None if self._area is None else self._area.wkb
        view = (image.pixel_size_um, plane, tuple(search.channels), search.texture, area_wkb)
        # All that the cells depend on, and then all that the counts and files do.
        versions = version("somapoint"), BLOCK_VERSION
        self._cells_key = compute_cache_key(
            versions, work.engine, work.model.id, self._source, self._stamps, *view
        )
        areas = [*self._areas, *self._rules.annotations]
        drawn = [(replace(area, geometry=None), area.geometry.wkb) for area in areas]
        options = search.positivity, search.keep_artefacts, self._rules.has_regions
        self._results_key = compute_cache_key(self._cells_key, options, *drawn)

    def result(self) -> ImageResult:
        work, search, source = self._work, self._work.search, self._source
        endings = [each.ending for each in work.formats]
        with work.folder.working_on(source) as workplace:
            if result := work.folder.finished(source, self._results_key, endings):
                work.progress.note(f"{source.image}: nothing has changed, so its results stand.")
                return result
            detector = Detector(
                work.model, self._image, self._area, search.channels, search.texture
            )
            if search.positivity:
                search.positivity.column(detector.no_cells().measurements, self._image.name)
            blocks = detector.blocks(search.tile_px)
            blocks_key = compute_cache_key(self._cells_key, blocks)
            store = BlockStore(workplace.for_inputs(blocks_key, work.progress))
            self._fill(store, detector, blocks)
            drafts = {ending: store.folder / f"draft{ending}" for ending in endings}
            model, block_count = work.model, len(blocks)
            tissue_map = detector.map_tissue(store.load_patches(block_count), model.min_confidence)
            assembly = Assembly(detector, model, self._rules, tissue_map, block_count, store.load)
            section = self._write(drafts, assembly, SamplePicker(detector.scaled.view))
            assembly.note_warnings(source.image, work.progress)
            return work.folder.publish(source, self._results_key, drafts, section)

    def _fill(self, store: BlockStore, detector: Detector, blocks: Sequence[Block]) -> None:
        work, search = self._work, self._work.search
        waiting = {number: block for number, block in enumerate(blocks) if not store.has(number)}
        if done := len(blocks) - len(waiting):
            work.progress.note(
                f"{self._source.image}: resuming after {done} of {len(blocks)} blocks."
            )
        if work.cluster:
            from somapoint.detection.cluster import Assignment, run_blocks  # Slow to import.

            view = (self._image.pixel_size_um, self._plane, self._scene, tuple(search.channels))
            assignment = Assignment(
                str(store.folder), str(self._path), *view, search.texture, work.engine
            )
            run_blocks(work.cluster, assignment, work.model, self._area, waiting, work.progress)
        else:
            if (note := describe_device(work.model.needs)) not in work.device_notes:
                work.device_notes.add(note)
                work.progress.note(note)
            store.fill(detector, waiting, work.progress)
        if not all(map(Path.exists, self._files)) or change_stamps(self._files) != self._stamps:
            raise InputError(self._path, "changed while it was read", "Run this again")

    def _write(
        self, drafts: Mapping[str, Path], assembly: Assembly, samples: SamplePicker
    ) -> Section:
        """One pass over the cells writes every format and counts them."""
        work, model, positivity = self._work, self._work.model, self._work.search.positivity
        counter = SectionCounter(
            self._areas, assembly.area, self._image, work.progress, model.class_names
        )
        names = class_names(model.class_names, positivity)
        heading, first_number = Heading(self._provenance(assembly), names, counter.regions), 1
        with ExitStack() as writing:
            writers = [
                writing.enter_context(closing(each.open(drafts[each.ending], heading)))
                for each in work.formats
            ]
            for cells in assembly.iterate_batches():
                positive = np.zeros(len(cells), bool)
                if positivity:
                    positive = positivity.test(cells, self._image.name)
                classes = cells.class_indices(model.class_names)
                places = counter.add(cells.centroids_xy, cells.areas_px2, positive, classes)
                called = 2 * classes + positive if positivity else classes
                for writer in writers:
                    writer.write(Batch(cells, first_number, called, places))
                samples.consider(cells)
                first_number += len(cells)
            for writer in writers:
                writer.finish()
        section = Section(
            self._source.image,
            self._source.image_path,
            z=self._plane[0],
            t=self._plane[1],
            model_ids=[model.id],
            min_confidence=model.min_confidence,
            positive_rule=str(positivity) if positivity else None,
            settings=settings_of(model, work.engine, work.search.keep_artefacts),
            overlays=samples.overlays(),
            taught_wkt=model.taught_in(self._image).wkt,
            warning=assembly.warning,
        )
        return counter.filled_in(section)

    def _provenance(self, assembly: Assembly) -> Provenance:
        return Provenance(
            *self._source,
            *self._image.box[2:],
            self._image.pixel_size_um,
            self._work.model.id,
            self._work.model.min_confidence,
            None if self._area is None else self._area.wkt,
            self._scene,
            *self._plane,
            normalisation=self._work.model.plan.scaling.normalisation,
            engine=self._work.engine,
            tissue=assembly.tissue_map,
            warning=assembly.warning,
        )
