"""Where the simulated neurons lie, and what each looks like. Lengths are in µm."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

#: One row per neuron. The outline is a circle bent by two harmonics, for oval and pyramidal cells.
SOMA = np.dtype(
    [
        (name, np.float64)
        for name in ("x", "y", "radius", "angle", "oval", "pyramid", "stain", "blur")
    ]
)
MIN_DIAMETER_UM, MAX_DIAMETER_UM = 6, 40


@dataclass(frozen=True)
class Population:
    #: How many positions are tried per mm²; the crowded ones are dropped.
    tries_per_mm2: float
    median_diameter_um: float
    diameter_spread: float
    pyramid: float
    #: The least distance between two centres, over the sum of their radii. Under 1, they press.
    spacing: float


CAUDATE = Population(700, 12, 0.22, 0.02, 1.0)
#: From the surface down: layers I to VI.
CORTEX = (
    Population(150, 8, 0.2, 0.02, 1.0),
    Population(4200, 11, 0.2, 0.08, 0.9),
    Population(1500, 17, 0.25, 0.13, 0.92),
    Population(6000, 8.5, 0.18, 0.02, 0.9),
    Population(800, 23, 0.3, 0.14, 0.92),
    Population(1900, 14, 0.22, 0.06, 0.92),
)
HIPPOCAMPUS = Population(60_000, 16, 0.16, 0.05, 0.78)


def scatter_somata(
    zones: list[tuple[Population, tuple[float, float, float, float]]], random: np.random.Generator
) -> np.ndarray:
    """Neurons in each (population, bounds), none closer to another than its population allows."""
    tried, spacings = [], []
    for population, (left, top, right, bottom) in zones:
        count = round(population.tries_per_mm2 * (right - left) * (bottom - top) / 1e6)
        somata = np.zeros(count, SOMA)
        somata["x"], somata["y"] = random.uniform((left, top), (right, bottom), (count, 2)).T
        diameters = random.lognormal(
            math.log(population.median_diameter_um), population.diameter_spread, count
        )
        somata["radius"] = np.clip(diameters, MIN_DIAMETER_UM, MAX_DIAMETER_UM) / 2
        # Pyramidal cells point at the surface; round ones point anywhere.
        somata["angle"] = random.normal(-np.pi / 2, 0.03 / population.pyramid, count)
        somata["oval"] = random.uniform(0, 0.2, count)
        somata["pyramid"] = population.pyramid * random.uniform(0.4, 1.2, count)
        somata["stain"] = np.clip(random.lognormal(-0.15, 0.3, count), 0.35, 1.6)
        # A thick section has cells above and below the focal plane.
        somata["blur"] = 0.15 + random.exponential(0.2, count).clip(max=0.8)
        tried.append(somata)
        spacings.append(np.full(count, population.spacing))
    somata = np.concatenate(tried)
    centres = np.stack([somata["x"], somata["y"]], axis=1)
    return somata[_uncrowded(centres, somata["radius"].copy(), np.concatenate(spacings))]


@njit(cache=True)
def _uncrowded(centres: np.ndarray, radii: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Keep each soma that has room among those kept before it."""
    bins = (centres / MAX_DIAMETER_UM).astype(np.int64) + 1
    newest_in_bin = np.full((bins[:, 0].max() + 2, bins[:, 1].max() + 2), -1)
    older = np.full(len(radii), -1)
    kept = np.ones(len(radii), np.bool_)
    for soma in range(len(radii)):
        column, row = bins[soma]
        for other in newest_in_bin[column - 1 : column + 2, row - 1 : row + 2].flatten():
            while other >= 0 and kept[soma]:
                gap = math.hypot(
                    centres[soma, 0] - centres[other, 0], centres[soma, 1] - centres[other, 1]
                )
                kept[soma] = gap >= spacings[soma] * (radii[soma] + radii[other])
                other = older[other]
        if kept[soma]:
            older[soma], newest_in_bin[column, row] = newest_in_bin[column, row], soma
    return kept
