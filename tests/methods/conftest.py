from dataclasses import replace

import pytest

from somapoint.methods import kaggle2018
from somapoint.methods.ensemble import fitting as ensemble_fitting
from somapoint.methods.ensemble import network as ensemble_network
from somapoint.methods.ensemble.members import MEMBERS, Member
from somapoint.methods.mask_rcnn import method as mask_rcnn
from somapoint.methods.mask_rcnn import network as rcnn_network
from somapoint.methods.unet import fitting as unet
from somapoint.methods.yolo_unet import fitting as yolo_unet


@pytest.fixture(scope="package", autouse=True)
def toy_sized_networks():
    shortened = [
        (kaggle2018.SCHEDULES, {"steps": 60, "crop_px": 64, "learning_rate": 1e-2}),
        (mask_rcnn.SCHEDULES, {"steps": 100, "crop_px": 48, "learning_rate": 5e-3}),
        (unet.SCHEDULES, {"steps": 80, "learning_rate": 1e-2}),
        (yolo_unet.YOLO_SCHEDULES, {"steps": 200, "crops_per_step": 2, "learning_rate": 5e-3}),
        (yolo_unet.UNET_SCHEDULES, {"steps": 40, "crops_per_step": 3, "learning_rate": 1e-2}),
    ]
    with pytest.MonkeyPatch.context() as patch:
        for schedules, changes in shortened:
            patch.setitem(schedules, "quick", replace(schedules["quick"], **changes))
        patch.setattr(unet, "WIDTHS", (8, 16, 16, 16, 16))
        patch.setattr(yolo_unet, "YOLO_WIDTHS", (4, 8, 16, 32, 32, 32, 32, 32))
        # timm's miniature ResNet stands in wherever the encoder is not the subject.
        patch.setitem(MEMBERS, "resnet34", Member("test_resnet", "softmax"))
        patch.setitem(MEMBERS, "resnet101", Member("test_resnet", "sigmoid"))
        patch.setattr(ensemble_network, "_DECODER_WIDTHS", (16,) * 5)
        patch.setattr(ensemble_fitting, "_EXAMPLE_BATCHES", 6)
        patch.setattr(rcnn_network, "ENCODER", "test_resnet")
        for name in ("_PYRAMID_WIDTH", "_BOX_WIDTH", "_MASK_WIDTH"):
            patch.setattr(rcnn_network, name, 32)
        yield
