"""The subscriber's tensors, as memory to be changed in place."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch

from ._codec import Piece, finish_queued
from ._manifest import Layout, Spec
from ._tensors import Model, bits, check_plain, named


def _check(name: str, tensor: Any, spec: Spec) -> None:
    check_plain(name, tensor)
    if tensor.dtype != spec.dtype or tensor.shape != spec.shape:
        raise ValueError(
            f"tensor {name!r} is {tensor.dtype} {list(tensor.shape)}, but was published as"
            f" {spec.dtype} {list(spec.shape)}"
        )
    is_expanded = not tensor.is_contiguous() and any(
        length > 1 and stride == 0
        for length, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    if is_expanded or tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"tensor {name!r} is an expanded or lazy view, which cannot be written to")


def _check_owned(module: torch.nn.Module, tensors: Mapping[str, torch.Tensor]) -> None:
    """Changing a copy that state_dict() has made would leave the module as it was."""
    others = {n: t for n, t in tensors.items() if not isinstance(t, torch.nn.Parameter)}
    if not others:
        return
    own = itertools.chain(module.parameters(), module.buffers())
    storages = {t.untyped_storage().data_ptr() for t in own if t.layout is torch.strided}
    for name, tensor in others.items():
        if tensor.numel() and tensor.untyped_storage().data_ptr() not in storages:
            raise ValueError(
                f"state_dict() gives a copy for {name!r}, so it cannot change in place"
            )


def _memory(tensor: torch.Tensor) -> tuple[int, int, int]:
    return tensor.get_device(), tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes


def _place(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that have the same bytes in the same order."""
    return _memory(tensor), tensor.is_contiguous() or (tensor.shape, tensor.stride())


def _signature(state: Mapping[str, Any], names: Iterable[str]) -> list[object]:
    tensors = map(state.get, names)
    return [
        (id(t), t.data_ptr(), t.dtype, t.shape, t.stride()) if isinstance(t, torch.Tensor) else None
        for t in tensors
    ]


class Targets:
    """Finds each published tensor in a model, whose ties need not be the publisher's."""

    def __init__(self, model: Model, layout: Layout) -> None:
        state, self._layout = named(model), layout
        aliases: dict[str, list[str]] = {}
        for alias, name in layout.ties.items():
            aliases.setdefault(name, []).append(alias)
        self._tensors: dict[int, torch.Tensor] = {}
        self._mirrors: list[tuple[torch.Tensor, torch.Tensor]] = []  # tied only by the publisher
        self._twins: list[tuple[int, int]] = []  # tied only here
        self._copied: set[int] = set()  # changed in a contiguous copy
        used = {}
        holders: dict[Hashable, int] = {}
        for number, spec in enumerate(layout.tensors):
            names = [name for name in (spec.name, *aliases.get(spec.name, ())) if name in state]
            if not names:
                raise ValueError(f"the model has no tensor {spec.name!r}, which was published")
            first = self._tensors[number] = state[names[0]]
            for name in names:
                tensor = used[name] = state[name]
                _check(name, tensor, spec)
                if (holder := holders.setdefault(_place(tensor), number)) != number:
                    self._twins.append((number, holder))
                if tensor is not first and _place(tensor) != _place(first):
                    self._mirrors.append((tensor, first))
        if isinstance(model, torch.nn.Module):
            _check_owned(model, used)
        self._find_shared()
        self._names = [*(spec.name for spec in layout.tensors), *layout.ties]
        self._signature = _signature(state, self._names)
        cuda = (tensor.device for tensor in self._tensors.values() if tensor.is_cuda)
        self.device = next(cuda, torch.device("cpu"))

    def is_still(self, model: Model) -> bool:
        """Whether the model has the same tensors as it had. This is quicker than finding them."""
        return _signature(named(model), self._names) == self._signature

    def _find_shared(self) -> None:
        """No byte may get a difference twice."""
        spans = []
        for number, tensor in self._tensors.items():
            if not tensor.is_contiguous():
                self._copied.add(number)
            elif tensor.numel():
                spans.append((_memory(tensor), number))
        last = (-2, 0, 0)
        for span, number in sorted(spans):
            if span == last:
                del self._tensors[number]
            elif span[0] == last[0] and span[1] < last[2]:
                self._copied.add(number)
            else:
                last = span

    def check_ties(self, checksums: Sequence[int]) -> None:
        for number, holder in self._twins:
            if checksums[number] != checksums[holder]:
                names = self._layout.tensors[holder].name, self._layout.tensors[number].name
                raise ValueError(
                    f"the model ties {names[0]!r} to {names[1]!r}, whose published values differ"
                )

    def pieces(self) -> list[Piece]:
        """What the model holds now. Changes to these reach it by write_back() at the latest."""
        return [
            Piece(number, bits(tensor).clone(memory_format=torch.contiguous_format))
            if number in self._copied
            else Piece(number, tensor)
            for number, tensor in self._tensors.items()
        ]

    def write_back(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces if self._copied else ():
            if piece.number in self._copied:
                bits(self._tensors[piece.number]).copy_(piece.tensor)
        for mirror, tensor in self._mirrors:
            bits(mirror).copy_(bits(tensor))
        finish_queued(mirror for mirror, _ in self._mirrors)
