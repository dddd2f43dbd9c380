"""Behaviour of Windows, imitated on any system."""

import multiprocessing.connection
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from serving import image_spec
from somapoint.server import jobs, schemas
from somapoint.server.file_store import FileStore

TIMEOUT_S = 60


@pytest.mark.skipif(os.name != "posix", reason="duplicates a POSIX descriptor")
def test_cancel_during_worker_startup_does_not_block_the_queue(tmp_path, monkeypatch):
    """On Windows, the parent holds the child's end of the pipe until the child takes it."""
    create_pipe, held_descriptors = multiprocessing.connection.Pipe, []
    pipe_created = threading.Event()

    def create_held_pipe(duplex):
        parent_end, child_end = create_pipe(duplex)
        held_descriptors.append(os.dup(child_end.fileno()))
        pipe_created.set()
        return parent_end, child_end

    monkeypatch.setattr(multiprocessing.connection, "Pipe", create_held_pipe)
    image = image_spec(np.zeros((8, 8, 3), np.uint8))
    spec = schemas.EstimateJob(kind="estimate", model="0" * 64, image=image)
    large_image = spec.image.model_copy(update={"key": "k" * (1 << 23)})  # Over the pipe's buffer.
    queue = jobs.JobQueue(tmp_path)
    try:
        cancelled = queue.submit(spec.model_copy(update={"image": large_image}))
        following = queue.submit(spec)
        assert pipe_created.wait(TIMEOUT_S)
        cancelled.lane.cancel(cancelled)
        status = following.wait(sys.maxsize, TIMEOUT_S)
    finally:
        for descriptor in held_descriptors[:]:
            os.close(descriptor)
        queue.close()
    assert cancelled.status.state == "cancelled"
    assert status.state == "failed" and "the server has no such file" in status.error


def test_stored_file_is_not_replaced_while_it_may_be_open(tmp_path, monkeypatch):
    store = FileStore(tmp_path)
    file_id = store.add(b"model")

    def deny_access(*_):
        raise PermissionError("Access is denied")

    monkeypatch.setattr(Path, "replace", deny_access)
    assert store.add(b"model") == file_id
    assert store.path(file_id).read_bytes() == b"model"


def test_output_after_the_url_does_not_go_to_the_parents_pipe(tmp_path):
    program = (
        "import os, sys, pathlib, uvicorn\n"
        "from somapoint.server.serve import serve\n"
        "uvicorn.Server.run = lambda *_: os.write(1, b'library output')\n"
        "announce = lambda url: print(url, flush=True)\n"
        "serve(pathlib.Path(sys.argv[1]), announce, parent_pid=os.getppid())"
    )
    command = [sys.executable, "-c", program, tmp_path / "token"]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert completed.stdout.startswith("http://") and len(completed.stdout.split()) == 1
    assert "library output" in completed.stderr
