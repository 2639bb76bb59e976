"""Slow links, narrow servers and throttling end in success, and dead endpoints in failure."""

import email.utils
import os
import socket
import subprocess
import time

import pytest

from support import faults
from support.driver import KIB, MIB, Driver, noise, wait_until
from support.links import Census, Link, delayed
from support.store import Reply

TEN_MBIT = 1_250_000
SLOW_DOWN = faults.error(503, "SlowDown")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def for_seconds(seconds):
    """A `when` that holds from its first use."""
    start = []

    def holds(_request):
        start.append(time.monotonic())
        return start[-1] < start[0] + seconds

    return holds


@pytest.mark.threads
@pytest.mark.parametrize(("count", "timeout_ms"), [(48, 1000), slow(150, 3000), slow(400, 3000)])
def test_many_gets_share_a_slow_link(server, driver, count, timeout_ms):
    """A connection's turn comes round less often than the timeout."""
    data = noise(128 * KIB + 1)
    url = server.put("key", data)
    server.on("*", delayed(0.03))
    with Link(server, rate=TEN_MBIT) as link:
        client = driver.open(endpoint_url=link.endpoint, timeout_ms=timeout_ms)
        gets = [client.start_get(url, [(1, 128 * KIB)]) for _ in range(count)]
        for get in gets:
            get.wait()
            assert get.memory.holds(data)
    assert len(server.log) <= count * 1.25


@pytest.mark.parametrize(("size", "timeout_ms"), [(MIB, 1500), slow(4 * MIB, 2000)])
def test_an_upload_makes_progress_while_it_drains(server, driver, size, timeout_ms):
    with Link(server, rate=300_000) as link:
        client = driver.open(endpoint_url=link.endpoint, timeout_ms=timeout_ms, max_attempts=1)
        assert client.put(server.url("key"), noise(size)).verified
    assert server.get("key") == noise(size)


@pytest.mark.threads
@pytest.mark.parametrize("surplus", ["wait", "closed", "ignored"])
def test_a_server_takes_only_four_connections(server, driver, surplus):
    """There are more threads than that, and each keeps connections of its own."""
    data = noise(2 * MIB)
    url = server.put("key", data)
    server.on("*", delayed(0.02))
    with Link(server, places=4, surplus=surplus) as link:
        options = {"endpoint_url": link.endpoint, "threads": 8, "timeout_ms": 600_000}
        client = driver.open(**options)
        result = client.get(url, len(data), part_size=32 * KIB)
        assert (result.data, result.verified) == (data, True)
        client.close()
        large = noise(31 * MIB)
        assert driver.open(**options).put(url, large, part_size=5 * MIB).verified
    assert server.get("key") == large


@pytest.mark.slow
@pytest.mark.parametrize("surplus", ["wait", "closed", "ignored"])
def test_cp_on_four_connections(server, cli, tmp_path, surplus):
    data = noise(64 * MIB)
    (tmp_path / "file").write_bytes(data)
    with Link(server, places=4, surplus=surplus) as link:
        options = "--endpoint-url", link.endpoint, "--timeout", "2"
        cli("cp", tmp_path / "file", server.url("key"), *options)
        assert cli("cp", server.url("key"), "-", *options).stdout == data


def test_max_connections_is_an_option_of_the_command(server, cli):
    census = Census(delayed(0.05))
    server.on("*", census)
    data = noise(17 * MIB)
    assert cli("cp", server.put("key", data), "-", "--max-connections", "2").stdout == data
    assert max(inside for _, inside in census.arrivals) <= 2


def test_a_slow_server_does_not_hold_up_another(server, driver):
    gate = faults.Gate()
    with type(server)() as other:
        other.public = True
        other.put("key", noise(MIB))
        client = driver.open(timeout_ms=600_000)
        client.stat(other.http_url("key"))  # until it has answered, it gets only a few requests
        other.on("*", gate.before)
        stuck = client.start_get(other.http_url("key"), MIB, part_size=KIB)
        gate.await_arrival(16)
        mine = faults.Gate()
        server.on("GetObject", mine.before)
        get = client.start_get(server.put("key", noise(MIB)), MIB, part_size=32 * KIB)
        mine.await_arrival(16)
        mine.open()
        get.wait()
        stuck.wait("pending", 0)


@pytest.mark.threads
def test_retries_keep_to_the_shrinking_window(server, driver):
    data = noise(MIB)
    census = Census(delayed(0.25, SLOW_DOWN))
    refusals = server.on("GetObject", census)
    client = driver.open()
    url = server.put("key", data)
    gets = [client.start_get(url, [(1, 8 * KIB)], part_size=4 * KIB) for _ in range(16)]
    # The first of any round is alone, however many follow it.
    wait_until(lambda: [inside for _, inside in census.arrivals[-3:]] == [1, 1, 1])
    seen = len(census.arrivals)
    assert seen < 3 * 32
    wait_until(lambda: len(census.arrivals) > seen + 6)
    refusals.times = 0
    assert max(inside for _, inside in census.arrivals[:seen]) > 8
    assert sorted(inside for _, inside in census.arrivals[seen:])[3] <= 4
    for get in gets:
        get.wait()
        assert get.memory.holds(data)


@pytest.mark.slow
def test_cp_runs_at_most_four_requests_after_four_seconds_of_throttling(server, cli):
    data, census = noise(128 * MIB), Census(delayed(0.6, SLOW_DOWN))
    server.on("GetObject", census, when=for_seconds(8))
    assert cli("cp", server.put("key", data), "-").stdout == data
    start = census.arrivals[0][0]
    assert max(inside for at, inside in census.arrivals if at > start + 4) <= 4


@pytest.mark.slow
@pytest.mark.parametrize(("operations", "seconds"), [("GetObject", 20), ("*", 130)])
def test_cp_outlasts_throttling(server, cli, operations, seconds):
    data = noise(32 * MIB)
    server.on(operations, SLOW_DOWN, when=for_seconds(seconds))
    result = cli("cp", server.put("key", data), "-", timeout=280)
    assert result.stdout == data
    assert 1 <= result.stderr.count(b"throttled") <= 1 + seconds // 30


@pytest.mark.slow
def test_a_gateway_with_nothing_behind_it_is_not_waited_for(server, driver):
    server.on("*", lambda *_: Reply(503, body=b"<html>No server is available"))
    driver.open().get(server.url("key"), 1, expect="throttled")
    assert len(server.log) == 10


def dated(seconds):
    """From a server whose clock is an hour behind."""
    now = time.time() - 3600
    return {
        "Date": email.utils.formatdate(now, usegmt=True),
        "Retry-After": email.utils.formatdate(now + seconds, usegmt=True),
    }


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"resolvers";r=0;t=1'}, 1),
        (dated(1), 1),
        slow({"Retry-After": "14"}, 14),
    ],
)
def test_no_request_comes_before_the_stated_time(server, driver, headers, seconds):
    """Not even that of another operation."""
    url = server.put("key", b"data")
    refusal, others = Census(faults.error(429, "TooManyRequests", headers)), Census(faults.edit())
    server.on("*", refusal, times=1)
    server.on("*", others)
    client = driver.open()
    get = client.start_get(url, 4)
    wait_until(lambda: client.call("counters").retries == 1)
    assert client.stat(url).size == 4
    get.wait()
    assert others.arrivals[0][0] >= refusal.arrivals[0][0] + seconds


@pytest.mark.slow
def test_a_fault_is_not_waited_for_as_throttling_is(server, cli):
    server.on("*", faults.error(500, "InternalError", {"Retry-After": "3600"}), times=1)
    assert cli("cp", server.put("key", b"data"), "-", timeout=60).stdout == b"data"


def test_an_abort_does_not_wait_for_the_stated_time(server, driver):
    server.on("UploadPart", faults.error(503, "SlowDown", {"Retry-After": "200"}))
    client = driver.open()
    put = client.start_put(server.url("key"), bytes(6 * MIB), part_size=5 * MIB)
    wait_until(lambda: client.call("counters").retries > 0)
    put.cancel()
    put.wait("cancelled")
    assert not server.store.uploads


def test_completing_an_upload_may_take_many_timeouts(server, driver):
    server.on("CompleteMultipartUpload", delayed(2.5))
    client = driver.open(timeout_ms=1000)
    assert client.put(server.url("key"), noise(6 * MIB), part_size=5 * MIB).verified
    assert len(server.requests("CompleteMultipartUpload")) == 1


@pytest.mark.slow
def test_a_completion_is_sent_again_to_a_server_that_ignores_connections(server, driver):
    """Its silence there is no sign of work, so it does not get 20 timeouts."""
    client = driver.open(timeout_ms=2500, threads=1)
    url = server.put("key", noise(4 * KIB))
    client.stat(url)
    server.on("GetObject", faults.Silence(), when=lambda request: request.range[0] > 0, times=3)
    client.get(url, 4 * KIB, part_size=KIB)
    server.on("CompleteMultipartUpload", faults.Silence(), times=1)
    server.on("*", faults.set_headers({"Connection": "close"}))
    server.close_connections()
    start = time.monotonic()
    assert client.put(url, noise(6 * MIB), part_size=5 * MIB).verified
    assert time.monotonic() - start < 25
    assert len(server.requests("CompleteMultipartUpload")) == 2


def test_a_request_that_is_always_dropped_fails_while_others_succeed(server, driver):
    url = server.put("key", b"data")
    server.on("*", faults.reset, when=lambda request: request.key == "cursed")
    client = driver.open(max_attempts=5)
    cursed = client.start_get(server.url("cursed"), 1)
    while cursed.wait(None, wait_ms=20).status == "pending":
        assert client.get(url, 4).data == b"data"
    cursed.wait("network")


@pytest.mark.slow
@pytest.mark.parametrize("host", ["refuses", "drops"])
def test_a_dead_endpoint_fails_within_seconds(cli, server, host):
    """A listener whose queue is full ignores further attempts to connect."""
    with socket.socket() as listener, socket.socket() as filler:
        listener.bind(("127.0.0.1", 0))
        if host == "drops":
            listener.listen(0)
            filler.connect(listener.getsockname())
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        env = {"AWS_MAX_ATTEMPTS": "1"} if host == "drops" else {}
        call = "stat", server.url("key"), "--endpoint-url", endpoint
        error = cli(*call, env=env, status=1, timeout=25).stderr
    assert (b"no connection for 10 s" if host == "drops" else b"after 10 attempts") in error


@pytest.mark.parametrize("pause", [0, slow(11)])
def test_known_addresses_serve_while_the_resolver_is_down(server, driver_path, tmp_path, pause):
    hosts, switch = tmp_path / "hosts", tmp_path / "nsswitch.conf"
    hosts.write_text("127.0.0.1 store.test\n")
    switch.write_text("hosts: files\n")
    script = 'mount --bind "$0" /etc/hosts && mount --bind "$1" /etc/nsswitch.conf && exec "$2"'
    launcher = ["unshare", "-rm", "sh", "-c", script, hosts, switch]
    if subprocess.run([*launcher, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    server.public = True
    server.put("key", b"data")
    server.on("*", faults.set_headers({"Connection": "close"}))
    url = server.http_url("key").replace("127.0.0.1", "store.test")
    with Driver(driver_path, launcher=launcher) as driver:
        client = driver.open()
        assert client.get(url, 4).data == b"data"
        hosts.write_text("")
        time.sleep(pause)
        assert client.get(url, 4).data == b"data"
        driver.open().get(url, 4, expect="network")


def test_threads_follow_the_affinity_mask(driver_path, server):
    with Driver(driver_path, launcher=["taskset", "-c", str(min(os.sched_getaffinity(0)))]) as one:
        assert one.open().call("counters").threads == 1


@pytest.mark.slow
@pytest.mark.parametrize("surplus", ["wait", "closed", "ignored"])
def test_a_long_load_settles_on_the_connections_that_work(server, driver, surplus):
    url = server.put("key", noise(128 * MIB))
    with Link(server, rate_each=3e6, places=4, surplus=surplus) as link:
        client = driver.open(endpoint_url=link.endpoint, threads=16, timeout_ms=600_000)
        assert client.get(url, 128 * MIB).verified
