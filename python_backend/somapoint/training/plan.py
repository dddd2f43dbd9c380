"""What was measured from the training data, and travels with the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from somapoint.errors import InputError
from somapoint.images.image import Image
from somapoint.images.overview import overview_windows
from somapoint.images.resampling import Resampled
from somapoint.images.scaling import (
    Brightfield,
    BrightfieldImage,
    FluorescenceImage,
    ScaledImage,
    Scaling,
    decode_scaling,
    encode_scaling,
)
from somapoint.serialization import Key
from somapoint.training.channels import (
    mark_stain_names,
    match_channels,
    resolve_channels,
    select_channels,
)

#: Past these, a pixel size is in the wrong unit: the run would find nothing, or never end.
_DOWNSAMPLES = (1 / 32, 256)


@dataclass(frozen=True)
class Plan:
    """Lengths in px are working pixels."""

    channels: Annotated[int, Key("channels")]
    #: The size of a working pixel: in µm if the training images had a pixel size, else None.
    working_pixel_um: Annotated[float | None, Key("working_pixel_um")]
    #: The size of a working pixel, in the pixels of a typical training image.
    downsample: Annotated[float, Key("downsample")]
    #: The median radius of the clicked cells.
    radius_px: Annotated[float, Key("radius_px")]
    #: How far from its centre a cell can extend.
    reach_px: Annotated[int, Key("reach_px")]
    scaling: Annotated[Scaling, Key("scaling", encode_scaling, decode_scaling)]
    #: Weights that make of the scaled channels one image that is high in cells.
    stain_weights: Annotated[tuple[float, ...], Key("stain_weights")]
    #: If channels were chosen: those used, each a name in `source_channels` or a number from 1.
    chosen_channels: Annotated[tuple[str, ...], Key("chosen_channels")] = ()
    #: The names of all channels of the training images. Empty in a model from release 0.1.0 that
    #: uses all channels, which is therefore matched by position.
    source_channels: Annotated[tuple[str, ...], Key("source_channels")] = ()

    def with_channels(self, channels: Sequence[str]) -> Plan:
        """Return a plan that takes these channels of an image, by name or number, without matching.

        With no `channels`, the plan is unchanged.
        """
        return (
            replace(self, chosen_channels=tuple(channels), source_channels=()) if channels else self
        )

    def prepare(self, image: Image, channel_indices: Sequence[int] | None = None) -> ScaledImage:
        """`image` as the model sees it."""
        view = self.view(image, channel_indices)
        if isinstance(self.scaling, Brightfield):
            return BrightfieldImage(view, self.scaling, self.reach_px)
        return FluorescenceImage(view, self.scaling)

    def view(self, image: Image, channel_indices: Sequence[int] | None = None) -> Resampled:
        """`image` on the working grid. Raises InputError if the model does not fit it.

        Args:
            channel_indices: The image's channels in the model's order. By default they are matched.
        """
        if self.working_pixel_um and image.pixel_size_um:
            downsample = working_downsample(self.working_pixel_um, image.pixel_size_um)
            if not _DOWNSAMPLES[0] <= downsample <= _DOWNSAMPLES[1]:
                raise InputError(
                    image.name,
                    f"its pixels of {image.pixel_size_um:g} µm are too far from the "
                    f"{self.working_pixel_um:g} µm that the model works at",
                    "Give the size in µm, not in nm or mm, with --pixel-size",
                )
        elif self.working_pixel_um:
            raise InputError(
                image.name,
                "has no pixel size, but the model was trained on images that had one",
                "Give this image's µm per pixel with --pixel-size",
            )
        elif image.pixel_size_um:
            raise InputError(
                image.name,
                f"has {image.pixel_size_um:g} µm pixels, but the model's training images had no "
                "pixel size",
                "Give the training images' µm per pixel with --trained-pixel-size",
            )
        else:
            downsample = self.downsample
        image = select_channels(image, channel_indices or self._find_channels(image))
        if image.channels != self.channels and not (self.channels == 1 and is_grey(image)):
            raise InputError(
                image.name,
                f"has {image.channels} channel(s), but the model is for {self.channels}",
                "Use a model that was trained on images like this one, or choose the channels "
                "with --channels",
            )
        return Resampled(image, downsample, self.channels)

    def _find_channels(self, image: Image) -> Sequence[int]:
        """Return the indices of the image's channels that the model takes, in the model's order."""
        names, all_indices = image.channel_labels, range(image.channels)
        if not self.source_channels:
            return resolve_channels(self.chosen_channels, names, image.name) or all_indices
        used = resolve_channels(self.chosen_channels, self.source_channels, "The model")
        used = used or list(range(len(self.source_channels)))
        has_names = any(mark_stain_names(names))
        if not has_names and image.channels == len(used) != len(self.source_channels):
            return all_indices  # The used channels alone, such as an array that was cut out.
        if (indices := match_channels(self.source_channels, used, names)) is not None:
            return indices
        if not has_names and not self.chosen_channels:
            return all_indices  # `view` refuses their number, unless it is a grey RGB image.
        used_names = ", ".join(self.source_channels[index] for index in used)
        raise InputError(
            image.name,
            f"has the channels {', '.join(names)}, but the model was trained on {used_names}",
            f"Rename the channels, or give --channels with those that stand for {used_names}, "
            "in that order",
        )


def working_downsample(working_pixel_um: float, pixel_size_um: float) -> float:
    """Scanners differ by a percent or two, which is not worth interpolating for."""
    ratio = working_pixel_um / pixel_size_um
    return round(ratio) if abs(round(ratio) / ratio - 1) < 0.02 else ratio


def is_grey(image: Image) -> bool:
    """Whether the image is one channel saved as RGB."""
    return image.channels == 3 and all(
        np.ptp(image.read(box), axis=2).max() == 0 for box in overview_windows(image.box)
    )
