"""How long detection will take, from a timed sample."""

import math
import time

from joblib import cpu_count

from somapoint.detection.blocks import whole_block
from somapoint.detection.tiled import segment_block
from somapoint.images.image import Box, Image
from somapoint.images.scaling import ScaledArray
from somapoint.methods.model import Model

_SAMPLE_PX = 1280


def estimate_detection_s(model: Model, image: Image) -> float:
    """Seconds for the whole image, reading included."""
    segmenter = model.segmenter
    scaled = model.plan.prepare(image)
    x, y = scaled.box.right // 2, scaled.box.bottom // 2
    box = Box(x, y, x, y).grown(_SAMPLE_PX // 2).clipped(scaled.box)
    start_s = time.perf_counter()
    # As an image of its own, the sample costs no more than its area, whatever the method's grid.
    sample = ScaledArray(scaled.read(box))
    block = whole_block(sample.box, segmenter.alignment_px)
    segment_block(segmenter, sample, block, model.min_confidence, cpu_count())
    share = math.prod(box.shape) / math.prod(scaled.box.shape)
    return (time.perf_counter() - start_s) / share
