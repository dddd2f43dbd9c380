"""Whether a project is, or may be, open in QuPath, whose next save would erase what we write."""

import json
import socket
from pathlib import Path

import psutil

from somapoint.errors import MALFORMED, InputError
from somapoint.user_folder import user_folder

_MARK_VERSION = 1


def refuse_if_open(project: Path) -> None:
    """The menu leaves the marks: see OpenMark.groovy."""
    for mark in (project.parent / "somapoint" / "open").glob("*.json"):
        host, pid = _read(mark)
        if not _is_here(host):
            raise InputError(
                project,
                f"is open in QuPath on {host}",
                f"Close it there. If QuPath no longer runs there, delete {mark}",
            )
        if psutil.pid_exists(pid):
            raise InputError(
                project,
                f"is open in QuPath (process {pid})",
                "Close it, or use Extensions > Somapoint > Detect there",
            )
        mark.unlink(missing_ok=True)
    promises = map(_read, (user_folder() / "running").glob("*.json"))
    for pid in running_qupaths() - {pid for host, pid in promises if _is_here(host)}:
        raise InputError(
            project,
            f"may be open in a running QuPath (process {pid}) that does not say what it has open",
            "Quit QuPath; or run `somapoint qupath install` and restart it",
        )


def running_qupaths() -> set[int]:
    def is_qupath(name: str | None, cmdline: list[str] | None) -> bool:
        launcher = (name or "").lower()
        return launcher.startswith("qupath") or (
            launcher.startswith("java") and "qupath.QuPath" in (cmdline or [])
        )

    processes = {
        process.pid: process.info
        for process in psutil.process_iter(["name", "cmdline", "status", "ppid"])
        if process.info["status"] != psutil.STATUS_ZOMBIE
        and is_qupath(process.info["name"], process.info["cmdline"])
    }
    # On Windows, the launcher runs its own command line again and waits. Only the child has a JVM.
    launcher_pids = {
        child["ppid"]
        for child in processes.values()
        if child["ppid"] in processes and processes[child["ppid"]]["cmdline"] == child["cmdline"]
    }
    return processes.keys() - launcher_pids


def _read(mark: Path) -> tuple[str, int]:
    try:
        fields = json.loads(mark.read_bytes())
        if fields.get("version", 1) != _MARK_VERSION:
            raise ValueError("unknown version")
        return str(fields["host"]), int(fields["pid"])
    except (OSError, *MALFORMED):
        return "an unknown machine", 0


def _is_here(host: str) -> bool:
    # Java and Python may differ in whether they add the domain.
    theirs, ours = host.casefold(), socket.gethostname().casefold()
    return theirs == ours or theirs.startswith(f"{ours}.") or ours.startswith(f"{theirs}.")
