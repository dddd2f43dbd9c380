"""An image with the regions of it that teach."""

from dataclasses import dataclass, field

import numpy as np
import shapely

from somapoint.annotations.model import Area
from somapoint.images.image import Image


@dataclass(frozen=True, eq=False)
class MarkedImage:
    """Positions are in the image's full-resolution pixels."""

    image: Image
    regions: list[Area]
    #: The clicks on wanted cells, inside the regions.
    clicks_xy: np.ndarray
    #: Clicks of other classes: background to the network, but no sign of careless clicking.
    other_clicks_xy: np.ndarray
    #: The user's outlines as a label image, if there are any. Each click then lies in its own.
    mask: np.ndarray | None = None
    #: Outlines that the user drew round single cells, which are taken as they are.
    outlines: tuple[shapely.Geometry, ...] = ()
    #: The class name of each of `clicks_xy`.
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    #: The image's channels in the model's order. None means that the plan matches them by name.
    channel_indices: tuple[int, ...] | None = None
