"""The entry points of YOLO plus U-Net."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from somapoint.methods.boxes.geometry import unsuppressed
from somapoint.methods.boxes.segmenter import MIN_SCORE, BoxSegmenter, Detections
from somapoint.methods.engines import ANY_GPU, FLOATS, PYTORCH, StoredNetwork, engine_for
from somapoint.methods.interface import Learned, Needs
from somapoint.methods.unet.method import load_module
from somapoint.methods.yolo_unet.crops import CROP_PX, crop, with_context
from somapoint.methods.yolo_unet.grid import Grid
from somapoint.training.plan import Plan
from somapoint.training.task import TrainingTask

if TYPE_CHECKING:
    import torch

NEEDS = Needs(gpus=ANY_GPU, engines=(FLOATS, PYTORCH))
_FILES = ("yolo.onnx", "unet.onnx")
_MAX_IOU = 0.4
_CROPS_PER_BATCH = 32


def fit(task: TrainingTask) -> list[Learned]:
    from somapoint.methods.yolo_unet import fitting  # Detecting does without PyTorch's slow import.

    grid, networks = fitting.fit(task, [task.earlier_weights.get(name) for name in _FILES])
    settings = {"square_px": grid.square_px, "anchors_px": grid.anchors_px.tolist()}
    return [Learned(settings, dict(zip(_FILES, networks, strict=True)))]


def load(plan: Plan, learned: Learned) -> BoxSegmenter:
    grid = Grid(int(learned.settings["square_px"]), np.array(learned.settings["anchors_px"]))
    stored_yolo, stored_unet = (learned.weights[name] for name in _FILES)
    load_yolo = partial(_load_yolo, stored_yolo, plan.channels, grid.square_px)
    yolo = StoredNetwork(learned.weights, "yolo", load_yolo)
    unet = StoredNetwork(learned.weights, "unet", partial(load_module, stored_unet))
    return BoxSegmenter(partial(_detect, grid, yolo, unet), grid.square_px, plan.reach_px)


def _load_yolo(stored: bytes, channels: int, square_px: int) -> torch.nn.Module:
    from somapoint.methods.yolo_unet.yolo import load_yolo  # PyTorch is slow to import.

    return load_yolo(stored, channels, square_px)


def _detect(
    grid: Grid, yolo: StoredNetwork, unet: StoredNetwork, pixels: np.ndarray, threads: int
) -> Detections:
    engine = engine_for(ANY_GPU)
    boxes, scores = grid.decode(yolo.on(engine).run(pixels, threads))
    kept = np.flatnonzero(scores >= MIN_SCORE)
    kept = kept[unsuppressed(boxes[kept], scores[kept], _MAX_IOU)]
    frames = with_context(boxes[kept])
    masks = np.empty((len(frames), CROP_PX, CROP_PX), np.float32)
    for start in range(0, len(frames), _CROPS_PER_BATCH):
        some = slice(start, start + _CROPS_PER_BATCH)
        crops = np.stack([crop(pixels, frame) for frame in frames[some]])
        masks[some] = expit(unet.on(engine).run_batch(crops, threads)[:, 0])
    return Detections(frames, scores[kept], masks)
