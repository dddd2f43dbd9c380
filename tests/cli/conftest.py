from pathlib import Path

import pytest
from PIL import Image
from shapely import box

import toys
from somapoint import Annotations, Area
from somapoint.annotations.qupath_geojson import write_geojson


@pytest.fixture
def study(tmp_path, monkeypatch, brightfield_model):
    """The working folder: images a and b with clicks and masks, and a model. Gives the counts."""
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "clicks", "masks"):
        Path(folder).mkdir()
    counts = {}
    for seed, name in enumerate("ab"):
        centres = toys.scattered(256, seed + 30)
        Image.fromarray(toys.brightfield(256, centres)).save(f"images/{name}.png")
        Image.fromarray(toys.true_labels(256, centres).astype("uint16")).save(f"masks/{name}.png")
        region = Area(box(0, 0, 256, 256), "Region*")
        write_geojson(Path(f"clicks/{name}.geojson"), Annotations.of(centres, (region,), "Neuron"))
        counts[name] = len(centres)
    brightfield_model.save("model.somapoint")
    return counts
