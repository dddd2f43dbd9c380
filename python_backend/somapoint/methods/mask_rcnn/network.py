"""Mask R-CNN from torchvision's parts, on an encoder from timm."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import nn
from torch.nn import functional
from torchvision.models.detection import MaskRCNN, faster_rcnn, mask_rcnn, rpn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign

from somapoint.methods.boxes.geometry import boxes_of
from somapoint.methods.boxes.segmenter import MIN_SCORE, Detections
from somapoint.training.augment import Batch

ENCODER = "resnet34"
#: Images are enlarged, or a small cell would be a single feature.
ZOOM = 2
#: The encoder halves the enlarged image five times.
SIDE_MULTIPLE_PX = 32 // ZOOM
_LEVELS = ("0", "1", "2", "3")
#: Narrower than the published 256, 1024 and 256, which a CPU cannot train in useful time.
_PYRAMID_WIDTH, _BOX_WIDTH, _MASK_WIDTH = 96, 512, 64
#: The limits allow a cell in each such area: half as many again as typical cells could fill.
_LEAST_AREA_RADII2 = 2
_PROPOSALS_PER_CELL = 3
Tensors = dict[str, torch.Tensor]


class _Pyramid(nn.Module):
    def __init__(self, channels: int, encoder_file: Path | None) -> None:
        super().__init__()
        encoder: Any = timm.create_model(
            ENCODER,
            pretrained=encoder_file is not None,
            pretrained_cfg_overlay={"file": str(encoder_file)} if encoder_file else None,
            in_chans=channels,
            features_only=True,
            out_indices=(1, 2, 3, 4),
        )
        self.encoder, self.out_channels = encoder, _PYRAMID_WIDTH
        self.pyramid = FeaturePyramidNetwork(
            encoder.feature_info.channels(), _PYRAMID_WIDTH, norm_layer=nn.BatchNorm2d
        )

    def forward(self, pixels: torch.Tensor) -> Tensors:
        enlarged = functional.interpolate(pixels, scale_factor=ZOOM, mode="bilinear")
        return self.pyramid(dict(zip(_LEVELS, self.encoder(enlarged), strict=True)))


class _Proposer(rpn.RegionProposalNetwork):
    """Its limits follow the image's size, and it learns only where every cell is marked."""

    def __init__(self, radius_px: float) -> None:
        # From a third of a typical cell's width to four times it, two sizes to a level.
        sizes_px = ZOOM * 2 * radius_px * 2.0 ** np.arange(-1.5, 2.5, 0.5).reshape(-1, 2)
        anchors = AnchorGenerator(sizes_px.round().tolist(), [(0.5, 1.0, 2.0)] * len(_LEVELS))
        super().__init__(
            anchors,
            rpn.RPNHead(_PYRAMID_WIDTH, anchors.num_anchors_per_location()[0]),
            fg_iou_thresh=0.6,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={},
            post_nms_top_n={},
            nms_thresh=0.7,
            score_thresh=MIN_SCORE / 2,
        )
        self.most_cells = 0

    def pre_nms_top_n(self) -> int:
        return 3 * self.post_nms_top_n()

    def post_nms_top_n(self) -> int:
        return _PROPOSALS_PER_CELL * self.most_cells

    def assign_targets_to_anchors(
        self, anchors: list[torch.Tensor], targets: list[Tensors]
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        labels, boxes = super().assign_targets_to_anchors(anchors, targets)
        for own_labels, own_anchors, target in zip(labels, anchors, targets, strict=True):
            own_labels[(own_labels == 0) & ~_lies_on(own_anchors, target["known"])] = -1
        return labels, boxes


class CellRcnn(nn.Module):
    """Calling it gives the features, from which `loss` and `detect` go on."""

    def __init__(self, channels: int, radius_px: float, encoder_file: Path | None = None) -> None:
        super().__init__()
        self._radius_px = radius_px
        box_pool, mask_pool = (
            # A typical cell is pooled from the finest level.
            MultiScaleRoIAlign(list(_LEVELS), side, 2, canonical_scale=round(16 * ZOOM * radius_px))
            for side in (7, 14)
        )
        self.backbone, self.rpn = _Pyramid(channels, encoder_file), _Proposer(radius_px)
        # Its own resizing and normalising are left out, as the pixels come scaled.
        self.roi_heads = MaskRCNN(
            self.backbone,
            box_roi_pool=box_pool,
            box_head=faster_rcnn.TwoMLPHead(_PYRAMID_WIDTH * 7**2, _BOX_WIDTH),
            box_predictor=faster_rcnn.FastRCNNPredictor(_BOX_WIDTH, 2),
            box_batch_size_per_image=64,
            box_positive_fraction=0.3,
            box_score_thresh=MIN_SCORE,
            box_nms_thresh=0.4,
            mask_roi_pool=mask_pool,
            mask_head=mask_rcnn.MaskRCNNHeads(_PYRAMID_WIDTH, (_MASK_WIDTH,) * 4, 1),
            mask_predictor=mask_rcnn.MaskRCNNPredictor(_MASK_WIDTH, _MASK_WIDTH, 2),
        ).roi_heads

    def forward(self, pixels: torch.Tensor) -> Tensors:
        return self.backbone(pixels)

    def loss(self, features: Tensors, batch: Batch) -> torch.Tensor:
        images = self._make_room(features)
        targets = [_target(*crop) for crop in zip(batch.labels, batch.known, strict=True)]
        proposals, rpn_losses = self.rpn(images, features, targets)
        proposals = [
            boxes[_lies_on(boxes, target["known"])]
            for boxes, target in zip(proposals, targets, strict=True)
        ]
        losses = list(rpn_losses.values())
        if any(len(each) for each in [*proposals, *(target["boxes"] for target in targets)]):
            losses += self.roi_heads(features, proposals, images.image_sizes, targets)[1].values()
        # A batch with nothing to learn from has means of nothing.
        return torch.stack(losses).nan_to_num().sum()

    @torch.inference_mode()
    def detect(self, pixels: torch.Tensor) -> Detections:
        """From (channels, height, width)."""
        features = self(pixels[None])
        images = self._make_room(features)
        proposals, _ = self.rpn(images, features)
        (found,), _ = self.roi_heads(features, proposals, images.image_sizes)
        parts = (found["boxes"] / ZOOM, found["scores"], found["masks"][:, 0])
        return Detections(*(part.cpu().contiguous().numpy() for part in parts))

    def _make_room(self, features: Tensors) -> ImageList:
        """Fit the limits to the images. Gives blank ones: the heads ask for their size alone."""
        count, _, rows, columns = features[_LEVELS[0]].shape
        size_px = (4 * rows, 4 * columns)
        least_px2 = _LEAST_AREA_RADII2 * (ZOOM * self._radius_px) ** 2
        self.rpn.most_cells = math.ceil(math.prod(size_px) / least_px2)
        self.roi_heads.detections_per_img = self.rpn.most_cells
        return ImageList(torch.empty(count, 0, *size_px), [size_px] * count)


def _target(label_tensor: torch.Tensor, known: torch.Tensor) -> Tensors:
    labels = label_tensor.cpu().numpy()
    ids, boxes = boxes_of(labels)
    arrays = {
        "boxes": ZOOM * boxes,
        "labels": np.ones(len(ids), np.int64),
        "masks": (labels == ids[:, None, None]).repeat(ZOOM, axis=1).repeat(ZOOM, axis=2),
    }
    tensors = {name: torch.from_numpy(array).to(known.device) for name, array in arrays.items()}
    return tensors | {"known": known}


def _lies_on(boxes: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Whether the centre of each enlarged box is on a square boolean image."""
    columns, rows = ((boxes[:, :2] + boxes[:, 2:]) / (2 * ZOOM)).long().clamp(0, len(mask) - 1).T
    return mask[rows, columns]
