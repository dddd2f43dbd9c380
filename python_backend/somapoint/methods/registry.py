"""The methods, by name."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from somapoint.errors import InputError

if TYPE_CHECKING:
    from somapoint.methods.interface import Method

METHODS = {
    "fast": "somapoint.methods.fast.method",
    "ensemble": "somapoint.methods.ensemble.method",
    "yolo-unet": "somapoint.methods.yolo_unet.method",
    "unet": "somapoint.methods.unet.method",
    "kaggle2018": "somapoint.methods.kaggle2018",
    "mask-rcnn": "somapoint.methods.mask_rcnn.method",
    "yen-watershed": "somapoint.methods.yen_watershed",
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError("--method", f'there is no method "{name}"', f"Use {', '.join(METHODS)}")
    return cast("Method", import_module(METHODS[name]))
