"""The eight networks, by name."""

from collections.abc import Sequence
from typing import NamedTuple

from somapoint.errors import InputError


class Member(NamedTuple):
    #: timm's name for it.
    encoder: str
    activation: str


MEMBERS = {
    "resnet34": Member("resnet34", "softmax"),
    "resnet101": Member("resnet101", "sigmoid"),
    "resnet152": Member("resnet152", "sigmoid"),
    "dpn92-softmax": Member("dpn92", "softmax"),
    "dpn92-sigmoid": Member("dpn92", "sigmoid"),
    "densenet121": Member("densenet121", "softmax"),
    "densenet169": Member("densenet169", "softmax"),
    "inception-resnet-v2": Member("inception_resnet_v2", "softmax"),
}


def members_named(names: Sequence[str], option: str) -> list[str]:
    """In the table's order. An encoder's name stands for all its members, and `all` for all."""
    chosen = set()
    for name in names:
        found = {
            key
            for key, member in MEMBERS.items()
            if _letters(name) in ("all", _letters(key), _letters(member.encoder))
        }
        if not found:
            raise InputError(
                option, f'there is no member "{name}"', f"Choose from {', '.join(MEMBERS)}"
            )
        chosen |= found
    return [name for name in MEMBERS if name in chosen]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
