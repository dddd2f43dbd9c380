"""The released command line and HTTP API may be extended, but not changed."""

import copy
import json
import operator
import re
from pathlib import Path

import pytest
import typer

from somapoint.cli.app import app
from somapoint.server.serve import make_app

FORMAT_1 = Path(__file__).parent / "format-1"
RELEASED_COMMANDS = json.loads((FORMAT_1 / "command-line.json").read_text("utf-8"))
RELEASED_API = json.loads((FORMAT_1 / "openapi.json").read_text("utf-8"))
#: Prose, or derived from Python names, so no request or response depends on them.
IGNORED_KEYWORDS = {"description", "summary", "title", "operationId", "discriminator"}
#: For each JSON Schema limit, whether (current, released) accepts at least the same values.
LIMIT_CHECKS = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minItems", "minLength"), operator.le),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxItems", "maxLength"), operator.ge),
    "pattern": operator.eq,
    "enum": lambda current, released: set(current) >= set(released),
}


def describe_commands(command, name="somapoint"):
    """Return {command: {flag or argument position: properties}}, including subcommands."""
    parameters = {}
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for parameter in command.params:
        properties = {
            # "list[pathlib.Path]" becomes "Path".
            "type": re.findall(r"\w+", parameter.bare_type())[-1],
            "default": json.loads(json.dumps(parameter.default, default=str)),
            "required": parameter.required,
            "repeatable": parameter.multiple or parameter.nargs == -1,
            "minimum": parameter.min,
            "maximum": parameter.max,
        }
        keys = [*parameter.opts, *parameter.secondary_opts]
        if parameter in arguments:
            keys = [f"argument {arguments.index(parameter) + 1}"]
        parameters |= dict.fromkeys(keys, properties)
    commands = {name: parameters}
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        commands |= describe_commands(subcommand, f"{name} {subcommand_name}")
    return commands


def accepts_released_values(current, released):
    return (
        current["type"] == released["type"]
        and (released["required"] or current["default"] == released["default"])
        and current["required"] <= released["required"]
        and current["repeatable"] >= released["repeatable"]
        and all(
            current[limit] is None
            or (
                released[limit] is not None and LIMIT_CHECKS[limit](current[limit], released[limit])
            )
            for limit in ("minimum", "maximum")
        )
    )


def find_command_changes(current, released):
    changes = [name for name in released if name not in current]
    for name in released.keys() & current.keys():
        for key, properties in released[name].items():
            if key not in current[name] or not accepts_released_values(
                current[name][key], properties
            ):
                changes.append(f"{name} {key}")
        added = current[name].keys() - released[name].keys()
        changes += [f"{name} {key}" for key in added if current[name][key]["required"]]
    return changes


def inline_references(node, document):
    if isinstance(node, list):
        return [inline_references(item, document) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        return inline_references(document["components"]["schemas"][name], document)
    return {key: inline_references(value, document) for key, value in node.items()}


def find_node_changes(current, released, path):
    """Yield the path of each part of `released` that `current` lacks or restricts."""
    if isinstance(released, dict) and isinstance(current, dict):
        is_schema = path[-1] != "properties"
        for key in released.keys() | current.keys():
            if is_schema and key in IGNORED_KEYWORDS:
                continue
            if is_schema and key == "required":
                # A boolean for a parameter or body, and a list of properties for an object.
                old, new = (node.get(key) or () for node in (released, current))
                old, new = ({key} if names is True else set(names) for names in (old, new))
                if (old - new) if "responses" in path else (new - old):
                    yield (*path, key)
            elif is_schema and key in LIMIT_CHECKS:
                if key in current and not (
                    key in released and LIMIT_CHECKS[key](current[key], released[key])
                ):
                    yield (*path, key)
            elif key not in current:
                yield (*path, key)
            elif key in released:
                yield from find_node_changes(current[key], released[key], (*path, key))
            elif key == "parameters" and any(p.get("required") for p in current[key]):
                yield (*path, key)
    elif path[-1] in ("anyOf", "oneOf", "parameters"):
        for index, item in enumerate(released):
            candidates = [list(find_node_changes(new, item, (*path, index))) for new in current]
            yield from min(candidates, key=len)
        if path[-1] == "parameters":
            old_names = {parameter["name"] for parameter in released}
            added = [parameter for parameter in current if parameter["name"] not in old_names]
            yield from ((*path, p["name"]) for p in added if p.get("required"))
    elif current != released:
        yield path


def find_api_changes(current, released):
    paths = (inline_references(document["paths"], document) for document in (current, released))
    return list(find_node_changes(*paths, ("paths",)))


def test_command_line_accepts_everything_released():
    current = describe_commands(typer.main.get_command(app))
    assert find_command_changes(current, RELEASED_COMMANDS) == []


def test_http_api_accepts_everything_released():
    assert find_api_changes(make_app("token", ()).openapi(), RELEASED_API) == []


@pytest.mark.parametrize(
    ("edit", "is_compatible"),
    [
        (lambda train: train.pop("--seed"), False),
        (lambda train: train["--effort"].update(default="quick"), False),
        (lambda train: train["--masks"].update(required=True), False),
        (lambda train: train["--scene"].update(minimum=1), False),
        (lambda train: train["argument 1"].update(repeatable=False), False),
        (lambda train: train.update({"--marker": train["--out"]}), False),
        (lambda train: train.update({"--marker": train["--classes"]}), True),
        (lambda train: train["--classes"].update(repeatable=True), True),
    ],
)
def test_command_comparison_passes_only_additions(edit, is_compatible):
    edited = copy.deepcopy(RELEASED_COMMANDS)
    edit(edited["somapoint train"])
    assert (find_command_changes(edited, RELEASED_COMMANDS) == []) == is_compatible


@pytest.mark.parametrize(
    ("edit", "is_compatible"),
    [
        (lambda paths, schemas: paths.pop("/v1/survey"), False),
        (lambda paths, schemas: paths["/v1/jobs/{job_id}"]["get"]["parameters"].pop(), False),
        (lambda paths, schemas: schemas["JobStatus"]["properties"].pop("bad_input"), False),
        (lambda paths, schemas: schemas["JobStatus"]["required"].pop(), False),
        (lambda paths, schemas: schemas["TrainJob"]["required"].append("seed"), False),
        (lambda paths, schemas: schemas["TrainJob"]["properties"]["seed"].update(default=1), False),
        (lambda paths, schemas: schemas["TrainJob"]["properties"]["seed"].update(minimum=0), False),
        (lambda paths, schemas: schemas["Edit"]["properties"]["action"]["enum"].pop(), False),
        (lambda paths, schemas: schemas["Edit"]["properties"]["action"]["enum"].append("x"), True),
        (lambda paths, schemas: schemas["TrainJob"]["properties"].update(marker={}), True),
        (lambda paths, schemas: paths.update({"/v1/markers": {}}), True),
    ],
)
def test_api_comparison_passes_only_additions(edit, is_compatible):
    edited = copy.deepcopy(RELEASED_API)
    edit(edited["paths"], edited["components"]["schemas"])
    assert (find_api_changes(edited, RELEASED_API) == []) == is_compatible
