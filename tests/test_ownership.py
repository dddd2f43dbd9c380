"""The ownership check that every writer uses, and the replacement of files."""

import os
import shutil
from pathlib import Path

import pytest

from somapoint import files, ownership
from somapoint.errors import InputError
from somapoint.ownership import is_replaceable, remove_output, select_output_stem, write_output
from somapoint.progress import Progress


class NoteRecorder(Progress):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


def test_unmodified_output_is_replaced_also_in_a_copied_directory(tmp_path):
    (tmp_path / "first").mkdir()
    write_output(tmp_path / "first/a.csv", b"1")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    write_output(copy / "a.csv", b"2")
    assert (copy / "a.csv").read_bytes() == b"2"
    assert remove_output(copy / "a.csv")
    assert not list(copy.iterdir())


def test_foreign_file_is_neither_replaced_nor_deleted(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(b"user")
    with pytest.raises(InputError, match="not written by somapoint"):
        write_output(path, b"new")
    assert not remove_output(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"user"


def test_one_modified_byte_is_detected_despite_equal_size_and_time(tmp_path):
    path = tmp_path / "large.geojson"
    write_output(path, bytes(8 << 20))
    status = path.stat()
    with path.open("rb+") as file:
        file.seek(2 << 20)
        file.write(b"x")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not is_replaceable(path, recognizer=lambda path: True)


def test_recognizer_decides_for_a_file_without_checksum(tmp_path):
    path = tmp_path / "a.somapoint"
    path.write_bytes(b"released")
    assert not is_replaceable(path, lambda path: False)
    write_output(path, b"new", lambda path: path.read_bytes() == b"released")
    assert path.read_bytes() == b"new"


def test_output_of_another_owner_is_not_replaced(tmp_path):
    write_output(tmp_path / "a.geojson", b"clicks", owner="annotations")
    with pytest.raises(InputError, match="output of another command"):
        write_output(tmp_path / "a.geojson", b"boxes", owner="suggest")


def test_stem_skips_foreign_files_and_reserved_stems(tmp_path):
    (tmp_path / "a.xml").write_bytes(b"user")
    (tmp_path / "a-3.png").mkdir()
    write_output(tmp_path / "a-4.png", b"earlier run")
    progress = NoteRecorder()
    stem = select_output_stem(tmp_path, "a", [".png", ".xml"], progress, reserved_stems=["A-2"])
    assert stem == "a-4"
    assert len(progress.notes) == 2
    assert "a.xml" in progress.notes[0] and "a-4.xml" in progress.notes[0]


def test_output_stays_replaceable_after_a_failed_replacement(tmp_path, monkeypatch):
    def fail_replacement(source, destination):
        raise PermissionError(13, "Access is denied")

    path = tmp_path / "a.csv"
    write_output(path, b"1")
    monkeypatch.setattr(ownership, "replace_file", fail_replacement)
    for content in (b"2", b"3"):
        with pytest.raises(InputError, match="Close it in Excel"):
            write_output(path, content)
    assert path.read_bytes() == b"1"
    assert is_replaceable(path)


def test_replacement_is_retried_while_a_scanner_holds_the_file(tmp_path, monkeypatch):
    errors, replace = [PermissionError(13, "Access is denied")] * 2, Path.replace

    def replace_unless_open(source, destination):
        if errors:
            raise errors.pop()
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    files.write_whole(tmp_path / "a", b"new")
    assert (tmp_path / "a").read_bytes() == b"new"
    assert not errors
