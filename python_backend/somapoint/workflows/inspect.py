"""What somapoint sees in a file."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from somapoint.annotations.clicked_image import ANY_IMAGE
from somapoint.annotations.model import Annotations
from somapoint.annotations.reading import ANNOTATION_SUFFIXES, read_annotations
from somapoint.cells.detections_file import has_provenance, read_detections, read_provenance
from somapoint.errors import InputError
from somapoint.images.listing import is_zarr
from somapoint.images.opening import open_image
from somapoint.serialization import encode_record


def inspect(path: Path) -> dict[str, Any]:
    """Facts about an image, an annotation file or a model, ready for JSON."""
    if not (path.is_file() or is_zarr(path)):
        raise InputError(path, "is not a file", "Give one image, annotation file or model")
    if path.name.lower().endswith(ANNOTATION_SUFFIXES):
        return _annotation_facts(path)
    return _model_facts(path) if path.suffix.lower() == ".somapoint" else _image_facts(path)


def _annotation_facts(path: Path) -> dict[str, Any]:
    provenance = read_provenance(path)
    annotations = Annotations.of([]) if provenance else read_annotations(path, ANY_IMAGE)
    facts = {
        "kind": "annotations",
        "points": len(annotations.points_xy),
        "areas": len(annotations.areas),
        "points_by_class": Counter(name or "no class" for name in annotations.classes),
        "areas_by_class": Counter(area.class_name or "no class" for area in annotations.areas),
    }
    if len(annotations.points_xy):
        facts["points_from_xy"] = annotations.points_xy.min(axis=0).tolist()
        facts["points_to_xy"] = annotations.points_xy.max(axis=0).tolist()
    if has_provenance(path):
        facts |= {"kind": "detections", "cells": len(read_detections(path))}
    if provenance:
        facts |= encode_record(provenance)
        del facts["searched_wkt"]
    return facts


def _image_facts(path: Path) -> dict[str, Any]:
    first, scene_count = _scene_facts(path, 0)
    scenes = [first, *(_scene_facts(path, scene)[0] for scene in range(1, scene_count))]
    listed = ("name", "width", "height", "channels", "pixel_size_um", "z_count", "t_count")
    return {
        "kind": "image",
        **{key: value for key, value in first.items() if key != "name"},
        "scenes": [{key: scene[key] for key in listed} for scene in scenes],
    }


def _scene_facts(path: Path, scene: int) -> tuple[dict[str, Any], int]:
    """A scene's facts, and how many scenes the file has."""
    with closing(open_image(path, scene=scene)) as image:
        facts = {
            "name": image.scene_name,
            "width": image.box.right,
            "height": image.box.bottom,
            "channels": image.channels,
            "pixel_size_um": image.pixel_size_um,
            "channel_names": list(image.channel_names),
            "rgb": image.is_rgb,
            "dtype": image.dtype.name,
            "downsamples": [level.downsample for level in image.levels],
            "planes": image.plane_count,
            "z_count": image.z_count,
            "t_count": image.t_count,
        }
        return facts, image.scene_count


def _model_facts(path: Path) -> dict[str, Any]:
    from somapoint.methods.model import load_model

    model = load_model(path)
    manifest = {key: value for key, value in model.manifest().items() if key != "taught"}
    return {"kind": "model", "id": model.id, **manifest}
