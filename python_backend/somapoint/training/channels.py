"""Matching an image's channels to a model's, by name wherever both have names."""

import re
from collections.abc import Sequence

from somapoint.annotations.model import class_key
from somapoint.errors import InputError
from somapoint.images.image import Image

#: Names that readers generate: "Channel 1" (QuPath), "Channel:0:1" (OME), "C2", "ch00", and
#: ImageJ's slice label "c:1/3 - file". Three digits are a wavelength, which identifies the stain.
_NUMBERED_NAME = re.compile(r"(channel|chan|ch|c)?[-_:#]?\d{1,2}(:\d+)*|c:\d+/\d+.*|")
_RGB_NAMES = (["red", "green", "blue"], ["r", "g", "b"])


def select_channels(image: Image, indices: Sequence[int]) -> Image:
    """Return a view of these channels; the image itself if that is all of them, in order."""
    return image if list(indices) == list(range(image.channels)) else image.with_channels(indices)


def resolve_channels(requested: Sequence[str], names: Sequence[str], source: str) -> list[int]:
    """Return the index in `names` of each requested name or number from 1.

    Args:
        source: The image that has these `names`, for error messages.
    """
    indices = []
    for name in requested:
        matches = _find_name(name, names)
        if not matches and name.isdecimal() and 1 <= int(name) <= len(names):
            matches = [int(name) - 1]
        if len(matches) != 1:
            raise InputError(
                source,
                f'has no single channel "{name}" among {", ".join(names)}',
                "Choose one of these by name, or by number from 1",
            )
        indices += matches
    return indices


def match_channels(
    reference_names: Sequence[str], reference_indices: Sequence[int], names: Sequence[str]
) -> list[int] | None:
    """Return the indices in `names` that correspond to `reference_indices`, or None on a mismatch.

    A channel is matched by position only if either side has no stain name for it, or if its name
    occurs more than once.

    Args:
        reference_names: Those of all channels of the reference (training) image.
        reference_indices: The reference channels to find.
        names: Those of all channels of the other image.
    """
    reference_keys, keys = (list(map(class_key, side)) for side in (reference_names, names))
    if sorted(keys) == sorted(set(reference_keys)) == sorted(reference_keys):
        return [keys.index(reference_keys[index]) for index in reference_indices]
    is_reference_named, is_named = mark_stain_names(reference_names), mark_stain_names(names)
    is_subset = len(reference_indices) < len(reference_names)
    indices = []
    for index in reference_indices:
        name = reference_names[index]
        matches = [] if _NUMBERED_NAME.fullmatch(class_key(name)) else _find_name(name, names)
        if len(matches) == 1 == len(_find_name(name, reference_names)):
            indices += matches
        elif len(names) == len(reference_names) and (
            index in matches or not (is_reference_named[index] and is_named[index])
        ):
            # An unnamed channel cannot be at its old position if named ones have moved.
            if has_moved_names(reference_names, names):
                return None
            indices.append(index)
        elif is_subset and not is_reference_named[index] and index < len(names):
            indices.append(index)
        else:
            return None
    return indices if len(set(indices)) == len(set(reference_indices)) else None


def has_moved_names(reference_names: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether a stain name of the reference occurs in `names`, but not at its index."""
    return any(
        is_named and (matches := _find_name(name, names)) and index not in matches
        for index, (name, is_named) in enumerate(
            zip(reference_names, mark_stain_names(reference_names), strict=True)
        )
    )


def mark_stain_names(names: Sequence[str]) -> list[bool]:
    """Return whether each name identifies a stain, unlike "Channel 1" or an RGB image's colours."""
    keys = list(map(class_key, names))
    return [keys not in _RGB_NAMES and not _NUMBERED_NAME.fullmatch(key) for key in keys]


def _find_name(name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of exact matches; without any, of those that differ in case or spacing."""
    exact = [index for index, other in enumerate(names) if other == name]
    return exact or [i for i, other in enumerate(names) if class_key(other) == class_key(name)]
