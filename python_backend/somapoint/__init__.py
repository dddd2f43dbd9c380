"""One click per neuron in, an outline for every neuron out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from somapoint.annotations.model import Annotations as Annotations
    from somapoint.annotations.model import Area as Area
    from somapoint.annotations.reading import read_annotations as read_annotations
    from somapoint.cells.detections_file import read_detections as read_detections
    from somapoint.cells.table import Cells as Cells
    from somapoint.errors import InputError as InputError
    from somapoint.images.opening import open_image as open_image
    from somapoint.methods.model import Model as Model
    from somapoint.methods.model import load_model as load_model
    from somapoint.metrics.scores import Scores as Scores
    from somapoint.progress import Progress as Progress
    from somapoint.reports.comparison import compare as compare
    from somapoint.reports.study_files import report as report
    from somapoint.workflows.audit import lay_audit_frames as lay_audit_frames
    from somapoint.workflows.audit import score_audit as score_audit
    from somapoint.workflows.detect import detect as detect
    from somapoint.workflows.detect import detect_to_folder as detect_to_folder
    from somapoint.workflows.distil import distil as distil
    from somapoint.workflows.evaluate import evaluate as evaluate
    from somapoint.workflows.evaluate import evaluate_models as evaluate_models
    from somapoint.workflows.suggest import suggest_boxes as suggest_boxes
    from somapoint.workflows.train import train as train

    __version__: str

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Annotations": "annotations.model",
    "Area": "annotations.model",
    "Cells": "cells.table",
    "InputError": "errors",
    "Model": "methods.model",
    "Progress": "progress",
    "Scores": "metrics.scores",
    "compare": "reports.comparison",
    "detect": "workflows.detect",
    "detect_to_folder": "workflows.detect",
    "distil": "workflows.distil",
    "evaluate": "workflows.evaluate",
    "evaluate_models": "workflows.evaluate",
    "lay_audit_frames": "workflows.audit",
    "load_model": "methods.model",
    "open_image": "images.opening",
    "read_annotations": "annotations.reading",
    "read_detections": "cells.detections_file",
    "report": "reports.study_files",
    "score_audit": "workflows.audit",
    "suggest_boxes": "workflows.suggest",
    "train": "workflows.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("somapoint")
    if name not in _HOMES:
        raise AttributeError(f"module 'somapoint' has no attribute '{name}'")
    return getattr(import_module(f"somapoint.{_HOMES[name]}"), name)
