import os
import sys
from pathlib import Path

import pytest

from somapoint import InputError
from somapoint.qupath.jvm import find_installations, scripts_folder


def installations():
    try:
        return find_installations()
    except InputError:
        return {}


@pytest.fixture(params=list(installations()) or [None], ids=lambda folder: folder and folder.name)
def qupath(request, tmp_path, monkeypatch):
    """Each QuPath that paquo would find, with preferences and a home of its own."""
    if request.param is None:
        pytest.skip("no QuPath found; set PAQUO_QUPATH_DIR to an installation")
    if sys.platform != "linux":
        pytest.skip("only on Linux can Java's preferences be kept apart from the user's own")
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"-Duser.home={home} -Djava.util.prefs.userRoot={home}")
    monkeypatch.setenv("SOMAPOINT_HOME", str(home / "somapoint's é folder"))
    return request.param


@pytest.fixture(scope="session", params=[4, 5], ids=lambda major: f"groovy{major}")
def groovy_command(request):
    """The command that runs a script under the Groovy of QuPath 0.5 and 0.6, or that of 0.7."""
    directory = os.environ.get("SOMAPOINT_GROOVY_JARS")
    if not directory:
        pytest.skip("needs Java, and SOMAPOINT_GROOVY_JARS: a directory with Groovy 4, 5 and Gson")
    patterns = (f"groovy-{request.param}.*.jar", "gson-*.jar")
    jars = [max(Path(directory).glob(pattern), default=None) for pattern in patterns]
    assert all(jars), f"{directory} must contain {' and '.join(patterns)}"
    class_path = os.pathsep.join(map(str, [*jars, scripts_folder()]))
    # The optimising compiler costs more than it saves in a short run.
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", class_path]
    return [*java, "groovy.ui.GroovyMain", "-c", "UTF-8"]
