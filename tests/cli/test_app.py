"""What holds for every command: repeated options, the version, and the start of the process."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer.main
from typer.core import TyperGroup, TyperOption

import somapoint
from somapoint.cli.app import app

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
WINDOWS_START = """
import ctypes, importlib.machinery, pkgutil, runpy, sys, types
import somapoint.cli.app

def print_loaded_extensions(directory):
    suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    print("SetDllDirectoryW", directory, [
        name for name, module in sys.modules.items()
        if str(vars(module).get("__file__")).endswith(suffixes)
        and name not in sys.stdlib_module_names
    ])

kernel32 = types.SimpleNamespace(SetDllDirectoryW=print_loaded_extensions)
ctypes.windll = types.SimpleNamespace(kernel32=kernel32)
somapoint.cli.app.sys = types.SimpleNamespace(**vars(sys) | {"platform": "win32"})
entry_point = sys.argv.pop(1)
if entry_point == "-m":
    runpy.run_module("somapoint", run_name="__main__")
else:
    pkgutil.resolve_name(entry_point)()
"""


def list_single_valued_options(command, names=()):
    if isinstance(command, TyperGroup):
        for name, subcommand in command.commands.items():
            yield from list_single_valued_options(subcommand, (*names, name))
    for parameter in command.params:
        if isinstance(parameter, TyperOption) and not (parameter.is_flag or parameter.multiple):
            yield names, parameter.opts[0]


def test_every_repeated_single_valued_option_is_refused():
    command = typer.main.get_command(app)
    options = list(list_single_valued_options(command))
    assert {(("detect",), "--positive"), (("audit", "frames"), "--seed")} < set(options)
    for names, option in options:
        # --help keeps a command from running if the check lets it through.
        with pytest.raises(
            somapoint.InputError, match=f"{option}: takes one value, but .* 2 times"
        ):
            command([*names, option, "1", f"{option}=2", "--help"])


def test_repeated_positive_exits_with_2_before_any_output(run, study):
    positives = ("--positive", "DAB", "--positive", "Hematoxylin", "--positive-above", 1)
    status, _, errors = run("detect", "model.somapoint", "images", "--out", "found", *positives)
    assert status == 2 and "--positive: takes one value" in errors
    assert not Path("found").exists()


def test_version(run):
    assert somapoint.__version__ == PROJECT["version"]
    assert run("--version") == (0, f"somapoint {PROJECT['version']}\n", "")


@pytest.mark.parametrize("entry_point", ["-m", PROJECT["scripts"]["somapoint"]])
def test_dll_directory_is_reset_before_any_extension_is_loaded(entry_point):
    command = [sys.executable, "-c", WINDOWS_START, entry_point, "--version"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[0] == "SetDllDirectoryW None []"
