"""Waiting, progress, cancelling and closing."""

import pytest

from support import faults
from support.driver import KIB, MIB, noise, wait_until

pytestmark = pytest.mark.threads

DATA = noise(MIB)
LARGE = noise(10 * MIB + 3)


@pytest.fixture
def gate():
    return faults.Gate()


@pytest.fixture
def client(driver):
    """Only the test ends a stall."""
    return driver.open(timeout_ms=600_000)


def is_stuck(request):
    return request.key.startswith("stuck")


def test_progress_and_waiting(server, client, gate):
    server.on("GetObject", gate.midway)
    operation = client.start_get(server.put("key", DATA), MIB)
    wait_until(lambda: operation.progress()[0] > 0)
    done, total = operation.progress()
    assert (done <= MIB // 2, total) == (True, MIB)
    for wait_ms in 0, 20:
        operation.wait("pending", wait_ms)
    assert client.call("counters").ended == 0
    gate.open()
    assert operation.wait() == operation.wait(wait_ms=0)
    assert (operation.progress(), operation.memory.read()) == ((MIB, MIB), DATA)
    operation.cancel()
    operation.wait()
    client.close()
    assert client.driver.open().call("counters").ended == 1


def test_progress_counts_a_retried_byte_once(server, client):
    server.on("UploadPart", faults.error(500, "InternalError"), times=2)
    operation = client.start_put(server.url("key"), LARGE, part_size=5 * MIB)
    while operation.wait("ok pending", 5).status == "pending":
        assert operation.progress()[0] <= len(LARGE)
    assert (operation.wait().bytes, operation.progress()) == (len(LARGE), (len(LARGE),) * 2)


def test_wait_any(server, client, gate):
    server.on("*", gate.before, when=is_stuck)
    stuck = client.start_get(server.put("stuck", DATA), 10)
    client.wait_any([None, stuck], "pending", 20)
    failing = client.start_get(server.url("absent"), 10)
    assert client.wait_any([stuck, None, failing]) == 2
    failing.wait("not_found", 0)
    client.wait_any([None], "invalid pending")
    gate.open()
    assert client.wait_any([None, stuck]) == 1


@pytest.mark.parametrize("ending", ["cancel", "free", "close"])
@pytest.mark.parametrize("place", ["before", "midway"])
def test_an_ended_get_touches_its_memory_no_more(server, client, gate, place, ending):
    server.on("GetObject", getattr(gate, place))
    operation = client.start_get(server.put("key", DATA), MIB, part_size=256 * KIB)
    gate.await_arrival()
    {"cancel": operation.cancel, "free": operation.free, "close": client.close}[ending]()
    if ending != "free":
        operation.wait("cancelled")
    operation.memory.fill()
    gate.open()
    later = client.driver.open() if ending == "close" else client
    assert later.get(server.url("key"), MIB).data == DATA
    assert operation.memory.is_poison()


@pytest.mark.parametrize("ending", ["cancel", "close"])
@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("step", ["CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"])
def test_ending_a_put_at_each_step(server, client, gate, step, place, ending):
    server.on(step, getattr(gate, place))
    operation = client.start_put(server.put("key", b"old"), LARGE, part_size=5 * MIB)
    gate.await_arrival()
    operation.cancel()
    if step != "UploadPart":
        gate.open()  # without this reply the client cannot know what to clean up
    if ending == "close":
        client.close()
    status = operation.wait("cancelled ok").status
    assert server.get("key") == (LARGE if status == "ok" else b"old")
    assert status == "cancelled" or step != "UploadPart"
    assert not server.store.uploads


def test_a_cancel_ends_even_if_the_server_never_answers(server, client, gate):
    server.on("PutObject", gate.after)
    operation = client.start_put(server.url("key"), DATA)
    gate.await_arrival()
    operation.cancel()
    operation.wait("uncertain")


def test_a_cancel_does_not_wait_out_the_back_off(server, driver):
    server.on("*", faults.error(503, "SlowDown", {"Retry-After": "3600"}))
    client = driver.open(max_attempts=1000)
    operation = client.start_get(server.url("key"), 1)
    wait_until(lambda: client.call("counters").retries > 0)
    operation.cancel()
    operation.wait("cancelled")
    assert len(server.log) == 1


@pytest.mark.parametrize("direction", ["get", "put"])
def test_a_stalled_transfer_holds_up_no_other(server, driver, gate, direction):
    """It has more parts than the client has connections."""
    client = driver.open(timeout_ms=600_000, threads=1, max_connections=4)
    server.on("GetObject UploadPart", gate.before, when=is_stuck)
    if direction == "get":
        stuck = client.start_get(server.put("stuck", DATA), MIB, part_size=64 * KIB)
    else:
        stuck = client.start_put(server.url("stuck"), bytes(30 * MIB), part_size=5 * MIB)
    gate.await_arrival(2)
    client.put(server.url("key"), DATA)
    assert client.get(server.url("key"), MIB).data == DATA
    stuck.wait("pending", 0)


def test_cancelling_some_of_more_puts_than_connections(server, driver, gate):
    client = driver.open(timeout_ms=600_000, max_connections=2, staging_bytes=16 * MIB)
    server.on("UploadPart", gate.before, when=is_stuck)
    data = LARGE[: 5 * MIB + 1]
    keys = [f"{kind}{number}" for number in range(3) for kind in ("stuck", "fine")]
    puts = [client.start_put(server.url(key), data, part_size=5 * MIB) for key in keys]
    gate.await_arrival()
    for operation in puts[::2]:
        operation.cancel()
    assert [put.wait(None).status for put in puts] == ["cancelled", "ok"] * 3
    assert {key: server.get(key) for key in server.store.objects} == dict.fromkeys(keys[1::2], data)
    assert not server.store.uploads


def test_thousands_of_operations_from_many_threads(server, program):
    assert int(program("tests/driver/stress")("queue", server.url(), 300).stdout) == 8 * 300 + 1


@pytest.mark.parametrize("store", ["s3", "file"])
@pytest.mark.parametrize("rounds", [4, pytest.param(150, marks=pytest.mark.slow)])
def test_get_put_cancel_and_close_at_once(server, program, tmp_path, store, rounds):
    prefix = server.url() if store == "s3" else f"{tmp_path}/"
    output = program("tests/driver/stress")("churn", prefix, rounds, timeout=280).stdout
    assert int(output) == rounds * 8 * 6 + 1
    if store == "s3":
        stored = {key: server.get(key) for key in list(server.store.objects)}
    else:
        stored = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for key, data in stored.items():
        assert key == "source" or key.startswith("put-")
        assert data and stored["source"].startswith(data)
    assert not server.store.uploads
