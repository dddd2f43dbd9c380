import cv2
import numpy as np
import pytest
import torch
from scipy.special import logit

import toys
from somapoint.detection.blocks import plan_blocks
from somapoint.detection.tiled import segment_block
from somapoint.images.scaling import ScaledArray
from somapoint.methods.boxes.geometry import boxes_of, boxes_round
from somapoint.methods.boxes.segmenter import BoxSegmenter, Detections
from somapoint.methods.mask_rcnn.network import CellRcnn
from somapoint.methods.yolo_unet.crops import crop, with_context
from somapoint.methods.yolo_unet.fitting import YOLO_WIDTHS, fit_grid
from somapoint.methods.yolo_unet.grid import OBJECTNESS, Grid
from somapoint.methods.yolo_unet.yolo import FastYolo
from somapoint.training.augment import Batch


def perfect_detector(pixels, threads):
    labels = cv2.connectedComponents((pixels[0] > 0.5).view(np.uint8))[1]
    ids, boxes = boxes_of(labels)
    frames = with_context(boxes)
    masks = [crop(pixels, frame)[0] for frame in frames]
    return Detections(frames, np.full(len(ids), 0.9), np.array(masks))


def test_cells_on_the_borders_of_windows_come_once_and_in_place():
    centres = toys.scattered(1000, seed=2, spacing_px=40)
    pixels = ScaledArray(np.float32(toys.cover(1000, centres))[None])
    segmenter = BoxSegmenter(perfect_detector, 16, reach_px=32)
    blocks = plan_blocks(pixels.box, pixels.box, 400, segmenter.halo_px, 1)
    found = np.concatenate(
        [segment_block(segmenter, pixels, b, 0.5, 1).centroids_xy for b in blocks]
    )
    assert len(found) == len(centres)
    assert np.linalg.norm(found[:, None] - centres, axis=2).min(axis=0).max() < 0.15


def test_an_overlap_goes_to_the_surer_cell_and_a_second_guess_is_dropped():
    boxes = np.array([[18, 18, 38, 38], [33, 18, 53, 38], [20, 20, 30, 30]], float)
    found = Detections(boxes, np.array([0.9, 0.8, 0.7]), np.ones((3, 28, 28), np.float32))
    pixels = ScaledArray(np.zeros((1, 64, 64), np.float32))
    cells = BoxSegmenter(lambda *_: found, 1, reach_px=32).segment(pixels, pixels.box, 1)
    assert np.bincount(cells.labels.ravel(), minlength=4)[1:].tolist() == [400, 300, 0]
    assert cells.confidence.tolist() == [0.9, 0.8, 0]


def test_boxes_that_share_a_square_survive_encoding():
    grid = Grid(16, np.outer((6, 9, 12, 18, 27), (1, 1)))
    boxes = boxes_round(
        np.array([[19.0, 35], [28, 44], [5, 9]]), np.array([[8, 9], [9, 9], [30, 20]])
    )
    slots, wanted = grid.encode(boxes)
    values = np.zeros((5, 4, 4, 6))
    values[..., OBJECTNESS] = -9
    values[*slots.T, :5] = np.column_stack([logit(wanted[:, :2]), wanted[:, 2:], [9, 8, 7]])
    decoded, scores = grid.decode(values)
    assert decoded[np.argsort(-scores)[:3]] == pytest.approx(boxes)


def test_packed_cells_get_a_finer_grid_and_the_anchors_follow_the_sizes():
    def grid_for(spacing_px):
        centres = toys.scattered(400, 0, spacing_px)
        return fit_grid([boxes_round(centres, np.tile((8.0, 5), (len(centres), 1)))], 9, 0)

    assert grid_for(9).square_px < grid_for(40).square_px
    assert grid_for(9).anchors_px[0].tolist() == [8, 5]


def test_yolo_has_thirty_output_filters():
    assert FastYolo(3, 16, YOLO_WIDTHS)(torch.zeros(2, 3, 48, 96)).shape == (2, 5, 3, 6, 6)


def test_mask_rcnn_learns_nothing_where_nothing_is_known():
    network, pixels = CellRcnn(1, 7), torch.ones(2, 1, 32, 32)

    def loss(known):
        batch = Batch(pixels, torch.zeros(2, 32, 32).int(), torch.full((2, 32, 32), known))
        return network.loss(network(pixels), batch)

    assert loss(True) > 0
    loss(False).backward()
    assert not any(p.grad.any() for p in network.parameters() if p.grad is not None)
