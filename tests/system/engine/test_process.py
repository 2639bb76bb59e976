"""fork(), and running out of descriptors or memory."""

import itertools
import os
import resource
from pathlib import Path

import pytest

from support import faults
from support.driver import KIB, MIB, RECURSIVE, Memory, noise, wait_until

DATA = noise(256 * KIB)


def descriptors(driver):
    return sorted(map(int, os.listdir(f"/proc/{driver.process.pid}/fd")))


def threads(driver):
    return len(os.listdir(f"/proc/{driver.process.pid}/task"))


def test_a_child_forked_in_mid_transfer(server, driver, client, tmp_path):
    gate = faults.Gate()
    url, large = server.put("key", DATA), noise(5 * MIB + 1)
    server.on("GetObject", gate.midway, times=1)
    server.on("UploadPart", gate.before, times=2)
    get = client.start_get(url, len(DATA))
    put = client.start_put(server.url("put"), large, part_size=5 * MIB)
    gate.await_arrival(3)
    upload = client.call("upload_begin", url=str(tmp_path / "file")).handle
    with driver.forked():
        client.get(url, 1, expect="forked")
        client.stat(url, expect="forked")
        client.keys(url, expect="forked")
        client.call("upload_commit", "forked", upload=upload)
        client.call("upload_free", upload=upload)
        client.wait_any([get, put], "forked")
        for operation in get, put:
            operation.wait("forked")
            operation.progress()
            operation.cancel()
            operation.free()
        client.close()
        own = driver.open()
        assert own.get(url, len(DATA)).data == DATA
        own.put(server.url("child"), DATA)
        own.close()
    gate.open()
    get.wait()
    put.wait()
    client.call("upload_commit", upload=upload)
    client.call("upload_free", upload=upload)
    assert (get.memory.read(), server.get("put"), server.get("child")) == (DATA, large, DATA)
    assert client.call("counters").retries == 0


@pytest.mark.unsanitized  # a sanitizer's own allocator may be locked at the fork
def test_children_forked_while_the_client_is_busy(server, driver, client):
    url = server.put("key", DATA)
    for _ in range(15):
        gets = [client.start_get(url, len(DATA), part_size=64 * KIB) for _ in range(4)]
        with driver.forked():
            assert driver.open().get(url, 100).data == DATA[:100]
        assert all(get.wait().verified for get in gets)


def test_closing_gives_back_every_descriptor_and_thread(server, driver, tmp_path):
    before = descriptors(driver), threads(driver)
    client = driver.open()
    for url in server.url("key"), str(tmp_path / "key"):
        client.put(url, DATA)
        client.get(url, len(DATA), part_size=64 * KIB)
    client.close()
    assert descriptors(driver) == before[0]
    wait_until(lambda: threads(driver) == before[1])


def test_connections_do_not_leak_into_programs_that_the_caller_starts(server, driver, client):
    client.get(server.put("key", DATA), len(DATA))
    process = Path(f"/proc/{driver.process.pid}")
    table = (process / "net/tcp").read_text().splitlines()[1:]
    sockets = {f"socket:[{row.split()[9]}]" for row in table}
    connections = [n for n in descriptors(driver) if os.readlink(process / f"fd/{n}") in sockets]
    assert connections
    for descriptor in connections:
        fields = (process / f"fdinfo/{descriptor}").read_text().split()
        assert int(fields[fields.index("flags:") + 1], 8) & os.O_CLOEXEC


@pytest.mark.parametrize("store", ["s3", "file"])
def test_each_shortage_of_descriptors_is_a_clean_error(server, driver, tmp_path, store):
    url = server.url("key") if store == "s3" else str(tmp_path / "key")
    before = descriptors(driver)
    pid, limits = driver.process.pid, resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in range(len(before), 100):
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limits[1]))
        client = driver.open(max_attempts=2, threads=1)
        failure = client.put(url, DATA, expect="ok io").error
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        client.put(url, DATA)
        client.close()
        assert descriptors(driver) == before
        if not failure:
            break
        assert url in failure
    assert len(before) < limit < 99


def test_few_descriptors_are_enough_for_many_requests(server, driver):
    url, data = server.put("key", noise(4 * MIB)), noise(4 * MIB)
    client = driver.open(threads=1)
    client.get(url, 1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = len(descriptors(driver)) + 2
    resource.prlimit(driver.process.pid, resource.RLIMIT_NOFILE, (limit, limits[1]))
    assert client.get(url, len(data), part_size=64 * KIB).data == data
    resource.prlimit(driver.process.pid, resource.RLIMIT_NOFILE, limits)


class Torture:
    """Calls that must give the right answer or run out of memory. Each returns its status."""

    def __init__(self, server, driver, folder, store):
        self.server = server
        self.driver = driver
        self.folder = folder if store == "file" else None
        self.prefix = f"{folder}/" if self.folder else server.url()
        self.url = self.prefix + "key"
        self.expect = "ok no_memory"
        self.reset()

    def reset(self):
        self.driver.used = 0
        self.server.forget()
        self.server.store.uploads.clear()
        self.server.put("key", DATA)
        if self.folder:
            (self.folder / "key").write_bytes(DATA)

    def check_stored(self, status, data):
        stored = (self.folder / "key").read_bytes() if self.folder else self.server.get("key")
        assert stored in {"ok": [data], "no_memory": [DATA], "uncertain": [data, DATA]}[status]
        assert not self.folder or os.listdir(self.folder) == ["key"]
        return status

    def get(self, client):
        self.server.on("GetObject", faults.cut(), times=1)
        ranges = [(0, 100_000), (100_000, len(DATA) - 100_000)]
        result = client.get(self.url, ranges, part_size=128 * KIB, expect=self.expect)
        assert result.status != "ok" or result.data == DATA
        return result.status

    def get_corrupt(self, client):
        self.server.on("GetObject", faults.corrupt_reply)
        return client.get(self.url, len(DATA), expect="corrupt no_memory").status

    def get_absent(self, client):
        return client.get(self.url + "x", 1, expect="not_found no_memory").status

    def put(self, client, data=b"new"):
        options = {"metadata": [["a", "b"]], "part_size": 5 * MIB}
        status = client.put(self.url, data, **options, expect=self.expect + " uncertain").status
        return self.check_stored(status, data)

    def multipart(self, client):
        return self.put(client, noise(5 * MIB + 1))

    def upload(self, client):
        begun = client.call("upload_begin", self.expect, url=self.url)
        if begun.status != "ok":
            return begun.status
        memory = Memory(self.driver, [(0, 3)], b"new")
        append = client.start(memory, upload=begun.handle, expect=self.expect)
        status = "no_memory"
        if append:
            expect = self.expect + " uncertain"
            status = client.call("upload_commit", expect, upload=begun.handle).status
            append.free()
        client.call("upload_free", upload=begun.handle)
        return self.check_stored(status, b"new")

    def stat(self, client):
        about = client.stat(self.url, expect=self.expect)
        assert about.status != "ok" or about.size == len(DATA)
        return about.status

    def list(self, client):
        reply = client.call("list", self.expect, url=self.prefix, flags=RECURSIVE)
        assert reply.status != "ok" or [entry.url for entry in reply.objects] == [self.url]
        return reply.status

    def remove(self, client):
        return client.remove(self.url, expect=self.expect).status


CALLS = ["get", "get_absent", "put", "upload", "stat", "list", "remove"]


@pytest.mark.parametrize("later", [False, True], ids=["once", "from-then-on"])
@pytest.mark.parametrize(
    ("store", "call"),
    [*itertools.product(["s3", "file"], CALLS), ("s3", "get_corrupt"), ("s3", "multipart")],
)
def test_failing_each_allocation_in_turn(server, driver, tmp_path, store, call, later):
    """Leaks show under LeakSanitizer, when the driver exits."""
    torture = Torture(server, driver, tmp_path, store)
    before = descriptors(driver)
    statuses = []
    for index in itertools.count():
        torture.reset()
        driver.call("fail_allocation", index=index, later=later)
        client = driver.open(threads=1, expect="ok no_memory")
        if client:
            statuses.append(getattr(torture, call)(client))
            client.close()
        failed = driver.call("fail_allocation", index=-1).failed
        assert descriptors(driver) == before, f"allocation {index}"
        if not failed:
            break
    assert "no_memory" in statuses
    assert statuses[-1] != "no_memory"
