"""safetensors entries as PyTorch tensors."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import torch

from .._memory import stream_handle

Device: TypeAlias = "str | int | torch.device"
Names: TypeAlias = "Iterable[str] | Callable[[str], bool] | None"

_TORCH_NAMES = {
    "BOOL": "bool",
    "F4": "float4_e2m1fn_x2",
    "U8": "uint8",
    "I8": "int8",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "I16": "int16",
    "U16": "uint16",
    "F16": "float16",
    "BF16": "bfloat16",
    "I32": "int32",
    "U32": "uint32",
    "F32": "float32",
    "C64": "complex64",
    "F64": "float64",
    "I64": "int64",
    "U64": "uint64",
}
DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, ours) for name, ours in _TORCH_NAMES.items() if hasattr(torch, ours)
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# Of PyTorch's CUDA allocator: smaller tensors have a pool of their own, and sizes are rounded.
_SMALL_POOL_LIMIT = 1 << 20
_BLOCK_ROUNDING = 512
_SEGMENT_BYTES = 1 << 30


class Entry(NamedTuple):
    """A stored tensor."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int
    url: str
    etag: str
    offset: int

    def layout(self) -> tuple[tuple[int, ...], torch.dtype]:
        """The shape and dtype in PyTorch, which packs 4-bit elements in pairs."""
        if self.dtype not in DTYPES:
            raise ValueError(f"tensor {self.name!r} is {self.dtype}, which this PyTorch lacks")
        if self.dtype != "F4":
            return self.shape, DTYPES[self.dtype]
        if self.shape[-1] % 2:
            raise ValueError(f"tensor {self.name!r} is F4 with an odd last dimension")
        return (*self.shape[:-1], self.shape[-1] // 2), DTYPES[self.dtype]


def stored_shape(name: str, tensor: torch.Tensor) -> tuple[int, ...]:
    if tensor.dtype not in DTYPE_NAMES:
        raise ValueError(f"tensor {name!r} is {tensor.dtype}, which safetensors lacks")
    if DTYPE_NAMES[tensor.dtype] != "F4":
        return tuple(tensor.shape)
    *leading, last = tensor.shape or (1,)
    return (*leading, 2 * last)


def encode_text(text: str, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    return text.encode().replace(b"\0", b"\xc0\x80")


def decode_text(text: bytes) -> str:
    return text.replace(b"\xc0\x80", b"\0").decode()


def as_device(device: Device) -> torch.device:
    chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"objlane loads to the CPU or a CUDA device, not to {chosen}")
    if chosen.type == "cuda" and chosen.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return chosen


def select(entries: Sequence[Entry], names: Names) -> list[Entry]:
    """In stored order. What cannot be loaded is named here, before any transfer."""
    if isinstance(names, str):
        raise TypeError("names must be a list of names or a function, not one name")
    if names is None:
        chosen = list(entries)
    elif callable(names):
        chosen = [entry for entry in entries if names(entry.name)]
    else:
        wanted = set(names)
        chosen = [entry for entry in entries if entry.name in wanted]
        if absent := wanted.difference(entry.name for entry in chosen):
            raise KeyError(f"the model has no tensor {', '.join(map(repr, sorted(absent)))}")
    for entry in chosen:
        entry.layout()
    return chosen


def runs(entries: Iterable[Entry], most_bytes: int) -> Iterator[list[Entry]]:
    """Neighbours of at most this size together, or one larger tensor."""
    run: list[Entry] = []
    size = 0
    for entry in entries:
        if run and size + entry.size > most_bytes:
            yield run
            run, size = [], 0
        run.append(entry)
        size += entry.size
    if run:
        yield run


def empty(entries: Sequence[Entry], device: torch.device) -> list[torch.Tensor]:
    layouts = (entry.layout() for entry in entries)
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in layouts]


def _cache_one_segment(entries: Sequence[Entry], device: torch.device) -> None:
    """Leaves a free block in PyTorch's cache, which it then cuts these tensors from.

    That is one cudaMalloc in place of one for each tensor, with no rounding up between them.
    """
    sizes = [entry.size for entry in entries if entry.size > _SMALL_POOL_LIMIT]
    if len(sizes) < 2:
        return
    total = sum(math.ceil(size / _BLOCK_ROUNDING) * _BLOCK_ROUNDING for size in sizes)
    try:
        torch.empty(total, dtype=torch.uint8, device=device)
    except torch.OutOfMemoryError:
        return  # the tensors may still fit one by one


def _allocator_splits_blocks() -> bool:
    """With max_split_size_mb, a large free block would only be wasted."""
    settings = (os.environ.get(f"PYTORCH_{name}_CONF", "") for name in ("ALLOC", "CUDA_ALLOC"))
    return not any("max_split_size_mb" in setting for setting in settings)


def allocate(entries: Sequence[Entry], device: torch.device) -> list[torch.Tensor]:
    """Tensors that are to stay, each with its own storage."""
    if device.type != "cuda" or not _allocator_splits_blocks():
        return empty(entries, device)
    tensors = []
    for run in runs(entries, _SEGMENT_BYTES):
        _cache_one_segment(run, device)
        tensors += empty(run, device)
    return tensors


def stream_before(tensors: Sequence[torch.Tensor]) -> int | None:
    """The stream for a request. It takes one, so those of several GPUs are waited for here."""
    indices = {tensor.get_device() for tensor in tensors if tensor.is_cuda}
    if torch.cuda.is_initialized() and any(t.is_cpu and t.is_pinned() for t in tensors):
        indices.add(torch.cuda.current_device())
    streams = [torch.cuda.current_stream(index) for index in indices]
    if len(streams) == 1:
        return stream_handle(streams[0])
    for stream in streams:
        stream.synchronize()
    return None
