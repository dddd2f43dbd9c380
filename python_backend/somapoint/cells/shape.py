"""Sizes and shapes of outlines, by QuPath's definitions."""

from typing import NamedTuple

import numpy as np
from numba import njit

from somapoint.cells.table import Cells


class Shapes(NamedTuple):
    """A value per cell in each."""

    area_px2: np.ndarray
    perimeter_px: np.ndarray
    #: Of the smallest circle round the cell.
    max_diameter_px: np.ndarray
    #: The narrowest gap that the cell fits through.
    min_diameter_px: np.ndarray
    circularity: np.ndarray
    solidity: np.ndarray
    #: Of the ellipse with the same second moments.
    eccentricity: np.ndarray


def shapes_of(cells: Cells) -> Shapes:
    return Shapes(*_measure(cells.vertices_xy, cells.offsets))


@njit(cache=True, nogil=True, error_model="numpy")
def _measure(vertices_xy: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    table = np.empty((7, len(offsets) - 1))
    for cell in range(len(offsets) - 1):
        # Far from the origin, the moments would lose their digits.
        ring = vertices_xy[offsets[cell] : offsets[cell + 1]] - vertices_xy[offsets[cell]]
        area, perimeter, eccentricity = _moments(ring)
        hull = _convex_hull(ring)
        table[0, cell], table[1, cell] = area, perimeter
        table[2, cell], table[3, cell] = 2 * _enclosing_radius(hull), _narrowest(hull)
        table[4, cell] = 4 * np.pi * area / perimeter**2
        table[5, cell], table[6, cell] = area / _moments(hull)[0], eccentricity
    return table


@njit(cache=True, nogil=True, error_model="numpy")
def _moments(ring: np.ndarray) -> tuple[float, float, float]:
    """Area, perimeter and eccentricity, by Green's theorem."""
    area = perimeter = x = y = xx = yy = xy = 0.0
    for index in range(len(ring) - 1):
        x0, y0, x1, y1 = ring[index, 0], ring[index, 1], ring[index + 1, 0], ring[index + 1, 1]
        cross = x0 * y1 - x1 * y0
        perimeter += np.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)
        area += cross / 2
        x, y = x + (x0 + x1) * cross / 6, y + (y0 + y1) * cross / 6
        xx += (x0 * x0 + x0 * x1 + x1 * x1) * cross / 12
        yy += (y0 * y0 + y0 * y1 + y1 * y1) * cross / 12
        xy += (2 * x0 * y0 + x0 * y1 + x1 * y0 + 2 * x1 * y1) * cross / 24
    x, y = x / area, y / area
    xx, yy, xy = xx / area - x * x, yy / area - y * y, xy / area - x * y
    spread = np.sqrt((xx - yy) ** 2 + 4 * xy * xy)
    return abs(area), perimeter, np.sqrt(2 * spread / (xx + yy + spread))


@njit(cache=True, nogil=True)
def _convex_hull(ring: np.ndarray) -> np.ndarray:
    """A closed ring, by Andrew's monotone chain."""
    points = np.empty((len(ring) - 1, 2))
    for count in range(len(points)):
        x, y, slot = ring[count, 0], ring[count, 1], count
        while slot and (points[slot - 1, 0], points[slot - 1, 1]) > (x, y):
            points[slot, 0], points[slot, 1] = points[slot - 1, 0], points[slot - 1, 1]
            slot -= 1
        points[slot, 0], points[slot, 1] = x, y
    hull, size, floor, last = np.empty((2 * len(points), 2)), 0, 2, len(points) - 1
    for step in range(2 * last + 1):
        x, y = points[last - abs(last - step), 0], points[last - abs(last - step), 1]
        if step == last + 1:
            floor = size + 1
        while size >= floor and _side(hull, size - 2, size - 1, x, y) <= 0:
            size -= 1
        hull[size, 0], hull[size, 1] = x, y
        size += 1
    return hull[:size]


@njit(cache=True, nogil=True, inline="always")
def _side(ring: np.ndarray, first: int, second: int, x: float, y: float) -> float:
    """Twice the signed area of the triangle from two vertices to a point."""
    x0, y0 = ring[first, 0], ring[first, 1]
    return (ring[second, 0] - x0) * (y - y0) - (ring[second, 1] - y0) * (x - x0)


@njit(cache=True, nogil=True, error_model="numpy")
def _narrowest(hull: np.ndarray) -> float:
    narrowest = np.inf
    for edge in range(len(hull) - 1):
        height = 0.0
        for vertex in range(len(hull) - 1):
            height = max(height, _side(hull, edge, edge + 1, hull[vertex, 0], hull[vertex, 1]))
        across, down = hull[edge + 1, 0] - hull[edge, 0], hull[edge + 1, 1] - hull[edge, 1]
        narrowest = min(narrowest, height / np.sqrt(across**2 + down**2))
    return narrowest


@njit(cache=True, nogil=True, error_model="numpy")
def _enclosing_radius(hull: np.ndarray) -> float:
    """Skyum's rule: drop the obtuse corner with the largest circumcircle until none is left."""
    xs, ys, count = hull[:-1, 0].copy(), hull[:-1, 1].copy(), len(hull) - 1
    while count > 2:
        largest, cosine, corner = -1.0, 1.0, 0
        for index in range(count):
            before, after = index - 1 if index else count - 1, (index + 1) % count
            ax, ay = xs[before] - xs[index], ys[before] - ys[index]
            bx, by = xs[after] - xs[index], ys[after] - ys[index]
            sides = (ax * ax + ay * ay) * (bx * bx + by * by)
            squared = sides * ((ax - bx) ** 2 + (ay - by) ** 2) / (2 * (ax * by - ay * bx)) ** 2
            dot = ax * bx + ay * by
            # Of equal circles, the widest angle decides.
            if squared > largest * (1 + 1e-9) or (
                squared > largest * (1 - 1e-9) and dot / np.sqrt(sides) < cosine
            ):
                largest, cosine, corner = squared, dot / np.sqrt(sides), index
        if cosine >= 0:
            return np.sqrt(largest)
        count -= 1
        for index in range(corner, count):
            xs[index], ys[index] = xs[index + 1], ys[index + 1]
    return np.sqrt((xs[0] - xs[count - 1]) ** 2 + (ys[0] - ys[count - 1]) ** 2) / 2
