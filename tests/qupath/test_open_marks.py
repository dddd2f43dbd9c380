import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from somapoint import InputError
from somapoint.qupath import open_marks

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1" / "qupath"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("SOMAPOINT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(open_marks, "running_qupaths", set)
    (tmp_path / "project.qpproj").write_text("{}")
    return tmp_path / "project.qpproj"


def mark(folder, pid, host=None):
    folder.mkdir(parents=True)
    (folder / "mark.json").write_text(
        json.dumps({"host": host or socket.gethostname(), "pid": pid})
    )
    return folder / "mark.json"


def dead_pid():
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        return process.pid


def test_live_local_mark_refuses(project):
    mark(project.parent / "somapoint" / "open", os.getpid())
    with pytest.raises(InputError, match=f"process {os.getpid()}"):
        open_marks.refuse_if_open(project)


def test_dead_local_mark_expires(project):
    file = mark(project.parent / "somapoint" / "open", dead_pid())
    open_marks.refuse_if_open(project)
    assert not file.exists()


def test_another_hosts_mark_refuses_whatever_its_process(project):
    mark(project.parent / "somapoint" / "open", dead_pid(), "microscope-pc")
    with pytest.raises(InputError, match="open in QuPath on microscope-pc"):
        open_marks.refuse_if_open(project)


def test_running_qupath_refuses_unless_it_marks_what_it_opens(project, monkeypatch):
    monkeypatch.setattr(open_marks, "running_qupaths", lambda: {4321})
    with pytest.raises(InputError, match="may be open"):
        open_marks.refuse_if_open(project)
    mark(project.parent / "home" / "running", 4321)
    open_marks.refuse_if_open(project)


@pytest.mark.parametrize(
    ("content", "host"),
    [
        ((FORMAT_1 / "installation" / "open-mark.json").read_text(), "microscope-pc"),
        ('{"version": 2, "host": "microscope-pc", "pid": 1}', "an unknown machine"),
        ("[]", "an unknown machine"),
    ],
)
def test_released_or_unreadable_mark_refuses(project, content, host):
    mark(project.parent / "somapoint" / "open", 0).write_text(content)
    with pytest.raises(InputError, match=f"open in QuPath on {host}"):
        open_marks.refuse_if_open(project)


def test_windows_launcher_is_not_counted_as_a_second_qupath(monkeypatch):
    def create_process(pid, ppid, *arguments):
        command = ["QuPath-0.7.0.exe", *arguments]
        info = {"name": command[0], "cmdline": command, "status": "running", "ppid": ppid}
        return SimpleNamespace(pid=pid, info=info)

    launcher, window = create_process(100, 1), create_process(101, 100)
    script_started_by_window = create_process(102, 101, "script", "a.groovy")
    processes = [launcher, window, script_started_by_window]
    monkeypatch.setattr(psutil, "process_iter", lambda _: processes)
    assert open_marks.running_qupaths() == {101, 102}


@pytest.mark.parametrize("command", [("qupath", "install"), ("project", "detect", ".")])
def test_without_qupath_it_says_how_to_get_one(run, project, monkeypatch, command):
    monkeypatch.chdir(project.parent)
    status, _, errors = run(*command, "--qupath", project.parent)
    assert status == 2 and "Download one from https://qupath.github.io" in errors
