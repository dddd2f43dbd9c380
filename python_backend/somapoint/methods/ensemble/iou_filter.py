"""Boosted trees that predict each candidate's IoU, and the choice that follows from it."""

from dataclasses import dataclass

import numpy as np
import xgboost

from somapoint.methods.ensemble.candidates import Candidates, box_centres
from somapoint.methods.interface import Instances

#: The paper drops candidates with a lower predicted IoU.
MIN_IOU = 0.3
#: A split is taken if its parts' best score, or their mean score, beats that of the whole.
SPLIT_RULES = ("mean", "best")
_ROUNDS = 200
_SETTINGS = {
    "objective": "reg:logistic",
    "max_depth": 4,
    "eta": 0.04,
    "min_child_weight": 2,
    "subsample": 0.8,
    "colsample_bytree": 0.7,
    # More threads gain nothing on so few rows, and can clash with PyTorch's on macOS.
    "nthread": 1,
}


@dataclass(frozen=True)
class IouFilter:
    booster: xgboost.Booster

    @classmethod
    def fit(cls, features: np.ndarray, true_ious: np.ndarray, seed: int) -> IouFilter:
        # An undecided row keeps the fit defined when the networks found nothing.
        rows = np.concatenate([features, np.full((1, features.shape[1]), np.nan, np.float32)])
        targets = np.append(np.where(true_ious > 0.5, true_ious, 0), 0.5)
        table = xgboost.DMatrix(rows, targets, nthread=1)
        return cls(xgboost.train(_SETTINGS | {"seed": seed}, table, _ROUNDS))

    @classmethod
    def from_bytes(cls, stored: bytes) -> IouFilter:
        return cls(xgboost.Booster({"nthread": 1}, model_file=bytearray(stored)))

    def to_bytes(self) -> bytes:
        return bytes(self.booster.save_raw("json"))

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.booster.inplace_predict(features) if len(features) else np.empty(0)


def choose(found: Candidates, ious: np.ndarray, split_rule: str) -> Instances:
    """Each whole or its parts, with the predicted IoU as confidence."""
    count, parents = len(found.split_levels), found.parents
    of_parts = np.full(count, -1.0)
    if split_rule == "best":
        np.maximum.at(of_parts, parents, ious[count:])
    else:
        of_parts[parents] = (
            np.bincount(parents, ious[count:])[parents] / np.bincount(parents)[parents]
        )
    is_split = np.append(False, of_parts > ious[:count])
    labels = np.where(is_split[found.wholes], found.parts + count, found.wholes)
    return Instances(labels, ious.astype(float), box_centres(labels, len(ious)), found.edge_map)
