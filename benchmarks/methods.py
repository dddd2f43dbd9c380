"""All seven methods on one set: accuracy, training time and time per image.

Models that are in --out already are not trained again.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
import torch
from torchvision.models.detection import maskrcnn_resnet50_fpn

import somapoint
from harness import SOMAPOINT, machine, timed
from mosaic import write_mosaic
from somapoint.methods.mask_rcnn.network import ZOOM
from somapoint.methods.registry import METHODS
from somapoint.reports.comparison_figures import f1_curves
from somapoint.reports.score_plot import save_figure

FIELD_SHAPE = (1040, 1388)
FROM_MASKS = "yolo-unet from masks"


def options_of(name: str, train: Path) -> tuple:
    if name == FROM_MASKS:
        return "--method", "yolo-unet", "--masks", train / "masks", "--effort", "standard"
    members = ("--members", "resnet34,densenet121") * (name == "ensemble")
    return "--method", name, "--annotations", train / "clicks", "--effort", "quick", *members


def trained(name: str, train: Path, out: Path) -> tuple[somapoint.Model, float]:
    path = out / f"{name}.somapoint"
    record = path.with_suffix(".seconds.json")
    if not record.exists():
        command = ("train", train / "images", *options_of(name, train), "--out", path)
        record.write_text(json.dumps(timed(*SOMAPOINT, *command)[0]))
    return somapoint.load_model(path), json.loads(record.read_text())


def median_s(work: Callable[[], object], runs: int) -> float:
    seconds = []
    for _ in range(runs):
        start_s = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start_s)
    return statistics.median(seconds)


def stock_mask_rcnn_s(field: np.ndarray, cells: int) -> float:
    """torchvision's own ResNet-50 model, untrained, made to outline as many cells at our zoom."""
    network = maskrcnn_resnet50_fpn(
        weights_backbone=None,
        num_classes=2,
        min_size=ZOOM * min(field.shape),
        max_size=ZOOM * max(field.shape),
        rpn_pre_nms_top_n_test=3 * cells,
        rpn_post_nms_top_n_test=3 * cells,
        box_score_thresh=0,
        box_detections_per_img=cells,
    ).eval()
    network.to(memory_format=torch.channels_last)
    # Pasting each mask into an image of its own is a cost that no careful user would pay.
    network.transform.postprocess = lambda found, *_: found
    pixels = torch.from_numpy(field / field.max()).float().expand(3, -1, -1)
    with torch.inference_mode():
        return median_s(partial(network, [pixels]), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="holds {train,test}/{images,clicks,masks}")
    parser.add_argument("--methods", nargs="+", default=[*METHODS, FROM_MASKS])
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    arguments = parser.parse_args()
    out, test = arguments.out, arguments.set / "test"
    out.mkdir(parents=True, exist_ok=True)
    field = tifffile.imread(write_mosaic(test, 1536, out)[0])[: FIELD_SHAPE[0], : FIELD_SHAPE[1]]
    print(machine())
    print("| method | det-F1 | seg-F1 | at 0.7 | at 0.9 | Dice | RCE | training | s per image |")
    curves = {}
    for name in arguments.methods:
        model, train_s = trained(name, arguments.set / "train", out)
        images = sorted((test / "images").iterdir())
        cells = [somapoint.detect(model, image) for image in images]
        references = (sorted((test / kind).iterdir()) for kind in ("clicks", "masks"))
        scores = curves[name] = somapoint.evaluate(cells, *references)
        high = (scores.f1_by_iou[iou] for iou in ("0.70", "0.90"))
        figures = (scores.det_f1, scores.seg_f1, *high, scores.dice, scores.rce)
        field_s = median_s(partial(somapoint.detect, model, field), 3)
        row = " | ".join(f"{figure:.3f}" for figure in figures)
        print(f"| {name} | {row} | {train_s:.0f} s | {field_s:.2f} |", flush=True)
        if name == "mask-rcnn":
            count = len(somapoint.detect(model, field))
            print(f"The stock model on {count} cells: {stock_mask_rcnn_s(field, count):.1f} s")
    save_figure(out / "f1-by-iou.png", f1_curves(curves))


if __name__ == "__main__":
    main()
