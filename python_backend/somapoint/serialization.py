"""Conversion between dataclasses and stored JSON, with every key spelled explicitly.

A field declares its key as `Annotated[int, Key("count")]`, so renaming the attribute or its class
leaves the format unchanged. A NamedTuple is stored as an array, in field order. Adding, removing or
reinterpreting a key requires a new version of the enclosing format.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any, cast, get_args, get_origin, get_type_hints

import msgspec

from somapoint.errors import InputError


@dataclass(frozen=True)
class Key:
    """A field's stored name, with converters if its type has no direct JSON form."""

    name: str
    encoder: Callable[[Any], Any] | None = None
    decoder: Callable[[Any], Any] | None = None


class NewerFormatError(ValueError):
    """The stored format version is higher than this release supports."""


def encode_record(record: Any) -> dict[str, Any]:
    """Return a dataclass instance as JSON-compatible values, by stored key."""
    return {
        key.name: (key.encoder or _encode_value)(getattr(record, attribute))
        for attribute, key, _ in _get_schema(record.__class__)
    }


def decode_record[Record](record_type: type[Record], stored: object) -> Record:
    """Return the dataclass instance that `stored` encodes. Absent keys take their defaults.

    Raises:
        ValueError, TypeError: If a key is unknown or missing, or a value has the wrong type.
    """
    remaining, values = dict(msgspec.convert(stored, dict[str, Any])), {}
    for attribute, key, value_type in _get_schema(cast(type, record_type)):
        if key.name in remaining:
            value = remaining.pop(key.name)
            try:
                values[attribute] = (
                    key.decoder(value) if key.decoder else _decode_value(value_type, value)
                )
            except msgspec.ValidationError as error:
                raise ValueError(f'key "{key.name}": {error}') from error
    if remaining:
        raise ValueError(f'unknown key "{min(remaining)}"')
    return record_type(**values)


def check_version(version: int, supported_version: int) -> None:
    """Raise NewerFormatError if `version` is too high. Call it before decoding any other key."""
    if version > supported_version:
        raise NewerFormatError(f"format version {version}; the maximum is {supported_version}")


@contextmanager
def translate_decoding_errors(source: object, subject: str, remedy: str) -> Iterator[None]:
    """Raise InputError for a newer or malformed format.

    Args:
        source: The file or image that stores the data.
        subject: The data's description, such as "its audit record".
        remedy: The advice for malformed data.
    """
    try:
        yield
    except InputError:
        raise
    except NewerFormatError as error:
        cause = f"{subject} was written by a newer somapoint ({error})"
        raise InputError(source, cause, "Upgrade somapoint") from error
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(source, f"{subject} cannot be read ({error})", remedy) from error


@cache
def _get_schema(record_type: type) -> list[tuple[str, Key, Any]]:
    """Return each field's attribute name, key and type."""
    hints, schema = get_type_hints(record_type, include_extras=True), []
    for field in fields(record_type):
        match get_args(hints[field.name]):
            case (value_type, Key() as key):
                schema.append((field.name, key, value_type))
            case _:
                raise NotImplementedError(f"{record_type.__name__}.{field.name} declares no Key")
    return schema


def _encode_value(value: Any) -> Any:
    if is_dataclass(value):
        return encode_record(value)
    if isinstance(value, list) and any(map(is_dataclass, value)):
        return list(map(encode_record, value))
    return msgspec.to_builtins(value, enc_hook=lambda numpy_value: numpy_value.tolist())


def _decode_value(value_type: Any, stored: Any) -> Any:
    """Records may be nested as `Record` or `list[Record]`; other containers need a decoder."""
    if isinstance(value_type, type) and is_dataclass(value_type):
        return decode_record(value_type, stored)
    if get_origin(value_type) is list and is_dataclass(item_type := get_args(value_type)[0]):
        return [_decode_value(item_type, item) for item in msgspec.convert(stored, list)]
    # Not strict, since a JSON library in a client may return the integer 3 as 3.0.
    return msgspec.convert(stored, value_type, strict=False)
