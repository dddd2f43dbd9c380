"""Training from, and detecting into, a project on disk.

paquo opens the project in QuPath's own Java. The pixels and objects then go through the same
Groovy classes as the menu's, so that the same rules hold.
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from somapoint.errors import InputError
from somapoint.files import draft_in, make_folder, replace_file
from somapoint.progress import Progress
from somapoint.qupath.jvm import in_qupath, java_class, report_untested_version, select_installation
from somapoint.qupath.open_marks import refuse_if_open
from somapoint.user_folder import user_folder

#: Called in the child process, so it must be a module's own function.
ProgressFactory = Callable[[], AbstractContextManager[Progress]]


def train_project(
    project: Path,
    out: Path,
    choices: dict[str, Any],
    qupath: Path | None,
    progress: ProgressFactory,
) -> str:
    """Learn from the project's clicks and reviewed regions. It is only read. Gives the scores."""
    from somapoint.methods.model import load_model  # The child process does not need it.

    project = _project_file(project)
    installation = _qupath_for(project, qupath, progress)
    with tempfile.TemporaryDirectory(prefix="somapoint-") as directory:
        download_path = Path(directory, out.name)
        scores = in_qupath(installation, _train, project, download_path, choices, progress)
        load_model(download_path).save(out)  # Unlike Groovy, it checks the ownership of `out`.
    return scores


def detect_project(
    project: Path,
    model: Path | None,
    qupath: Path | None,
    progress: ProgressFactory,
    keep_artefacts: bool = False,
) -> str:
    """Detect in every image, with `model` or the project's own. Gives a summary."""
    project = _project_file(project)
    installation = _qupath_for(project, qupath, progress)
    refuse_if_open(project)
    make_folder(project.parent / "somapoint")
    try:
        with FileLock(project.parent / "somapoint" / ".writing.lock", timeout=0):
            model = model and model.absolute()
            return in_qupath(installation, _detect, project, model, progress, keep_artefacts)
    except Timeout:
        raise InputError(project, "is being written by another somapoint", "Wait for it") from None


def _project_file(path: Path) -> Path:
    file = (path / "project.qpproj" if path.is_dir() else path).absolute()
    if file.suffix != ".qpproj" or not file.is_file():
        raise InputError(path, "is not a QuPath project", "Give its project.qpproj file")
    return file


def _qupath_for(project: Path, given: Path | None, progress_factory: ProgressFactory) -> Path:
    try:
        made_by = str(json.loads(project.read_bytes()).get("version"))
    except (ValueError, AttributeError) as error:
        raise InputError(
            project, f"is damaged ({error})", "Restore project.qpproj.backup"
        ) from error
    installation, version = select_installation(given, made_by)
    with progress_factory() as progress:
        report_untested_version(version, progress)
    return installation


@contextmanager
def _workspace(
    project: Path, mode: Literal["r", "r+"], progress_factory: ProgressFactory
) -> Iterator[Any]:
    from jpype import JProxy
    from paquo.projects import QuPathProject

    with progress_factory() as progress:

        def report(stage: object, fraction: float, seconds_left: float) -> None:
            if fraction >= 0:
                progress.update(str(stage), round(1000 * fraction), 1000)

        callbacks = {
            "progress": report,
            "note": lambda text: progress.note(str(text)),
            "isCancelled": lambda: False,
        }
        try:
            # Not as a `with` block, which would save even after an error.
            opened = QuPathProject(project, mode)
            yield java_class("somapoint.work.Workspace")(
                java_class("somapoint.client.Installation")(sys.executable, str(user_folder())),
                opened.java_object,
                java_class("somapoint.work.Host")(),
                JProxy(java_class("somapoint.client.Monitor"), dict=callbacks),
            )
        except java_class("somapoint.client.Problem") as problem:
            cause, _, remedy = str(problem.getMessage()).rstrip(".").partition(". ")
            raise InputError(project, cause, remedy or "Correct it and try again") from None


def _train(project: Path, out: Path, choices: dict[str, Any], progress: ProgressFactory) -> str:
    with _workspace(project, "r", progress) as space:
        learning = java_class("somapoint.work.Learning")(space)
        given = (
            java_class("somapoint.client.Backend")
            .getJSON()
            .fromJson(json.dumps(choices), java_class("java.util.Map"))
        )
        return str(
            learning.trainInto(
                java_class("java.io.File")(str(out)), learning.teachingImages(), given
            )
        )


def _detect(
    project: Path, model: Path | None, progress: ProgressFactory, keep_artefacts: bool
) -> str:
    backups = project.parent / "somapoint" / "backups" / time.strftime("%Y-%m-%d_%H.%M.%S")
    stamp = _stamp(project)
    with _workspace(project, "r+", progress) as space:
        space.setKeepArtefacts(keep_artefacts)
        model_file = (
            java_class("java.io.File")(str(model)) if model else space.getModels().getCurrent()
        )
        writer = _Writer(project, stamp, backups, space, model_file)
        summary = java_class("somapoint.work.ProjectRun")(space, model_file).runEach(writer.detect)
    return f"{summary} The earlier files are in {backups}" if backups.exists() else str(summary)


class _Writer:
    """Detects first; then checks again, loads, merges, saves, reopens and counts."""

    def __init__(self, project: Path, stamp: object, backups: Path, space: Any, model: Any) -> None:
        self._project, self._project_stamp, self._backups = project, stamp, backups
        self._space, self._model = space, model

    def detect(self, entry: Any) -> int:
        space, data_file = self._space, Path(str(entry.getEntryPath())) / "data.qpdata"
        plane = java_class("qupath.lib.regions.ImagePlane").getDefaultPlane()
        everywhere = java_class("java.util.ArrayList")()
        with space.load(entry) as target:
            found = java_class("somapoint.work.Detecting")(space).find(
                target, everywhere, plane, self._model
            )
        with found:
            refuse_if_open(self._project)
            stamp = _stamp(data_file)
            with space.load(entry) as target:
                data = target.getData()
                added = found.mergeInto(data, target.getName(), space.getHost(), space.getMonitor())
                self._back_up(self._project, data_file)
                refuse_if_open(self._project)
                if (_stamp(data_file), _stamp(self._project)) != (stamp, self._project_stamp):
                    raise InputError(
                        self._project,
                        f"changed while {entry.getImageName()} was worked on, so it was not saved",
                        "Make sure that nothing else has the project open, and run this again",
                    )
                # Not paquo's save, which skips images that have several files or none on this disk.
                space.save(target)
                self._project_stamp = _stamp(self._project)
                if entry.readHierarchy().nObjects() != data.getHierarchy().nObjects():
                    raise OSError(
                        f"{data_file} did not save whole. Restore it from {self._backups}"
                    )
        space.warn(found.getNotes())
        return int(added)

    def _back_up(self, *files: Path) -> None:
        for file in files:
            copy = self._backups / file.relative_to(self._project.parent)
            if file.exists() and not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                with draft_in(copy.parent) as draft:
                    shutil.copy2(file, draft)
                    replace_file(draft, copy)


def _stamp(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_mtime_ns, file.stat().st_size) if file.exists() else None
