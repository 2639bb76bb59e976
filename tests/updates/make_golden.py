"""The versions in golden/. They are computed, so that they depend on no generator's release.

Run this, as a module from tests/, only to add a folder. Those that exist must never change.
"""

import hashlib
import tempfile
from pathlib import Path

import torch

GOLDEN = Path(__file__).parent / "golden"
CODINGS = ("differences", "absolute")
SHAPES = {
    "bytes": (torch.uint8, (301,)),
    "dense": (torch.float16, (3, 7)),
    "double": (torch.float64, (40,)),
    "empty": (torch.float32, (0, 2)),
    "floats": (torch.float32, (10, 21)),
    "frozen": (torch.int16, ()),
    "halves": (torch.bfloat16, (25, 20)),
    "long": (torch.int8, (65536 + 300,)),
}
DISTANCES = (1, -1, 1, 2, -9, -1, 9, 10, -77, 1, -2)


def _bytes_of(name, size, version):
    if name == "dense":
        return bytearray(hashlib.shake_128(b"%d" % version).digest(size))
    data = bytearray(size if name == "long" else hashlib.shake_128(name.encode()).digest(size))
    width = min(SHAPES[name][0].itemsize, 4)
    for past in range(2, 1 if name == "frozen" else version + 1):
        first = 65536 if name == "long" and past == 2 else past * width
        stride = (977 if name == "long" else 3 + past) * width
        for i, at in enumerate(range(first, size, stride)):
            value = int.from_bytes(data[at : at + width], "little") + DISTANCES[i % len(DISTANCES)]
            data[at : at + width] = (value % 256**width).to_bytes(width, "little")
    return data


def weights(version):
    tensors = {name: torch.zeros(shape, dtype=dtype) for name, (dtype, shape) in SHAPES.items()}
    for name, tensor in tensors.items():
        if tensor.numel():
            data = torch.frombuffer(_bytes_of(name, tensor.nbytes, version), dtype=torch.uint8)
            tensor.view(-1).view(torch.uint8).copy_(data)
    return tensors | {"tied": tensors["halves"]}


def write(folder, coding):
    from objlane.torch.updates import Publisher

    with Publisher(folder, coding=coding) as publisher:
        for version in (1, 2, 3):
            publisher.publish(weights(version))


def write_shards(dist, folder):
    """Leaves versions 3 to 5, of which two are packed anchors with changes, and a lease."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    from objlane.torch.updates import Publisher

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    with Publisher(folder, anchor_every=2, keep=2, packed=True, lease=0) as publisher:
        for version in range(1, 6):
            model = weights(version)
            for name in ("bytes", "dense", "floats", "long"):
                model[name] = distribute_tensor(model[name], mesh, [Shard(0)])
            publisher.publish(model)


if __name__ == "__main__":
    for each in CODINGS:
        if not (GOLDEN / f"v1-{each}").exists():
            write(GOLDEN / f"v1-{each}", each)
    if not (GOLDEN / "v1-shards").exists():
        from support.ranks import Ranks

        with Ranks(2) as ranks, tempfile.TemporaryDirectory() as scratch:
            ranks.join(Path(scratch, "group"))
            ranks.run(write_shards, GOLDEN / "v1-shards")
