"""From a model and images to outlines and counts."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from somapoint.annotations.reading import AnnotationSource
from somapoint.cells.positivity import Positivity
from somapoint.cells.table import Cells
from somapoint.detection.tiled import Detector
from somapoint.errors import InputError
from somapoint.files import PathLike
from somapoint.images.opening import ImageSource, find_images, open_image
from somapoint.methods.engines import select_engine
from somapoint.methods.model import Model, as_model
from somapoint.progress import SILENT, Progress
from somapoint.workflows.assembly import Assembly
from somapoint.workflows.companions import companions
from somapoint.workflows.formats import formats_named
from somapoint.workflows.results_folder import ImageResult, ResultsFolder
from somapoint.workflows.search import Search, section_path
from somapoint.workflows.section_run import Batchwork, run_section
from somapoint.workflows.turns import own_turn


def detect(
    model: Model | PathLike,
    image: ImageSource,
    *,
    regions: AnnotationSource | None = None,
    tile_px: int | None = None,
    pixel_size_um: float | None = None,
    scene: int = 0,
    z: int | None = None,
    t: int = 0,
    channels: Sequence[str] = (),
    texture: bool = False,
    keep_artefacts: bool = False,
    progress: Progress = SILENT,
) -> Cells:
    """Outline and measure the cells of one image, in memory.

    Args:
        model: A model, or its file.
        image: A file, or a (height, width[, channels]) array.
        regions: Areas to search, less `Ignore*` and `Exclude`. By default, the whole image.
            In an area of class `Keep*`, nothing is left out as an artefact.
        tile_px: The side of a block in working pixels. It affects memory and speed, not the cells.
        pixel_size_um: In place of what the file says.
        scene, z, t: Counted from 0. By default, z is the first plane that is not blank.
        channels: Those to give the model, by name or by number from 1. All are measured.
        texture: Whether to measure Haralick's features too.
        keep_artefacts: Whether to keep the cells in folds, out-of-focus areas and ink.
    """
    search = Search(tile_px, pixel_size_um, z, t, channels, texture, None, keep_artefacts)
    opened, plane = search.open(image, scene, progress)
    with closing(opened):
        area, loaded = search.read_area(opened, plane, regions), as_model(model)
        detector = Detector(loaded, opened, area.geometry, channels, texture)
        cells, tissue_map = detector.detect_image(tile_px, progress)
        assembly = Assembly(detector, loaded, area.rules, tissue_map, 1, lambda _: cells)
        assembly.note_warnings(opened.name, progress)
        (counted,) = assembly.iterate_batches()
    return counted


def detect_to_folder(
    model: Model | PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    regions: AnnotationSource | Sequence[AnnotationSource] | None = None,
    tile_px: int | None = None,
    pixel_size_um: float | None = None,
    scene: int | None = None,
    z: int | None = None,
    t: int = 0,
    channels: Sequence[str] = (),
    texture: bool = False,
    keep_artefacts: bool = False,
    positive: str | None = None,
    positive_above: float | None = None,
    formats: Sequence[str] = ("geojson",),
    scheduler: str | None = None,
    progress: Progress = SILENT,
) -> list[ImageResult]:
    """Stream each scene's outlines to `out/<stem>.geojson`, and its counts to `out/counts.csv`.

    An image that is at fault fails alone: see each result's `error`. Its earlier result, if it
    has one, is kept. Work that an earlier call finished with the same inputs is not done again.
    Arguments not listed are those of `detect`.

    Args:
        regions: May also be a folder of files named after the images.
        scene: By default, every scene.
        positive, positive_above: A channel or stain, and the mean above which a cell is positive.
        formats: Any of "geojson", "geojson.gz", "parquet", "csv" and "labels".
        scheduler: The address of a Dask scheduler whose workers see the same files.
    """
    positivity = Positivity.of(positive, positive_above)
    search = Search(tile_px, pixel_size_um, z, t, channels, texture, positivity, keep_artefacts)
    chosen, loaded = formats_named(formats), as_model(model)
    paths = [path for path in find_images(images) if isinstance(path, Path)]
    sections = [(path, number) for path in paths for number in _scenes(path, scene)]
    names = [section_path(*section) for section in sections]
    regions_of = companions(names, regions)
    results: list[ImageResult] = []
    with ExitStack() as resources:
        cluster = None
        if scheduler:
            from somapoint.detection.cluster import connected, select_cluster_engine  # Slow.

            cluster = resources.enter_context(connected(scheduler, progress))
        engine = (
            select_cluster_engine(cluster, loaded.needs) if cluster else select_engine(loaded.needs)
        )
        folder = ResultsFolder(Path(out), progress)
        work = Batchwork(loaded, engine, search, chosen, folder, cluster, progress)
        resources.enter_context(own_turn(folder, sections, progress))
        folder.check_counts()
        resources.callback(folder.flush_counts)
        failures = _FailureLog(folder, progress)
        for index, (path, number) in enumerate(progress.track("Images", sections)):
            try:
                if regions is not None and regions_of[index] is None:
                    raise InputError(
                        names[index],
                        f"no file in {regions} is named after it",
                        "Export its regions too",
                    )
                result = run_section(work, path, number, regions_of[index])
            except InputError as error:
                results.append(ImageResult(path, error=error))
                failures.add_failure(path, number, error)
            else:
                results.append(replace(result, image=path))
                failures.add_success()
    return results


class _FailureLog:
    """Stores a run's failures. Kept results are marked in the tables once any section succeeds."""

    def __init__(self, folder: ResultsFolder, progress: Progress) -> None:
        self._folder, self._progress, self._has_success = folder, progress, False
        self._unmarked: list[tuple[Path, str, InputError]] = []

    def add_failure(self, path: Path, scene: int, error: InputError) -> None:
        names = [section_path(path, scene).name]
        if (scene_count := _read_scene_count(path)) is None:
            names += self._folder.list_later_scenes(path)
        elif not 0 <= scene < scene_count:
            return  # A scene that the file does not have is no section of the study.
        for name in dict.fromkeys(names):
            if self._folder.record_failure(path, name, error, self._has_success):
                self._progress.note(f"{name}: this run failed, so the earlier result is kept.")
                if not self._has_success:
                    self._unmarked.append((path, name, error))

    def add_success(self) -> None:
        self._has_success = True
        while self._unmarked:
            self._folder.record_failure(*self._unmarked.pop(0), has_updated_others=True)


def _scenes(path: Path, chosen: int | None) -> Sequence[int]:
    # A file that does not open is reported when its turn comes.
    return range(_read_scene_count(path) or 1) if chosen is None else [chosen]


def _read_scene_count(path: Path) -> int | None:
    """Return None if the file does not open."""
    with suppress(InputError), closing(open_image(path)) as image:
        return image.scene_count
    return None
