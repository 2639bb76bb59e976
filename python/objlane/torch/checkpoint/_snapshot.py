"""A copy of a state dict that training cannot change."""

import collections
import copy
from collections.abc import Callable, MutableMapping
from typing import Any, Literal

import torch
from torch.distributed._shard.sharded_tensor.api import ShardedTensor
from torch.distributed._shard.sharded_tensor.shard import Shard
from torch.distributed.tensor import DTensor

from ._folder import is_plain

Place = Literal["auto", "device", "host"]


def _with_copied_shards(
    tensor: ShardedTensor, on_tensor: Callable[[torch.Tensor], torch.Tensor]
) -> ShardedTensor:
    """The shards are swapped in afterwards, since the constructor insists on their devices."""
    shards = tensor.local_shards()
    twin = ShardedTensor._init_from_local_shards_and_global_metadata(
        shards, tensor.metadata(), tensor._process_group
    )
    twin._local_shards = [Shard(on_tensor(each.tensor.detach()), each.metadata) for each in shards]
    return twin


def _rebuilt(
    value: Any, on_tensor: Callable[[torch.Tensor], torch.Tensor], on_other: Callable[[Any], Any]
) -> Any:
    if isinstance(value, MutableMapping):
        mapping = copy.copy(value) if isinstance(value, dict) else {}
        for key, item in value.items():
            mapping[key] = _rebuilt(item, on_tensor, on_other)
        return mapping
    if isinstance(value, list):
        return [_rebuilt(item, on_tensor, on_other) for item in value]
    if type(value) is DTensor and is_plain(value._local_tensor):
        # from_local() would move a copy on the host back to the mesh's device.
        return DTensor(on_tensor(value._local_tensor.detach()), value._spec, requires_grad=False)
    if isinstance(value, ShardedTensor):
        return _with_copied_shards(value, on_tensor)
    if isinstance(value, torch.Tensor) and is_plain(value):
        return on_tensor(value.detach())
    return on_other(value)


def _bytes_by_gpu(state: Any) -> dict[torch.device, int]:
    sizes: dict[torch.device, int] = collections.defaultdict(int)

    def count(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            sizes[tensor.device] += tensor.nbytes
        return tensor

    _rebuilt(state, count, lambda value: value)
    return sizes


def take(state: Any, place: Place) -> Any:
    """Returns once the copy is complete, so that any stream may then change the original."""
    # What the allocator has cached does not count as free: the next training step wants it.
    stays = {
        gpu: place == "device" or (place == "auto" and 2 * size <= torch.cuda.mem_get_info(gpu)[0])
        for gpu, size in _bytes_by_gpu(state).items()
    }

    def duplicate(tensor: torch.Tensor) -> torch.Tensor:
        if stays.get(tensor.device, True):
            return tensor.clone(memory_format=torch.contiguous_format)
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        # A lazy view would be resolved on the host, before the bytes had arrived.
        return pinned.copy_(tensor.resolve_conj().resolve_neg(), non_blocking=True)

    gpus = set(stays)

    def duplicate_other(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return copy.deepcopy(value)
        if value.is_cuda:
            gpus.add(value.device)
        return value.detach().clone()

    snapshot = _rebuilt(state, duplicate, duplicate_other)
    for gpu in gpus:
        torch.cuda.current_stream(gpu).synchronize()
    return snapshot
