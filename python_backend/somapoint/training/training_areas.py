"""The areas that a model was trained on, and the recognition of their images.

An area is stored as WKT under the key `<name digest>:<x>:<y>:<thumbnail>`. The thumbnail, of the
window centred on x and y, separates images that share a name and a size, such as `train/1.png` and
`test/1.png`. It is compared by correlation, so another decoder or bit depth does not matter.
Format 1 keys have only the name digest.
"""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import shapely

from somapoint.digests import digest_of
from somapoint.images.image import Box, Image

_WINDOW_RADIUS_PX = 64
_THUMBNAIL_SIZE_PX = (8, 8)
_MIN_CORRELATION = 0.9
_ARRAY_NAME = "array"


def create_area_key(image: Image, center_xy: np.ndarray) -> str:
    """Return the key for an area of `image`. `center_xy` should be a cell's position."""
    x, y = map(int, center_xy)
    return f"{_hash_name(image)}:{x}:{y}:{_read_thumbnail(image, x, y).tobytes().hex()}"


def find_training_area(areas_wkt: Mapping[str, str], image: Image) -> shapely.Geometry:
    """Return the union of the areas whose keys match `image`."""
    name_digest = _hash_name(image)
    areas = [
        shapely.from_wkt(wkt)
        for key, wkt in areas_wkt.items()
        if key.startswith(name_digest) and _matches_pixels(key, image)
    ]
    return shapely.union_all(areas) if areas else shapely.Polygon()


def _hash_name(image: Image) -> str:
    """Return a digest, so that a shared model does not disclose the images' names."""
    return digest_of(Path(image.name).name, image.box.shape)


def _matches_pixels(key: str, image: Image) -> bool:
    if ":" not in key:
        return image.name != _ARRAY_NAME
    _, x, y, thumbnail_hex = key.split(":")
    stored = np.frombuffer(bytes.fromhex(thumbnail_hex), np.uint8)
    actual = _read_thumbnail(image, int(x), int(y))
    if not (stored.any() and actual.any()):
        return np.array_equal(stored, actual)
    return bool(np.corrcoef(stored, actual)[0, 1] >= _MIN_CORRELATION)


def _read_thumbnail(image: Image, x: int, y: int) -> np.ndarray:
    """Return 64 block means, stretched to the range of a byte; all 0 for a uniform window."""
    window = Box(x, y, x, y).grown(_WINDOW_RADIUS_PX).clipped(image.box)
    plane = np.nan_to_num(image.read(window).mean(axis=2), posinf=0, neginf=0)
    means = cv2.resize(plane, _THUMBNAIL_SIZE_PX, interpolation=cv2.INTER_AREA).ravel()
    return np.rint(255 * (means - means.min()) / (np.ptp(means) or 1)).astype(np.uint8)
