"""A large image with known cells: dsb2018's 256 px test images, repeated in name order."""

from pathlib import Path

import numpy as np
import shapely
import tifffile
from PIL import Image

import somapoint
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.labels.mask_file import points_in_cells, read_mask

FIELD_PX = 256


def write_mosaic(test: Path, side_px: int, out: Path) -> tuple[Path, Path, Path]:
    """Gives the image, its clicks and its mask."""
    fields = []
    for path in sorted((test / "images").iterdir()):
        pixels = np.asarray(Image.open(path), float)
        if pixels.shape == (FIELD_PX, FIELD_PX):
            low, high = np.percentile(pixels, (1, 99.8))
            scaled = np.uint8(np.clip((pixels - low) / (high - low), 0, 1) * 255)
            fields.append((scaled, read_mask(test / "masks" / path.name)))
    image, mask = np.zeros((side_px, side_px), np.uint8), np.zeros((side_px, side_px), np.uint32)
    cells = 0
    for index, (row, column) in enumerate(np.ndindex(side_px // FIELD_PX, side_px // FIELD_PX)):
        pixels, labels = fields[index % len(fields)]
        top, left = row * FIELD_PX, column * FIELD_PX
        window = np.s_[top : top + FIELD_PX, left : left + FIELD_PX]
        image[window], mask[window] = pixels, np.where(labels > 0, labels + cells, 0)
        cells += labels.max()
    paths = out / "mosaic.tif", out / "mosaic-points.geojson", out / "mosaic-mask.tif"
    tifffile.imwrite(paths[0], image, tile=(512, 512))
    whole = somapoint.Area(shapely.box(0, 0, side_px, side_px), "Region*")
    write_geojson(paths[1], somapoint.Annotations.of(points_in_cells(mask), (whole,)))
    tifffile.imwrite(paths[2], mask, compression="zlib")
    return paths
