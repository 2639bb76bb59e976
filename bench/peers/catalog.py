"""The peers, and the settings that a sweep tries, the likeliest first."""

import os
from dataclasses import dataclass

from driver.model import KIB, MIB, Settings

CORES = len(os.sched_getaffinity(0))
HALF = max(CORES // 2, 1)


@dataclass(frozen=True)
class Peer:
    name: str
    loader: str  # in loaders.py; none for with_aws.c
    tunings: dict[str, list[Settings]]  # for each kind of row that it can run
    is_serial: bool = False  # by default, so that a smaller job shows the same rate
    is_slow: bool = False  # with any settings, so that it only gets the sweep's job
    is_stateless: bool = False  # its first run is as good as any
    fixed_settings: tuple[str, ...] = ()  # with any of these, a process takes no other settings


def runai(clients: int, chunk_mib: int = 8) -> Settings:
    sizes = dict.fromkeys(("CHUNK_BYTESIZE", "S3_CLIENT_PART_SIZE"), chunk_mib * MIB)
    return {"OBJ_CONCURRENCY": clients, **sizes, "ORDERED_YIELD": 0}


RUNAI = Peer(
    "Run:ai Model Streamer",
    "RunAi",
    {
        "fast": [runai(CORES), runai(HALF, 32), runai(2, 16), runai(2 * CORES, 5), runai(4, 64)],
        "cloud": [runai(16, 16), runai(32, 8), runai(16, 32), runai(8, 64), runai(64, 5)],
        "file": [
            {"FS_STRATEGY": "sync_buffered", "FS_QUEUE_DEPTH": CORES},
            {"FS_STRATEGY": "sync_buffered", "FS_QUEUE_DEPTH": HALF, "CHUNK_BYTESIZE": 8 * MIB},
            {"FS_STRATEGY": "sync_buffered", "FS_QUEUE_DEPTH": 2 * CORES},
            {"FS_QUEUE_DEPTH": 256},
        ],
        "small": [runai(CORES), runai(4), runai(2 * CORES), runai(1)],
    },
)


def threads(count: int, task_mib: int) -> Settings:
    return {"num_threads": count, "task_size": task_mib * MIB}


def reactors(count: int, requests: int, task_mib: int) -> Settings:
    size = task_mib * MIB
    return {"reactors": count, "requests": requests, "task_size": size, "bounce_buffer_size": size}


KVIKIO = Peer(
    "KvikIO",
    "KvikIo",
    {
        "fast": [
            threads(CORES, 16),
            threads(2 * CORES, 4),
            threads(CORES, 16) | {"bounce_buffer_size": MIB},
            reactors(CORES, 2 * CORES, 4),
            threads(HALF, 64),
            reactors(HALF, 4 * CORES, 16),
        ],
        "cloud": [
            threads(256, 16) | {"bounce_buffer_size": 2 * MIB},
            threads(128, 32) | {"bounce_buffer_size": 2 * MIB},
            reactors(CORES, 512, 4),
            threads(512, 8) | {"bounce_buffer_size": MIB},
            threads(64, 64),
        ],
        "file": [threads(CORES, 4), threads(HALF, 4), threads(CORES, 1), threads(CORES, 16)],
        "small": [
            threads(CORES, 4),
            reactors(HALF, 4 * CORES, 1),
            threads(2 * CORES, 4),
            threads(HALF, 4),
            reactors(CORES, 16 * CORES, 1),
        ],
    },
    is_serial=True,
    fixed_settings=("reactors",),
)


def aws(gbps: int, part_mib: int, request_mib: int = 0) -> Settings:
    sizes = {"part_size": part_mib * MIB, "request_size": request_mib * MIB}
    return {"pinned": 1, "threads": CORES, "gbps": gbps, **sizes}


def aws_many(clients: int, **more: int) -> Settings:
    return {"clients": clients, "threads": max(CORES // clients, 1), "window": 64 * clients, **more}


AWS = Peer(
    "aws-c-s3",
    "",
    {
        "fast": [
            aws(13, 16),
            aws(13, 4, 64),
            aws(25, 8, 8),
            aws(13, 16) | {"pinned": 0},
            aws(6, 8),
            aws(100, 8),
        ],
        "cloud": [aws(100, 16, 16), aws(200, 8, 8), aws(50, 32, 32), aws(200, 8), aws(25, 64, 64)],
        "small": [
            aws_many(4, pinned=1, part_size=256 * KIB),
            aws_many(HALF, plain=1),
            aws_many(HALF, pinned=1, part_size=256 * KIB),
            aws_many(1, pinned=1, part_size=256 * KIB),
            aws_many(2, plain=1),
        ],
        "put": [aws_many(count, plain=1) for count in (4, HALF, 1, 2)],
    },
)

LOADS: list[Settings] = [
    {"loaders": 4},
    {"loaders": 4, "backend": "pread"},
    {"backend": "pread"},
]


def s5cmd(concurrency: int, part_mib: int, load: int = 0) -> Settings:
    return {"concurrency": concurrency, "part-size": part_mib, **LOADS[load]}


S5CMD = Peer(
    "s5cmd, then safetensors",
    "S5cmd",
    {
        "fast": [s5cmd(4, 16), s5cmd(16, 16, 1), s5cmd(2, 64), s5cmd(8, 8, 2)],
        "cloud": [s5cmd(32, 32), s5cmd(64, 16, 1), s5cmd(16, 64)],
    },
    is_stateless=True,
)

WORKERS: list[Settings] = [{"numworkers": count} for count in (2 * CORES, CORES, 4 * CORES)]
S5CMD_FILES = Peer(
    "s5cmd, through files",
    "S5cmd",
    {"small": WORKERS, "put": WORKERS},
    is_slow=True,
    is_stateless=True,
)


def fast_safetensors(count: int, bounce_mib: int, block_mib: int) -> Settings:
    sizes = {"bbuf_size_kb": bounce_mib * KIB, "max_copy_block_size": block_mib * MIB}
    return {"nogds": 1, "max_threads": count, **sizes}


FAST_SAFETENSORS = Peer(
    "fastsafetensors",
    "FastSafetensors",
    {
        "file": [
            fast_safetensors(CORES, 16, 64),
            fast_safetensors(CORES, 64, 64),
            fast_safetensors(HALF, 32, 128),
            fast_safetensors(2 * CORES, 256, 32),
        ]
    },
)

SAFETENSORS = Peer("safetensors", "Safetensors", {"file": LOADS})

PEERS = [RUNAI, KVIKIO, AWS, FAST_SAFETENSORS, SAFETENSORS, S5CMD, S5CMD_FILES]
