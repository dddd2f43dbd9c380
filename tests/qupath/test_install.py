"""The installer and the choice of a QuPath, with directories that only have QuPath's layout."""

import json
import platform
import zipfile
from pathlib import Path
from types import SimpleNamespace

import paquo
import pytest

from somapoint import InputError
from somapoint.qupath import install, jvm
from somapoint.qupath.preferences import find_launcher

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1" / "qupath" / "installation"
#: CPU_TYPE_X86_64 and CPU_TYPE_ARM64 of <mach/machine.h>.
CPU_TYPES = {"x64": 0x01000007, "arm64": 0x0100000C}


@pytest.fixture
def create_mac_app(tmp_path, monkeypatch):
    """Imitate Apple silicon, and return a function that adds a QuPath to its Applications."""
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    settings = SimpleNamespace(
        qupath_dir="",
        qupath_search_dirs=[tmp_path / "Applications"],
        qupath_search_dir_regex=paquo.settings.qupath_search_dir_regex,
        jvm_path_override="",
    )
    monkeypatch.setattr(paquo, "settings", settings)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setenv("SOMAPOINT_HOME", str(tmp_path / "home"))

    def create(version, build):
        app = tmp_path / "Applications" / f"QuPath-{version}-{build}.app"
        header = (0xFEEDFACF).to_bytes(4, "little") + CPU_TYPES[build].to_bytes(4, "little")
        for name, content in {
            f"app/qupath-core-{version}.jar": b"",
            "runtime/Contents/Home/lib/libjli.dylib": header,
            f"MacOS/{app.stem}": b"",
        }.items():
            (app / "Contents" / name).parent.mkdir(parents=True)
            (app / "Contents" / name).write_bytes(content)
        return app

    return create


@pytest.fixture
def preferences(tmp_path, monkeypatch):
    """QuPath's preferences as a dictionary. test_real_qupath.py uses the real ones."""
    values = {"startup_script": None, "user_directory": None}
    values["default_user_directory"] = str(tmp_path / "v0.7")

    def exchange_preferences(installation, **updates):
        values.update(updates)
        return values.copy()

    monkeypatch.setattr(install, "exchange_preferences", exchange_preferences)
    return values


@pytest.fixture(params=["this release", "format 1"])
def user_directory(request, create_mac_app, preferences):
    """A QuPath user directory that has the menu."""
    create_mac_app("0.7.0", "arm64")
    directory = Path(preferences["default_user_directory"])
    if request.param == "this release":
        install.install()
        return directory
    with zipfile.ZipFile(FORMAT_1 / "user-directory.zip") as archive:
        archive.extractall(directory)
    preferences["user_directory"] = str(directory)
    preferences["startup_script"] = str(directory / "somapoint" / "startup-v0.7.groovy")
    return directory


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def append_line(path):
    path.write_bytes(path.read_bytes() + b"println 'mine'\n")


def test_project_commands_prefer_the_build_that_python_can_load(create_mac_app):
    create_mac_app("0.6.0", "x64")
    create_mac_app("0.7.0", "x64")
    native = create_mac_app("0.7.0", "arm64")
    assert jvm.select_installation(None, "0.7.0") == (native, "0.7")
    assert jvm.select_installation(None, "0.6.0") == (native, "0.7")
    older = create_mac_app("0.6.0", "arm64")
    assert jvm.select_installation(None, "0.6.0") == (older, "0.6")


def test_intel_build_alone_gets_the_menu_and_a_message_for_projects(
    create_mac_app, preferences, run, tmp_path
):
    app = create_mac_app("0.7.0", "x64")
    assert find_launcher(app) == app / "Contents" / "MacOS" / "QuPath-0.7.0-x64"
    assert run("qupath", "install")[0] == 0
    config = json.loads((tmp_path / "v0.7" / "somapoint" / "install.json").read_bytes())
    assert (config["version"], config["python_prefix"]) == (1, ["/usr/bin/arch", "-arm64"])
    (tmp_path / "project.qpproj").write_text('{"version": "0.7.0"}')
    status, _, errors = run("project", "detect", tmp_path)
    assert status == 2 and "Install QuPath's arm64 build too" in errors


def test_windows_uses_the_console_launcher(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    for name in ("QuPath-0.7.0.exe", "QuPath-0.7.0 (console).exe"):
        (tmp_path / name).touch()
    assert find_launcher(tmp_path).name == "QuPath-0.7.0 (console).exe"


def test_newer_qupath_is_accepted_with_a_note(create_mac_app, preferences, run):
    for version in ("0.4.4", "0.7.0", "0.8.0-SNAPSHOT", "0.10.0"):
        create_mac_app(version, "arm64")
    assert list(jvm.find_installations().values()) == ["0.10", "0.8", "0.7"]
    status, printed, errors = run("qupath", "install")
    assert status == 0 and "QuPath 0.8: installed" in printed
    assert "QuPath 0.8 is untested" in errors and "QuPath 0.7 is untested" not in errors


def test_install_again_updates_every_unmodified_file(user_directory, run):
    status, _, errors = run("qupath", "install")
    assert (status, errors) == (0, "")
    for source in (jvm.scripts_folder() / "somapoint").rglob("*.groovy"):
        copy = user_directory / "somapoint" / source.relative_to(jvm.scripts_folder())
        assert copy.read_bytes() == source.read_bytes()
    script = (user_directory / "scripts" / "Somapoint" / "Train.groovy").read_text()
    assert user_directory.parent.name in script


def test_uninstall_removes_every_unmodified_file(user_directory, preferences):
    assert install.uninstall() == ["0.7"]
    assert not user_directory.exists()
    assert (preferences["startup_script"], preferences["user_directory"]) == (None, None)


def test_modified_and_foreign_scripts_survive_install_and_uninstall(user_directory, run):
    modified = ["scripts/Somapoint/Train.groovy", "somapoint/startup-v0.7.groovy"]
    for name in modified:
        append_line(user_directory / name)
    foreign = user_directory / "somapoint" / "somapoint" / "work" / "Mine.groovy"
    foreign.write_text("class Mine {}")
    paths = [foreign, *(user_directory / name for name in modified)]
    expected = {path: path.read_bytes() for path in paths}
    for command in ("install", "uninstall"):
        status, _, errors = run("qupath", command)
        assert status == 0 and "Train.groovy" in errors and "startup-v0.7.groovy" in errors
        assert {path: path.read_bytes() for path in paths} == expected
    assert set(user_directory.rglob("*.groovy")) == set(paths)


def test_modified_library_source_stops_the_install_before_any_change(user_directory):
    append_line(user_directory / "somapoint" / "somapoint" / "work" / "Workspace.groovy")
    before = read_files(user_directory)
    with pytest.raises(InputError, match=r"Workspace\.groovy: was not written"):
        install.install()
    assert read_files(user_directory) == before
