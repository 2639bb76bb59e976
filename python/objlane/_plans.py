"""Checks the arguments of gets and puts, and packs them for batch.c.

Each field has a flat list, as making objects for each item would set a batch's speed.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ._extents import Layout, rows
from ._memory import Marks, Span, Spans, common_stream, spans_of
from ._native import WHOLE_OBJECT
from ._options import Url, encode, unsigned
from ._pages import Block, are_of_one_pages, is_scattered, lay_out, pieces_of


class Plan(NamedTuple):
    """Some gets or some puts."""

    is_put: bool
    urls: Sequence[bytes]
    transfers: bytes
    extents: bytes
    owners: Sequence[Any]
    whole_sizes: Sequence[int | None]
    """For each get of a whole object, the size of its memory."""


def _checked(offset: Any) -> int:
    if type(offset) is int and 0 <= offset < 1 << 63:
        return offset
    return unsigned(offset, "offset", 63)


def _is_list(kind: type) -> bool:
    return issubclass(kind, (list, tuple))


def _has_scattered(memories: Sequence[Any]) -> bool:
    kinds = set(map(type, memories))
    return any(issubclass(kind, (Span, Block)) for kind in kinds) and any(
        map(is_scattered, memories)
    )


def _flatten(
    lists: Sequence[Sequence[Any]], writable: bool, stream: int | None, marks: Marks | None
) -> tuple[Spans, list[int]]:
    """The spans of all the lists, and how many each list has."""
    memories = [*itertools.chain(*lists)]
    if not _has_scattered(memories):
        return spans_of(memories, writable, stream, marks), [*map(len, lists)]
    spans, counts = pieces_of(memories, writable, stream, marks)
    left = iter(counts)
    return spans, [sum(itertools.islice(left, len(each))) for each in lists]


def _layout(
    memories: Sequence[Any],
    starts: list[int],
    writable: bool,
    stream: int | None,
    marks: Marks | None,
) -> Layout:
    if are_of_one_pages(memories):
        return lay_out(memories, starts, stream, marks)
    if any(map(_is_list, set(map(type, memories)))) or _has_scattered(memories):
        lists = [memory if _is_list(type(memory)) else (memory,) for memory in memories]
        spans, counts = _flatten(lists, writable, stream, marks)
        starts, sizes, streams = _join(spans, counts, starts, stream)
    else:
        spans = spans_of(memories, writable, stream, marks)
        counts, sizes = [1] * len(memories), spans.sizes
        streams = [stream] * len(memories) if stream else spans.streams
    extents = rows(starts, spans.sizes, spans.addresses)
    return Layout(extents, spans.owners, counts, sizes, streams)


def _plan(
    urls: Sequence[Url],
    memories: Sequence[Any],
    offsets: Sequence[int | None],
    is_put: bool,
    stream: int | None,
    marks: Marks | None = None,
) -> Plan:
    """Each memory is an array, or a list of arrays that follow each other in the object.

    A get with no offset is of the whole object.
    """
    starts = [0 if offset is None else _checked(offset) for offset in offsets]
    extents, owners, counts, sizes, streams = _layout(memories, starts, not is_put, stream, marks)
    flags = [WHOLE_OBJECT if offset is None and not is_put else 0 for offset in offsets]
    whole_sizes = [size if flag else None for size, flag in zip(sizes, flags, strict=True)]
    transfers = rows(counts, flags, streams)
    return Plan(is_put, [encode(url) for url in urls], transfers, extents, owners, whole_sizes)


def _join(
    spans: Spans, counts: list[int], starts: list[int], stream: int | None
) -> tuple[list[int], Sequence[int], Sequence[int]]:
    """The offset of each span, and the size and the stream of each run of `counts` spans."""
    offsets, totals, streams, first = [], [], [], 0
    for count, start in zip(counts, starts, strict=True):
        run = slice(first, first + count)
        *places, end = itertools.accumulate(spans.sizes[run], initial=start)
        offsets += places
        totals.append(end - start)
        streams.append(stream or common_stream(spans.streams[run], spans.sizes[run]))
        first += count
    return offsets, totals, streams


def plan_extents(
    url: bytes, is_put: bool, offsets: Sequence[int], spans: Spans, stream: int | None
) -> Plan:
    transfer = rows([len(offsets)], [0], [stream or common_stream(spans.streams, spans.sizes)])
    extents = rows(offsets, spans.sizes, spans.addresses)
    return Plan(is_put, [url], transfer, extents, spans.owners, [None])


def plan_ranges(url: Url, ranges: Iterable[tuple[int, Any]], stream: int | None) -> Plan:
    offsets, arrays = [], []
    for offset, array in ranges:
        offsets.append(_checked(offset))
        arrays.append(array)
    if _has_scattered(arrays):
        spans, counts = pieces_of(arrays, True, stream, None)
        offsets = _join(spans, counts, offsets, stream)[0]
    else:
        spans = spans_of(arrays, True, stream)
    return plan_extents(encode(url), False, offsets, spans, stream)


def plan_gets(items: Sequence[Any], stream: int | None, marks: Marks | None = None) -> Plan:
    urls, outs, offsets = [], [], []
    for item in items:
        if (length := len(item)) not in (2, 3):
            raise ValueError("an item is (url, out) or (url, out, offset)")
        urls.append(item[0])
        outs.append(item[1])
        offsets.append(item[2] if length == 3 else None)
    return _plan(urls, outs, offsets, False, stream, marks)


def plan_puts(items: Sequence[Any], stream: int | None, marks: Marks | None = None) -> Plan:
    urls, sources = [], []
    for url, source in items:
        urls.append(url)
        sources.append(source)
    return _plan(urls, sources, [None] * len(urls), True, stream, marks)


def plan_checks(urls: Sequence[Url], stream: int | None, _marks: Marks | None = None) -> Plan:
    """Gets of no bytes, which find out whether the objects exist."""
    transfers = rows([0], [0], [stream or 0]) * len(urls)
    return Plan(False, [encode(url) for url in urls], transfers, b"", (), [None] * len(urls))
