"""Background, cell body, and the border where two cells touch."""

import cv2
import numpy as np

BACKGROUND, BODY, CONTACT = 0, 1, 2
_PAPER_BORDER_PX = 4
_PAPER_RADIUS_PX = 25  # A typical soma at the paper's 0.22 µm/px.


def contact_width_px(radius_px: float) -> int:
    """The paper's 4 px border, scaled with the cells: an even number, and at least 2."""
    return 2 * max(1, round(_PAPER_BORDER_PX / 2 * radius_px / _PAPER_RADIUS_PX))


def three_class_mask(labels: np.ndarray, border_px: int = _PAPER_BORDER_PX) -> np.ndarray:
    """A pixel is contact if two different cells come within half of `border_px` of it."""
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (border_px + 1, border_px + 1))
    values = labels.astype(np.float32)
    highest = cv2.dilate(values, disk)
    lowest = cv2.erode(np.where(labels > 0, values, np.float32(np.inf)), disk)
    return np.select([highest > lowest, labels > 0], [CONTACT, BODY], BACKGROUND).astype(np.uint8)
