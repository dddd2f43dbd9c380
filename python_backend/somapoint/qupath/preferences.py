"""QuPath's preferences, through its own launcher, which runs whatever Python's architecture is."""

import json
import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import TypedDict

from somapoint.errors import InputError
from somapoint.qupath.jvm import scripts_folder

#: Only the console launcher has standard output on Windows.
_LAUNCHER_PATTERNS = {
    "Linux": "bin/QuPath",
    "Darwin": "Contents/MacOS/QuPath*",
    "Windows": "QuPath* (console).exe",
}


class Preferences(TypedDict):
    startup_script: str | None
    user_directory: str | None
    default_user_directory: str


def find_launcher(installation: Path) -> Path:
    pattern = _LAUNCHER_PATTERNS[platform.system()]
    launcher = min(installation.glob(pattern), default=None)
    if launcher is None:
        raise InputError(installation, f"has no launcher {pattern}", "Install QuPath again")
    return launcher


def exchange_preferences(installation: Path, **updates: str | None) -> Preferences:
    """Store `updates`, if any, and return the current preferences.

    Args:
        installation: QuPath's directory.
        updates: Values of `startup_script` or `user_directory`. None clears one.
    """
    with tempfile.TemporaryDirectory(prefix="somapoint-") as directory:
        exchange_path = Path(directory, "preferences.json")
        exchange_path.write_text(json.dumps(updates))
        completed = subprocess.run(
            [find_launcher(installation), "script", scripts_folder() / "preferences.groovy"],
            env=os.environ | {"SOMAPOINT_PREFERENCES_FILE": str(exchange_path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        preferences: Preferences = json.loads(exchange_path.read_bytes())
    if "default_user_directory" not in preferences:
        raise OSError(
            f"{installation} exited with status {completed.returncode} before it reported its "
            f"preferences:\n{completed.stdout[-1500:]}"
        )
    return preferences
