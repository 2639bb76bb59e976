"""Gets from servers that are broken, or odd but within their rights."""

import gzip

import pytest

from support import faults
from support.driver import ALLOW_SHORT, CHECKSUMS, GIB, KIB, MIB, WHOLE_OBJECT, noise, wait_until
from support.store import Pattern, Reply, crc_text

DATA = noise(MIB)
PARTS = {"part_size": 128 * KIB}
SHAPES = pytest.mark.parametrize(
    "shape", [{}, PARTS, {"flags": WHOLE_OBJECT}], ids=["one-range", "parts", "whole"]
)


@pytest.fixture
def url(server):
    return server.put("key", DATA, checksum=None)


def replace_after(server, action):
    """Has the first GET answered by `action`, and every later request see another object."""

    def act(request, serve):
        reply = action(request, serve)
        server.put("key", b"B" * len(DATA), checksum=None)
        return reply

    server.on("GetObject", act, times=1)


@pytest.mark.parametrize("honours_if_match", [True, False])
@pytest.mark.parametrize("connections", [1, 0])
def test_two_versions_are_never_mixed(server, driver, url, honours_if_match, connections):
    replace_after(server, faults.edit())
    if not honours_if_match:
        server.on("GetObject", faults.ignore("if-match"))
    client = driver.open(max_connections=connections)
    result = client.get(url, len(DATA), **PARTS, expect="ok changed")
    assert result.status == "changed" or result.data in (DATA, b"B" * len(DATA))


def test_later_requests_are_held_to_the_first_etag(server, driver, url):
    driver.open(max_connections=1, threads=1).get(url, [(1, len(DATA) - 1)], **PARTS)
    conditions = [request.headers.get("if-match") for request in server.log]
    assert set(conditions[1:]) == {server.store.objects["key"].etag}


@SHAPES
@pytest.mark.parametrize("honours_if_match", [True, False])
def test_a_resumed_body_is_not_joined_to_another_version(
    server, client, url, shape, honours_if_match
):
    replace_after(server, faults.cut())
    if not honours_if_match:
        server.on("GetObject", faults.ignore("if-match"))
    client.get(url, len(DATA), **shape, expect="changed")


def test_an_object_that_shrinks_in_mid_read_is_not_a_short_read(server, driver, url):
    def shrink(_request, serve):
        reply = serve()
        server.put("key", b"tiny")
        return reply

    server.on("GetObject", shrink, times=1)
    server.on("GetObject", faults.ignore("if-match"))
    client = driver.open(max_connections=1, threads=1)
    client.get(url, [(1, MIB - 1)], **PARTS, flags=ALLOW_SHORT, expect="changed")


def test_without_etags_a_new_date_shows_a_change(server, client, url):
    server.on("GetObject", faults.set_headers({"ETag": None}), times=1)
    later = {"ETag": None, "Last-Modified": "Mon, 10 Sep 2001 00:00:00 GMT"}
    server.on("GetObject", faults.set_headers(later))
    client.get(url, len(DATA), **PARTS, expect="changed")


def test_an_ignored_if_match_is_noticed(server, client, url):
    server.on("*", faults.ignore("if-match"))
    client.get(url, 10, if_match='"other"', expect="changed")
    client.stat(url, if_match='"other"', expect="changed")


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_an_ignored_range_is_not_believed(server, client, url, framing):
    def act(request, serve):
        reply = faults.ignore("range")(request, serve)
        reply.framing = framing
        return reply

    server.on("GetObject", act)
    assert client.get(url, [(8, 8)], expect="server unsupported").memory.is_poison()


def test_200_is_fine_for_a_range_that_covers_the_object(server, client, url):
    server.on("GetObject", faults.ignore("range"))
    assert client.get(url, len(DATA)).data == DATA


def test_a_server_without_ranges_never_yields_wrong_bytes(server, client, url):
    server.on("GetObject", faults.cut(), times=1)
    server.on("GetObject", faults.ignore("range"))
    for shape in {}, PARTS:
        result = client.get(url, len(DATA), **shape, expect="ok server unsupported")
        assert result.status != "ok" or result.data == DATA


@pytest.mark.parametrize(
    "value",
    [
        None,
        "nonsense",
        f"bytes 0-7/{MIB}",
        f"bytes 9-16/{MIB}",
        f"bytes 8-14/{MIB}",
        f"bytes 15-8/{MIB}",
        "bytes 8-15/10",
        f"bytes */{MIB}",
        "bytes 8-18446744073709551623/*",
    ],
)
def test_a_wrong_content_range_is_refused(server, client, url, value):
    server.on("GetObject", faults.set_headers({"Content-Range": value}))
    client.get(url, [(8, 8)], expect="server")


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("extra", [1, MIB])
def test_a_body_longer_than_its_range_is_refused(server, client, url, framing, extra):
    server.on("GetObject", faults.edit(body=b"x" * extra + DATA[8:16], framing=framing))
    client.get(url, [(8, 8)], expect="server")


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_a_body_shorter_than_its_range_is_not_success(server, client, url, framing):
    server.on("GetObject", faults.edit(body=b"", framing=framing))
    client.get(url, [(8, 8)], expect="server network")


@pytest.mark.parametrize("status", [202, 204, 304])
def test_a_status_that_carries_no_object_is_not_success(server, client, url, status):
    server.on("GetObject", lambda *_: Reply(status))
    for flags in 0, WHOLE_OBJECT, ALLOW_SHORT:
        client.get(url, MIB, flags=flags, expect="server")


def test_parts_that_disagree_on_the_size_are_refused(server, client, url):
    def act(_request, serve):
        reply = serve()
        reply.headers["Content-Range"] += "0"
        return reply

    server.on("GetObject", act, times=1)
    client.get(url, len(DATA), **PARTS, expect="changed server")


@pytest.mark.parametrize("flags", [0, WHOLE_OBJECT])
@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_a_cut_body_resumes_where_it_stopped(server, client, flags, framing):
    url = server.put("key", DATA)
    server.on("GetObject", faults.cut(framing=framing), times=1)
    result = client.get(url, len(DATA), flags=flags)
    assert (result.data, result.verified) == (DATA, True)
    retry = server.requests("GetObject")[1]
    assert retry.range[0] == len(DATA) // 2
    assert retry.headers["if-match"] == result.etag


def test_a_cut_is_noticed_in_a_body_without_framing(server, client, url):
    server.on("GetObject", faults.cut(framing="close"), times=1)
    assert client.get(url, len(DATA)).data == DATA


@SHAPES
@pytest.mark.parametrize(
    "fault",
    [
        faults.reset,
        faults.close,
        faults.cut(0),
        faults.cut(how=faults.reset),
        faults.error(500, "InternalError"),
        faults.error(400, "RequestTimeout"),
        faults.error(429, "TooManyRequests"),
        lambda *_: Reply(502, body=b"<html>Bad gateway"),
    ],
    ids=["reset", "close", "no-body", "reset-midway", "500", "400-timeout", "429", "502-page"],
)
def test_passing_faults_are_retried(server, client, url, shape, fault):
    server.on("GetObject", fault, times=2)
    assert client.get(url, len(DATA), **shape).data == DATA


def test_attempts_that_make_progress_are_not_counted(server, client, url):
    server.on("GetObject", faults.cut(0.1), times=8)
    assert client.get(url, len(DATA)).data == DATA


def test_throttling_passes_or_is_called_by_its_name(server, client, url):
    server.on("GetObject", faults.error(503, "SlowDown"), times=3)
    assert client.get(url, 10).data == DATA[:10]
    assert client.call("counters").retries == 3
    server.forget()
    server.on("*", faults.error(503, "SlowDown"))
    assert "SlowDown" in client.get(url, 10, expect="throttled").error
    assert len(server.log) == 4
    client.stat(url, expect="throttled")


@pytest.mark.parametrize(
    ("status", "code", "expect"),
    [(403, "AccessDenied", "denied"), (404, "NoSuchKey", "not_found"), (400, "Novel", "server")],
)
def test_a_refusal_is_final_and_explained(server, client, url, status, code, expect):
    server.on("GetObject", faults.error(status, code))
    error = client.get(url, [(1, 10)], expect=expect).error
    assert url in error
    assert code in error
    assert len(server.log) == 1


@pytest.mark.parametrize("place", ["before", "midway"])
def test_a_silent_server_times_out(server, driver, url, place):
    gate = faults.Gate()
    server.on("GetObject", getattr(gate, place), times=1)
    server.on("*", gate.before)
    assert url in driver.open(timeout_ms=200).get(url, MIB, expect="timeout").error


def test_a_stall_is_retried(server, driver, url):
    server.on("GetObject", faults.Gate().midway, times=1)
    assert driver.open(timeout_ms=1000).get(url, MIB).data == DATA


def test_a_dead_endpoint_is_a_network_error(server, client, url):
    server.on("*", faults.reset)
    assert url in client.get(url, 10, expect="network").error


def rename_headers(_request, serve):
    reply = serve()
    reply.headers = {name.swapcase(): f"\t {value}  " for name, value in reply.headers.items()}
    return reply


def shorten_ranges(request, serve):
    if request.range:
        first, last = request.range
        request.range = first, min(last or GIB, first + 100_000)
    return serve()


def hide_size(_request, serve):
    reply = serve()
    if "Content-Range" in reply.headers:
        reply.headers["Content-Range"] = reply.headers["Content-Range"].split("/")[0] + "/*"
    return reply


ODDITIES = {
    "chunked": faults.edit(framing="chunked"),
    "ends-by-closing": faults.edit(framing="close"),
    "hangs-up": faults.edit(hang_up=True),
    "header-case": rename_headers,
    "shorter-206": shorten_ranges,
    "unknown-size": hide_size,
    "weak-etag": faults.set_headers({"ETag": 'W/"weak"'}),
    "no-etag": faults.set_headers({"ETag": None}),
    "no-validator": faults.set_headers({"ETag": None, "Last-Modified": None}),
    "1xx": faults.edit(
        preamble=b'HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nETag: "no"\r\n\r\n'
    ),
    "aws-chunked-label": faults.set_headers({"Content-Encoding": "aws-chunked"}),
    "long-header": faults.set_headers({"x-amz-meta-long": "x" * 30_000}),
}


@SHAPES
@pytest.mark.parametrize("oddity", ODDITIES)
def test_odd_servers_are_accepted(server, driver, url, shape, oddity):
    server.on("*", ODDITIES[oddity])
    result = driver.open(max_connections=2).get(url, len(DATA), **shape)
    assert (result.data, result.bytes) == (DATA, len(DATA))


@pytest.mark.parametrize("flags", [ALLOW_SHORT, WHOLE_OBJECT], ids=["short", "whole"])
@pytest.mark.parametrize("oddity", ODDITIES)
def test_odd_servers_show_where_an_object_ends(server, client, url, flags, oddity):
    server.on("*", ODDITIES[oddity])
    for shape in {}, PARTS:
        result = client.get(url, MIB + 300_000, flags=flags, **shape)
        assert result.data[: result.bytes] == DATA
        if flags == WHOLE_OBJECT:
            client.get(url, MIB - 1, flags=flags, **shape, expect="range")


@SHAPES
@pytest.mark.parametrize("oddity", ["chunked", "ends-by-closing", "shorter-206", "unknown-size"])
def test_odd_servers_are_verified_too(server, client, shape, oddity):
    url = server.put("key", DATA)
    server.store.objects["key"].data = faults.flipped(DATA, 5)
    server.on("GetObject", ODDITIES[oddity])
    client.get(url, MIB, **shape, expect="corrupt")


def test_a_content_encoding_is_left_as_stored(server, client):
    packed = gzip.compress(DATA[:1000])
    server.on("*", faults.set_headers({"Content-Encoding": "gzip"}))
    assert client.get(server.put("key", packed), len(packed)).data == packed
    assert {r.headers.get("accept-encoding", "identity") for r in server.log} == {"identity"}


def test_an_object_that_looks_like_an_error_is_data(server, client):
    document = Reply.error(500, "InternalError").body
    assert client.get(server.put("key", document), len(document)).data == document


@pytest.mark.parametrize(
    "answer",
    [
        faults.edit(),
        faults.set_headers({"Content-Range": None}),
        lambda *_: Reply(200, {"ETag": '"e"'}),
    ],
    ids=["416", "bare-416", "200"],
)
def test_an_empty_object_whichever_way_it_is_answered(server, client, answer):
    url = server.put("key", b"")
    server.on("GetObject", answer, when=lambda request: request.range)
    client.get(url, 1, expect="range")
    for flags in ALLOW_SHORT, WHOLE_OBJECT:
        result = client.get(url, 1, flags=flags)
        assert (result.bytes, result.memory.is_poison()) == (0, True)
    assert client.get(url, 0).object_size == 0


@SHAPES
@pytest.mark.parametrize("algorithm", ["CRC64NVME", "CRC32C", "CRC32"])
def test_every_crc_catches_a_flipped_bit(server, client, shape, algorithm):
    url = server.put("key", DATA, checksum=algorithm)
    assert client.get(url, len(DATA), **shape).verified
    server.on("GetObject", faults.corrupt_reply, times=1)
    assert url in client.get(url, len(DATA), **shape, expect="corrupt").error


def test_scattered_extents_that_cover_the_object_are_verified(server, client):
    url = server.put("key", DATA)
    ranges = [(700_001, MIB - 700_001), (0, 3), (3, 699_998)]
    assert client.get(url, ranges, **PARTS).verified
    server.on("GetObject", faults.corrupt_reply, times=1)
    client.get(url, ranges, **PARTS, expect="corrupt")


def test_verification_can_be_turned_off(server, client):
    result = client.get(server.put("key", DATA), MIB, checksum=CHECKSUMS["NONE"], **PARTS)
    assert (result.data, result.verified) == (DATA, False)
    assert not server.requests("HeadObject")


@SHAPES
@pytest.mark.parametrize(
    "headers",
    [
        {"x-amz-checksum-crc32c": "AAAAAA==-2"},
        {"x-amz-checksum-crc32c": "AAAAAA=="},
        {"x-amz-checksum-crc32": "AAAAAA==", "x-amz-checksum-type": "COMPOSITE"},
        {"x-amz-checksum-sha256": "A" * 43 + "="},
        {"x-amz-checksum-crc64nvme": "not base64"},
    ],
    ids=["suffix", "garage", "typed", "sha256", "garbled"],
)
def test_a_checksum_that_cannot_be_used_is_no_alarm(server, client, shape, headers):
    url = server.put("key", DATA, checksum=headers, etag='"0123-2"')
    result = client.get(url, len(DATA), **shape)
    assert (result.data, result.verified) == (DATA, False)


def test_the_checksum_of_another_version_is_no_alarm(server, client):
    other = {"ETag": '"newer"', "x-amz-checksum-crc64nvme": crc_text("CRC64NVME", b"newer")}
    server.on("HeadObject", faults.set_headers(other))
    result = client.get(server.put("key", DATA), MIB, **PARTS, expect="ok changed")
    assert not result.verified


@pytest.mark.parametrize("status", [403, 405, 501])
def test_a_store_that_refuses_head_still_gives_its_data(server, client, url, status):
    server.on("HeadObject", faults.error(status, "No"))
    result = client.get(url, len(DATA), **PARTS)
    assert (result.data, result.verified) == (DATA, False)


def test_verification_does_not_delay_the_data(server, client):
    gate = faults.Gate()
    server.on("HeadObject", gate.before)
    operation = client.start_get(server.put("key", DATA), len(DATA), **PARTS)
    wait_until(lambda: operation.progress() == (MIB, MIB))
    gate.open()
    assert operation.wait().verified


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_an_endless_error_body_is_not_read(server, client, url, framing):
    server.on("GetObject", lambda *_: Reply(403, body=Pattern(1 << 50), framing=framing))
    client.get(url, 10, expect="denied")


@pytest.mark.parametrize(
    "flood",
    [
        faults.set_headers({f"x-{i}": "y" * 1000 for i in range(2000)}),
        faults.set_headers({"x-long": "y" * 2 * MIB}),
        faults.edit(preamble=b"HTTP/1.1 102 Processing\r\n\r\n" * 100_000),
        faults.edit(preamble=b"SSH-2.0\r\n"),
    ],
    ids=["many-headers", "long-header", "many-1xx", "not-http"],
)
def test_a_head_that_is_oversized_or_not_http_is_refused(server, client, url, flood):
    server.on("GetObject", flood)
    client.get(url, 10, expect="server")
