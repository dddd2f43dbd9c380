import shutil
import subprocess
import sys

import numpy as np
import pytest

import toys

# ONNX Runtime's native telemetry opens no Python socket, so system calls are traced instead.
STRACE = shutil.which("strace")
SHORT_TRAINING = """
from dataclasses import replace
from somapoint.cli.app import run
from somapoint.methods.fast.fitting import SCHEDULES
SCHEDULES["standard"] = replace(SCHEDULES["standard"], steps=20, redraw_at=(0.5,))
run()
"""
LOOPBACK_CONNECTION = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
"""
COMMANDS = [
    ["-c", SHORT_TRAINING, "train", "a.tif", "--out", "m.somapoint"],
    ["-m", "somapoint", "detect", "m.somapoint", "a.tif", "--out", "found"],
]


def run_python(arguments, directory):
    """Return the process's standard error and, under strace, the sockets that it addressed."""
    trace_path = directory / "trace.txt"
    calls = "trace=connect,sendto,sendmsg,sendmmsg"
    tracer = [STRACE, "-f", "--seccomp-bpf", "-e", calls, "-o", trace_path] if STRACE else []
    command = [*tracer, sys.executable, *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    return process.stderr, trace_path.read_text() if STRACE else None


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    directory, centres = tmp_path_factory.mktemp("process"), toys.scattered(256, seed=0)
    toys.save_tiff(directory / "a.tif", toys.fluorescence(256, centres))
    np.savetxt(directory / "a.csv", centres, delimiter=",")
    return [run_python(arguments, directory) for arguments in COMMANDS]


def test_default_commands_end_without_warnings(outputs):
    for stderr, _ in outputs:
        assert "leaked" not in stderr and "Warning" not in stderr


@pytest.mark.skipif(not STRACE, reason="needs strace")
def test_default_commands_open_no_network_connection(outputs, tmp_path):
    assert "AF_INET" in run_python(["-c", LOOPBACK_CONNECTION], tmp_path)[1]
    for _, trace in outputs:
        assert "AF_INET" not in trace
