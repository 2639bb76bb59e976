"""fork(), and running out of descriptors."""

import os
import resource
import time
from pathlib import Path

import pytest

from support import faults
from support.driver import KIB, MIB, noise, wait_until

DATA = noise(256 * KIB)
BODIES = pytest.mark.parametrize("data", [DATA, noise(3 * MIB)], ids=["small", "large"])


def threads(driver):
    return len(os.listdir(f"/proc/{driver.process.pid}/task"))


@BODIES
def test_a_child_forked_in_mid_transfer(server, driver, client, tmp_path, data):
    gate = faults.Gate()
    url, large = server.put("key", data), noise(5 * MIB + 1)
    server.on("GetObject", gate.midway, times=1)
    server.on("UploadPart", gate.before, times=2)
    get = client.start_get(url, len(data))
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
        assert own.get(url, len(data)).data == data
        own.put(server.url("child"), DATA)
        own.close()
    gate.open()
    get.wait()
    put.wait()
    client.call("upload_commit", upload=upload)
    client.call("upload_free", upload=upload)
    assert (get.memory.read(), server.get("put"), server.get("child")) == (data, large, DATA)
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
    before = driver.descriptors(), threads(driver)
    client = driver.open()
    for url in server.url("key"), str(tmp_path / "key"):
        client.put(url, DATA)
        client.get(url, len(DATA), part_size=64 * KIB)
    client.get(server.put("large", noise(3 * MIB)), 3 * MIB)
    client.close()
    assert driver.descriptors() == before[0]
    wait_until(lambda: threads(driver) == before[1])


@BODIES
def test_connections_do_not_leak_into_programs_that_the_caller_starts(server, driver, client, data):
    client.get(server.put("key", data), len(data))
    process = Path(f"/proc/{driver.process.pid}")
    table = (process / "net/tcp").read_text().splitlines()[1:]
    sockets = {f"socket:[{row.split()[9]}]" for row in table}
    connections = [n for n in driver.descriptors() if os.readlink(process / f"fd/{n}") in sockets]
    assert connections
    for descriptor in connections:
        fields = (process / f"fdinfo/{descriptor}").read_text().split()
        assert int(fields[fields.index("flags:") + 1], 8) & os.O_CLOEXEC


@pytest.mark.parametrize("store", ["s3", "file"])
def test_each_shortage_of_descriptors_is_a_clean_error(server, driver, tmp_path, store):
    url = server.url("key") if store == "s3" else str(tmp_path / "key")
    before = driver.descriptors()
    pid, limits = driver.process.pid, resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in range(len(before), 100):
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limits[1]))
        client = driver.open(max_attempts=2, threads=1)
        failure = client.put(url, DATA, expect="ok io").error
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        client.put(url, DATA)
        client.close()
        assert driver.descriptors() == before
        if not failure:
            break
        assert url in failure
    assert len(before) < limit < 99


def test_few_descriptors_are_enough_for_many_requests(server, driver):
    url, data = server.put("key", noise(4 * MIB)), noise(4 * MIB)
    client = driver.open(threads=1)
    client.get(url, 1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = len(driver.descriptors()) + 2
    resource.prlimit(driver.process.pid, resource.RLIMIT_NOFILE, (limit, limits[1]))
    assert client.get(url, len(data), part_size=64 * KIB).data == data
    resource.prlimit(driver.process.pid, resource.RLIMIT_NOFILE, limits)


def cpu_seconds(driver):
    fields = Path(f"/proc/{driver.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


@BODIES
def test_a_child_that_lingers_does_not_make_the_parent_spin(server, driver, client, data):
    """The child's copy of a socket outlives the parent's."""
    gate = faults.Gate()
    server.on("GetObject", gate.midway)
    get = client.start_get(server.put("key", data), len(data))
    wait_until(lambda: get.progress()[0] > len(data) // 3)
    driver.call("fork", idle=True)
    get.free()
    gate.open()
    before = cpu_seconds(driver)
    time.sleep(0.5)
    assert cpu_seconds(driver) - before < 0.1
