"""Gets from a server that behaves."""

import random

import pytest

from support.driver import ALLOW_SHORT, CHECKSUMS, GIB, KIB, MIB, WHOLE_OBJECT, noise
from support.store import Pattern, crc

DATA = noise(MIB + 13)


@pytest.mark.parametrize("size", [0, 1, 2, 64 * KIB, 20 * MIB + 1])
@pytest.mark.parametrize("flags", [0, WHOLE_OBJECT, ALLOW_SHORT])
def test_whole_objects_arrive_verified(server, client, size, flags):
    data = noise(size)
    result = client.get(server.put("key", data), size, flags=flags)
    assert result.data == data
    assert (result.bytes, result.host_bytes, result.object_size) == (size, size, size)
    assert result.etag == server.store.objects["key"].etag
    assert result.verified or size == 0


def test_a_known_range_takes_one_request_and_no_head(server, client):
    result = client.get(server.put("key", DATA), [(8, 8)])
    assert (result.data, result.object_size, result.verified) == (DATA[8:16], len(DATA), False)
    assert [(r.method, r.range) for r in server.log] == [("GET", (8, 15))]


def test_a_small_whole_object_takes_one_request(server, client):
    result = client.get(server.put("key", b"small"), 100, flags=WHOLE_OBJECT)
    assert (result.data[:5], result.bytes, result.verified) == (b"small", 5, True)
    assert len(server.log) == 1


def test_neighbouring_extents_share_a_request(server, client):
    ranges = [(1000 + 110 * i, 100 if i % 2 else 110) for i in range(500)]
    random.Random(1).shuffle(ranges)
    assert client.get(server.put("key", DATA), ranges).memory.holds(DATA)
    assert len(server.log) == 1


def test_distant_extents_do_not_fetch_what_lies_between(server, client):
    data = Pattern(GIB)
    assert client.get(server.put("key", data), [(GIB - 10, 10), (5, 10)]).memory.holds(data)
    assert sorted(r.range for r in server.log) == [(5, 14), (GIB - 10, GIB - 1)]


def test_extents_may_overlap_repeat_and_be_empty(server, client):
    ranges = [(10, 300_000), (0, 0), (10, 300_000), (50, 7), (299_000, 5000), (len(DATA), 0)]
    result = client.get(server.put("key", DATA), ranges, part_size=64 * KIB)
    assert result.memory.holds(DATA)
    assert result.bytes == sum(length for _, length in ranges)


def test_part_size_bounds_each_request(server, client):
    assert client.get(server.put("key", DATA), len(DATA), part_size=128 * KIB).data == DATA
    assert max(r.range[1] + 1 - r.range[0] for r in server.requests("GetObject")) <= 128 * KIB


def test_offsets_beyond_4_gib(server, client):
    data = Pattern(5 << 40)
    ranges = [(2 * GIB - 5, 10), (4 * GIB - 100_000, 200_000), (len(data) - 3, 3)]
    result = client.get(server.put("key", data), ranges)
    assert result.memory.holds(data)
    assert result.object_size == len(data)


@pytest.mark.parametrize("ranges", [[(0, 101)], [(100, 1)], [(0, 10), (50 * MIB, 1)], [(0, MIB)]])
def test_reading_past_the_end_is_an_error(server, client, ranges):
    url = server.put("key", noise(100))
    assert url in client.get(url, ranges, part_size=64 * KIB, expect="range").error


@pytest.mark.parametrize("start", [0, 500_000, len(DATA) - 1, len(DATA), 2 * len(DATA)])
@pytest.mark.parametrize("part_size", [0, 128 * KIB])
def test_a_short_read_counts_what_arrived(server, client, start, part_size):
    url = server.put("key", DATA)
    result = client.get(url, [(start, 2 * MIB)], flags=ALLOW_SHORT, part_size=part_size)
    assert result.data[: result.bytes] == DATA[start:]


@pytest.mark.parametrize("part_size", [0, 128 * KIB])
def test_room_for_a_whole_object_must_suffice(server, client, part_size):
    url = server.put("key", DATA)
    client.get(url, len(DATA) - 1, flags=WHOLE_OBJECT, part_size=part_size, expect="range")
    result = client.get(url, 2 * MIB, flags=WHOLE_OBJECT, part_size=part_size)
    assert (result.data[: result.bytes], result.verified) == (DATA, True)


@pytest.mark.parametrize("ranges", [[], 0, 10])
def test_an_absent_object_is_named(server, client, ranges):
    for url in server.url("absent"), "s3://no-such-bucket/key":
        assert url in client.get(url, ranges, expect="not_found").error


@pytest.mark.parametrize("algorithm", ["CRC64NVME", "CRC32C", "CRC32"])
def test_a_named_checksum_covers_the_range(server, client, algorithm):
    url = server.put("key", DATA)
    options = {"checksum": CHECKSUMS[algorithm], "part_size": 64 * KIB}
    result = client.get(url, [(400_000, 300_000), (7, 399_993)], **options)
    assert result.checksum == CHECKSUMS[algorithm]
    assert result.checksum_value == crc(algorithm, DATA[7:700_000])
    whole = client.get(url, len(DATA), **options)
    assert (whole.checksum_value, whole.verified) == (crc(algorithm, DATA), True)
    client.get(url, [(0, 10), (20, 10)], **options, expect="invalid")


def test_impossible_extents_are_refused_before_any_request(server, client):
    url, address = server.put("key", DATA), client.driver.host_base
    for extent in [0, 10, 0], [-5, 10, address], [0, -1, address]:
        client.call("transfer", "invalid range", url=url, extents=[extent])
    assert not server.log


@pytest.mark.parametrize("url", ["", "s3://", "s3://bucket", "s3://bucket/", "ftp://127.0.0.1/x"])
def test_urls_that_name_no_object_are_refused(server, client, url):
    client.get(url, 1, expect="invalid")
    client.put(url, b"x", expect="invalid")
    client.remove(url, expect="invalid")
    assert not server.log
