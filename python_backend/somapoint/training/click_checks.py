"""Finding double clicks, stray clicks and regions in which obvious cells were never clicked."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from somapoint.cells.table import points_inside
from somapoint.errors import InputError
from somapoint.labels.rings import measure_radii, sample_rings, stain_of
from somapoint.labels.sample import Sample
from somapoint.training.samples import Cutout

# These count only blobs with at least the median clicked cell's contrast: about half of all cells.
_WARNING_BLOBS_PER_CLICK, _MIN_WARNING_BLOBS = 0.3, 5
_ERROR_BLOBS_PER_CLICK, _MIN_ERROR_BLOBS = 3, 20
#: A click with less than this fraction of the typical cell's contrast is on no cell.
_STRAY_CONTRAST_FRACTION = 0.1
#: Or with less than this, if it is also at most so many times the height of the tissue's grain.
_GRAIN_CONTRAST_FRACTION, _MAX_GRAIN_RATIO = 0.3, 3
#: In scaled stain. It exposes stray clicks in a region that has no others.
_MIN_TYPICAL_CONTRAST = 0.5
#: A blob that differs by more from the median clicked cell is another kind of object.
_MAX_RADIUS_RATIO, _MAX_CONTRAST_RATIO, _MAX_COLOUR_DEGREES = 1.35, 2.5, 12
_MAX_MEASURED_BLOBS = 2000
_MAX_LISTED_LOCATIONS = 12


class ClickWarnings(NamedTuple):
    """The locations of suspect clicks in one region."""

    image: str
    doubled: list[str]
    stray: list[str]
    half_clicked: list[str]


def check_clicks(cutout: Cutout, stain_weights: tuple[float, ...]) -> tuple[Cutout, ClickWarnings]:
    """Return `cutout` without its stray clicks, and what the user should check.

    Raises:
        InputError: If most of the region's cells would be learned as background.
    """
    sample, name = cutout.sample, cutout.marked.image.name
    click_count = len(sample.clicks_xy)
    if not click_count or sample.exact:
        return cutout, ClickWarnings(name, [], [], [])

    def format_locations(working_xy: np.ndarray) -> list[str]:
        image_xy = (working_xy + sample.box[:2]) * cutout.downsample
        return [f"x {x:.0f}, y {y:.0f}" for x, y in image_xy]

    stain = stain_of(sample.pixels, stain_weights)
    is_stray = _mark_stray_clicks(sample, stain)
    checked = _remove_clicks(sample, is_stray) if is_stray.any() else sample
    unclicked_xy = _find_unclicked_cells(checked, stain)
    description = (
        f"the {cutout.region.place} has {click_count} click(s) but at least {len(unclicked_xy)} "
        "more cells like them"
    )
    if len(unclicked_xy) >= max(_MIN_ERROR_BLOBS, _ERROR_BLOBS_PER_CLICK * click_count):
        raise InputError(
            name,
            f"{description}, which would be learned as background",
            "Click every cell in the region, or draw it smaller. If they are no cells, click them "
            "with the class Background",
        )
    half_clicked = []
    if len(unclicked_xy) >= max(_MIN_WARNING_BLOBS, _WARNING_BLOBS_PER_CLICK * click_count):
        half_clicked.append(f"{description}, as at {format_locations(unclicked_xy[:1])[0]}")
    given_xy = cutout.marked.clicks_xy[
        points_inside(cutout.marked.clicks_xy, cutout.region.geometry)
    ]
    given_xy = given_xy / cutout.downsample - sample.box[:2]
    merged = KDTree(sample.clicks_xy).query(given_xy)[0].argsort()[click_count:]
    doubled, stray = map(format_locations, (given_xy[merged], sample.clicks_xy[is_stray]))
    return replace(cutout, sample=checked), ClickWarnings(name, doubled, stray, half_clicked)


def format_click_warnings(regions: Sequence[ClickWarnings]) -> list[str]:
    """Return a paragraph for each kind that occurs: a heading, then a line for each image."""
    headings = {
        "doubled": "double click(s), each merged with its neighbour",
        "stray": "click(s) on nothing that looks like a cell, which are left out",
        "half_clicked": "region(s) look half clicked; many cells will be learned as background",
    }
    paragraphs = []
    for kind, heading in headings.items():
        if entries := [(each.image, text) for each in regions for text in getattr(each, kind)]:
            lines = [f"{len(entries):,} {heading}:"] + [
                f"{image}: {'; '.join(text for _, text in own)}"
                for image, own in groupby(entries[:_MAX_LISTED_LOCATIONS], itemgetter(0))
            ]
            if (unlisted_count := len(entries) - _MAX_LISTED_LOCATIONS) > 0:
                lines.append(f"and {unlisted_count:,} more")
            paragraphs.append("\n  ".join(lines))
    return paragraphs


def _mark_stray_clicks(sample: Sample, stain: np.ndarray) -> np.ndarray:
    """Compare the strongest stain near each click with the tissue between the cells around it."""
    radius_px = sample.radius_px
    smooth = cv2.GaussianBlur(stain, (0, 0), max(0.15 * radius_px, 1))
    raised = cv2.morphologyEx(smooth, cv2.MORPH_TOPHAT, _create_kernel(3 * radius_px))
    columns, rows = sample.clicks_xy.astype(int).T
    heights = cv2.dilate(raised, _create_kernel(0.3 * radius_px))[rows, columns]
    typical = max(np.median(heights), _MIN_TYPICAL_CONTRAST)
    # Grain stands out a little everywhere. In packed tissue the median pixel is in a cell.
    floor = min(np.median(raised[sample.region]), 0.3 * typical)
    max_fractions = np.where(
        heights < _MAX_GRAIN_RATIO * floor, _GRAIN_CONTRAST_FRACTION, _STRAY_CONTRAST_FRACTION
    )
    is_stray = heights - floor < max_fractions * (typical - floor)
    return is_stray if sample.drawn is None else is_stray & (sample.drawn[rows, columns] == 0)


def _remove_clicks(sample: Sample, is_removed: np.ndarray) -> Sample:
    """Cut their surroundings out of the region too, since each might be a very faint cell."""
    nearest, distance_radii = sample.nearest_click()
    return sample.of_clicks_in(~(np.append(False, is_removed)[nearest] & (distance_radii < 1)))


def _find_unclicked_cells(sample: Sample, stain: np.ndarray) -> np.ndarray:
    """Return the unclicked blobs with the median clicked cell's contrast, size and colour."""
    if not len(sample.clicks_xy):
        return np.empty((0, 2))
    radius_px = sample.radius_px
    blobs = cv2.GaussianBlur(stain, (0, 0), 0.55 * radius_px)
    blobs = cv2.subtract(blobs, cv2.GaussianBlur(blobs, (0, 0), 0.75 * radius_px))
    nearby_peak = cv2.dilate(blobs, _create_kernel(radius_px))
    columns, rows = sample.clicks_xy.astype(int).T
    typical = max(float(np.median(nearby_peak[rows, columns])), 1e-3)
    is_peak = (blobs == nearby_peak) & (blobs >= 0.9 * typical) & sample.certain
    peaks_xy = np.argwhere(is_peak & (blobs <= _MAX_CONTRAST_RATIO * typical))[:, ::-1] + 0.5
    is_unclicked = KDTree(sample.clicks_xy).query(peaks_xy)[0] > 1.5 * radius_px
    peaks_xy = peaks_xy[is_unclicked & ~sample.is_confirmed_background(peaks_xy)]
    if len(peaks_xy) < _MIN_WARNING_BLOBS:
        return peaks_xy
    cell_radii_px, cell_colours = _measure_blobs(
        sample, stain, sample.clicks_xy[:_MAX_MEASURED_BLOBS]
    )
    chunks = np.array_split(peaks_xy, len(peaks_xy) // _MAX_MEASURED_BLOBS + 1)
    measured = [_measure_blobs(sample, stain, chunk_xy) for chunk_xy in chunks]
    radii_px, colours = map(np.concatenate, zip(*measured, strict=True))
    has_size = np.abs(np.log(radii_px / np.median(cell_radii_px))) <= np.log(_MAX_RADIUS_RATIO)
    cosines = colours @ _normalise_rows(np.median(cell_colours, axis=0))
    return peaks_xy[has_size & (cosines >= np.cos(np.radians(_MAX_COLOUR_DEGREES)))]


def _measure_blobs(
    sample: Sample, stain: np.ndarray, centres_xy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each blob's radius, and its contrast in each channel as a unit vector."""
    max_radii_px = np.full(len(centres_xy), 2 * sample.radius_px)
    radii_px, _ = measure_radii(sample_rings(stain[None], centres_xy)[..., 0], max_radii_px)
    ring_radii_px = sample.radius_px * np.array([0.2, 0.4, 0.6, 1.6, 2])
    rings = sample_rings(sample.pixels, centres_xy, ring_radii_px)
    contrasts = rings[:, :3].mean(axis=(1, 2)) - np.median(rings[:, 3:], axis=(1, 2))
    return radii_px, _normalise_rows(contrasts)


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _create_kernel(half_side_px: float) -> np.ndarray:
    return np.ones((2 * int(half_side_px) + 1,) * 2, np.uint8)
