"""What a contender is to move, and the files behind it.

A task is a file with a line for each piece: BUCKET/KEY, offset, length, and where its bytes are in
the benchmark's data.
"""

import itertools
import json
import math
import random
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from driver.model import GIB, KIB, MIB

SHARDS = 4
BYTES_PER_HEADER_ROW = 2 * GIB  # a header is padded to whole rows, and one holds this much
INDEX = "model.safetensors.index.json"
# A layer of Llama 3 8B, in bytes.
LAYER = (8 * KIB, 32 * MIB, 8 * MIB, 8 * MIB, 32 * MIB, 8 * KIB, 112 * MIB, 112 * MIB, 112 * MIB)
ROW_BYTES = 8 * KIB


class Piece(NamedTuple):
    path: str
    offset: int
    length: int
    data_offset: int


def write_task(path: Path, pieces: Iterable[Piece]) -> Path:
    path.write_text("".join(f"{' '.join(map(str, piece))}\n" for piece in pieces))
    return path


def read_task(path: str) -> list[Piece]:
    lines = map(str.split, Path(path).read_text().splitlines())
    return [Piece(name, *map(int, numbers)) for name, *numbers in lines]


def tensor_sizes(shard: Piece) -> dict[str, int]:
    """The tensors that fill a shard, in order."""
    sizes: dict[str, int] = {}
    layers, left = itertools.cycle(LAYER), shard.length
    while left:
        size = min(next(layers), left)
        sizes[f"{Path(shard.path).stem}.{len(sizes):04}.weight"] = size
        left -= size
    return sizes


def shard_header(shard: Piece) -> bytes:
    entries, start = {}, 0
    for name, size in tensor_sizes(shard).items():
        shape = [size // ROW_BYTES, ROW_BYTES // 2]
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, start + size]}
        start += size
    room = shard.offset - 8
    return room.to_bytes(8, "little") + json.dumps(entries).encode().ljust(room)


def model_index(shards: list[Piece]) -> str:
    files = {name: Path(shard.path).name for shard in shards for name in tensor_sizes(shard)}
    return json.dumps({"weight_map": files})


def model_shards(prefix: str, shard_size: int) -> list[Piece]:
    """Each shard is a stretch of the benchmark's data, whose start has given way to a header."""
    header = math.ceil(shard_size / BYTES_PER_HEADER_ROW) * ROW_BYTES
    return [
        Piece(f"{prefix}/{n}.safetensors", header, shard_size - header, n * shard_size + header)
        for n in range(SHARDS)
    ]


def small_objects(prefix: str, size: int, count: int) -> list[Piece]:
    return [Piece(f"{prefix}/{number}", 0, size, number * size) for number in range(count)]


def scattered_ranges(path: str, size: int, count: int) -> list[Piece]:
    """One range of 4 to 256 KiB in each of equal stretches of the object, in a shuffled order."""
    choices, step = random.Random(0), 512
    stretch = size // count // step * step
    pieces = []
    for number in range(count):
        length = min(choices.randrange(4 * KIB, 256 * KIB + 1, step), stretch)
        offset = number * stretch + choices.randrange(0, stretch - length + 1, step)
        pieces.append(Piece(path, offset, length, offset))
    choices.shuffle(pieces)
    return pieces
