"""Memory that lies in many pieces, which are named without a view for each."""

from __future__ import annotations

import ctypes
import itertools
import math
import operator
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._extents import Layout, rows
from ._memory import Marks, Span, Spans, span_of, stream_handle
from ._native import MOST_PIECES, quick_helper_library

_pack_block = struct.Struct("2L").pack  # of batch.c


class Pages:
    """A paged cache: arrays, such as one for each layer, that count their blocks along `dim`.

    pages[n] is block n of every array in turn, and goes wherever a get or a put takes an array.
    """

    def __init__(self, arrays: Any, dim: int = 0) -> None:
        self._arrays = list(arrays) if isinstance(arrays, (list, tuple)) else [arrays]
        if not self._arrays:
            raise ValueError("pages need at least one array")
        if len({str(getattr(array, "device", None)) for array in self._arrays}) > 1:
            raise ValueError("the arrays are on different devices")
        self._spans = [span_of(array, writable=True) for array in self._arrays]
        self._places = self._find_tensors()
        self._count = _shape(self._arrays[0], dim)[dim]
        self._addresses: list[int] = []  # of block 0's pieces
        self._sizes: list[int] = []
        for array, span in zip(self._arrays, self._spans, strict=True):
            self._add(span, _shape(array, dim), dim)
        offsets = itertools.accumulate(self._sizes, initial=0)
        self._extents = rows(offsets, self._sizes, self._addresses)

    def _add(self, span: Span, shape: Sequence[int], dim: int) -> None:
        if shape[dim] != self._count:
            raise ValueError(f"one array has {self._count} blocks, and another {shape[dim]}")
        planes = math.prod(shape[:dim])
        if len(self._sizes) + planes > MOST_PIECES:
            raise ValueError(f"a block has at most {MOST_PIECES} pieces")
        if span.size:
            self._addresses += range(span.address, span.address + span.size, span.size // planes)
            self._sizes += [span.size // planes // self._count] * planes

    def _find_tensors(self) -> list[int]:
        """Unlike other arrays, a tensor can be given new memory, and its old memory be freed."""
        return [array.data_ptr() for array in self._arrays if hasattr(array, "data_ptr")]

    @property
    def block_size(self) -> int:
        """The bytes of one block, in all the arrays together."""
        return sum(self._sizes)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, block: int) -> Block:
        number = operator.index(block)
        # Engines use -1 for no block, so it must not stand for the last one.
        if not 0 <= number < self._count:
            raise IndexError(f"there is no block {number} among {self._count}")
        return Block(self, number)

    def _first_span(self, stream: int | None, marks: Marks | None) -> Span:
        """It has the stream that all the arrays follow."""
        first = span_of(self._arrays[0], True, stream, marks)
        if first.address != self._spans[0].address or self._find_tensors() != self._places:
            raise ValueError("the arrays have moved since their Pages were made")
        return first

    def _pieces(self, number: int, first: Span) -> Spans:
        pairs = zip(self._addresses, self._sizes, strict=True)
        addresses = [address + number * size for address, size in pairs]
        return Spans(addresses, self._sizes, (self, first), [first.stream or 0] * len(addresses))


def _shape(array: Any, dim: int) -> Sequence[int]:
    shape: Sequence[int] | None = getattr(array, "shape", None)
    if shape is None:
        raise TypeError(f"{type(array).__name__} has no shape; use a Span with a stride")
    if not 0 <= operator.index(dim) < len(shape):
        raise ValueError(f"an array of shape {tuple(shape)} has no dimension {dim}")
    return shape


@dataclass(slots=True)
class Block:
    """One block of some Pages."""

    pages: Pages
    number: int


def is_scattered(memory: Any) -> bool:
    return isinstance(memory, Block) or (isinstance(memory, Span) and memory.count != 1)


def _strided(span: Span) -> Spans:
    address, size, stride, count = map(
        operator.index, (span.address, span.size, span.stride, span.count)
    )
    if min(address, size, stride, count) < 0:
        raise ValueError("a span's address, size, stride and count cannot be negative")
    if count > MOST_PIECES:
        raise ValueError(f"a span has at most {MOST_PIECES} pieces")
    if not count or not size:
        return Spans((), (), (), ())
    if stride < size:
        raise ValueError(f"pieces of {size} bytes overlap at a stride of {stride}")
    addresses = range(address, address + count * stride, stride)
    streams = [stream_handle(span.stream) or 0] * count
    return Spans(addresses, [size] * count, (span.owner,), streams)


def are_of_one_pages(memories: Sequence[Any]) -> bool:
    return set(map(type, memories)) == {Block} and len({each.pages for each in memories}) == 1


def lay_out(
    blocks: Sequence[Block], offsets: Sequence[int], stream: int | None, marks: Marks | None
) -> Layout:
    """With no Python for each piece, which would set the speed of small blocks."""
    pages = blocks[0].pages
    first, count = pages._first_span(stream, marks), len(pages._sizes)
    places = b"".join(map(_pack_block, [block.number for block in blocks], offsets))
    extents = ctypes.create_string_buffer(len(pages._extents) * len(blocks))
    quick_helper_library().objlane_batch_lay_out(
        pages._extents, count, places, len(blocks), extents
    )
    same = count, pages.block_size, stream or first.stream or 0
    return Layout(extents.raw, (pages, first), *([each] * len(blocks) for each in same))


def _first_spans(
    memories: Sequence[Any], stream: int | None, marks: Marks | None
) -> dict[Pages, Span]:
    """So that the blocks of one Pages share the look at its arrays."""
    used = {memory.pages for memory in memories if isinstance(memory, Block)}
    return {pages: pages._first_span(stream, marks) for pages in used}


def pieces_of(
    memories: Sequence[Any], writable: bool, stream: int | None, marks: Marks | None
) -> tuple[Spans, list[int]]:
    """The pieces of these memories in turn, and how many each has."""
    columns: tuple[list[Any], ...] = [], [], [], []
    counts, firsts = [], _first_spans(memories, stream, marks)
    for memory in memories:
        if isinstance(memory, Block):
            pieces = memory.pages._pieces(memory.number, firsts[memory.pages])
        elif is_scattered(memory):
            pieces = _strided(memory)
        else:
            pieces = Spans.of([span_of(memory, writable, stream, marks)])
        for column, more in zip(columns, pieces, strict=True):
            column.extend(more)
        counts.append(len(pieces.sizes))
    return Spans(*columns), counts
