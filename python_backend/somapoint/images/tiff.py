"""TIFF of every layout: plain, ImageJ, OME, SVS, NDPI and QPTIFF."""

import math
import re
import struct
import threading
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from somapoint.images import metadata
from somapoint.images.axes import PlaneAxes
from somapoint.images.image import Box, Level, without_alpha
from somapoint.images.slide import CUT_SHORT, SlideImage, Stored
from somapoint.images.tiff_pages import TiffLevel, forget_bands

_COLOUR = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
_UNCONVERTED = ("SEPARATED", "CIELAB", "ICCLAB", "ITULAB", "YCBCR")


class TiffImage(SlideImage):
    # A damaged header can claim any number of anything.
    _library_errors = (MemoryError,)

    def _open(self, resources: ExitStack) -> None:
        file = resources.enter_context(tifffile.TiffFile(self.path))
        resources.callback(forget_bands)
        scenes = _scene_indices(file)
        _check_last_page(file)
        self._check_scene(len(scenes))
        series = file.series[scenes[self.scene]]
        axes, page = PlaneAxes(series.axes, self.plane), series.keyframe
        _check_colours(page)
        self._check_plane(axes.size(series.shape, "Z"), axes.size(series.shape, "T"))
        planes, lock = axes.other_sizes(series.shape), threading.Lock()
        levels = [level for level in series.levels if axes.other_sizes(level.shape) == planes]
        self._levels = [TiffLevel(level, axes, lock) for level in levels]
        sizes = [(axes.size(level.shape, "X"), axes.size(level.shape, "Y")) for level in levels]
        self.levels = [Level.of(sizes[0][0], *size) for size in sizes]

        self._has_alpha = page.extrasamples[-1:] in ((1,), (2,)) and (
            page.samplesperpixel == (4 if page.photometric in _COLOUR else 2)
        )
        self._palette = None if file.is_imagej else _colour_palette(page)
        self._inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not (
            file.is_imagej or series.dtype.kind != "u"
        )
        corner = self._read_stored(Box(0, 0, 1, 1), len(levels) - 1).pixels
        self.channels, self.dtype = corner.shape[2], corner.dtype
        is_colour = page.photometric in _COLOUR or self._palette is not None
        self.is_rgb = is_colour and self.channels == 3
        self._describe(file, scenes[self.scene])

    def _describe(self, file: tifffile.TiffFile, index: int) -> None:
        series = file.series[index]
        if series.kind == "ome":
            images = metadata.ome_images(file.ome_metadata or "")
            # tifffile leaves out images whose files are absent, which shifts the others' numbers.
            named = [image for image in images if image.get("Name") == series.name]
            image = named[0] if len(named) == 1 else images[index]
            pixels = image.findall("{*}Pixels")[0]
            sizes_um = [
                metadata.pixel_size_um(pixels.get(key), pixels.get(f"{key}Unit", "µm"))
                for key in ("PhysicalSizeX", "PhysicalSizeY")
            ]
            self.scene_name, names = series.name, metadata.ome_channel_names(image)
        else:
            sizes_um, names = _read_pixel_sizes_um(file, series.keyframe), self._names(file, series)
        self._set_pixel_size(*sizes_um)
        self.channel_names = metadata.channel_names(names, self.channels)

    def _names(self, file: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> list[str | None]:
        if series.kind == "qpi":
            pages = (ElementTree.fromstring(p.aspage().description) for p in series.pages if p)
            return [page.findtext("Biomarker") or page.findtext("Name") for page in pages]
        # ImageJ labels every page; those of the first plane are its channels.
        labels = (file.imagej_metadata or {}).get("Labels", [])
        return [labels] if isinstance(labels, str) else labels[: self.channels]

    def _read_stored(self, box: Box, level: int) -> Stored:
        pixels, unscanned = self._levels[level].read(box)
        if self._palette is not None:
            pixels = self._palette[pixels[..., 0]]
        if self._has_alpha:
            pixels = without_alpha(pixels)
        return Stored(np.invert(pixels) if self._inverted else pixels, unscanned)


def files_of_ome_tiff(path: Path) -> list[Path]:
    """OME may spread an image's planes over files, each of which names all of them."""
    with tifffile.TiffFile(path) as file:
        images = metadata.ome_images(file.ome_metadata) if file.ome_metadata else []
    uuids = (uuid for image in images for uuid in image.iterfind(".//{*}UUID"))
    named = {path.parent / uuid.get("FileName", path.name) for uuid in uuids}
    # A renamed file still gives its old name.
    return sorted(file for file in named if file.is_file()) if path in named else [path]


def _check_last_page(file: tifffile.TiffFile) -> None:
    """tifffile only logs a list of pages that leads past the end of the file."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    (following,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    # Of a large ImageJ stack that ends early, it gives the one listed page as the whole image.
    promised = (file.imagej_metadata or {}).get("images", 1)
    if following >= file.filehandle.size or (
        file.series[0].kind == "generic" and promised > len(file.pages)
    ):
        raise ValueError(CUT_SHORT)


def _check_colours(page: tifffile.TiffPage) -> None:
    """Only the JPEG decoders turn YCbCr into RGB, and none converts CMYK or Lab."""
    kind, packing = (getattr(tag, "name", "") for tag in (page.photometric, page.compression))
    if kind in _UNCONVERTED and not (kind == "YCBCR" and "JP" in packing):
        raise ValueError(f"its colours are {'CMYK' if kind == 'SEPARATED' else kind}, not RGB")


def _scene_indices(file: tifffile.TiffFile) -> list[int]:
    indices = metadata.scene_indices([series.name for series in file.series])
    if file.series[0].kind == "ome":
        return indices
    pages = {index: file.series[index].keyframe for index in indices}
    largest = max(pages.values(), key=_area_px)
    return [index for index, page in pages.items() if not _is_side_picture(page, largest)]


def _area_px(page: tifffile.TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _is_side_picture(page: tifffile.TiffPage, largest: tifffile.TiffPage) -> bool:
    """Whether a picture without a name is a label or a smaller copy of the largest."""
    width_ratio = page.imagewidth / largest.imagewidth
    return _area_px(page) < _area_px(largest) and (
        page.is_reduced
        or (largest.is_tiled and not page.is_tiled)
        or math.isclose(width_ratio, page.imagelength / largest.imagelength, rel_tol=0.02)
        or _area_px(page) * 16 <= _area_px(largest)
    )


def _colour_palette(page: tifffile.TiffPage) -> np.ndarray | None:
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    return (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)


def _read_pixel_sizes_um(file: tifffile.TiffFile, page: tifffile.TiffPage) -> list[float | None]:
    """Return a pixel's width and height."""
    if aperio := re.search(r"\|\s*MPP = ([\d.,]+)", page.description):
        # Aperio writes numbers in the scanning computer's locale.
        return [metadata.pixel_size_um(aperio[1].replace(",", "."), "µm")] * 2
    imagej = file.imagej_metadata or {}
    unit = imagej.get("unit", getattr(page.resolutionunit, "name", ""))
    # Not `page.resolution`, which gives 1 for a missing tag.
    fractions = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
    width, height = (length / count if count else 0 for count, length in fractions)
    return [
        metadata.pixel_size_um(width, unit),
        metadata.pixel_size_um(height, imagej.get("yunit", unit)),
    ]
