"""Auditing the counts in a folder of results: first the frames, then the clicks in them."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import shapely

from somapoint.annotations.clicked_image import ClickedImage
from somapoint.annotations.model import Annotations, Area, class_key
from somapoint.annotations.qupath_geojson import geojson_text
from somapoint.annotations.reading import AnnotationSource, read_annotations
from somapoint.annotations.regions import (
    checked_on_image,
    counting_regions,
    ignored_area,
    taught_areas,
)
from somapoint.cells.counted_area import REGIONS_BASIS, CountedArea
from somapoint.cells.detections_file import read_classified, read_provenance
from somapoint.cells.features import GEOJSON_SUFFIXES
from somapoint.cells.section import Section
from somapoint.errors import InputError
from somapoint.files import PathLike, files_in, make_folder, name_key, numbered
from somapoint.images.image import Box
from somapoint.images.opening import image_stem
from somapoint.ownership import has_content, write_output
from somapoint.progress import SILENT, Progress
from somapoint.workflows.audit_plan import (
    ALL_SEARCHED,
    USUAL_FRAMES,
    AuditPlan,
    Detected,
    lay_frames,
)
from somapoint.workflows.audit_store import AuditStore
from somapoint.workflows.companions import companions
from somapoint.workflows.counting import counted_classes
from somapoint.workflows.result_names import (
    NamedResult,
    check_table_names,
    check_unambiguous,
    name_results,
)
from somapoint.workflows.results_folder import ResultsFolder

_FOLDER = "audit"
_GIVEN_REGIONS = "All regions"
#: A section's `image` and `image_path`.
_Identity = tuple[str, str]


def lay_audit_frames(
    results: PathLike,
    images: PathLike | Sequence[PathLike] = (),
    *,
    regions: AnnotationSource | None = None,
    region: str | None = None,
    frames: int = USUAL_FRAMES,
    seed: int = 0,
    progress: Progress = SILENT,
) -> list[Path]:
    """Write counting frames for QuPath into `results/audit`. Gives each section's file.

    Args:
        results: The folder that `detect_to_folder` wrote GeoJSON to.
        images: The names or paths of the sections to audit. By default, all.
        regions: The areas to audit, by default all that was searched: a file or a folder.
        region: Of those areas, only the ones with this name or class.
        frames: How many, in each section.
    """
    if region and regions is None:
        raise InputError("--region", "needs the file that it is in", "Give --regions too")
    folder = ResultsFolder.existing(Path(results))
    all_sections = folder.sections()
    names = _name_sections(folder, all_sections)
    requested = [images] if isinstance(images, str | os.PathLike) else images
    sections = _select_sections(all_sections, names, requested, results)
    selected_names = [names[_get_identity(section)] for section in sections]
    files = companions([name.pairing_name for name in selected_names], regions)
    plans = []
    for section, file in zip(progress.track("Laying frames", sections), files, strict=True):
        if regions is not None and file is None:
            raise InputError(section.image, f"no file in {regions} is named after it", "Export one")
        marks = Annotations.of([]) if file is None else _read_on(section, file)
        plans.append(_plan(section, folder.geojson_of(section), marks, region, frames, seed))
    stems, written = _choose_frame_stems(names), []
    for section, plan in zip(sections, plans, strict=True):
        AuditStore(folder, section).add(plan)
        text = geojson_text(Annotations.of([], tuple(plan.frames))).encode()
        stem = stems[_get_identity(section)]
        written.append(_write_frames(folder.folder / _FOLDER, stem, text, stems.values()))
    return written


def score_audit(
    results: PathLike,
    annotations: AnnotationSource,
    *,
    thickness_um: float | None = None,
    all_clicked: bool = False,
    progress: Progress = SILENT,
) -> list[Section]:
    """Compare the clicks in the frames with the detections, and keep the outcome for the report.

    Gives every section of the folder, each with its `audits`.

    Args:
        annotations: The frames with their clicks: a file, or a folder of files named after images.
        thickness_um: Of the sections, for Abercrombie's correction.
        all_clicked: Whether a frame without clicks is known to hold no cell.
    """
    folder = ResultsFolder.existing(Path(results))
    sections = folder.sections()
    stores = [store for s in sections if (store := AuditStore(folder, s)).plans()]
    if not stores:
        raise InputError(results, "has no audit", "Run `somapoint audit frames` first")
    names = _name_sections(folder, sections)
    audited_names = [names[_get_identity(store.section)] for store in stores]
    files = companions([name.pairing_name for name in audited_names], annotations)
    check_table_names(audited_names, files)
    scored = []
    for index, file in enumerate(files):
        if file is None:
            continue
        marks = _read_on(stores[index].section, file)
        identified = _identify_by_frames(stores[index], stores, marks)
        if identified is None:
            check_unambiguous(audited_names, files, index)
        store = identified or stores[index]
        for plan in _find_answered_plans(store.plans(), marks):
            radius_px = plan.radius_px or _estimate_radius_px(store.section)
            completed = replace(plan, thickness_um=thickness_um, radius_px=radius_px)
            scored.append((store, plan, completed.score(marks, all_clicked)))
    for store, name in zip(stores, audited_names, strict=True):
        if not any(store is scored_store for scored_store, *_ in scored):
            progress.note(f"{name.pairing_name}: no file of clicks is named after it.")
    if not scored:
        raise InputError(annotations, "holds no clicks for any audit", "Export them from QuPath")
    for store, plan, counted in scored:
        store.add(plan, counted)
    return audited_sections(folder)


def audited_sections(folder: ResultsFolder) -> list[Section]:
    return [s.with_audits(AuditStore(folder, s).outcomes()) for s in folder.sections()]


def _read_on(section: Section, source: AnnotationSource) -> Annotations:
    return read_annotations(source, ClickedImage(section.image, None, section.pixel_size_um))


def _identify_by_frames(
    named_store: AuditStore, stores: Sequence[AuditStore], marks: Annotations
) -> AuditStore | None:
    """Return the image of this name whose frames match `marks` best; None if several tie."""
    namesakes = [store for store in stores if store.section.image == named_store.section.image]
    # Small images of one size are cut on the same grid, so their frames may overlap.
    fractions = [max(p.compute_drawn_fraction(marks) for p in s.plans()) for s in namesakes]
    best = max(fractions)
    return namesakes[fractions.index(best)] if fractions.count(best) == 1 else None


def _find_answered_plans(plans: list[AuditPlan], marks: Annotations) -> list[AuditPlan]:
    """A file of bare points, as from Fiji, is taken to answer the newest frames."""
    if not any(area.is_frame for area in marks.areas):
        return plans[-1:]
    if answered := [plan for plan in plans if plan.is_drawn_in(marks)]:
        return answered
    raise InputError(
        marks.source,
        "its frames are not those that were laid in these results",
        "Import the frames again, and do not move them",
    )


def _estimate_radius_px(section: Section) -> float | None:
    """Return the median radius of the section's cells, for a plan that stores none."""
    diameter = section.counts[0].diameter_quantiles([0.5])[0] if section.counts else None
    return diameter and diameter / 2 / (section.pixel_size_um or 1)


def _get_identity(section: Section) -> _Identity:
    return section.image, section.image_path


def _name_sections(
    folder: ResultsFolder, sections: Sequence[Section]
) -> dict[_Identity, NamedResult]:
    names = {
        _get_identity(section): NamedResult(Path(), *_get_identity(section), is_ambiguous=False)
        for section in sections
    }
    section_counts = Counter(name_key(section.image) for section in sections)
    if len(section_counts) < len(sections):
        for result in name_results(files_in(folder.folder, GEOJSON_SUFFIXES)):
            if section_counts[name_key(result.image)] > 1:
                names[result.image, result.image_path] = result._replace(is_ambiguous=True)
    return names


def _select_sections(
    sections: Sequence[Section],
    names: Mapping[_Identity, NamedResult],
    requested: Sequence[PathLike],
    results: PathLike,
) -> list[Section]:
    """Return the counted sections that `requested` names; all of them if it is empty."""
    counted = [section for section in sections if not section.failure]
    selected: set[_Identity] = set()
    for path in map(Path, requested):
        matches = [s for s in counted if _is_named(s, names[_get_identity(s)], path.name)]
        if len(matches) > 1 and path.parent.name:
            matches = [section for section in matches if _is_in_directory(section, path.parent)]
        if not matches:
            raise InputError(results, f"has no counts of {path}", "See counts.csv for the names")
        selected.update(map(_get_identity, matches))
    return [s for s in counted if not requested or _get_identity(s) in selected]


def _is_named(section: Section, result: NamedResult, name: str) -> bool:
    spellings = (section.image, result.pairing_name.name, image_stem(result.pairing_name))
    return name_key(name) in map(name_key, spellings)


def _is_in_directory(section: Section, directory: Path) -> bool:
    """`directory` may be relative to the working directory, or only the end of the stored path."""
    # PureWindowsPath splits at either separator, so the results may come from any system.
    stored_parts = PureWindowsPath(section.image_path).parent.parts
    return any(
        stored_parts[-len(parts) :] == parts
        for parts in (PureWindowsPath(path).parts for path in (directory, directory.resolve()))
    )


def _choose_frame_stems(names: Mapping[_Identity, NamedResult]) -> dict[_Identity, str]:
    """Return stems under which `score_audit` pairs each file with its own section."""
    stems = {identity: image_stem(name.pairing_name) for identity, name in names.items()}
    stem_counts = Counter(stems.values())
    return {
        identity: stem if stem_counts[stem] == 1 else names[identity].pairing_name.name
        for identity, stem in stems.items()
    }


def _write_frames(directory: Path, stem: str, content: bytes, all_stems: Iterable[str]) -> Path:
    """Write to the first free name. Earlier frames stay, since their audits are still open."""
    make_folder(directory)
    reserved = {other.casefold() for other in all_stems} - {stem.casefold()}
    paths = (directory / f"{n}.geojson" for n in numbered(stem) if n.casefold() not in reserved)
    path = next(
        path
        for path in paths
        if not os.path.lexists(path) or (path.is_file() and has_content(path, content))
    )
    write_output(path, content, owner="audit")
    return path


def _plan(
    section: Section, file: Path, marks: Annotations, name: str | None, frames: int, seed: int
) -> AuditPlan:
    made, plane = read_provenance(file), (section.z, section.t)
    if made is None:
        raise InputError(file, "has been changed since it was written", "Detect again")
    image_box = Box(0, 0, made.width_px, made.height_px)
    marks = checked_on_image(marks.for_plane(plane), image_box, section.image)
    area = shapely.from_wkt(made.searched_wkt) if made.searched_wkt else shapely.box(*image_box)
    if made.tissue:
        has_regions = section.area_basis == REGIONS_BASIS
        counted = CountedArea(area, [(area, made.tissue)], made.tissue.artefacts, has_regions)
        area = counted.compute_polygons()
    drawn = [
        each.geometry
        for each in counting_regions(marks)
        if not name or class_key(name) in map(class_key, (each.name, each.class_name))
    ]
    if name and not drawn:
        raise InputError(marks.source, f'has no region "{name}"', "Check --region")
    area = area.intersection(shapely.union_all(drawn)) if drawn else area
    name = name or (_GIVEN_REGIONS if drawn else ALL_SEARCHED)
    region = Area(area.difference(ignored_area(marks)), name=name)
    rows = [np.column_stack([c.centroids_xy, c.areas_px2]) for c, _ in read_classified(file)]
    table = np.concatenate([np.empty((0, 3)), *rows])
    cells = Detected(
        section.image,
        plane,
        table[:, :2],
        table[:, 2],
        section.pixel_size_um,
        section.model_ids,
        counted_classes([section.settings]),
    )
    taught = [*taught_areas(marks, image_box), shapely.from_wkt(section.taught_wkt)]
    return lay_frames(cells, region, taught, frames, seed)
