"""Running work on a Dask cluster whose workers share the file system."""

import asyncio
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path

import distributed
import shapely
from distributed.config import get_loop_factory
from joblib import cpu_count

from somapoint.detection.block_store import BlockStore
from somapoint.detection.blocks import Block
from somapoint.detection.tiled import Detector
from somapoint.errors import InputError
from somapoint.files import write_whole
from somapoint.images.opening import open_image
from somapoint.methods.engines import VARIABLE, select_engine
from somapoint.methods.interface import Needs
from somapoint.methods.model import Model, load_model
from somapoint.progress import Progress

_CONNECT_TIMEOUT_S = 10
_NOT_SHARED = "Put the images and --out on a file system that every worker sees at the same path"
_opening, _whole_machine = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs besides the model and the area, which it finds in the store.

    Paths are strings, because a Linux worker cannot unpickle a Windows client's `WindowsPath`.
    """

    store_directory: str
    image_path: str
    pixel_size_um: float | None
    plane: tuple[int, int]
    scene: int
    channels: tuple[str, ...]
    texture: bool
    engine: str | None


@contextmanager
def connected(address: str, progress: Progress) -> Iterator[distributed.Client]:
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            "--scheduler",
            f"no Dask scheduler answers at {address} ({error})",
            "Give the address that `dask scheduler` prints",
        ) from error
    with client:
        workers = len(client.nthreads())
        progress.note(
            f"Running on {workers} Dask worker(s)." if workers else "Waiting for workers."
        )
        try:
            yield client
        except (distributed.KilledWorker, CancelledError) as error:
            raise OSError(
                f"Dask gave up ({error}). See its logs; the same command goes on from here."
            ) from error


def select_cluster_engine(client: distributed.Client, needs: Needs) -> str | None:
    """Return one worker's engine. The others must have the same, and the client need not."""
    return client.submit(select_engine, needs, pure=False).result()


def run_blocks(
    client: distributed.Client,
    assignment: Assignment,
    model: Model,
    area: shapely.Geometry | None,
    blocks: Mapping[int, Block],
    progress: Progress,
) -> None:
    """Have the workers save these blocks. Dask gives a dead worker's share to the others."""
    folder = Path(assignment.store_directory)
    write_whole(folder / "model", model.to_bytes())
    write_whole(folder / "area", b"" if area is None else area.wkb)
    # Workers keep the image open for one run only, as its file may change before the next.
    run = (assignment, version("somapoint"), uuid.uuid4().hex)
    futures = client.map(_save_block, list(blocks), list(blocks.values()), run=run, pure=False)
    try:
        completed = distributed.as_completed(futures, loop=client.loop)
        for _, future in zip(progress.track("Detecting", futures), completed, strict=True):
            future.result()
    finally:
        client.cancel(futures)


def run_each_alone(
    client: distributed.Client,
    function: Callable[..., None],
    calls: Sequence[tuple[object, ...]],
    shared_paths: Sequence[Path],
    stage: str,
    progress: Progress,
) -> None:
    """For work that uses all of a worker's cores: each worker does one call at a time.

    Raises:
        InputError: If a worker cannot see one of `shared_paths`.
    """
    client.submit(_require_visible, list(map(str, shared_paths)), pure=False).result()
    waiting, running = deque(calls), distributed.as_completed(loop=client.loop)
    busy: dict[distributed.Future, str] = {}
    try:
        while waiting or busy:
            progress.update(stage, len(calls) - len(waiting) - len(busy), len(calls))
            client.wait_for_workers(1)
            for worker in sorted(set(client.nthreads()) - set(busy.values()))[: len(waiting)]:
                # Another worker takes the call only if this one dies.
                place = {"workers": [worker], "allow_other_workers": True, "pure": False}
                future = client.submit(_alone, partial(function, *waiting.popleft()), **place)
                busy[future] = worker
                running.add(future)
            done = next(running)
            del busy[done]
            done.result()
    finally:
        client.cancel(list(busy))
    progress.update(stage, len(calls), len(calls))


def _alone(call: Callable[[], None]) -> None:
    import torch

    with _whole_machine:
        # Dask starts its workers with OMP_NUM_THREADS=1.
        torch.set_num_threads(distributed.get_worker().state.nthreads)
        call()


def start_workers(address: str) -> None:
    """Work for a scheduler until it closes: a process for each GPU, or one for all the cores."""
    import torch

    gpus = worker_gpus(torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    environments: Sequence[dict[str, str]] = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] or [{}]

    async def work(environment: dict[str, str]) -> None:
        threads = max(1, cpu_count() // len(environments))
        async with distributed.Nanny(
            address, nthreads=threads, env=environment, memory_limit=0, dashboard=False
        ) as worker:
            await worker.finished()

    async def all_work() -> None:
        await asyncio.gather(*map(work, environments))

    # Dask does not work with the Proactor loop that is the default on Windows.
    asyncio.run(all_work(), loop_factory=get_loop_factory())


def worker_gpus(count: int, visible: str | None) -> list[str]:
    """A job scheduler may have given this process only some of the machine's GPUs."""
    return (visible.split(",") if visible else [str(index) for index in range(count)])[:count]


def _save_block(number: int, block: Block, run: tuple[Assignment, str, str]) -> None:
    with _opening:
        detector, model = _opened(*run)
    if model.segmenter.parallel_blocks:
        result = detector.detect_block(block, 1)
    else:
        with _whole_machine:
            result = detector.detect_block(block, distributed.get_worker().state.nthreads)
    BlockStore(Path(run[0].store_directory)).save(number, *result)


def _require_visible(paths: Sequence[str]) -> None:
    for path in paths:
        if not Path(path).exists():
            raise InputError(path, "cannot be seen from a worker", _NOT_SHARED)


@lru_cache(maxsize=1)
def _opened(job: Assignment, client_version: str, _run_id: str) -> tuple[Detector, Model]:
    if client_version != version("somapoint"):
        raise InputError(
            "--scheduler",
            f"a worker has somapoint {version('somapoint')}, not {client_version}",
            "Install the same version everywhere",
        )
    _require_visible([job.store_directory, job.image_path])
    directory = Path(job.store_directory)
    model, wkb = load_model(directory / "model"), (directory / "area").read_bytes()
    if (engine := select_engine(model.needs)) != job.engine:
        raise InputError(
            "--scheduler",
            f"one worker detects in the engine {job.engine} and another in {engine}",
            f"Start all workers with the same value of {VARIABLE}",
        )
    image = open_image(job.image_path, job.pixel_size_um, job.plane, job.scene)
    area = shapely.from_wkb(wkb) if wkb else None
    return Detector(model, image, area, job.channels, job.texture), model
