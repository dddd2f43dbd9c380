"""Scoring several methods on the user's own images, each on images that it did not learn from."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from somapoint.annotations.model import class_key
from somapoint.annotations.subjects import read_groups
from somapoint.cells.table import Cells
from somapoint.detection.block_store import BlockStore
from somapoint.digests import fingerprint
from somapoint.errors import InputError
from somapoint.files import PathLike
from somapoint.images.listing import files_of_image
from somapoint.images.opening import find_images
from somapoint.metrics.scores import Scores
from somapoint.progress import Progress
from somapoint.training.recipe import Recipe
from somapoint.workflows.classifying import check_class_sizes
from somapoint.workflows.companions import annotations_beside, companions, masks_in
from somapoint.workflows.fold_run import Example, FoldJob, is_finished, read_seconds, run_fold
from somapoint.workflows.reference import Evaluation, ImageScore


@dataclass(frozen=True)
class Outcome:
    """One method's. The lists of images are in the order of the examples."""

    images: Sequence[ImageScore]
    cells: Sequence[Cells]
    detecting_s: Sequence[float]
    #: For each fold.
    training_s: Sequence[float]

    @property
    def scores(self) -> Scores:
        return Evaluation.of(self.images).scores


@dataclass(frozen=True)
class Comparison:
    examples: Sequence[Example]
    groups: Sequence[str]
    #: Each example's fold, from 0.
    folds: Sequence[int]
    outcomes: Mapping[str, Outcome]

    def fold_scores(self, method: str, fold: int) -> Scores:
        paired = zip(self.outcomes[method].images, self.folds, strict=True)
        return Evaluation.of([image for image, own in paired if own == fold]).scores


def gather_examples(
    images: PathLike | Sequence[PathLike],
    annotations: PathLike | None,
    masks: PathLike | None,
    classes: Sequence[str] | None,
    pixel_size_um: float | None,
    progress: Progress,
    channels: Sequence[str] = (),
) -> list[Example]:
    """The images that have all that any of the others has: clicks, a mask, or both."""
    paths = [path for path in find_images(images) if isinstance(path, Path)]
    clicks = annotations_beside(paths) if annotations is None else companions(paths, annotations)
    outlines = companions(paths, masks, masks_in)
    needed = [files for files in (clicks, outlines) if any(files)]
    if not needed:
        raise InputError("images", "none has clicks or a mask", "Give --annotations or --masks")
    names = tuple(classes) if classes else None
    examples = [
        Example(
            path.resolve(),
            own and own.resolve(),
            mask and mask.resolve(),
            names,
            pixel_size_um,
            tuple(channels),
        )
        for n, (path, own, mask) in enumerate(zip(paths, clicks, outlines, strict=True))
        if all(files[n] for files in needed)
    ]
    if len(examples) < len(paths):
        progress.note(f"Left out {len(paths) - len(examples)} image(s) that lack clicks or a mask.")
    return examples


def groups_of(examples: Sequence[Example], table: PathLike | None) -> list[str]:
    """Without a table each image is a group, with any copies of it."""
    paths = [example.image for example in examples]
    contents = [fingerprint(files_of_image(path)) for path in paths]
    if table is None:
        return [str(paths[contents.index(content)]) for content in contents]
    spellings: dict[str, str] = {}
    groups = [spellings.setdefault(class_key(g), g) for g in read_groups(Path(table), paths)]
    for path, group, content in zip(paths, groups, contents, strict=True):
        if groups[first := contents.index(content)] != group:
            raise InputError(
                table,
                f"puts {paths[first].name} and its copy {path.name} into different groups",
                "Remove the copy, or it would be tested on by a model that has seen it",
            )
    return groups


def cross_validate(
    examples: Sequence[Example],
    folds: Sequence[int],
    recipes: Sequence[Recipe],
    learns_from_masks: bool,
    root: Path,
    scheduler: str | None,
    progress: Progress,
) -> dict[str, Outcome]:
    """Folds that are finished under `root` are not run again."""
    if not learns_from_masks:
        marks = [example.marks() for example in examples]
        check_class_sizes(n for m in marks for n in m.classes[m.is_cell(examples[0].classes)])
    jobs = {
        (recipe.method, fold): FoldJob(
            recipe,
            [example for example, own in zip(examples, folds, strict=True) if own != fold],
            [example for example, own in zip(examples, folds, strict=True) if own == fold],
            learns_from_masks,
        )
        for recipe in recipes
        for fold in range(max(folds) + 1)
    }
    folders = {key: job.folder_in(root) for key, job in jobs.items()}
    waiting = [(jobs[key], folder) for key, folder in folders.items() if not is_finished(folder)]
    if len(waiting) < len(jobs):
        progress.note(f"Resuming: {len(jobs) - len(waiting)} of {len(jobs)} trainings are done.")
    if scheduler:
        from somapoint.detection.cluster import connected, run_each_alone  # Slow to import.

        with connected(scheduler, progress) as client:
            shared_paths = [root, *(example.image for example in examples)]
            run_each_alone(client, run_fold, waiting, shared_paths, "Folds", progress)
    else:
        for job, folder in progress.track("Folds", waiting):
            run_fold(job, folder, progress)
    references = []
    for example in progress.track("Scoring", examples):
        with closing(example.open()) as image:
            references.append(example.reference(image))
    places = [(fold, folds[:index].count(fold)) for index, fold in enumerate(folds)]

    def outcome_of(method: str) -> Outcome:
        seconds = [read_seconds(folders[method, fold]) for fold in range(max(folds) + 1)]
        cells = [BlockStore(folders[method, fold]).load(number) for fold, number in places]
        return Outcome(
            [reference.score(own) for reference, own in zip(references, cells, strict=True)],
            cells,
            [seconds[fold][1][number] for fold, number in places],
            [training_s for training_s, _ in seconds],
        )

    return {recipe.method: outcome_of(recipe.method) for recipe in recipes}
