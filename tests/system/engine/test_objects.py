"""Stat, list, remove, and http(s) URLs."""

import pytest

from support import faults
from support.driver import CHECKSUMS, KIB, MIB, RECURSIVE, WHOLE_OBJECT, noise
from support.store import MODIFIED, Pattern, Reply, crc

DATA = noise(MIB)


def test_stat(server, client):
    url = server.put("a/b", DATA, checksum="CRC32C")
    about = client.stat(url)
    assert (about.url, about.key, about.size, about.modified) == (url, "a/b", MIB, MODIFIED)
    assert (about.checksum, about.checksum_value) == (CHECKSUMS["CRC32C"], crc("CRC32C", DATA))
    assert client.stat(server.put("huge", Pattern(5 << 40))).size == 5 << 40
    client.stat(server.url("a"), expect="not_found")


def test_remove_and_make_bucket_can_be_repeated(server, client):
    url = server.put("key", b"data")
    for _ in range(2):
        client.remove(url)
        client.call("make_bucket", url=server.url())
    assert not server.store.objects
    client.remove("s3://no-such-bucket/key", expect="not_found")


@pytest.mark.parametrize(
    "key", ["d=1/x", "a b+c%20?#é", "p/a//b", "f/../g", "./h", "/lead", "j/", " ", "\x01<&>😀"]
)
@pytest.mark.parametrize("size", [3, 5 * MIB + 1], ids=["single", "multipart"])
def test_keys_are_literal(server, client, key, size):
    client.put(server.url(key), noise(size), part_size=5 * MIB)
    assert list(server.store.objects) == [key]
    (entry,) = client.call("list", url=server.url(), flags=RECURSIVE).objects
    assert (entry.key, entry.size, entry.is_prefix) == (key, size, False)
    assert client.get(entry.url, 3).data == noise(size)[:3]


def test_listing_one_level_or_all(server, client):
    for key in "p/a//b", "p/c", "p/d/e", "p/d/f", "pq", "z":
        server.put(key, b"")
    server.store.page_size = 2
    assert client.keys(server.url("p/")) == ["p/a/", "p/c", "p/d/"]
    assert client.keys(server.url("p")) == ["p/", "pq"]
    assert client.keys(server.url("p/"), flags=RECURSIVE) == ["p/a//b", "p/c", "p/d/e", "p/d/f"]
    assert client.keys(server.url("none")) == []
    assert client.keys("s3://") == ["bucket/"]
    client.keys("s3://no-such-bucket/", expect="not_found")


@pytest.mark.parametrize(
    "fault",
    [faults.edit(), faults.cut(), faults.cut(framing="close"), faults.error(503, "SlowDown")],
    ids=["none", "cut", "cut-unframed", "503"],
)
def test_every_key_of_every_page_is_seen_once(server, client, fault):
    keys = [f"{number:04}" for number in range(1005)]
    for key in keys:
        server.put(key, b"", checksum=None)
    server.on("ListObjectsV2", fault, skip=1, times=1)
    assert client.keys(server.url()) == keys
    server.forget()
    assert client.keys(server.url(), limit=3) == keys[:3]
    assert len(server.log) == 1


def page(token):
    return Reply.xml(
        "ListBucketResult", [("IsTruncated", "true"), ("NextContinuationToken", token)]
    )


def test_an_empty_page_does_not_end_a_listing(server, client):
    server.put("key", b"")
    server.on("ListObjectsV2", lambda *_: page("YQ=="), times=1)
    assert client.keys(server.url()) == ["key"]


@pytest.mark.parametrize(
    "reply",
    [
        page(""),
        page("the same for ever"),
        Reply(body=b"<html>Sign in</html>"),
        Reply(body=Pattern(1 << 50)),
        Reply(body=Pattern(1 << 50), framing="chunked"),
    ],
    ids=["no-token", "loop", "html", "oversized", "endless"],
)
def test_a_broken_listing_is_an_error(server, client, reply):
    server.on("ListObjectsV2", lambda *_: reply)
    client.keys(server.url(), expect="server")


@pytest.mark.parametrize("shape", [{}, {"part_size": 128 * KIB}, {"flags": WHOLE_OBJECT}], ids=str)
def test_a_public_url_gets_no_credentials(server, client, shape):
    server.public = True
    server.put("a b", DATA)
    url = server.http_url("a b")
    assert client.get(url, MIB, **shape).data == DATA
    assert client.stat(url).size == MIB
    assert not any("authorization" in request.headers for request in server.log)


def test_an_http_url_is_read_only(server, client):
    url = server.http_url("key")
    client.put(url, b"x", expect="invalid unsupported")
    client.remove(url, expect="invalid unsupported")
    assert not server.log


def test_a_presigned_url_is_sent_as_given_and_never_shown(server, driver):
    server.public = True
    server.put("key", DATA)
    server.on("HeadObject", faults.error(403, "SignatureDoesNotMatch"))
    query = "?X-Amz-Credential=a%2Fb&X-Amz-Signature=topsecret"
    client = driver.open(log=True)
    assert client.get(server.http_url("key") + query, MIB, part_size=256 * KIB).data == DATA
    assert client.stat(server.http_url("key") + query).size == MIB
    assert {request.target for request in server.log} == {"/bucket/key" + query}
    error = client.get(server.http_url("absent") + query, 1, expect="not_found").error
    assert "topsecret" not in error + driver.errors()


def test_redirects_are_followed_for_http_urls_only(server, client, tmp_path):
    def redirect(key, location):
        reply = Reply(302, {"Location": location, "ETag": '"redirect"'}, b"Found")
        server.on("*", lambda *_: reply, when=lambda request: request.key == key)
        return server.http_url(key)

    server.public = True
    server.put("key", DATA)
    url = redirect("moved", server.http_url("key"))
    assert client.get(url, MIB, part_size=256 * KIB).data == DATA
    client.get(server.url("moved"), 1, expect="server")
    client.get(redirect("loop", server.http_url("loop")), 1, expect="network server")
    (tmp_path / "private").write_bytes(b"private")
    local = redirect("local", (tmp_path / "private").as_uri())
    assert client.get(local, 7, expect="network server").memory.is_poison()
