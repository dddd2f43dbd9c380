"""From what the user names to an Image."""

import math
import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from somapoint.errors import InputError
from somapoint.files import PathLike
from somapoint.images.image import (
    MAX_SIDE_PX,
    ArrayImage,
    Image,
    missing_plane,
    missing_scene,
    reading,
)
from somapoint.images.listing import READERS, data_folder, images_at, peer_files
from somapoint.images.slide import SlideImage

IMAGE_SUFFIXES = tuple(READERS)
_FORMAT_REMEDY = (
    "Give PNG, JPEG, TIFF, SVS, NDPI, QPTIFF, CZI, MRXS, DICOM, VSI or OME-Zarr; "
    "QuPath exports any slide as OME-TIFF"
)

ImageSource = PathLike | np.ndarray | Image


def find_images(sources: ImageSource | Sequence[ImageSource]) -> list[Path | np.ndarray | Image]:
    """One entry per image: folders are listed, and an image named twice comes once."""
    found: dict[object, Path | np.ndarray | Image] = {}
    for source in as_list(sources):
        if isinstance(source, np.ndarray | Image):
            found[len(found)] = source
            continue
        paths = images_at(Path(source))
        if not paths:
            raise InputError(source, "holds no images", _FORMAT_REMEDY)
        for path in paths:
            peers = peer_files(path)
            if path.suffix.lower() == ".dcm" and Path(source).is_dir():
                # Name the slide after its full resolution rather than its label.
                path = max(peers, key=lambda file: file.stat().st_size)
            found.setdefault(peers[0].resolve(), path)
    return list(found.values())


def as_list(sources: ImageSource | Sequence[ImageSource]) -> list[ImageSource]:
    if isinstance(sources, str | os.PathLike | np.ndarray | Image):
        return [sources]
    return list(sources)


def check_pixel_size(pixel_size_um: float | None) -> None:
    """Raise InputError unless `pixel_size_um` is None, or positive and finite."""
    if pixel_size_um is not None and not 0 < pixel_size_um < math.inf:
        raise InputError("--pixel-size", f"{pixel_size_um} is no size", "Give µm per pixel")


def open_image(
    source: ImageSource,
    pixel_size_um: float | None = None,
    plane: tuple[int, int] = (0, 0),
    scene: int = 0,
) -> Image:
    """Open the plane (z, t) of a scene, counting from 0. `pixel_size_um` overrides the file's.

    A slide that is already open keeps its own plane and scene unless others are named.
    """
    check_pixel_size(pixel_size_um)
    if isinstance(source, SlideImage) and (plane != (0, 0) or scene):
        size_um = pixel_size_um or source.pixel_size_um
        return open_image(source.path, size_um, plane, scene or source.scene)
    if isinstance(source, Image):
        image = source.on_plane(plane)
    elif isinstance(source, np.ndarray):
        image = ArrayImage(source)
    else:
        image = _open_file(Path(source), plane, scene)
    if not 0 < min(image.box.shape) <= max(image.box.shape) <= MAX_SIDE_PX:
        raise InputError(
            image.name,
            f"claims {image.box.right:,} x {image.box.bottom:,} px, but a side may have "
            f"1 to {MAX_SIDE_PX:,}",
            "Copy the file again, or export a part of it from QuPath",
        )
    if not 0 <= scene < image.scene_count:
        raise missing_scene(image.name, image.scene_count)
    if plane != (0, 0) and image.plane_count == 1:
        raise missing_plane(image.name, *plane)
    image.pixel_size_um = pixel_size_um or image.pixel_size_um
    return image


def image_stem(path: Path) -> str:
    """The file's name without its ending, `.ome.tif` or `.ome.zarr` counting as one."""
    return path.stem[:-4] if path.stem.lower().endswith(".ome") else path.stem


def _open_file(path: Path, plane: tuple[int, int], scene: int) -> Image:
    if path.suffix.lower() not in READERS:
        raise InputError(path, "is not in an image format that somapoint reads", _FORMAT_REMEDY)
    if str(path.resolve()).encode(errors="ignore").decode() != str(path.resolve()):
        raise InputError(ascii(str(path)), "its path is not valid Unicode", "Rename it")
    if not path.exists():
        raise InputError(path, "there is no such file or folder", "Check the path")
    if (folder := data_folder(path)) and not folder.is_dir():
        raise InputError(
            path,
            f"is only a preview: its pixels are in the folder {folder.name}, which is missing",
            "Copy that folder beside it",
        )
    module, name = READERS[path.suffix.lower()]
    try:
        reader = getattr(import_module(f"somapoint.images.{module}"), name)
    except ModuleNotFoundError as error:
        raise InputError(
            path,
            f"needs {error.name}, which is not installed on this computer",
            "Use QuPath's menu, or export the slide from QuPath as OME-TIFF",
        ) from error
    except (ImportError, OSError) as error:  # ctypes raises OSError for a shared library.
        raise InputError(
            path,
            f"needs a library that is installed but cannot be loaded ({error})",
            "Reinstall somapoint, and on Windows the Microsoft Visual C++ Redistributable; "
            "or export the slide from QuPath as OME-TIFF",
        ) from error
    with reading(str(path)):
        image: Image = (
            reader(path, plane, scene) if issubclass(reader, SlideImage) else reader(path)
        )
    return image
