"""The commands that serve QuPath: the server, the menu's installer, and closed projects."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from somapoint.cli import options
from somapoint.cli.terminal import progress_bars

qupath = Typer(help="Add the Somapoint menu to QuPath, or remove it.", no_args_is_help=True)
project = Typer(help="Work on a QuPath project that is not open.", no_args_is_help=True)

QuPathFolder = Annotated[
    Path | None, Option("--qupath", help="QuPath's folder, if it is not in a usual place.")
]
ProjectFile = Annotated[Path, Argument(help="The project.qpproj file.")]


def serve(
    port: Annotated[int, Option(help="0 takes any free port.")] = 8765,
    host: Annotated[
        str, Option(help="The address to listen on. Off loopback, TLS is required.")
    ] = "127.0.0.1",
    name: Annotated[list[str] | None, Option(help="A further host name that clients use.")] = None,
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its PEM key, if in a separate file.")] = None,
    token_file: Annotated[Path | None, Option(help="Made if it does not exist.")] = None,
    parent_pid: Annotated[int | None, Option(help="Stop when this process has gone.")] = None,
) -> None:
    """Run the server that QuPath's menu talks to. The menu starts its own when it needs one."""
    from somapoint.server import serve as server
    from somapoint.user_folder import user_folder

    token_path = token_file or user_folder() / "token"

    def announce(url: str) -> None:
        echo(f"Serving at {url}")
        echo(f"The token is in {token_path}. The routes are described at {url}/docs", err=True)

    tls = (tls_cert, tls_key or tls_cert) if tls_cert else None
    server.serve(token_path, announce, host, port, name or (), tls, parent_pid)


def work(
    scheduler: Annotated[str, Argument(help="The Dask scheduler's address.")],
) -> None:
    """Start Dask workers on this machine: one for each GPU, or one that uses all the cores."""
    from somapoint.detection.cluster import start_workers

    start_workers(scheduler)


@qupath.command()
def install(qupath_folder: QuPathFolder = None) -> None:
    """Add Extensions > Somapoint to each QuPath that is found."""
    from somapoint.qupath import install as installer

    with progress_bars() as progress:
        command_directories = installer.install(qupath_folder, progress)
    for version, commands in command_directories.items():
        echo(f"QuPath {version}: installed. The scripts are in {commands}")
    echo("Restart QuPath, and look under Extensions > Somapoint.")


@qupath.command()
def uninstall(qupath_folder: QuPathFolder = None) -> None:
    """Remove the menu. Projects and their models stay."""
    from somapoint.qupath import install as installer

    with progress_bars() as progress:
        versions = installer.uninstall(qupath_folder, progress)
    echo(
        f"Removed from QuPath {', '.join(versions)}." if versions else "The menu was not installed."
    )


@qupath.command("call", hidden=True)
def handle_menu_call() -> None:
    """Answer one JSON request of the menu, read from standard input."""
    from somapoint.qupath.local_calls import handle_call

    echo(handle_call(sys.stdin.buffer.read()))


@project.command("train")
def train_project(
    project: ProjectFile,
    out: options.ModelOut,
    classes: options.Classes = None,
    channels: options.Channels = None,
    method: options.Method = None,
    effort: options.Effort = "standard",
    synthesis: options.Synthesis = "refined",
    members: options.Members = None,
    from_scratch: options.FromScratch = None,
    seed: options.Seed = 0,
    qupath_folder: QuPathFolder = None,
) -> None:
    """Train from a project's clicks and reviewed regions. The project is only read."""
    from somapoint.methods.model import check_model_path
    from somapoint.qupath import closed_project

    check_model_path(out)
    lists = {
        "classes": classes,
        "channels": channels,
        "members": members,
        "from_scratch": from_scratch,
    }
    choices = {
        "method": method or "fast",
        "effort": effort,
        "synthesis": synthesis,
        "seed": seed,
    } | {name: options.listed(names) for name, names in lists.items()}
    echo(closed_project.train_project(project, out, choices, qupath_folder, progress_bars))
    echo(f"Wrote {out}")


@project.command("detect")
def detect_project(
    project: ProjectFile,
    model: Annotated[
        Path | None, Option(help="Default: the one that the project has in use.")
    ] = None,
    keep_artefacts: options.KeepArtefacts = False,
    qupath_folder: QuPathFolder = None,
) -> None:
    """Detect in every image of a closed project, keeping corrections, and save it."""
    from somapoint.methods.model import load_model
    from somapoint.qupath import closed_project

    if model:
        load_model(model)
    echo(
        closed_project.detect_project(project, model, qupath_folder, progress_bars, keep_artefacts)
    )
