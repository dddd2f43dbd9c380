"""The `somapoint` command."""

import ctypes
import gc
import io
import sys
from collections import Counter
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand, TyperOption

import somapoint
from somapoint.cli import auditing, doors, learning, results, scoring
from somapoint.cli.terminal import complain
from somapoint.errors import InputError


class SingleValueCommand(TyperCommand):
    """Refuses a repeated single-valued option, of which the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            takes_value = isinstance(parameter, TyperOption) and not parameter.is_flag
            if count > 1 and takes_value and not parameter.multiple:
                is_list = parameter.metavar == "A,B"
                raise InputError(
                    parameter.opts[0],
                    f"takes one value, but was given {count} times",
                    "Give it once, with commas between the names" if is_list else "Give it once",
                )
        return super().parse_args(ctx, args)


def _refuse_repeated_options(group: typer.Typer) -> None:
    for command_info in group.registered_commands:
        command_info.cls = SingleValueCommand
    for group_info in group.registered_groups:
        _refuse_repeated_options(cast(typer.Typer, group_info.typer_instance))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"somapoint {somapoint.__version__}")
        raise typer.Exit


app = typer.Typer(
    help="One click per neuron in, an outline for every neuron on the slide out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    learning.demo,
    results.inspect,
    learning.labels,
    learning.train,
    learning.suggest,
    learning.distil,
    results.detect,
    results.report,
    scoring.evaluate,
    scoring.compare,
    doors.serve,
    doors.work,
):
    app.command()(command)
app.add_typer(auditing.audit, name="audit")
app.add_typer(doors.qupath, name="qupath")
app.add_typer(doors.project, name="project")
_refuse_repeated_options(app)


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    pass


def run() -> None:
    """The command as a process of its own."""
    if sys.platform == "win32":
        # QuPath's launcher passes on its DLL directory, whose C++ runtime may be too old for
        # ONNX Runtime. Importing this module must therefore load no third-party extension.
        ctypes.windll.kernel32.SetDllDirectoryW(None)
    # Importing makes many objects and no garbage. Searching them cost a fifth of a short run.
    gc.set_threshold(100_000)
    # Redirected on Windows, the output cannot spell every name.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        main()
    finally:
        # So does the last search, without which PyTorch's extensions print pages about leaks.
        if "torch" not in sys.modules:
            gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 2 for bad input and 1 for anything else."""
    try:
        app(arguments, prog_name="somapoint")
    except InputError as error:
        complain(error)
        sys.exit(2)
    except OSError as error:
        complain(error)
        sys.exit(1)
    except MemoryError:
        complain("there is not enough memory. Close other programs, or give a smaller --tile-size.")
        sys.exit(1)
