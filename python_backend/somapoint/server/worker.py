"""The process that runs jobs. It can crash or be killed without harm to the server."""

import itertools
import os
import queue
import signal
import threading
import time
import traceback
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any

from somapoint.errors import InputError
from somapoint.progress import Progress

#: How long a client may take over one tile before it is taken to have gone.
TILE_TIMEOUT_S = 300
_REPORT_INTERVAL_S = 0.2
#: What to do in QuPath, where the command line would take an option.
_MENU_REMEDIES = {
    "--pixel-size": "Set the pixel width and height in QuPath's Image tab",
    "--trained-pixel-size": "Set the pixel size of the training images too, and train again",
    "--regions": "Draw a box round the cells that you clicked, and mark it finished",
    "--all-clicked": "Click every cell in each, and choose Mark finished",
    "--annotations": "Choose Start, click every cell in a box, and mark it finished",
    "--channels": "Give each stain the same channel name in every image, under View > "
    "Brightness/Contrast, or train a model on images like this one",
}


def work(connection: Connection) -> None:
    """Run the jobs that arrive, one at a time, until the server goes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server decides what Ctrl+C stops.
    link = _Link(connection)
    link.send("ready")
    from somapoint.server.client_image import ClientTiles
    from somapoint.server.tasks import Task

    while True:
        job, files, folder = link.jobs.get()
        try:
            link.send("done", Task(files, folder, ClientTiles(link.fetch_tile), link).run(job))
        except InputError as error:
            link.send("failed", _for_the_menu(error), True)
        except Exception as error:
            link.send("note", traceback.format_exc())
            link.send("failed", f"The job failed: {type(error).__name__}: {error}", False)


def _for_the_menu(error: InputError) -> str:
    remedy = next((text for option, text in _MENU_REMEDIES.items() if option in error.remedy), None)
    return str(InputError(error.where.removeprefix("--"), error.cause, remedy or error.remedy))


class _Link(Progress):
    """The worker's end of the pipe."""

    def __init__(self, connection: Connection) -> None:
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._connection, self._sending = connection, threading.Lock()
        self._tiles: dict[int, Future[bytes]] = {}
        self._tile_ids = itertools.count()
        self._reported_at_s = 0.0
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, *message: object) -> None:
        with self._sending:
            self._connection.send(message)

    def update(self, stage: str, done: int, total: int) -> None:
        if done == 0 or time.monotonic() - self._reported_at_s > _REPORT_INTERVAL_S:
            self._reported_at_s = time.monotonic()
            self.send("progress", stage, done, total)

    def note(self, message: str) -> None:
        self.send("note", message)

    def fetch_tile(self, request: dict[str, Any]) -> bytes:
        tile_id = next(self._tile_ids)
        answer = self._tiles[tile_id] = Future()
        self.send("tile", {"id": tile_id, **request})
        try:
            return answer.result(TILE_TIMEOUT_S)
        except TimeoutError:
            raise TimeoutError("the client stopped sending pixels") from None
        finally:
            del self._tiles[tile_id]

    def _listen(self) -> None:
        try:
            while True:
                kind, content = self._connection.recv()
                if kind == "job":
                    self.jobs.put(content)
                    continue
                samples = self._connection.recv_bytes()
                if answer := self._tiles.get(content):
                    answer.set_result(samples)
        finally:
            os._exit(0)  # At once, even in the middle of training.
