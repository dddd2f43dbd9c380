import subprocess
from pathlib import Path

from somapoint.qupath.launch_scripts import create_command_script, create_startup_script

ROOT = Path(__file__).parents[2]


def test_every_groovy_file_parses(groovy_command, tmp_path):
    paths = [
        path
        for directory in ("qupath_scripts", "tests", "benchmarks")
        for path in (ROOT / directory).rglob("*.groovy")
    ]
    assert {"Menu.groovy", "review.groovy", "qupath_speed.groovy"} <= {path.name for path in paths}
    library = Path("it's $é")
    for name, script in {
        "command.groovy": create_command_script(library, "train"),
        "startup.groovy": create_startup_script(library, "C:\\user's.groovy"),
        "control.groovy": "def unclosed = [1, 2",
    }.items():
        (tmp_path / name).write_text(script)
        paths.append(tmp_path / name)
    parser = Path(__file__).parent / "scripts" / "parse.groovy"
    output = subprocess.check_output([*groovy_command, parser, *paths], errors="replace")
    invalid = [line for line in output.splitlines() if line.startswith("INVALID")]
    assert invalid == ["INVALID control.groovy"], output
