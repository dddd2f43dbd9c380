"""What the formats say alike: pixel sizes, channel names, and which pictures are no scenes."""

import math
import re
from collections.abc import Sequence
from xml.etree import ElementTree

_MICRONS_PER_UNIT = {
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("µm", "μm", "um", "\\u00b5m", "micron", "microns", "micrometer"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
    "inch": 25_400.0,
}
# No neuron shows at a coarser size: it is a print resolution, such as 72, 96 or 300 dpi.
_COARSEST_PIXEL_UM = 20
# The sides of a pixel then differ by up to 6%.
_MAX_AREA_ERROR = 0.001
# Converters put the source file's name in front: "a.vsi - label".
_SIDE_PICTURE = re.compile(
    r"(.* - )?(label|macro|map|overview|preview|thumbnail)( mask)?( image)?", re.IGNORECASE
)


def pixel_size_um(size: float | str | None, unit: object) -> float | None:
    """None unless the file gives a size that a microscope could have."""
    size_um = float(size or 0) * _MICRONS_PER_UNIT.get(str(unit).lower(), 0)
    return round(size_um, 12) if 0 < size_um < _COARSEST_PIXEL_UM else None


def average_pixel_size_um(width_um: float, height_um: float) -> float:
    """Return the mean of the sides, as QuPath does, if its square is close to the pixel's area.

    Otherwise return the geometric mean, whose square is that area.
    """
    mean_um, area_um2 = (width_um + height_um) / 2, width_um * height_um
    keeps_area = math.isclose(mean_um**2, area_um2, rel_tol=_MAX_AREA_ERROR)
    return round(mean_um if keeps_area else math.sqrt(area_um2), 12)


def channel_names(names: Sequence[str | None], channels: int) -> tuple[str, ...]:
    """Empty unless the names are one to a channel. Those left out are numbered, as in QuPath."""
    if len(names) != channels or not any(names):
        return ()
    return tuple(name or f"Channel {number}" for number, name in enumerate(names, 1))


def scene_indices(names: Sequence[str]) -> list[int]:
    """Which of a file's pictures show the specimen. A file always has one that does."""
    real = [index for index, name in enumerate(names) if not _SIDE_PICTURE.fullmatch(name.strip())]
    return real or list(range(len(names)))


def ome_images(xml: str | bytes) -> list[ElementTree.Element]:
    return ElementTree.fromstring(xml).findall("{*}Image")


def ome_channel_names(image: ElementTree.Element) -> list[str | None]:
    return [channel.get("Name") for channel in image.iterfind("{*}Pixels/{*}Channel")]
