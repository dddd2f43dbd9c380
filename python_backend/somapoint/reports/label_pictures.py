"""Synthesised labels as files: instance masks, three-class masks, overlays and boxes."""

from collections.abc import Sequence
from pathlib import Path

import imagecodecs
import numpy as np

from somapoint.annotations.model import Annotations
from somapoint.cells.raster import paint_cells
from somapoint.images.display import displayed
from somapoint.images.image import Box
from somapoint.images.opening import image_stem
from somapoint.images.resampling import Resampled
from somapoint.labels.three_class import contact_width_px, three_class_mask
from somapoint.ownership import select_output_stem, write_output
from somapoint.progress import Progress
from somapoint.reports.overlay import draw_overlay, encode_png
from somapoint.reports.voc import voc_xml
from somapoint.training.samples import Cutout

_OWNER = "labels"


def write_label_pictures(
    cutouts: Sequence[Cutout], out: Path, with_boxes: bool, progress: Progress
) -> list[Path]:
    """Full-resolution files for each region that has clicks. Gives the overlays."""
    stems: list[str] = []
    for cutout in progress.track("Writing labels", [c for c in cutouts if len(c.sample.clicks_xy)]):
        image = cutout.marked.image
        box = Box.around(cutout.region.geometry.bounds).clipped(image.box)
        name = image_stem(Path(image.name)) + (
            "" if box == image.box else f"_x{box.left}_y{box.top}"
        )
        cells = cutout.outlines()
        labels = paint_cells(cells.shifted((-box.left, -box.top)), box.shape)
        border_px = contact_width_px(cutout.sample.radius_px * cutout.downsample)
        stored = labels.astype(np.uint16 if len(cells) < 1 << 16 else np.uint32)
        marks = Annotations.of(cutout.marked.clicks_xy, (cutout.region,))
        contents = {
            ".instances.tif": bytes(imagecodecs.tiff_encode(stored, compression="deflate")),
            ".classes.png": encode_png(three_class_mask(labels, border_px)),
            ".overlay.png": encode_png(draw_overlay(Resampled(image, 1), box, cells, marks)),
        }
        # Boxes are measured from the region's corner, so a part needs its own picture.
        if with_boxes and box != image.box:
            contents[".image.png"] = encode_png(displayed(Resampled(image, 1), box))
        suffixes = [*contents, ".xml"] if with_boxes else list(contents)
        stem = select_output_stem(out, name, suffixes, progress, reserved_stems=stems, owner=_OWNER)
        if ".image.png" in contents:
            contents[".xml"] = voc_xml(labels, f"{stem}.image.png", 3)
        elif with_boxes:
            contents[".xml"] = voc_xml(labels, Path(image.name).name, image.channels)
        for suffix, content in contents.items():
            write_output(out / f"{stem}{suffix}", content, owner=_OWNER)
        stems.append(stem)
    return [out / f"{stem}.overlay.png" for stem in stems]
