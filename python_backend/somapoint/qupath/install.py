"""Putting the menu into QuPath, and taking it out again."""

import hashlib
import json
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from somapoint.errors import InputError
from somapoint.files import write_whole
from somapoint.ownership import has_content, is_replaceable, remove_output, write_output
from somapoint.progress import SILENT, Progress
from somapoint.qupath.jvm import find_installations, report_untested_version, scripts_folder
from somapoint.qupath.launch_scripts import (
    create_command_script,
    create_startup_script,
    differs_only_in_paths,
)
from somapoint.qupath.preferences import exchange_preferences
from somapoint.user_folder import user_folder

#: Menu titles, and the methods of Menu.groovy and Headless.groovy that they call.
COMMANDS = {
    "Start": "start",
    "Mark finished": "markFinished",
    "Preview labels": "previewLabels",
    "Train": "train",
    "Detect": "detect",
    "Review": "review",
    "Click next": "clickNext",
    "Audit": "audit",
    "Study table": "studyTable",
    "Models": "models",
    "Export annotations": "exportAnnotations",
    "Import detections": "importDetections",
    "Settings": "settings",
}
#: Of install.json and of the record of the user's own preferences. Absent, it is 1.
_RECORD_VERSION = 1
#: The library of release 0.1.0, which stored no checksums beside it.
_FORMAT_1_CHECKSUMS = Path(__file__).with_name("format-1-scripts.sha256")


def install(qupath: Path | None = None, progress: Progress = SILENT) -> dict[str, Path]:
    """Install into `qupath`, or every QuPath found. Return each version's command directory."""
    command_directories = {}
    for version, installation in _select_one_per_version(qupath).items():
        report_untested_version(version, progress)
        command_directories[version] = _install(installation, progress)
    return command_directories


def uninstall(qupath: Path | None = None, progress: Progress = SILENT) -> list[str]:
    """Return the versions that had the menu."""
    return [
        version
        for version, installation in _select_one_per_version(qupath).items()
        if _uninstall(installation, progress)
    ]


def _select_one_per_version(qupath: Path | None) -> dict[str, Path]:
    """QuPath keeps its preferences by minor version, so one build also serves the others."""
    installations: dict[str, Path] = {}
    for path, version in find_installations(qupath).items():
        installations.setdefault(version, path)
    return installations


@dataclass(frozen=True, kw_only=True)
class _Layout:
    """Where one QuPath version has the menu's files, and the preferences before the install."""

    user_directory: Path
    library: Path
    command_directory: Path
    #: Versions may share a user directory, yet each has its own startup script.
    startup_script: Path
    user_script: str | None
    had_user_directory: bool


def _read_layout(installation: Path) -> _Layout:
    preferences = exchange_preferences(installation)
    default_directory = Path(preferences["default_user_directory"])
    user_directory = Path(preferences["user_directory"] or default_directory)
    startup_name = f"startup-{default_directory.name}.groovy"
    script, had_directory = preferences["startup_script"], bool(preferences["user_directory"])
    if script and Path(script).name == startup_name:
        script, had_directory = _read_preference_record(Path(script).with_suffix(".json"))
    return _Layout(
        user_directory=user_directory,
        library=user_directory / "somapoint",
        command_directory=user_directory / "scripts" / "Somapoint",
        startup_script=user_directory / "somapoint" / startup_name,
        user_script=script,
        had_user_directory=had_directory,
    )


def _read_preference_record(path: Path) -> tuple[str | None, bool]:
    """Return the user's own startup script, and whether the user directory had been set."""
    if not path.exists():
        return None, True
    record = json.loads(path.read_bytes())
    if record.get("version", 1) > _RECORD_VERSION:
        raise InputError(path, "was written by a newer somapoint", "Upgrade somapoint")
    return record["script"], record["had_directory"]


def _write_record(path: Path, fields: dict[str, object]) -> None:
    write_whole(path, json.dumps({"version": _RECORD_VERSION} | fields, indent=2).encode())


def _install(installation: Path, progress: Progress) -> Path:
    layout = _read_layout(installation)
    _install_library(layout.library)
    # A child of the Intel QuPath would run a universal Python as x86-64, without its wheels.
    is_apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    _write_record(
        layout.library / "install.json",
        {
            "python": sys.executable,
            "python_prefix": ["/usr/bin/arch", "-arm64"] if is_apple_silicon else [],
            "user_folder": str(user_folder()),
            "commands": COMMANDS,
        },
    )
    _write_record(
        layout.startup_script.with_suffix(".json"),
        {"script": layout.user_script, "had_directory": layout.had_user_directory},
    )
    layout.command_directory.mkdir(parents=True, exist_ok=True)
    startup = {layout.startup_script: create_startup_script(layout.library, layout.user_script)}
    for path, script in (startup | _create_command_scripts(layout)).items():
        if is_replaceable(path, _is_generated_script):
            write_output(path, script.encode(), _is_generated_script)
        else:
            progress.note(f"{path} has been modified, so it is kept. Delete it to get a new one.")
    exchange_preferences(
        installation,
        user_directory=str(layout.user_directory),
        startup_script=str(layout.startup_script),
    )
    return layout.command_directory


def _install_library(library: Path) -> None:
    """Nothing is written if a source has been modified, since mixed versions would not compile."""
    sources = {
        library / path.relative_to(scripts_folder()): path.read_bytes()
        for path in _list_sources(scripts_folder())
    }
    for path, content in sources.items():
        if not (is_replaceable(path, _is_format_1_source) or has_content(path, content)):
            raise InputError(
                path,
                "was not written by somapoint, or has been modified since",
                "Move it elsewhere, and run this again",
            )
    for path, content in sources.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_output(path, content, _is_format_1_source)
    for obsolete_path in set(_list_sources(library)) - sources.keys():
        remove_output(obsolete_path, _is_format_1_source)


def _uninstall(installation: Path, progress: Progress) -> bool:
    layout = _read_layout(installation)
    is_installed = layout.startup_script.with_suffix(".json").exists()
    exchange_preferences(installation, startup_script=layout.user_script)
    layout.startup_script.with_suffix(".json").unlink(missing_ok=True)
    is_last_version = is_installed and not any(layout.library.glob("startup-*.json"))
    outputs = {layout.startup_script: _is_generated_script}
    if is_last_version:
        (layout.library / "install.json").unlink(missing_ok=True)
        outputs |= dict.fromkeys(_create_command_scripts(layout), _is_generated_script)
        outputs |= dict.fromkeys(_list_sources(layout.library), _is_format_1_source)
    for path, recognizer in outputs.items():
        if not remove_output(path, recognizer):
            progress.note(f"{path} was not written by somapoint, or was modified, so it is kept.")
    if is_last_version:
        directories = [layout.library, *layout.library.rglob("*/"), layout.command_directory]
        for directory in (*sorted(directories, reverse=True), layout.command_directory.parent):
            if directory.is_dir() and not any(directory.iterdir()):
                directory.rmdir()
        # QuPath adds empty directories of its own; a file means that the directory is in use.
        in_use = any(path.is_file() for path in layout.user_directory.rglob("*"))
        if not layout.had_user_directory and not in_use:
            exchange_preferences(installation, user_directory=None)
            shutil.rmtree(layout.user_directory)
    return is_installed


def _list_sources(root: Path) -> list[Path]:
    return [root / "launch.groovy", *(root / "somapoint").rglob("*.groovy")]


def _create_command_scripts(layout: _Layout) -> dict[Path, str]:
    return {
        layout.command_directory / f"{title.replace(' ', '_')}.groovy": create_command_script(
            layout.library, method
        )
        for title, method in COMMANDS.items()
    }


def _is_generated_script(path: Path) -> bool:
    script, placeholder = path.read_bytes().decode(errors="replace"), Path("library")
    templates = [create_command_script(placeholder, name) for name in (None, *COMMANDS.values())]
    templates.append(create_startup_script(placeholder, "script"))
    return any(differs_only_in_paths(script, template) for template in templates)


def _is_format_1_source(path: Path) -> bool:
    # Git on Windows checks the sources out with CRLF.
    checksum = hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return checksum in _FORMAT_1_CHECKSUMS.read_text().split()
