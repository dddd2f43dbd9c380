"""Who may talk to the server."""

import hmac
import os
import secrets
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from somapoint.errors import InputError
from somapoint.files import draft_in, replace_file

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
MAX_UPLOAD_BYTES, MAX_REQUEST_BYTES = 16 << 30, 1 << 30
_PUBLIC_PATHS = ("/docs", "/openapi.json")
_MIN_TOKEN_LENGTH = 20


def read_or_make_token(path: Path) -> str:
    """The token in `path`, which only its owner may read."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with draft_in(path.parent) as draft:
            draft.touch(mode=0o600)
            draft.write_text(secrets.token_urlsafe(32))
            # Of two servers that start together, the first to arrive sets the token.
            if not path.exists():
                replace_file(draft, path)
    # Windows has no such bits: there, the user's profile folder is private.
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise InputError(path, "can be read by other users", "Delete it, and a new one is made")
    token = path.read_text().strip()
    if len(token) < _MIN_TOKEN_LENGTH or not token.isascii():
        raise InputError(path, "holds no usable token", "Delete it, and a new one is made")
    return token


class Gate:
    """Refuses a request before any of its body is read."""

    def __init__(self, app: ASGIApp, token: str, host_names: Collection[str]) -> None:
        self._app, self._expected = app, f"Bearer {token}".encode()
        self._host_names = {name.lower() for name in host_names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        if refusal is None:
            await self._app(scope, receive, send)
            return
        status, detail = refusal
        challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        await JSONResponse({"detail": detail}, status, challenge)(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if _host_name(host) not in self._host_names:
            return 403, "The server does not go by this name. Start it with --name."
        own_origin = f"{scope['scheme']}://{host}"
        if headers.get("origin", own_origin) != own_origin:
            return 403, "Requests from other web pages are refused."
        given = headers.get("authorization", "").encode("latin-1")
        if scope["path"] not in _PUBLIC_PATHS and not hmac.compare_digest(given, self._expected):
            return 401, "The token is missing or wrong. Copy it from the server's token file."
        if "transfer-encoding" in headers:
            return 411, "Give a Content-Length."
        limit = MAX_UPLOAD_BYTES if scope["path"] == "/v1/files" else MAX_REQUEST_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return 413, f"The request is over the limit of {limit >> 30} GiB."
        return None


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
