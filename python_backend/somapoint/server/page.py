"""The OpenAPI description as a page. Unlike FastAPI's own, it loads nothing from the internet."""

import json
from html import escape
from typing import Any

_STYLE = (
    "body{font:16px system-ui;max-width:55em;margin:2em auto}pre{background:#f4f4f4;padding:1em}"
)


def describe(openapi: dict[str, Any]) -> str:
    routes = [
        _section(f"{method.upper()} {path}", operation)
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    ]
    schemas = [_section(name, schema) for name, schema in openapi["components"]["schemas"].items()]
    return (
        f"<!doctype html><meta charset=utf-8><title>somapoint</title><style>{_STYLE}</style>"
        "<h1>somapoint's server</h1><p>Send <code>Authorization: Bearer TOKEN</code>. "
        "Machine-readable: <a href=openapi.json>openapi.json</a>.</p>"
        f"<h2>Routes</h2>{''.join(routes)}<h2>Schemas</h2>{''.join(schemas)}"
    )


def _section(title: str, details: dict[str, Any]) -> str:
    return (
        f"<details><summary><code>{escape(title)}</code> {escape(details.get('description', ''))}"
        f"</summary><pre>{escape(json.dumps(details, indent=2))}</pre></details>"
    )
