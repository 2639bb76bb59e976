"""Hedging, backing off, and spreading connections.

A request that must not be made gets a pause in which to show up, so load cannot fail these tests.
"""

import shutil
import subprocess
import time

import pytest

from support import faults
from support.driver import KIB, MIB, Driver, noise, wait_until
from support.needs import missing
from support.scripted import ScriptedServer

DATA = noise(3 * MIB)
SIBLINGS = 100
PAUSE = 0.4
NEVER_MS = 600_000


def read_parts(client, url, count=SIBLINGS):
    """One request each, since a range from offset 1 cannot be verified."""
    return client.start_get(url, [(1, count * KIB)], part_size=KIB)


def write_siblings(server, client):
    for _ in range(SIBLINGS):
        client.put(server.url("sibling"), b"data")


@pytest.mark.threads
@pytest.mark.parametrize("size", [100 * KIB, len(DATA) - 1], ids=["small", "large"])
@pytest.mark.parametrize("stop", ["before", "midway"])
def test_a_straggling_range_is_asked_for_again(server, driver, stop, size):
    url, gate = server.put("key", DATA), faults.Gate()
    client = driver.open(timeout_ms=NEVER_MS, max_connections=1)
    read_parts(client, url).wait()
    server.on("GetObject", getattr(gate, stop), times=1)
    result = client.get(url, [(1, size)])
    assert result.memory.holds(DATA)
    counters = client.call("counters")
    assert (counters.hedges > 0, counters.retries) == (True, 0)
    assert server.log[-1].range == (1 + (size // 2 if stop == "midway" else 0), size)
    assert server.log[-1].connection is not server.log[-2].connection

    result.memory.fill()
    gate.open()
    assert client.get(url, len(DATA)).data == DATA
    assert result.memory.is_poison()


@pytest.mark.threads
@pytest.mark.parametrize("stop", ["before", "after"])
def test_a_straggling_part_is_sent_again(server, driver, stop):
    data, gate = noise(5 * MIB + 1), faults.Gate()
    client = driver.open(timeout_ms=NEVER_MS)
    write_siblings(server, client)
    server.on("UploadPart", getattr(gate, stop), times=1, when=lambda r: r.part_number == 1)
    assert client.put(server.url("key"), data, part_size=5 * MIB).verified
    gate.open()
    assert [part.part_number for part in server.requests("UploadPart")].count(1) in (2, 3)
    assert client.call("counters").retries == 0
    assert (server.get("key"), server.store.uploads) == (data, {})


def test_a_hedge_that_straggles_is_hedged_too(server, driver):
    url, gate = server.put("key", DATA), faults.Gate()
    client = driver.open(timeout_ms=NEVER_MS, max_connections=1)
    read_parts(client, url).wait()
    server.on("GetObject", gate.before, times=2)
    assert client.get(url, [(1, KIB)]).memory.holds(DATA)


def test_a_single_put_is_never_hedged(server, client):
    """The first attempt could land after a later put of the same key."""
    gate = faults.Gate()
    write_siblings(server, client)
    server.on("PutObject", gate.before)
    put = client.start_put(server.url("key"), b"data")
    gate.await_arrival()
    put.wait("pending", wait_ms=int(PAUSE * 1000))
    gate.open()
    put.wait()
    assert len(server.log) == SIBLINGS + 1


def test_at_most_one_request_in_twenty_is_hedged(server, driver):
    url, gate = server.put("key", DATA), faults.Gate()
    client = driver.open(timeout_ms=NEVER_MS)
    read_parts(client, url).wait()
    server.on("GetObject", gate.before)
    get = read_parts(client, url, 12)
    wait_until(lambda: client.call("counters").hedges >= SIBLINGS // 20 - 1)
    time.sleep(PAUSE)
    assert client.call("counters").hedges <= SIBLINGS // 20
    gate.open()
    get.wait()
    assert get.memory.holds(DATA)
    assert len(server.log) <= (SIBLINGS + 12) * 1.05


@pytest.mark.parametrize("refusal", [(503, "SlowDown"), (429, "TooManyRequests")])
def test_throttling_halves_the_requests_at_once(server, driver, refusal):
    url = server.put("key", DATA)

    def requests_at_once(client):
        gate = faults.Gate()
        server.forget()
        server.on("GetObject", gate.before)
        before = client.call("counters").requests
        get = read_parts(client, url, 40)
        gate.await_arrival(8)
        time.sleep(PAUSE)
        count = client.call("counters").requests - before
        gate.open()
        get.wait()
        assert get.memory.holds(DATA)
        return count

    throttled = driver.open(threads=1)
    server.on("GetObject", faults.error(*refusal), times=1)
    read_parts(throttled, url, 1).wait()
    assert requests_at_once(throttled) == 8
    assert requests_at_once(driver.open(threads=1)) > 8


@pytest.mark.parametrize("interfaces", [None, "lo", "lo, lo"])
def test_connections_are_bound_to_the_interfaces(server, driver, interfaces):
    if not shutil.which("ss"):
        missing("ss is not installed")
    client = driver.open(interfaces=interfaces)
    client.put(server.url("key"), DATA)
    assert client.get(server.url("key"), len(DATA)).data == DATA
    command = ["ss", "-Htn", "state", "established", "dst", f"127.0.0.1:{server.port}"]
    rows = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert {"%lo:" in row for row in rows} == {interfaces is not None}


def test_connections_spread_over_the_addresses_of_a_name(server, driver_path, tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 store.test\n127.0.0.2 store.test\n")
    launcher = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$1"', hosts]
    if subprocess.run([*launcher, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    gate = faults.Gate()
    with (
        ScriptedServer(address=("127.0.0.2", server.port)) as twin,
        Driver(driver_path, environment={"RESOLV_MULTI": "on"}, launcher=launcher) as driver,
    ):
        for each in server, twin:
            each.public = True
            each.put("key", DATA)
            each.on("GetObject", gate.before)
        client = driver.open(threads=1)
        url = server.http_url("key").replace("127.0.0.1", "store.test")
        gets = [client.start_get(url, [(1, KIB)]) for _ in range(30)]
        gate.await_arrival(len(gets))
        gate.open()
        for get in gets:
            get.wait()
            assert get.memory.holds(DATA)
        assert server.log
        assert twin.log
