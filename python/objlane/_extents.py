"""Extents, packed as the library takes them."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

# An objlane_extent, or a transfer of batch.c.
_pack_row = struct.Struct("3L").pack


class Layout(NamedTuple):
    """The extents of some transfers, and how many, how large and on which stream each one's are."""

    extents: bytes
    owners: Sequence[Any]
    counts: Sequence[int]
    sizes: Sequence[int]
    streams: Sequence[int]


def rows(*columns: Iterable[int]) -> bytes:
    try:
        return b"".join(map(_pack_row, *columns))
    except struct.error:
        raise ValueError("an offset, address, size or stream is no 64-bit integer") from None
