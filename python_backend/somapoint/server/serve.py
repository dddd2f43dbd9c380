"""Starting and stopping the server."""

import os
import socket
import ssl
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import anyio.to_thread
import psutil
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from somapoint.errors import InputError
from somapoint.server.access import LOOPBACK_NAMES, Gate, read_or_make_token
from somapoint.server.jobs import MAX_UNFINISHED_JOBS, JobQueue, QueueFullError
from somapoint.server.page import describe
from somapoint.server.routes import router


def serve(
    token_file: Path,
    announce: Callable[[str], None],
    host: str = "127.0.0.1",
    port: int = 0,
    names: Collection[str] = (),
    tls: tuple[Path, Path] | None = None,
    parent_pid: int | None = None,
) -> None:
    """Run until interrupted, or until process `parent_pid` has gone. `announce` gets the URL."""
    if host not in LOOPBACK_NAMES and tls is None:
        raise InputError(
            "--host",
            f"on {host}, the token and the pixels would cross the network unencrypted",
            "Give --tls-cert and --tls-key, or keep the default host and use an SSH tunnel",
        )
    own_names = () if host in LOOPBACK_NAMES else (host, socket.gethostname())
    config = uvicorn.Config(
        make_app(read_or_make_token(token_file), (*LOOPBACK_NAMES, *own_names, *names)),
        ssl_certfile=tls and tls[0],
        ssl_keyfile=tls and tls[1],
        log_level="warning",
        proxy_headers=False,
        timeout_keep_alive=3600,
        timeout_graceful_shutdown=2,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise InputError("--tls-cert", f"cannot be used ({error})", "Give PEM files") from error
    server, listener = uvicorn.Server(config), _listen(host, port)
    if parent_pid is not None:
        threading.Thread(target=_stop_after, args=(parent_pid, server), daemon=True).start()
    shown_host = f"[{host}]" if ":" in host else host
    announce(f"{'https' if tls else 'http'}://{shown_host}:{listener.getsockname()[1]}")
    if parent_pid is not None:
        # The parent reads only the URL. Later output would fill its pipe and block a job.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with listener:
        server.run([listener])


def make_app(token: str, host_names: Collection[str]) -> FastAPI:
    app = FastAPI(
        title="somapoint",
        version=version("somapoint"),
        lifespan=_running,
        docs_url=None,
        redoc_url=None,
    )
    app.include_router(router)
    app.add_middleware(Gate, token=token, host_names=host_names)
    for kind, status in ((InputError, 400), (QueueFullError, 429), (OSError, 507)):
        app.add_exception_handler(
            kind, lambda _, error, status=status: JSONResponse({"detail": str(error)}, status)
        )

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        # Without the input, which may be a million cells.
        faults = [{key: fault[key] for key in ("loc", "msg", "type")} for fault in error.errors()]
        return JSONResponse({"detail": faults}, 422)

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        return HTMLResponse(describe(app.openapi()))

    return app


@asynccontextmanager
async def _running(app: FastAPI) -> AsyncIterator[None]:
    # Each client that follows a job holds a thread, and must not keep another's cancel waiting.
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2 * MAX_UNFINISHED_JOBS
    with tempfile.TemporaryDirectory(prefix="somapoint-", ignore_cleanup_errors=True) as folder:
        app.state.queue = JobQueue(Path(folder))
        try:
            yield
        finally:
            app.state.queue.close()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"{host}:{port}", f"cannot listen here ({error})", "Choose another --port"
        ) from error
    # Or each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _stop_after(pid: int, server: uvicorn.Server) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).wait()
    server.should_exit = True
