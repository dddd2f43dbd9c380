"""Which files and folders are images, and which files make up one."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from somapoint.errors import InputError
from somapoint.files import files_in
from somapoint.images.image import reading

#: The module and class that read each ending. They are imported on use: most are slow to load.
READERS = {
    **dict.fromkeys((".png", ".jpg", ".jpeg"), ("bitmap", "BitmapImage")),
    **dict.fromkeys(
        (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".ndpi", ".qptiff"), ("tiff", "TiffImage")
    ),
    **dict.fromkeys((".mrxs", ".dcm"), ("open_slide", "OpenSlideImage")),
    ".czi": ("czi", "CziImage"),
    ".vsi": ("vsi", "VsiImage"),
    ".zarr": ("ome_zarr", "ZarrImage"),
}
#: Of the label images that detection writes, which in a folder are no images to search.
LABELS_ENDING = ".labels.ome.tif"
#: What Finder and Explorer leave in a directory, in lower case. macOS also leaves `._*` files.
_SYSTEM_FILE_NAMES = (".ds_store", "thumbs.db", "desktop.ini")


def is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr" and path.is_dir()


def images_at(path: Path) -> list[Path]:
    """`path` if it is an image, else the image files and Zarr folders in it."""
    if path.is_file() or is_zarr(path):
        return [path]
    files = [f for f in files_in(path, tuple(READERS)) if not f.name.endswith(LABELS_ENDING)]
    return sorted(files + [f for f in path.iterdir() if is_zarr(f) and not f.name.startswith(".")])


def data_folder(path: Path) -> Path | None:
    """Where the pixels are, for the formats whose named file holds only a preview."""
    real = path.resolve()
    name = {".mrxs": real.stem, ".vsi": f"_{real.stem}_"}.get(path.suffix.lower())
    return None if name is None else real.parent / name


def files_of_image(path: Path) -> list[Path]:
    """The files that hold an image's pixels, sorted."""
    if is_zarr(path):
        return sorted(_files_under(path))
    if folder := data_folder(path):
        return sorted([path, *_files_under(folder)])
    return peer_files(path)


def peer_files(path: Path) -> list[Path]:
    """The files, sorted, any one of which opens the same image as `path`."""
    # A damaged file stands alone, and is reported when it is opened.
    with suppress(InputError), reading(str(path)):
        if path.suffix.lower() == ".dcm" and (series := _dicom_series(path)):
            beside = {path, *files_in(path.parent, (".dcm",))}
            return sorted(file for file in beside if _dicom_series(file) == series)
        if path.stem.lower().endswith(".ome") and path.is_file():
            from somapoint.images.tiff import files_of_ome_tiff

            return files_of_ome_tiff(path)
    return [path]


def _files_under(folder: Path) -> Iterator[Path]:
    return (f for f in folder.rglob("*") if not _is_system_file(f.name) and f.is_file())


def _is_system_file(name: str) -> bool:
    return name.startswith("._") or name.lower() in _SYSTEM_FILE_NAMES


def _dicom_series(path: Path) -> str | None:
    return _read_dicom_series(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=4096)
def _read_dicom_series(path: Path, _modified_ns: int) -> str | None:
    import pydicom

    with suppress(InputError), reading(str(path), pydicom.errors.InvalidDicomError):
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
        return header.get("SeriesInstanceUID")
    return None
