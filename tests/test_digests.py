import os
from dataclasses import make_dataclass
from typing import NamedTuple

import numpy as np
import pytest

from somapoint.digests import change_stamps, compute_cache_key, digest_of, fingerprint


def test_cache_key_ignores_class_and_field_names():
    class Renamed(NamedTuple):
        stain: str
        threshold: float

    original = make_dataclass("Positivity", ["channel", "above"])("cFos", np.float32(2))
    assert compute_cache_key(original) == compute_cache_key(Renamed("cFos", 2.0))
    assert compute_cache_key(original) != compute_cache_key(Renamed("cFos", 2.5))


def test_cache_key_distinguishes_boundaries_shapes_and_dtypes():
    zeros = np.zeros(4, np.int32)
    inputs = [(b"a", b"b"), (b"ab",), (1, 23), (12, 3), (None,), ("None",)]
    inputs += [(zeros,), (zeros.reshape(2, 2),), (zeros.view(np.float32),), (zeros + 1,)]
    assert len({compute_cache_key(*values) for values in inputs}) == len(inputs)


def test_cache_key_refuses_a_value_without_an_encoding():
    with pytest.raises(TypeError, match="type object"):
        compute_cache_key([object()])


def test_stored_digests_have_their_released_values(tmp_path):
    (tmp_path / "large").write_bytes(bytes(range(251)) * 20_000)
    assert digest_of("image.ome.tif", "/study/image.ome.tif") == "6b8b4095ca437eed"
    assert digest_of("it's é.tif", (192, 256)) == "55334005ca8c24b6"
    assert fingerprint([tmp_path / "large"]) == "48a088176f6e0e73"


def test_stamps_ignore_a_change_of_metadata_only(tmp_path):
    path = tmp_path / "slide.tif"
    path.write_bytes(b"pixels")
    os.utime(path, (1e9, 1e9))
    stamps = change_stamps([path])
    (tmp_path / "link").hardlink_to(path)  # Changes st_ctime, as an extended attribute does.
    assert change_stamps([path]) == stamps
    path.write_bytes(b"edited")
    assert change_stamps([path]) != stamps
