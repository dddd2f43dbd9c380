"""What the menu asks of the Python on its own machine: see `callPython` in Installation.groovy.

These functions take paths, which the server never does, since it may run elsewhere.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from somapoint.errors import InputError
from somapoint.files import make_folder
from somapoint.ownership import write_output
from somapoint.qupath.image_file import identify_image

Fields = dict[str, Any]


def handle_call(request_json: bytes) -> str:
    """Return one line of ASCII JSON, with either `result` or `error`."""
    request = json.loads(request_json)
    try:
        return json.dumps({"result": _FUNCTIONS[request["function"]](request["arguments"])})
    except (InputError, OSError) as error:
        return json.dumps({"error": str(error)})


def _identify_image(arguments: Fields) -> Fields:
    size_px = arguments["width_px"], arguments["height_px"]
    builder = arguments.get("builder", {})  # An image that exists only in memory has none.
    return {"fingerprint": identify_image(arguments["name"], builder, *size_px)}


def _write_export(arguments: Fields) -> Fields:
    path = Path(arguments["path"])
    make_folder(path.parent)
    # Images of one project may share a name, and so an export path.
    write_output(path, arguments["text"].encode(), owner=f"export {arguments['fingerprint']}")
    return {}


_FUNCTIONS: dict[str, Callable[[Fields], Fields]] = {
    "identify-image": _identify_image,
    "write-export": _write_export,
}
