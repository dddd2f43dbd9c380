"""Drawing somata and tissue. Every pixel depends on its position alone, never on the tile."""

import math

import numpy as np
from numba import njit

#: How far, in radii, a soma's dendrite stubs reach.
DENDRITE_RADII = 2.3
_DAB_RGB = (0.268, 0.570, 0.776)  # Ruifrok and Johnston's stain vector, as QuPath has it.
_GLASS_RGB = (243.0, 242.0, 240.0)


@njit(cache=True, nogil=True)
def draw_somata(
    somata: np.ndarray, ids: np.ndarray, xs_um: np.ndarray, ys_um: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The amount of stain at each position, and the id of the soma there. Dendrites have none."""
    stain = np.zeros((len(ys_um), len(xs_um)), np.float32)
    labels = np.zeros(stain.shape, np.int32)
    # Where somata press on each other, a pixel goes to the one that it is deepest in.
    least_depth = np.full(stain.shape, np.inf, np.float32)
    for index in range(len(somata)):
        soma, reach = somata[index], DENDRITE_RADII * somata[index].radius
        cos, sin = math.cos(soma.angle), math.sin(soma.angle)
        left, right = np.searchsorted(xs_um, np.array([soma.x - reach, soma.x + reach]))
        top, bottom = np.searchsorted(ys_um, np.array([soma.y - reach, soma.y + reach]))
        for row in range(top, bottom):
            for column in range(left, right):
                dx, dy = xs_um[column] - soma.x, ys_um[row] - soma.y
                along, across = dx * cos + dy * sin, dy * cos - dx * sin
                distance = math.sqrt(along**2 + across**2) + 1e-9
                if distance > reach:
                    continue
                c = along / distance
                edge = soma.radius * (
                    1 + soma.oval * (2 * c * c - 1) + soma.pyramid * (4 * c**3 - 3 * c)
                )
                body = _soft((edge - distance) / soma.blur)
                if distance <= edge and distance / edge < least_depth[row, column]:
                    least_depth[row, column], labels[row, column] = distance / edge, ids[index]
                amount = max(body, _dendrites(along, across, soma.radius, soma.blur, ids[index]))
                if body > 0:
                    amount *= _nucleus(along, across, soma.radius, soma.blur, ids[index])
                # Pressed somata mostly displace each other, and overlap only a little in depth.
                mine, earlier = amount * soma.stain, stain[row, column]
                stain[row, column] = max(mine, earlier) + 0.2 * min(mine, earlier)
    return stain, labels


@njit(cache=True, nogil=True)
def develop(
    stain: np.ndarray, xs_um: np.ndarray, ys_um: np.ndarray, tissue_um: np.ndarray, seed: int
) -> np.ndarray:
    """8-bit RGB of the somata's stain, with neuropil inside the bounds `tissue_um`."""
    pixels = np.empty((*stain.shape, 3), np.uint8)
    for row, y in enumerate(ys_um):
        for column, x in enumerate(xs_um):
            depth = min(x - tissue_um[0], y - tissue_um[1], tissue_um[2] - x, tissue_um[3] - y)
            density = 0.0
            if depth > -3:
                uneven = 1 + 0.3 * _noise(x / 170, y / 170, seed)
                grain = _noise(x / 1.1, y / 1.1, seed + 1)
                neuropil = 0.2 + 0.06 * _noise(x / 9, y / 9, seed + 2) + 0.06 * grain
                cells = 1.5 * stain[row, column] * (1 + 0.13 * grain)
                density = uneven * (_soft(depth) * neuropil + cells)
            camera = 4 * _hash(int(x * 64), int(y * 64), seed + 3)
            for channel in range(3):
                light = _GLASS_RGB[channel] * math.exp(-1.6 * density * _DAB_RGB[channel])
                pixels[row, column, channel] = min(max(light + camera + 0.5, 0), 255)
    return pixels


@njit(cache=True, nogil=True, inline="always")
def _nucleus(along: float, across: float, radius: float, blur: float, cell: int) -> float:
    """The share of the cytoplasm's stain that is left here: less in the off-centre nucleus."""
    distance = math.sqrt(
        (along - 0.12 * radius * _hash(cell, 0, 0)) ** 2
        + (across - 0.12 * radius * _hash(cell, 1, 0)) ** 2
    )
    paleness = 0.4 + 0.2 * _hash(cell, 2, 0)
    return 1 - paleness * _soft((min(0.5 * radius, 6.0) - distance) / (blur + 0.15))


@njit(cache=True, nogil=True, inline="always")
def _dendrites(along: float, across: float, radius: float, blur: float, cell: int) -> float:
    """One apical stub and two basal ones, which taper and fade."""
    strongest = 0.0
    for stub in range(3):
        # Directions as (1, 0), and about 130 degrees to either side.
        x = 1.0 if stub == 0 else -0.64 + 0.25 * _hash(cell, 3 + stub, 0)
        y = math.sqrt(1 - x * x) * (1 if stub == 1 else -1)
        length = radius * ((1.9 if stub == 0 else 1.3) + 0.4 * _hash(cell, 6 + stub, 0))
        share = (along * x + across * y) / length
        if 0 < share < 1:
            half_width = radius * (0.3 if stub == 0 else 0.2) * (1.15 - share)
            inside = _soft((half_width - abs(across * x - along * y)) / blur)
            strongest = max(strongest, 0.75 * inside * min(1.0, 2.5 * (1 - share)))
    return strongest


@njit(cache=True, nogil=True, inline="always")
def _soft(depth: float) -> float:
    """A blurred step from 0 to 1, at one half on the edge itself."""
    step = min(max(depth / 6 + 0.5, 0.0), 1.0)
    return step * step * (3 - 2 * step)


@njit(cache=True, nogil=True, inline="always")
def _noise(x: float, y: float, seed: int) -> float:
    """Smooth value noise from -1 to 1, with features one unit across."""
    column, row = math.floor(x), math.floor(y)
    right, down = _soft(6 * (x - column) - 3), _soft(6 * (y - row) - 3)
    upper = _hash(column, row, seed) * (1 - right) + _hash(column + 1, row, seed) * right
    lower = _hash(column, row + 1, seed) * (1 - right) + _hash(column + 1, row + 1, seed) * right
    return upper * (1 - down) + lower * down


@njit(cache=True, nogil=True, inline="always")
def _hash(a: int, b: int, seed: int) -> float:
    """A repeatable random number from -1 to 1."""
    bits = (a * 374_761_393 + b * 668_265_263 + seed * 1_442_695_041) & 0x7FFFFFFF
    bits = ((bits ^ (bits >> 13)) * 1_274_126_177) & 0x7FFFFFFF
    bits = ((bits ^ (bits >> 16)) * 1_911_520_717) & 0x7FFFFFFF
    return bits / 0x40000000 - 1
