"""Whether the command line reads the same pixels from a file as QuPath shows for it."""

from collections.abc import Mapping
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

from somapoint.digests import fingerprint
from somapoint.errors import InputError
from somapoint.images.listing import files_of_image, is_zarr
from somapoint.images.opening import open_image

_REARRANGING_OPTIONS = ("--dims", "--order", "--rotate")


def identify_image(name: str, builder: Mapping[str, Any], width_px: int, height_px: int) -> str:
    """Return the fingerprint that `somapoint detect` records for the file of a QuPath image.

    Args:
        name: The image's name in QuPath.
        builder: QuPath's `ServerBuilder`, as JSON.
        width_px: The width in QuPath.
        height_px: The height in QuPath.

    Raises:
        InputError: If the image is not the first scene of a file that somapoint reads.
    """

    def create_error(cause: str) -> InputError:
        return InputError(
            name,
            f"{cause}, so its coordinates would not match on the command line",
            "Give the other machine's address in Settings and use Train and Detect, "
            "which send the pixels",
        )

    arguments = builder.get("args", [])
    if builder.get("builderType") != "uri" or any(
        argument.startswith(_REARRANGING_OPTIONS) for argument in arguments
    ):
        raise create_error("is cropped, rotated or otherwise changed from its file")
    try:
        path = Path.from_uri(builder["uri"])
    except ValueError:
        raise create_error("is not in a local file") from None
    # QuPath may name a metadata file inside an OME-Zarr directory.
    path = next(filter(is_zarr, path.parents), path)
    try:
        first_size, *other_sizes = _read_scene_sizes(path)
    except InputError as error:
        raise create_error(f"is in a file that only QuPath can read ({error.cause})") from error
    size = (width_px, height_px)
    if size != first_size:
        raise create_error(
            f"has {width_px} x {height_px} px, but the first scene of {path.name} has "
            f"{first_size[0]} x {first_size[1]} px"
        )
    # Bio-Formats also numbers labels and overviews, so a later series can be the first scene.
    options = dict(pairwise(arguments))
    if (options.get("--series", "0") != "0" or "--name" in options) and size in other_sizes:
        raise create_error("is not the first image of its file")
    return fingerprint(files_of_image(path))


def _read_scene_sizes(path: Path) -> list[tuple[int, int]]:
    """Return the width and height of each scene."""
    sizes: list[tuple[int, int]] = []
    scene_count = 1
    while len(sizes) < scene_count:
        with closing(open_image(path, scene=len(sizes))) as image:
            scene_count = image.scene_count
            sizes.append((image.box.right, image.box.bottom))
    return sizes
