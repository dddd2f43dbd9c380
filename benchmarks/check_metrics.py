"""Check our matching against `stardist.matching`, on real detections and their true masks."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import somapoint
from harness import timed
from somapoint.cells.raster import paint_cells
from somapoint.labels.mask_file import read_mask
from somapoint.metrics.segmentation import IOU_THRESHOLDS, Overlaps
from speed import PEER


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detections", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--stardist-python", type=Path, required=True)
    arguments = parser.parse_args()
    pairs = []
    for path in sorted(arguments.masks.iterdir()):
        cells = somapoint.read_detections(arguments.detections / f"{path.stem}.geojson")
        true = read_mask(path)
        pairs.append(np.stack([true, paint_cells(cells, true.shape)]))
    # StarDist matches at an IoU of the threshold or more; the papers ask for more.
    thresholds = json.dumps([iou + 1e-6 for iou in IOU_THRESHOLDS])
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "pairs.npz"), *pairs)
        _, printed = timed(
            arguments.stardist_python, PEER, "match", Path(folder, "pairs.npz"), thresholds
        )
    theirs = np.array(json.loads(printed))
    overlaps = [Overlaps.between(*pair) for pair in pairs]
    matched = [[each.matches(iou).matched for iou in IOU_THRESHOLDS] for each in overlaps]
    differing = int((theirs[..., 0] != matched).sum())
    pq_gap = np.abs(theirs[:, 0, 1] - [each.panoptic_quality() for each in overlaps]).max()
    print(
        f"{differing} of {np.size(matched)} match counts differ; PQ differs by at most {pq_gap:.1e}"
    )
    sys.exit(bool(differing or pq_gap > 1e-5))


if __name__ == "__main__":
    main()
