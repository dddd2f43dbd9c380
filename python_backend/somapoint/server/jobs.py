"""The job queue."""

import contextlib
import multiprocessing.connection
import queue
import shutil
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from somapoint.errors import InputError
from somapoint.server.file_store import FileStore
from somapoint.server.schemas import JobSpec, JobStatus, TileRequest
from somapoint.server.worker import work

MAX_UNFINISHED_JOBS = 100
_KEPT_JOBS = 1000


class QueueFullError(RuntimeError):
    pass


class Job:
    """One job's state. Any thread may read it or wait for it to change."""

    def __init__(self, spec: JobSpec, parent_folder: Path, lane: Lane) -> None:
        self.status = JobStatus(id=uuid.uuid4().hex, kind=spec.kind)
        self.spec: JobSpec | None = spec
        self.folder, self.lane = parent_folder / self.status.id, lane
        self.folder.mkdir()
        self._changed = threading.Condition()
        self._stage_starts_s: dict[str, float] = {}

    @property
    def finished(self) -> bool:
        return self.status.state not in ("queued", "running")

    def change(self, **fields: object) -> bool:
        """False if the job had finished already, after which nothing changes."""
        with self._changed:
            if self.finished:
                return False
            if fields.get("state", "running") != "running":
                self.spec, fields = None, {**fields, "tiles_wanted": [], "seconds_left": None}
            self.status = self.status.model_copy(
                update={**fields, "revision": self.status.revision + 1}
            )
            self._changed.notify_all()
            return True

    def wait(self, after_revision: int, timeout_s: float) -> JobStatus:
        with self._changed:
            self._changed.wait_for(
                lambda: self.finished or self.status.revision > after_revision, timeout_s
            )
            return self.status

    def hear(self, kind: str, *content: Any) -> None:
        """Take in a message from the worker."""
        with self._changed:
            if kind == "progress":
                self._progress(*content)
            elif kind == "note":
                self.change(log=[*self.status.log, *content])
            elif kind == "tile":
                self.change(tiles_wanted=[*self.status.tiles_wanted, TileRequest(**content[0])])
            elif kind == "done":
                self.change(state="done", stage="Done", fraction=1.0, result=content[0])
            else:
                self.change(state="failed", error=content[0], bad_input=content[1])

    def take_tile_request(self, tile_id: int) -> None:
        with self._changed:
            others = [tile for tile in self.status.tiles_wanted if tile.id != tile_id]
            if len(others) == len(self.status.tiles_wanted):
                raise InputError(
                    f"tile {tile_id}", "is not wanted", "Send each of tiles_wanted once"
                )
            self.change(tiles_wanted=others)

    def _progress(self, stage: str, done: int, total: int) -> None:
        now_s = time.monotonic()
        if done == 0:
            self._stage_starts_s[stage] = now_s
        elapsed_s = now_s - self._stage_starts_s.get(stage, now_s)
        left_s = elapsed_s * (total - done) / done if done else None
        self.change(stage=stage, fraction=done / max(total, 1), seconds_left=left_s)


class Lane:
    """Jobs in order, on one worker process that stays warm between them."""

    def __init__(self, files: FileStore) -> None:
        self._files = files
        self._waiting: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._current: Job | None = None
        self._process: Any = None
        self._connection: Any = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._waiting.put(job)

    def cancel(self, job: Job) -> None:
        with self._lock:
            # Killing is the one way that frees the CPU at once, whatever a library is doing.
            if job.change(state="cancelled", stage="Cancelled") and job is self._current:
                self._process.kill()

    def send_tile(self, job: Job, tile_id: int, samples: bytes) -> None:
        job.take_tile_request(tile_id)
        with self._sending, contextlib.suppress(OSError):  # A dead worker is noticed by _serve.
            if job is self._current:
                self._connection.send(("tile", tile_id))
                self._connection.send_bytes(samples)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while job := self._waiting.get():
            try:
                self._run(job)
            except EOFError, OSError:
                job.change(
                    state="failed",
                    error="The job's process ended unexpectedly, perhaps for lack of memory. "
                    "Close other programs and try again.",
                )
            except Exception as error:  # The jobs behind it must still be served.
                job.change(state="failed", error=f"The job failed: {error!r}")
            with self._lock:
                self._current = None
            if job.status.state != "done":
                shutil.rmtree(job.folder, ignore_errors=True)
        self._stop_worker()

    def _run(self, job: Job) -> None:
        with self._lock:
            spec = job.spec
            if not job.change(state="running", stage="Starting"):
                return
            needs_worker = self._process is None or not self._process.is_alive()
            if needs_worker:
                self._start_worker()
            self._current = job
        try:
            if needs_worker:
                self._receive_message()  # "ready": until then, a large send could block forever.
            with self._sending:
                self._connection.send(("job", (spec, self._files, job.folder)))
            while not job.finished:
                job.hear(*self._receive_message())
        finally:
            # Only a worker that ended its job by itself is in a known state.
            if job.status.state != "done" and not job.status.bad_input:
                self._stop_worker()

    def _receive_message(self) -> Any:
        """Return the worker's next message, or raise EOFError if the worker has exited.

        On Windows, the pipe stays open if the worker exits before it has taken over its handle.
        """
        ready = multiprocessing.connection.wait([self._connection, self._process.sentinel])
        if self._connection not in ready:
            raise EOFError("the worker process has exited")
        return self._connection.recv()

    def _start_worker(self) -> None:
        self._stop_worker()
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        # Not a daemon, in which joblib would run serially. It ends when its pipe closes.
        process = context.Process(target=work, args=(theirs,))
        process.start()
        self._process = process
        theirs.close()

    def _stop_worker(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            with self._sending:
                self._connection.close()


class JobQueue:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / "files").mkdir()
        self.files = FileStore(folder / "files")
        self._long, self._quick = Lane(self.files), Lane(self.files)
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()

    def submit(self, spec: JobSpec) -> Job:
        with self._lock:
            finished = [job for job in self._jobs.values() if job.finished]
            if len(self._jobs) - len(finished) >= MAX_UNFINISHED_JOBS:
                raise QueueFullError(f"{MAX_UNFINISHED_JOBS} jobs are waiting. Try again later.")
            job = Job(spec, self._folder, self._quick if spec.kind == "outline" else self._long)
            self._jobs[job.status.id] = job
        for oldest in finished[:-_KEPT_JOBS]:
            self.forget(oldest)
        job.lane.submit(job)
        return job

    def get(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def all(self) -> list[Job]:
        with self._lock:
            return list(self._jobs.values())

    def forget(self, job: Job) -> None:
        job.lane.cancel(job)
        with self._lock:
            self._jobs.pop(job.status.id, None)
        shutil.rmtree(job.folder, ignore_errors=True)

    def close(self) -> None:
        for job in reversed(self.all()):
            job.lane.cancel(job)
        self._long.close()
        self._quick.close()
