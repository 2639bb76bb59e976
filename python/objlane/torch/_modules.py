"""How a module's tensors pair up with stored ones."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from ._format import Entry, empty

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _has_memory(tensor: Any) -> bool:
    """Whether the tensor's address is that of its elements."""
    return (
        isinstance(tensor, torch.Tensor)
        and tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_quantized)
        and tensor.data_ptr() != 0
    )


def _identity(tensor: Any) -> Hashable:
    """Equal for tied tensors."""
    if not _has_memory(tensor):
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _storage(tensor: Any) -> Hashable:
    return (
        (tensor.device, tensor.untyped_storage().data_ptr()) if _has_memory(tensor) else id(tensor)
    )


def _fills_storage(tensor: Any) -> bool:
    if not _has_memory(tensor) or tensor.nbytes != tensor.untyped_storage().nbytes():
        return False
    # An expanded view can have the right size and yet leave elements out.
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return bool(tensor.permute(by_stride).is_contiguous())


def overlapping(tensors: Mapping[str, torch.Tensor]) -> list[list[str]]:
    """The groups of contiguous tensors that share bytes."""
    places = [(str(t.device), t.data_ptr(), name) for name, t in tensors.items() if _has_memory(t)]
    groups: list[list[str]] = []
    reached = ("", 0)
    for device, start, name in sorted(place for place in places if tensors[place[2]].nbytes):
        if (device, start) >= reached:
            groups.append([])
        groups[-1].append(name)
        reached = max(reached, (device, start + tensors[name].nbytes))
    return [group for group in groups if len(group) > 1]


def without_ties(state: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors to save, and for each name that is left out the one that holds its bytes."""
    holders: dict[Hashable, str] = {}
    for name in sorted(state):
        holders.setdefault(_identity(state[name]), name)
    wholes: dict[Hashable, str] = {}
    for name in holders.values():
        if _fills_storage(state[name]):
            wholes.setdefault(_storage(state[name]), name)
    holder_of = {
        name: wholes.get(_storage(tensor), holders[_identity(tensor)])
        for name, tensor in state.items()
    }
    kept = {name: tensor for name, tensor in state.items() if holder_of[name] == name}
    return kept, {name: holder for name, holder in holder_of.items() if holder != name}


class Pairing:
    """What to load into a module, and how."""

    def __init__(
        self, module: torch.nn.Module, entries: Sequence[Entry], device: torch.device
    ) -> None:
        self._module, self._device = module, device
        self._state = state = module.state_dict(keep_vars=True)
        self._own = {_storage(tensor) for tensor in (*module.parameters(), *module.buffers())}
        self._handed_over: dict[str, torch.Tensor] = {}
        self._stored = {entry.name: entry for entry in entries}

        # Of tied names the last is loaded, since its bytes are what load_state_dict() leaves.
        last = {_identity(tensor): name for name, tensor in state.items() if name in self._stored}
        wholes = {_storage(state[name]) for name in last.values() if _fills_storage(state[name])}
        self.entries = [
            entry
            for entry in entries
            if entry.name in state and last[_identity(state[entry.name])] == entry.name
        ]
        self.unexpected = [entry.name for entry in entries if entry.name not in state]
        self.missing = [
            name
            for name, tensor in state.items()
            if _identity(tensor) not in last and _storage(tensor) not in wholes
        ]

    def _is_own(self, name: str) -> bool:
        """False for what a state_dict hook made up, which only the module knows how to take."""
        return _storage(self._state[name]) in self._own

    def check(self, strict: bool) -> None:
        problems = []
        for what, names in (("Missing", self.missing), ("Unexpected", self.unexpected)):
            if strict and names:
                quoted = ", ".join(f'"{name}"' for name in sorted(names))
                problems.append(f"{what} key(s) in state_dict: {quoted}")
        for name in filter(self._is_own, filter(self._stored.__contains__, self._state)):
            stored, own = self._stored[name].layout()[0], tuple(self._state[name].shape)
            if stored != own:
                problems.append(f"size mismatch for {name}: stored {stored}, in the model {own}")
        if problems:
            heading = f"Error(s) in loading state_dict for {type(self._module).__name__}:"
            raise RuntimeError("\n    ".join([heading, *problems]))

    def materialize(self) -> None:
        """Gives memory to the meta tensors that will be loaded. Ties between them stay."""
        for entry in self.entries:
            tensor = self._state[entry.name]
            if type(tensor) in _PLAIN_TYPES and tensor.is_meta and self._is_own(entry.name):
                real = torch.empty(tensor.shape, dtype=tensor.dtype, device=self._device)
                if isinstance(tensor, torch.nn.Parameter):
                    real = torch.nn.Parameter(real, tensor.requires_grad)
                real.__dict__.update(tensor.__dict__)
                torch.utils.swap_tensors(tensor, real)
                self._own.add(_storage(tensor))

    def is_direct(self, entry: Entry) -> bool:
        """Whether the stored bytes can land in the module's tensor as they are."""
        tensor = self._state[entry.name]
        return (
            _has_memory(tensor)
            and self._is_own(entry.name)
            and (tensor.is_cpu or tensor.is_cuda)
            and tensor.dtype == entry.layout()[1]
            and tensor.is_contiguous()
            and not (tensor.is_conj() or tensor.is_neg())
        )

    def place(self, entries: Sequence[Entry]) -> list[torch.Tensor]:
        tensors = []
        for entry in entries:
            tensor = self._state[entry.name]
            if self.is_direct(entry):
                torch.autograd.graph.increment_version(tensor)
                tensors.append(tensor)
            else:
                is_cuda = isinstance(tensor, torch.Tensor) and tensor.is_cuda
                tensors += empty([entry], tensor.device if is_cuda else torch.device("cpu"))
        return tensors

    def accept(self, entry: Entry, loaded: torch.Tensor) -> None:
        if not self._is_own(entry.name):
            self._handed_over[entry.name] = loaded
        elif loaded is not self._state[entry.name]:
            with torch.no_grad():
                self._state[entry.name].copy_(loaded)

    def finish(self) -> None:
        if self._handed_over:
            self._module.load_state_dict(self._handed_over, strict=False)
