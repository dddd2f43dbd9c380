"""Where somapoint keeps what belongs to the user and to no project."""

import os
from pathlib import Path

import platformdirs


def user_folder() -> Path:
    """Holds the server's token, the menu's settings, and the marks of running QuPaths."""
    default = platformdirs.user_config_dir("somapoint", appauthor=False)
    return Path(os.environ.get("SOMAPOINT_HOME") or default).absolute()


def cache_folder() -> Path:
    """Holds what only saves time, and may be deleted whenever nothing is running."""
    if os.environ.get("SOMAPOINT_HOME"):
        return user_folder() / "cache"
    return platformdirs.user_cache_path("somapoint", appauthor=False)
