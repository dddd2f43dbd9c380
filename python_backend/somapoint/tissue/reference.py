"""Properties of the clicked tissue, which are stored in the model."""

from dataclasses import dataclass
from typing import Annotated

from somapoint.serialization import Key


@dataclass(frozen=True)
class TissueReference:
    """Levels are raw pixel values. They apply only to images of the pixel type `dtype`."""

    #: The squared edge width that most of the clicked tissue stays under, for bins of 2 and 4 px.
    edge_variance_px2: Annotated[tuple[float, float], Key("edge_variance_px2")]
    dtype: Annotated[str | None, Key("dtype")] = None
    #: In fluorescence, the level between the cells; 0 if the tissue does not show there.
    background_level: Annotated[float, Key("background_level")] = 0.0
    #: In brightfield, the level of the palest tissue, per channel.
    white_level: Annotated[tuple[float, ...], Key("white_level")] = ()
    #: In brightfield, the range of each channel's fraction of the stains' optical density.
    min_chromaticity: Annotated[tuple[float, ...], Key("min_chromaticity")] = ()
    max_chromaticity: Annotated[tuple[float, ...], Key("max_chromaticity")] = ()


def get_default_reference(is_brightfield: bool) -> TissueReference:
    """Return the reference for a model without one: that of the softest usual images."""
    return TissueReference((2.0, 7.5) if is_brightfield else (4.0, 12.0))
