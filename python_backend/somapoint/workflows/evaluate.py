"""Scoring detections and models against clicks and, if there are any, outlines."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import shapely

from somapoint.annotations.clicked_image import ClickedImage
from somapoint.annotations.pairing import NamedFiles, bare_name
from somapoint.annotations.reading import AnnotationSource, read_annotations
from somapoint.cells.detections_file import read_detections, read_provenance
from somapoint.cells.features import GEOJSON_SUFFIXES
from somapoint.cells.findings import Provenance
from somapoint.cells.table import Cells
from somapoint.errors import InputError
from somapoint.files import PathLike, files_in
from somapoint.images.opening import ImageSource, find_images, image_stem, open_image
from somapoint.metrics.scores import Scores
from somapoint.progress import SILENT, Progress
from somapoint.workflows.companions import companions, masks_in
from somapoint.workflows.reference import Evaluation, ImageScore, Reference
from somapoint.workflows.result_names import (
    NamedResult,
    check_table_names,
    check_unambiguous,
    name_results,
)
from somapoint.workflows.results_folder import read_stored_section
from somapoint.workflows.section_record import Source

if TYPE_CHECKING:
    from somapoint.methods.model import Model

Detections = PathLike | Cells | Sequence[PathLike | Cells]
Clicks = AnnotationSource | Sequence[AnnotationSource]
Images = ImageSource | Sequence[ImageSource]


def evaluate(
    detections: Detections,
    annotations: Clicks,
    masks: Images | None = None,
    *,
    classes: Sequence[str] | None = None,
    include_training_regions: bool = False,
    progress: Progress = SILENT,
) -> Scores:
    """Score the cells inside the annotated regions, less `Ignore*` and the training regions.

    The model's training regions are known for files in the directory that `detect` wrote them to.

    Args:
        detections: A GeoJSON file or a folder of them; or the `Cells` or file of each image.
        annotations: The reference clicks and regions: a file, a folder, or one entry per image.
        masks: Reference label images, likewise. Without them, only counts and det-F1 are given.
        classes: The classes of clicks that are cells. By default, all.
        include_training_regions: Whether to score the regions that the model was trained on too.

    Raises:
        InputError: If every reference cell lies in a training region.
    """
    return evaluate_detections(
        detections, annotations, masks, classes, progress, include_training_regions
    ).scores


def evaluate_detections(
    detections: Detections,
    annotations: Clicks,
    masks: Images | None,
    classes: Sequence[str] | None,
    progress: Progress,
    include_training_regions: bool = False,
) -> Evaluation:
    found, images, results = _detections_and_images(detections)
    # An annotated image without detections has failed; leaving it out would flatter the scores.
    is_folder = isinstance(detections, str | os.PathLike) and Path(detections).is_dir()
    clicks = companions(
        images,
        annotations,
        NamedFiles.annotations_in,
        refuse_spare=is_folder,
        spare_error=("has no detections to match", "Run `somapoint detect` on its image"),
    )
    if results:
        check_table_names(results, clicks)
        for index in (index for index, file in enumerate(clicks) if file is not None):
            check_unambiguous(results, clicks, index)
    scored, excluded_count = [], 0
    for index, file, mask in _annotated(images, annotations, clicks, masks, progress):
        source = found[index]
        made = None if isinstance(source, Cells) else read_provenance(source)
        name = _name(images[index], index)
        clicked = ClickedImage.behind(made) if made else ClickedImage(name)
        marks = read_annotations(file, clicked).for_plane((made.z, made.t) if made else (0, 0))
        training_areas = []
        if made and isinstance(source, Path) and not include_training_regions:
            training_areas = _read_training_areas(source, made)
        reference = Reference(name, clicked.box, marks, mask, classes, training_areas)
        excluded_count += reference.excluded_count
        if not reference.is_excluded:
            cells = source if isinstance(source, Cells) else read_detections(source)
            scored.append(reference.score(cells))
    _check_scored_count(scored, excluded_count, classes, progress)
    return replace(Evaluation.of(scored), excluded_count=excluded_count)


def evaluate_models(
    models: PathLike | Sequence[Model | PathLike],
    images: Images,
    annotations: Clicks,
    masks: Images | None = None,
    *,
    classes: Sequence[str] | None = None,
    pixel_size_um: float | None = None,
    channels: Sequence[str] = (),
    include_training_regions: bool = False,
    progress: Progress = SILENT,
) -> dict[str, Evaluation]:
    """Run each model in the annotated regions and score it. An ensemble's members follow it.

    A row is named after its model's file or method. `channels` are those of `detect`, and the
    other arguments those of `evaluate`. Every row omits the training regions of all the models.
    """
    from somapoint.detection.tiled import Detector  # Scoring files needs no runtime.

    sources = find_images(images)
    clicks = companions(sources, annotations)
    rows = _rows([models] if isinstance(models, str | os.PathLike) else models)
    scored: dict[str, list[ImageScore]] = {name: [] for name in rows}
    excluded_count, trained = 0, () if include_training_regions else rows.values()
    for index, file, mask in _annotated(sources, annotations, clicks, masks, progress):
        marks = read_annotations(file, ClickedImage.of(sources[index], pixel_size_um))
        plane = marks.first_plane
        with closing(open_image(sources[index], pixel_size_um, plane)) as image:
            reference = Reference(
                _name(sources[index], index),
                image.box,
                marks.on_plane(plane),
                mask,
                classes,
                [model.taught_in(image) for model in trained],
            )
            excluded_count += reference.excluded_count
            if reference.is_excluded:
                continue
            for name, model in rows.items():
                cells = Detector(model, image, reference.area, channels).all_cells()
                scored[name].append(reference.score(cells))
    _check_scored_count(next(iter(scored.values()), []), excluded_count, classes, progress)
    return {
        name: replace(Evaluation.of(own), excluded_count=excluded_count)
        for name, own in scored.items()
    }


def _rows(models: Sequence[Model | PathLike]) -> dict[str, Model]:
    from somapoint.methods.model import Model, as_model

    rows: dict[str, Model] = {}
    for source in models:
        name = source.method if isinstance(source, Model) else Path(source).stem
        name = f"{name} ({len(rows) + 1})" if name in rows else name
        for member, model in as_model(source).with_members().items():
            rows[f"{name}: {member}" if member else name] = model
    return rows


def _annotated(
    images: Sequence[object],
    annotations: Clicks,
    clicks: Sequence[AnnotationSource | None],
    masks: Images | None,
    progress: Progress,
) -> Iterator[tuple[int, AnnotationSource, ImageSource | None]]:
    """The index, annotations and mask of each image that has clicks."""
    mask_sources = companions(images, masks, masks_in)
    paired = [(index, source) for index, source in enumerate(clicks) if source is not None]
    if not paired:
        raise InputError(annotations, "holds no annotation files", "Give the reference clicks")
    if len(paired) < len(images):
        progress.note(f"Left out {len(images) - len(paired)} image(s) that have no annotations.")
    for index, source in progress.track("Scoring", paired):
        if masks is not None and mask_sources[index] is None:
            raise InputError(masks, f"has no mask for {images[index]}", "Name one after it")
        yield index, source, mask_sources[index]


def _read_training_areas(detections_file: Path, provenance: Provenance) -> list[shapely.Geometry]:
    source = Source(provenance.image, provenance.image_path)
    section = read_stored_section(detections_file.parent, source)
    if section and section.taught_wkt and provenance.model_id in section.model_ids:
        return [shapely.from_wkt(section.taught_wkt)]
    return []


def _check_scored_count(
    scored: Sequence[ImageScore],
    excluded_count: int,
    classes: Sequence[str] | None,
    progress: Progress,
) -> None:
    """Report the reference cells in training regions, and raise InputError if none is left."""
    has_cells = any(image.points.true for image in scored)
    if not scored or (excluded_count and not has_cells):
        raise InputError(
            "--annotations",
            f"nothing is left to score, because all {excluded_count:,} reference cells lie in "
            "regions that the model was trained on",
            "Give clicks in other regions or images, or add --include-training-regions to "
            "measure the fit to the training data",
        )
    if excluded_count:
        progress.note(f"Left out {excluded_count:,} reference cell(s) in training regions.")
    if classes and not has_cells:
        raise InputError("--classes", "no reference click has these classes", "Check the names")


def _name(image: object, index: int) -> str:
    return image.name.removesuffix(".image") if isinstance(image, Path) else f"image {index + 1}"


def _detections_and_images(
    detections: Detections,
) -> tuple[Sequence[Path | Cells], Sequence[object], list[NamedResult]]:
    """Each image's detections, what its annotations are named after, and somapoint's results."""
    if not isinstance(detections, str | os.PathLike):
        entries = [detections] if isinstance(detections, Cells) else detections
        sources = [entry if isinstance(entry, Cells) else Path(entry) for entry in entries]
        return sources, sources, []
    files = files_in(Path(detections), GEOJSON_SUFFIXES)
    # Beside our own files, the others are the user's clicks.
    results = name_results(files)
    if results and Path(detections).is_file():
        results = [_name_among_siblings(results[0])]
    if results:
        return [r.detections_file for r in results], [r.pairing_name for r in results], results
    if not files:
        raise InputError(
            detections, "holds no GeoJSON files", "Give the --out of `somapoint detect`"
        )
    return files, [Path(f"{bare_name(file)}.image") for file in files], []


def _name_among_siblings(result: NamedResult) -> NamedResult:
    """Return `result` as ambiguous if its directory has results of another image of its name."""
    directory, stem = result.detections_file.parent, image_stem(Path(result.image))
    siblings = name_results(
        file for file in files_in(directory, GEOJSON_SUFFIXES) if file.name.startswith(stem)
    )
    return result._replace(
        is_ambiguous=any(other.is_ambiguous and other.image == result.image for other in siblings)
    )
