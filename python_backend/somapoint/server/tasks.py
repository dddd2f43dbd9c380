"""What each kind of job does. This runs in a worker process."""

import base64
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from somapoint.annotations.coverage import Coverage
from somapoint.annotations.model import Area
from somapoint.annotations.regions import ignored_area
from somapoint.cells.detections_file import read_classified, read_provenance
from somapoint.cells.measurements import with_shapes
from somapoint.cells.positivity import Positivity
from somapoint.cells.table import Cells
from somapoint.detection.block_store import BlockStore
from somapoint.detection.tiled import Detector
from somapoint.errors import InputError
from somapoint.methods.engines import describe_device, select_engine
from somapoint.methods.model import Model, load_model
from somapoint.progress import Progress
from somapoint.reports.audit_text import audit_text
from somapoint.serialization import encode_record
from somapoint.server import schemas
from somapoint.server.client_image import ClientImage, ClientTiles
from somapoint.server.file_store import FileStore
from somapoint.server.found_cells import FoundCells, pack_batch
from somapoint.training.recipe import Recipe
from somapoint.workflows.assembly import AreaRules, Assembly
from somapoint.workflows.counting import settings_of
from somapoint.workflows.estimate import estimate_detection_s
from somapoint.workflows.review import outline_at
from somapoint.workflows.reviewed_audit import (
    finished_audits,
    pack_plans,
    plan_audit,
    unpack_plans,
    with_thickness,
)
from somapoint.workflows.reviewed_counts import Calling, count_reviewed
from somapoint.workflows.suggest import BOXES, varied_boxes

if TYPE_CHECKING:
    from somapoint.workflows.training_data import TrainingInput

#: Cells down to this share of the model's threshold are sent too, for the confidence slider.
_RESERVE_SHARE = 0.4
Result = dict[str, Any]


@dataclass(frozen=True)
class Task:
    files: FileStore
    folder: Path
    tiles: ClientTiles
    progress: Progress

    def run(self, job: schemas.JobSpec) -> Result:
        result: Result = getattr(self, f"_{job.kind}")(job)
        return result

    def _train(self, job: schemas.TrainJob) -> Result:
        from somapoint.workflows.train import train_beside  # Slow to import, and only for training.

        earlier = self._model(job.earlier_model) if job.earlier_model else None
        members, from_scratch = job.members or (), job.from_scratch or ()
        recipe = Recipe(job.method, job.effort, job.seed, job.synthesis, members, from_scratch)
        model, comparison = train_beside(
            self._training_input(job), recipe, self.progress, earlier=earlier
        )
        return {
            "file": self.files.add(model.to_bytes()),
            "held_back": encode_record(model.held_back),
            "earlier_held_back": comparison and encode_record(comparison.earlier_scores),
            "compared_held_back": comparison and encode_record(comparison.new_scores),
        }

    def _check(self, job: schemas.CheckJob) -> Result:
        from somapoint.workflows.training_data import open_training_data

        with open_training_data(self._training_input(job), self.progress) as data:
            return {"doubts": data.doubts}

    def _preview(self, job: schemas.PreviewJob) -> Result:
        from somapoint.workflows.train import labelled_regions

        first = job.images[0].image
        with labelled_regions(self._training_input(job), "forest", 0, self.progress) as cutouts:
            shown = [
                cutout.outlines()
                for cutout in cutouts
                if (cutout.marked.image.name, cutout.region.plane)
                == (first.name, (first.z, first.t))
            ]
        return {"cells": _batch_text(with_shapes(Cells.concatenate(shown), first.pixel_size_um))}

    def _detect(self, job: schemas.DetectJob) -> Result:
        model, image = self._model(job.model), ClientImage(job.image, self.tiles)
        searched = [_one_area(feature, image) for feature in job.regions] or [_whole(image)]
        marks = schemas.marks_of(job.annotations, image.name).on_plane(image.plane)
        area = shapely.union_all([region.geometry for region in searched]) - ignored_area(marks)
        generous = model.with_min_confidence(_RESERVE_SHARE * model.min_confidence)
        detector = Detector(generous, image, area)
        blocks, store = detector.blocks(), BlockStore(self.folder / "blocks")
        store.folder.mkdir()
        self.progress.note(describe_device(model.needs))
        settings = settings_of(model, select_engine(model.needs), job.artefacts == "keep")
        store.fill(detector, dict(enumerate(blocks)), self.progress)
        tissue_map = detector.map_tissue(store.load_patches(len(blocks)), model.min_confidence)
        rules = AreaRules(marks.areas, keep_artefacts=job.artefacts == "keep")
        counted = sent = Assembly(detector, model, rules, tissue_map, len(blocks), store.load)
        if job.artefacts != "mark":
            tissue_map = counted.tissue_map
        elif counted.area.artefacts:
            rules = AreaRules(keep_artefacts=True)
            sent = Assembly(detector, model, rules, tissue_map, len(blocks), store.load)
        coverage = Coverage(
            *(0, area, image.plane, model.id, model.min_confidence, settings),
            tissue=tissue_map,
            has_artefact_cells=job.artefacts != "exclude",
            warning=counted.warning,
            overruled_warning=sent.warning,
        )
        batches = (part for cells in sent.iterate_batches() for part in _by_class(cells, model))
        stored = FoundCells(self.folder).store(batches, searched, coverage)
        shutil.rmtree(store.folder)
        # A merge reports the marked artefacts, as only it knows which of them are overruled.
        area_warning = None if sent is not counted else counted.area.get_warning()
        return {
            **stored,
            "min_confidence": model.min_confidence,
            "warning": _join_warnings(image, (area_warning, counted.warning)),
            "artefacts": [{"cause": a.cause, "wkt": a.geometry.wkt} for a in tissue_map.artefacts],
        }

    def _import(self, job: schemas.ImportJob) -> Result:
        path, image = self.files.path(job.file), ClientImage(job.image, self.tiles)
        made = read_provenance(path)
        if made is None:
            raise InputError(
                "The file",
                "was not written by somapoint",
                "Choose a .geojson file from `somapoint detect`, or use File > Import objects",
            )
        if made.scene or made.z or made.t:
            raise InputError(
                "The file",
                f"holds cells of scene {made.scene}, z {made.z}, t {made.t}, not of a first plane",
                "Open that scene, and use File > Import objects",
            )
        if (made.height_px, made.width_px) != image.box.shape or image.plane != (0, 0):
            raise InputError(
                image.name,
                f"this is not the {made.width_px} x {made.height_px} px first plane of "
                f"{made.image}, in which these cells were found",
                "Open that image, uncropped and unrotated",
            )
        if job.image_fingerprint not in (None, made.image_fingerprint):
            raise InputError(
                image.name,
                f"its file differs from {made.image_path}, in which these cells were found",
                "Choose this image's own detections. For a converted copy of that file, "
                "use File > Import objects",
            )
        warning = None
        if job.image_fingerprint is None and made.image != image.name:
            warning = f"these cells were found in {made.image_path}"
        searched = _whole(image)
        if made.searched_wkt:
            searched = replace(searched, geometry=shapely.from_wkt(made.searched_wkt))
        settings = {
            "version": version("somapoint"),
            "normalisation": made.normalisation,
            "engine": made.engine,
        }
        coverage = Coverage(
            *(0, searched.geometry, image.plane, made.model_id, made.min_confidence, settings),
            tissue=made.tissue,
            warning=made.warning,
        )
        stored = FoundCells(self.folder).store(read_classified(path), [searched], coverage)
        warning = _join_warnings(image, (warning, made.warning))
        return {**stored, "min_confidence": 0, "warning": warning}

    def _estimate(self, job: schemas.EstimateJob) -> Result:
        image = ClientImage(job.image, self.tiles)
        return {"seconds": estimate_detection_s(self._model(job.model), image)}

    def _boxes(self, job: schemas.BoxesJob) -> Result:
        images = [ClientImage(each.image, self.tiles) for each in job.images]
        marked = [
            (image, schemas.marks_of(each.annotations, image.name).on_plane(image.plane))
            for image, each in zip(images, job.images, strict=True)
        ]
        chosen = varied_boxes(marked, BOXES, self.progress)
        return {"boxes": [list(map(list, of_image)) for of_image in chosen]}

    def _outline(self, job: schemas.OutlineJob) -> Result:
        model, image = self._model(job.model), ClientImage(job.image, self.tiles)
        neighbours = [_one_area(feature, image).geometry for feature in job.neighbours]
        cells = outline_at(model, image, np.array(job.click_xy), neighbours)
        return {"cells": _batch_text(*_by_class(cells, model)[0])}

    def _count(self, job: schemas.CountJob) -> Result:
        image, objects = ClientImage(job.image, self.tiles), job.objects.parsed()

        def model() -> Model:
            if job.model is None:
                raise InputError(image.name, "its corrected cells need measuring", "Choose a model")
            return self._model(job.model)

        calling = None
        if rule := Positivity.of(job.positive, job.positive_above):
            if len(job.means) != 4 * len(objects.cells):
                raise InputError(
                    image.name, "its table of means is damaged", "Install the menu again"
                )
            calling = Calling(rule, np.frombuffer(job.means, "<f4"), model)
        sections = count_reviewed(image, objects, job.slider_confidence, calling, self.progress)
        plans = unpack_plans(job.objects.audits, objects)
        audited = [
            s.with_audits(finished_audits(plans, objects, (s.z, s.t), self.progress))
            for s in sections
        ]
        return {"sections": [section.to_json() for section in audited]}

    def _frames(self, job: schemas.FramesJob) -> Result:
        image, objects = ClientImage(job.image, self.tiles), job.objects.parsed()
        areas = [_one_area(feature, image) for feature in job.regions]
        earlier = unpack_plans(job.objects.audits, objects)
        taught = [self._model(job.model).taught_in(image)] if job.model else []
        # A second audit of the same cells gets other frames.
        plan = plan_audit(
            image, image.plane, objects, areas, taught, job.frames, job.seed + len(earlier)
        )
        frames = [{"name": frame.name, "wkt": frame.geometry.wkt} for frame in plan.frames]
        return {"frames": frames, "audits": pack_plans([*earlier, plan])}

    def _audit(self, job: schemas.AuditJob) -> Result:
        objects, name = job.objects.parsed(), job.image.name
        plans = with_thickness(unpack_plans(job.objects.audits, objects), job.thickness_um)
        if not plans:
            raise InputError(name, "has no counting frames", "Choose Audit, and Lay frames")
        texts = [audit_text(name, plan.score(objects.annotations)) for plan in plans]
        return {"text": "\n\n".join(texts), "audits": pack_plans(plans)}

    def _model(self, file: str) -> Model:
        return _warm_model(self.files.path(file))

    def _training_input(self, job: schemas.Learning) -> TrainingInput:
        from somapoint.workflows.training_data import TrainingInput

        return TrainingInput(
            [ClientImage(each.image, self.tiles) for each in job.images],
            [each.objects.parsed().teaching() for each in job.images],
            classes=job.classes,
            channels=job.channels,
        )


@lru_cache(maxsize=3)
def _warm_model(path: Path) -> Model:
    return load_model(path)


def _by_class(cells: Cells, model: Model) -> list[tuple[Cells, str | None]]:
    names = np.unique(cells.classes).tolist()
    return [(cells.select(cells.classes == n), n) for n in names] or [(cells, model.class_name)]


def _join_warnings(image: ClientImage, warnings: Iterable[str | None]) -> str | None:
    return "\n".join(f"{image.name}: {warning}." for warning in warnings if warning) or None


def _whole(image: ClientImage) -> Area:
    return Area(shapely.box(*image.box), plane=image.plane)


def _one_area(feature: dict[str, Any], image: ClientImage) -> Area:
    return replace(schemas.area_of(feature, image.name), plane=image.plane)


def _batch_text(cells: Cells, class_name: str | None = None) -> str:
    return base64.b64encode(pack_batch(cells, class_name=class_name)).decode()
