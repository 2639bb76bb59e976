"""Tensors for the tests of objlane.torch, and what their ranks run."""

import os
import signal
import weakref
import zlib

import torch

import objlane
import objlane.torch


def raw(tensor):
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""


def digest(tensors):
    """Equal for tensors that are equal bit for bit."""
    return {
        name: (str(tensor.dtype), tuple(tensor.shape), zlib.crc32(raw(tensor)))
        for name, tensor in dict(tensors).items()
    }


def mixed(layers=8, width=256, seed=0):
    """Large and small tensors of odd sizes, with empty ones and a scalar."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {"empty": torch.empty(0, 3), "scalar": torch.tensor(seed + 0.5)}
    for layer in range(layers):
        values = torch.randn(width + layer, width + 1, generator=generator)
        tensors[f"layer{layer}.weight"] = values
        tensors[f"layer{layer}.half"] = values[: width // 2].to(torch.bfloat16)
        tensors[f"layer{layer}.mask"] = values[0, :7] > 0
        tensors[f"layer{layer}.nothing"] = torch.empty(0, dtype=torch.int64)
    return tensors


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(500, 64)
        self.norm = torch.nn.BatchNorm1d(64)
        self.head = torch.nn.Linear(64, 500)
        self.head.weight = self.embed.weight


def load_shared(dist, url, device="cpu", read_ahead=1 << 20):
    """The tensors' digest, and the bytes that this rank fetched."""
    with objlane.Client() as client:
        tensors = objlane.torch.load_model_files(
            url, device, group=dist.group.WORLD, read_ahead=read_ahead, client=client
        )
        counters = client.counters()
    assert all(tensor.device.type == torch.device(device).type for tensor in tensors.values())
    return digest(tensors), counters["host_bytes"] + counters["staged_bytes"]


def load_names_shared(dist, url, names_of_rank):
    names = names_of_rank[dist.get_rank()]
    return digest(objlane.torch.load_model_files(url, names=names, group=dist.group.WORLD))


def load_with_options(dist, url, options):
    return digest(objlane.torch.load_model_files(url, group=dist.group.WORLD, options=options))


def load_by_rank(dist, urls):
    return digest(objlane.torch.load_model_files(urls[dist.get_rank()], group=dist.group.WORLD))


def load_in_subgroups(dist, urls):
    groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    side = dist.get_rank() % 2
    return digest(objlane.torch.load_model_files(urls[side], group=groups[side]))


def load_module_shared(dist, url, device="cpu"):
    module = Tied().to(device, torch.float64 if dist.get_rank() == 1 else torch.float32)
    objlane.torch.load_model(module, url, group=dist.group.WORLD)
    return digest(module.float().state_dict())


def load_with_wrong_key(dist, url, rank):
    if dist.get_rank() == rank:
        os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
    return load_shared(dist, url)


def iterate_shared(dist, url, rank=None, mishap=None, after=5):
    tensors = {}
    group = dist.group.WORLD
    for name, tensor in objlane.torch.iter_tensors(url, group=group, read_ahead=1 << 20):
        tensors[name] = tensor
        if rank in (dist.get_rank(), "all") and len(tensors) == after:
            if mishap == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if mishap == "raise":
                raise ZeroDivisionError
            break
    return digest(tensors)


def load_and_die_in_a_collective(dist, url, rank):
    if dist.get_rank() == rank:
        dist.all_gather_into_tensor = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
    return load_shared(dist, url)


class PeakMemory(torch.overrides.TorchFunctionMode):
    """The most bytes that tensors made inside the block held at once."""

    def __init__(self):
        super().__init__()
        self.storages = weakref.WeakValueDictionary()
        self.peak = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        if function in (torch.empty, torch.Tensor.new_empty) and result.numel():
            self.storages[id(result.untyped_storage())] = result.untyped_storage()
            self.peak = max(self.peak, sum(held.nbytes() for held in self.storages.values()))
        return result


def peak_of_iterating(dist, url, read_ahead):
    with PeakMemory() as memory:
        for _ in objlane.torch.iter_tensors(url, group=dist.group.WORLD, read_ahead=read_ahead):
            del _
    return memory.peak
