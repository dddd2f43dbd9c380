import os

import numpy as np
import pytest
import zarr

from somapoint import InputError, open_image
from somapoint.digests import change_stamps
from somapoint.images import opening
from somapoint.images.listing import files_of_image


@pytest.mark.parametrize(
    ("name", "pixel_file"),
    [("a.zarr", "a.zarr/0/0.0"), ("a.mrxs", "a/Data0000.dat"), ("a.vsi", "_a_/stack1/frame_t.ets")],
)
def test_files_left_by_finder_and_explorer_are_no_part_of_a_slide(tmp_path, name, pixel_file):
    path, pixel_path = tmp_path / name, tmp_path / pixel_file
    pixel_path.parent.mkdir(parents=True)
    pixel_path.touch()
    (pixel_path.with_name(".zarray") if path.is_dir() else path).touch()
    expected = files_of_image(path)
    for system_name in (".DS_Store", "Thumbs.db", "desktop.ini", f"._{pixel_path.name}"):
        for directory in (pixel_path.parent, pixel_path.parent.parent):
            (directory / system_name).touch()
    assert len(expected) == 2 and files_of_image(path) == expected


@pytest.mark.parametrize(("zarr_format", "separator"), [(2, "."), (2, "/"), (3, "."), (3, "/")])
def test_edit_of_any_zarr_chunk_changes_the_stamps(tmp_path, zarr_format, separator):
    path = tmp_path / "a.zarr"
    group = zarr.create_group(path, zarr_format=zarr_format)
    encoding = {"name": "v2" if zarr_format == 2 else "default", "separator": separator}
    pixels = np.ones((100, 2), np.uint8)
    array = group.create_array("0", data=pixels, chunks=(1, 1), chunk_key_encoding=encoding)
    # The fingerprints in stored results were computed from this list.
    all_files = sorted(file for file in path.rglob("*") if file.is_file())
    assert files_of_image(path) == all_files

    for file in all_files:
        os.utime(file, (0, 0))
    stamps = change_stamps(files_of_image(path))
    array[0, 1] = 2
    assert change_stamps(files_of_image(path)) != stamps


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ModuleNotFoundError(name="czifile"), "needs czifile, which is not installed"),
        (ImportError("DLL load failed"), r"cannot be loaded \(DLL load failed\).*Visual C\+\+"),
        (OSError("[WinError 1114]"), "cannot be loaded"),
    ],
)
def test_reader_that_cannot_be_imported_is_reported(tmp_path, monkeypatch, error, cause):
    def fail_import(name):
        raise error

    monkeypatch.setattr(opening, "import_module", fail_import)
    (tmp_path / "a.czi").touch()
    with pytest.raises(InputError, match=cause):
        open_image(tmp_path / "a.czi")
