"""Which plane of a stack to search when the user names none."""

from contextlib import closing

from somapoint.images.image import Box, Image
from somapoint.images.opening import ImageSource, open_image
from somapoint.images.overview import overview_windows


def first_filled_plane(source: ImageSource, scene: int = 0, t: int = 0) -> tuple[int, int]:
    """The (z, t) of the first z that is not blank; z 0 if all of them are."""
    if isinstance(source, Image):
        return 0, t
    z, z_count = 0, 1
    while z < z_count:
        with closing(open_image(source, plane=(z, t), scene=scene)) as image:
            z_count = image.z_count
            if z_count == 1 or not _is_blank(image):
                return z, t
        z += 1
    return 0, t


def _is_blank(image: Image) -> bool:
    """Whether each channel has a single value throughout."""
    level = len(image.levels) - 1
    whole = image.levels[level].box
    corner = image.read(Box(0, 0, 1, 1), level)
    return all((image.read(box, level) == corner).all() for box in overview_windows(whole))
