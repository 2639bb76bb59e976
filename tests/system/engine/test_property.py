"""Random transfers, faults and cancellations, against a model of what may come of them.

Each case is drawn from its own seed. OBJLANE_SEED sets the first one, and OBJLANE_CASES the count.
"""

import os
import random
import time
from dataclasses import dataclass

import pytest

from support import faults
from support.driver import (
    ALLOW_SHORT,
    CHECKSUMS,
    KIB,
    MIB,
    WHOLE_OBJECT,
    Driver,
    Memory,
    noise,
)
from support.store import ALGORITHMS

POOL = noise(12 * MIB)
AT_ONCE = 5
ARENA_HALF = 80 * MIB


def delay(_request, serve):
    time.sleep(0.01)
    return serve()


def shorten(request, serve):
    if request.range and request.range[1]:
        request.range = request.range[0], sum(request.range) // 2
    return serve()


def chunk(request, serve):
    """Not a HEAD, which would lose the object's size."""
    return serve() if request.method == "HEAD" else faults.edit(framing="chunked")(request, serve)


# A few of these must change nothing.
PASSING = [
    delay,
    faults.reset,
    faults.close,
    faults.error(500, "InternalError"),
    faults.early_error(503, "SlowDown"),
    chunk,
    faults.edit(hang_up=True),
    faults.edit(hang_up=True, version="1.0"),
]


@dataclass
class Case:
    """One transfer, and the statuses that it may end with."""

    seed: int
    server: object
    folder: object

    def __post_init__(self):
        self.rng = rng = random.Random(self.seed)
        self.key = str(self.seed)
        self.is_large_get = self.seed % (2 * AT_ONCE) == 0
        self.path = self.folder / self.key if rng.random() < 0.2 and not self.is_large_get else None
        self.url = str(self.path) if self.path else self.server.url(self.key)
        self.is_put = rng.random() < 0.35 and not self.is_large_get
        self.data = self.random_bytes()
        self.allowed = {"ok"}
        self.cancel_after_ms = rng.choice([0, 1, 5]) if rng.random() < 0.2 else None
        self.request = {"checksum": CHECKSUMS[rng.choice([*CHECKSUMS])] if self.is_put else 0}
        self.is_damaged = False
        self.other = None

    def random_bytes(self):
        rng = self.rng
        limit = rng.choices([2, 1000, 200 * KIB, 4 * MIB, 11 * MIB], [2, 4, 7, 5, 2])[0]
        size = rng.randint(2 * MIB, 5 * MIB) if self.is_large_get else rng.randint(0, limit)
        if rng.random() < 0.2:
            size = max(0, size // (64 * KIB) * 64 * KIB + rng.randint(-1, 1))
        start = rng.randrange(len(POOL) - size)
        return POOL[start : start + size]

    def store(self, data):
        if self.path:
            self.path.write_bytes(data)
        else:
            self.server.put(self.key, data, checksum=self.rng.choice([*ALGORITHMS, None]))

    def script(self, operations, action, times=1, skip=0):
        self.server.on(operations, action, when=lambda r: r.key == self.key, times=times, skip=skip)

    def cover(self, size):
        """Ranges that tile `size` bytes, shuffled."""
        cuts = sorted(self.rng.randint(0, size) for _ in range(self.rng.choice([0, 1, 5, 40])))
        ranges = [(a, b - a) for a, b in zip([0, *cuts], [*cuts, size], strict=True)]
        self.rng.shuffle(ranges)
        return ranges

    def scatter(self, size):
        count = self.rng.choice([1, 2, 10, 60])
        starts = [self.rng.randint(0, size) for _ in range(count)]
        return [(at, self.rng.randint(0, min(size - at, size // count + 1))) for at in starts]

    def plan_put(self):
        self.other = self.random_bytes()[:1000]
        self.store(self.other)
        self.ranges = self.cover(len(self.data))
        self.request["part_size"] = self.rng.choice([0, 5 * MIB, 5 * MIB])
        if not self.path and self.rng.random() < 0.15:
            self.script("PutObject UploadPart CompleteMultipartUpload", faults.lose_reply)
            self.allowed.add("uncertain")
        if (
            not self.path
            and self.request["checksum"] != CHECKSUMS["NONE"]
            and self.rng.random() < 0.1
        ):
            self.script("PutObject UploadPart", faults.corrupt_request)
            self.allowed.add("corrupt")

    def plan_get(self):
        rng, size = self.rng, len(self.data)
        self.store(self.data)
        flags = rng.choice([0, 0, ALLOW_SHORT, WHOLE_OBJECT])
        reach = size if rng.random() < 0.7 else rng.randint(0, size + min(size, MIB) + 1)
        covers = flags == WHOLE_OBJECT or rng.random() < 0.5
        self.ranges = self.cover(reach) if covers else self.scatter(reach)
        end = max((at + length for at, length in self.ranges if length), default=0)
        if (flags == 0 and end > size) or (flags == WHOLE_OBJECT and end < size):
            self.allowed = {"range"}
        small_parts = 2 * MIB if self.is_large_get else max(size // 7, 4 * KIB)
        part_size = rng.choice([0, MIB + 1, small_parts])
        self.request |= {"flags": flags, "part_size": part_size}
        if not self.path:
            self.plan_get_faults()

    def plan_get_faults(self):
        rng = self.rng
        for _ in range(rng.choice([0, 0, 1, 2])):
            how = rng.choice([faults.close, faults.reset])
            fault = rng.choice([shorten, faults.cut(rng.random(), how)])
            self.script("GetObject", fault, skip=rng.randrange(3))
        if rng.random() < 0.15:
            self.other = self.data[::-1]
            self.script("GetObject", self.replace, skip=rng.randrange(3))
            self.allowed.add("changed")
            if rng.random() < 0.5:
                self.script("GetObject", faults.ignore("if-match"), times=float("inf"))
        elif rng.random() < 0.1:
            self.is_damaged = True
            self.script("GetObject", faults.corrupt_reply)
            self.allowed.add("corrupt")

    def replace(self, _request, serve):
        reply = serve()
        self.server.put(self.key, self.other)
        return reply

    def start(self, client):
        if self.is_put:
            self.plan_put()
        else:
            self.plan_get()
        for _ in range(self.rng.choice([0, 0, 1, 2])):
            self.script("*", self.rng.choice(PASSING), skip=self.rng.randrange(4))
        if not self.path and self.rng.random() < 0.05:
            self.script("GetObject PutObject UploadPart", faults.error(403, "AccessDenied"))
            self.allowed |= {"denied", "uncertain"} if self.is_put else {"denied"}
        self.memory = Memory(client.driver, self.ranges, self.data if self.is_put else None)
        self.operation = client.start(self.memory, put=self.is_put, url=self.url, **self.request)

    def maybe_cancel(self):
        if self.cancel_after_ms is not None:
            self.operation.wait(None, self.cancel_after_ms)
            self.operation.cancel()
            self.allowed |= {"cancelled", "uncertain"} if self.is_put else {"cancelled"}

    def finish(self):
        """Checks the outcome, then poisons the memory, which is the caller's again."""
        result = self.operation.wait(" ".join(self.allowed))
        content = self.memory.read()
        self.memory.fill()
        self.operation.free()
        if self.is_put:
            self.check_put(result, content)
        elif result.status == "ok":
            self.check_get(result, content)
        return result.status

    def check_put(self, result, content):
        assert content == b"".join(self.data[at : at + n] for at, n in self.ranges)
        stored = self.path.read_bytes() if self.path else self.server.get(self.key)
        possible = {"ok": [self.data], "uncertain": [self.data, self.other]}
        assert stored in possible.get(result.status, [self.other])

    def check_get(self, result, content):
        arrived, position = [], 0
        for at, length in self.ranges:
            arrived.append(content[position : position + min(length, max(len(self.data) - at, 0))])
            position += length
        assert result.bytes == sum(map(len, arrived))
        if self.is_damaged and not result.verified:
            return  # without a checksum no client can know
        versions = [self.data] if self.other is None else [self.data, self.other]
        assert arrived in [[data[at : at + n] for at, n in self.ranges] for data in versions]

    def discard(self):
        self.server.store.objects.pop(self.key, None)
        if self.path:
            self.path.unlink()


def run_batch(client, cases):
    """Returns the statuses. A failure is labelled with its case's seed."""
    statuses = []
    for step in Case.start, Case.maybe_cancel, Case.finish:
        for case in cases:
            try:
                statuses.append(step(case, client) if step is Case.start else step(case))
            except AssertionError as error:
                about = f"{len(case.data)} bytes, put={case.is_put}, {case.url} {case.request}"
                raise AssertionError(f"seed {case.seed}: {about}") from error
    return statuses[-len(cases) :]


def run_cases(server, driver, folder, seeds):
    statuses, earlier = [], []
    for number, first in enumerate(seeds[::AT_ONCE]):
        if number % 10 == 0:
            rng = random.Random(first)
            client = driver.open(
                threads=rng.choice([1, 2, 4]),
                max_connections=rng.choice([1, 3, 0]),
                staging_bytes=rng.choice([16 * MIB, 0]),
            )
        driver.used = number % 2 * ARENA_HALF
        cases = [Case(seed, server, folder) for seed in range(first, first + AT_ONCE)]
        statuses += run_batch(client, cases)
        for case in earlier:
            assert case.memory.is_poison(), f"seed {case.seed}: written after the end"
        for case in cases:
            case.discard()
        assert not os.listdir(folder), f"seeds from {first}: a file was left"
        if not any(case.is_put and case.cancel_after_ms is not None for case in cases):
            assert not server.store.uploads, f"seeds from {first}: an upload was left open"
        server.store.uploads.clear()
        server.forget()
        earlier = cases
        if number % 10 == 9:
            client.close()
    return statuses


@pytest.mark.timeout(3000)
@pytest.mark.parametrize(
    ("memory", "count"),
    [
        pytest.param("host", 150, marks=pytest.mark.threads),
        pytest.param("stand-in", 150, marks=pytest.mark.threads),
        pytest.param("host", 5000, marks=pytest.mark.slow),
        pytest.param("stand-in", 5000, marks=pytest.mark.slow),
        pytest.param("gpu", 300, marks=pytest.mark.gpu),
    ],
)
def test_random_transfers(server, driver_path, build, tmp_path, memory, count):
    first = int(os.environ.get("OBJLANE_SEED") or (0 if memory == "host" else 1_000_000))
    count = int(os.environ.get("OBJLANE_CASES") or count)
    environment = {"LD_LIBRARY_PATH": str(build / "standin")} if memory == "stand-in" else {}
    with Driver(driver_path, 2 * ARENA_HALF, environment) as driver:
        if memory != "host":
            driver.use_device()
        statuses = run_cases(server, driver, tmp_path, range(first, first + count))
    print({status: statuses.count(status) for status in sorted(set(statuses))})
    assert count < 100 or statuses.count("ok") > count / 2
