"""A box round each label, as Pascal VOC's XML."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from scipy.ndimage import find_objects


def voc_xml(labels: np.ndarray, image_name: str, channels: int) -> bytes:
    """VOC counts pixels from 1, and a box includes its last row and column."""
    root, (height, width) = Element("annotation"), labels.shape
    _add(root, filename=image_name)
    _add(SubElement(root, "size"), width=width, height=height, depth=channels)
    for rows, columns in filter(None, find_objects(labels)):
        is_cut = 0 in (rows.start, columns.start) or rows.stop == height or columns.stop == width
        cell = SubElement(root, "object")
        _add(cell, name="cell", pose="Unspecified", truncated=int(is_cut), difficult=0)
        corner = {"xmin": columns.start + 1, "ymin": rows.start + 1}
        _add(SubElement(cell, "bndbox"), **corner, xmax=columns.stop, ymax=rows.stop)
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
