"""Finding QuPath, and running a function inside its Java through paquo."""

import atexit
import multiprocessing
import os
import platform
import re
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from somapoint.errors import InputError
from somapoint.progress import Progress

#: Later versions are accepted with a note.
SUPPORTED_VERSIONS = ("0.5", "0.6", "0.7")
#: By the first bytes of a 64-bit Mach-O file: its magic number and CPU type.
_MACH_O_ARCHITECTURES = {
    bytes.fromhex("cffaedfe07000001"): "x86_64",
    bytes.fromhex("cffaedfe0c000001"): "arm64",
}


def scripts_folder() -> Path:
    """The Groovy sources: inside an installed wheel, or at the top of a checkout."""
    packaged = Path(__file__).with_name("scripts")
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "qupath_scripts"


def find_installations(given: Path | None = None) -> dict[Path, str]:
    """Return the minor version of each usable QuPath where paquo looks, by its directory.

    The newest is first, and within a version those that Python can load.
    """
    # These two do not start Java, unlike the rest of paquo.
    from paquo import settings
    from paquo.jpype_backend import find_qupath

    chosen = given or settings.qupath_dir
    candidates = [Path(chosen).absolute()] if chosen else _usual_places(settings)
    found = {}
    for folder in candidates:
        try:
            jars = find_qupath(qupath_dir=folder).app_dir.glob("qupath-core-[0-9]*.jar")
        except FileNotFoundError, PermissionError:
            continue
        for jar in jars:
            version = ".".join(jar.stem.split("-")[2].split(".")[:2])
            if _parse_version(version) >= _parse_version(SUPPORTED_VERSIONS[0]):
                found[folder] = version
    if not found:
        raise InputError(
            chosen or "QuPath",
            f"no installation of QuPath {SUPPORTED_VERSIONS[0]} or later was found",
            "Download one from https://qupath.github.io, or give its folder with --qupath",
        )
    ranks = {path: (_parse_version(found[path]), is_loadable(path)) for path in found}
    return {path: found[path] for path in sorted(found, key=ranks.__getitem__, reverse=True)}


def is_loadable(installation: Path) -> bool:
    """Return whether QuPath's JVM has Python's architecture. Only macOS has builds for two."""
    from paquo import settings
    from paquo.jpype_backend import find_qupath

    paths = find_qupath(qupath_dir=installation, jvm_path_override=settings.jvm_path_override)
    with paths.jvm_path.open("rb") as library:
        return _MACH_O_ARCHITECTURES.get(library.read(8)) in (None, platform.machine())


def select_installation(given: Path | None, project_version: str) -> tuple[Path, str]:
    """Return the directory and minor version of the QuPath to load into Python.

    It is the version that wrote the project if that can be loaded, and otherwise the newest.
    """
    found = find_installations(given)
    loadable = [(path, version) for path, version in found.items() if is_loadable(path)]
    if not loadable:
        raise InputError(
            next(iter(found)),
            f"is built for another architecture than this {platform.machine()} Python",
            f"Install QuPath's {platform.machine()} build too, or use Extensions > Somapoint, "
            "which works in either build",
        )
    matching = (entry for entry in loadable if project_version.startswith(f"{entry[1]}."))
    return next(matching, loadable[0])


def report_untested_version(version: str, progress: Progress) -> None:
    if version not in SUPPORTED_VERSIONS:
        progress.note(
            f"QuPath {version} is untested: somapoint was written for "
            f"{', '.join(SUPPORTED_VERSIONS)}."
        )


def in_qupath[Result](
    installation: Path, function: Callable[..., Result], *arguments: object
) -> Result:
    """Call `function` in a child process, since a process can start only one Java, once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        try:
            return child.submit(_with_java, installation, function, *arguments).result()
        except BrokenExecutor:
            raise OSError("QuPath's process was killed, perhaps for lack of memory") from None


def java_class(name: str) -> Any:
    """A Java class, or one of our Groovy ones. Only inside `in_qupath`."""
    from jpype import JClass

    return (
        JClass(_groovy_loader().loadClass(name)) if name.startswith("somapoint.") else JClass(name)
    )


@cache
def _groovy_loader() -> Any:
    loader = java_class("groovy.lang.GroovyClassLoader")(
        java_class("groovy.lang.Script").class_.getClassLoader()
    )
    loader.addURL(java_class("java.io.File")(str(scripts_folder())).toURI().toURL())
    return loader


def _with_java[Result](
    installation: Path, function: Callable[..., Result], *arguments: object
) -> Result:
    from paquo import settings

    threading.Thread(target=_end_with_parent, daemon=True).start()
    settings.set("qupath_dir", str(installation))
    # Otherwise QuPath's image classes open a connection to the display, or a Dock icon.
    settings.set("java_opts", [*settings.java_opts, "-Djava.awt.headless=true"])
    import jpype
    import paquo.projects  # noqa: F401 - this starts Java, and turns its logging up to debug

    # An orderly exit would wait for ever on QuPath 0.6's folder watchers, or abort among 0.7's.
    atexit.register(os._exit, 0)
    logger = java_class("org.slf4j.LoggerFactory").getLogger("ROOT")
    logger.setLevel(java_class("ch.qos.logback.classic.Level").ERROR)
    try:
        return function(*arguments)
    except jpype.JException as error:
        # Java's exceptions cannot cross to the parent process.
        cause = error.getCause() or error  # Java wraps what comes through a Python callback.
        if isinstance(cause, java_class("java.io.IOException")):
            raise OSError(str(cause.getMessage())) from None
        raise RuntimeError(str(error.stacktrace())) from None


def _end_with_parent() -> None:
    """The parent holds the project's lock, so nothing may be written once it has gone."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _usual_places(settings: Any) -> list[Path]:
    folders = [Path(folder).expanduser() for folder in settings.qupath_search_dirs]
    if prefix := os.environ.get("CONDA_PREFIX"):
        folders += [Path(prefix, place) for place in ("opt", "bin", "Library")]
    named = re.compile(settings.qupath_search_dir_regex).match
    return [
        each
        for folder in folders
        for each in sorted(folder.glob("*"), reverse=True)
        if named(each.name)
    ]
