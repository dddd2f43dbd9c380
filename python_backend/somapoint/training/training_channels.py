"""Bringing the channels of several training images into one order."""

from collections.abc import Sequence
from typing import NamedTuple

from somapoint.errors import InputError
from somapoint.images.image import Image
from somapoint.training.channels import (
    has_moved_names,
    mark_stain_names,
    match_channels,
    resolve_channels,
)


class ChannelAlignment(NamedTuple):
    #: The values of `Plan.source_channels` and `Plan.chosen_channels`.
    source_channels: tuple[str, ...]
    chosen_channels: tuple[str, ...]
    #: For each image, the indices of its channels in the model's order.
    indices: list[list[int]]


def align_channels(images: Sequence[Image], requested: Sequence[str] | None) -> ChannelAlignment:
    """Match every image to one reference image, whose channel names the model stores.

    Args:
        requested: The channels to use, by name or by number from 1. None means all.

    Raises:
        InputError: If an image's channels cannot be matched.
    """
    # Without a request, a grey image that is saved as RGB may accompany one-channel images.
    fewest = min(image.channels for image in images)
    reference = max(
        (image for image in images if requested or image.channels == fewest),
        key=lambda image: sum(mark_stain_names(image.channel_labels)),
    )
    names = reference.channel_labels
    selected = list(range(len(names)))
    if requested:
        selected = resolve_channels(requested, names, reference.name)
    if any(name.isdecimal() and name not in names for name in requested or ()):
        indices = [_resolve_numbers(requested or (), image, reference) for image in images]
    else:
        indices = [_match_image(image, reference, selected, bool(requested)) for image in images]
        _check_unnamed_images(images, reference)
    chosen = [names[i] if names.count(names[i]) == 1 else str(i + 1) for i in selected]
    return ChannelAlignment(names, tuple(chosen) if requested else (), indices)


def _resolve_numbers(requested: Sequence[str], image: Image, reference: Image) -> list[int]:
    """Numbers declare that differently named channels are the same, but cannot hide a swap."""
    names, reference_names = image.channel_labels, reference.channel_labels
    indices = resolve_channels(requested, names, image.name)
    selected = resolve_channels(requested, reference_names, reference.name)
    if has_moved_names(reference_names, names) and indices != match_channels(
        reference_names, selected, names
    ):
        raise InputError(
            image.name, _describe_mismatch(image, reference), "Choose the channels by name"
        )
    return indices


def _match_image(
    image: Image, reference: Image, selected: Sequence[int], is_requested: bool
) -> list[int]:
    if not is_requested and image.channels != reference.channels:
        return list(range(image.channels))  # `measure_plan` refuses it unless it is grey.
    indices = match_channels(reference.channel_labels, selected, image.channel_labels)
    if indices is None:
        raise InputError(
            image.name,
            _describe_mismatch(image, reference),
            "Give each stain the same channel name in every image. If only the names differ, give "
            f"--channels {','.join(str(index + 1) for index in selected)}",
        )
    return indices


def _check_unnamed_images(images: Sequence[Image], reference: Image) -> None:
    """An image without names is matched by position, which requires that the others agree."""
    unnamed = [image for image in images if not any(mark_stain_names(image.channel_labels))]
    for image in images if unnamed else ():
        if has_moved_names(reference.channel_labels, image.channel_labels):
            raise InputError(
                unnamed[0].name,
                f"has no channel names, and {reference.name} and {image.name} have different "
                "channel orders",
                "Name its channels, or leave it out",
            )


def _describe_mismatch(image: Image, reference: Image) -> str:
    return (
        f"has the channels {', '.join(image.channel_labels)}, but {reference.name} has "
        f"{', '.join(reference.channel_labels)}"
    )
