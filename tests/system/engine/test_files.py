"""The same calls on local files."""

import os
import resource
import subprocess

import pytest

from support.driver import (
    ALLOW_SHORT,
    CHECKSUMS,
    CREATE_ONLY,
    GIB,
    MIB,
    RECURSIVE,
    WHOLE_OBJECT,
    Driver,
    noise,
)
from support.store import crc

DATA = noise(3 * MIB + 1)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "old"


@pytest.mark.parametrize("size", [0, 1, 20 * MIB + 1])
def test_round_trip(client, tmp_path, size):
    path, data = tmp_path / "new folder" / "a%20é", noise(size)
    etag = client.put(str(path), data).etag
    assert path.read_bytes() == data
    assert list(path.parent.iterdir()) == [path]
    result = client.get(path.as_uri(), size)
    assert (result.data, result.object_size, result.etag) == (data, size, etag)
    about = client.stat(str(path))
    assert (about.size, about.etag, about.modified) == (size, etag, int(path.stat().st_mtime))


def test_ranges(client, path):
    path.write_bytes(DATA)
    url = str(path)
    assert client.get(url, [(2 * MIB, MIB + 1), (5, 10), (7, MIB)]).memory.holds(DATA)
    client.get(url, [(1, len(DATA))], expect="range")
    client.get(url, MIB, flags=WHOLE_OBJECT, expect="range")
    for flags in ALLOW_SHORT, WHOLE_OBJECT:
        result = client.get(url, 4 * MIB, flags=flags)
        assert result.data[: result.bytes] == DATA
    result = client.get(url, [(5, 2 * MIB)], checksum=CHECKSUMS["CRC32C"], part_size=MIB // 4)
    assert result.checksum_value == crc("CRC32C", DATA[5 : 5 + 2 * MIB])


def test_offsets_beyond_4_gib(client, path):
    os.truncate(path, 5 * GIB)
    with path.open("ab") as file:
        file.write(b"marker")
    assert client.get(str(path), [(5 * GIB - 1, 7), (0, 3)]).data == b"\0markerold"


def test_conditions(client, path):
    url = str(path)
    etag = client.stat(url).etag
    client.put(url, DATA, flags=CREATE_ONLY, expect="exists")
    client.put(url, DATA, if_match='"other"', expect="changed")
    assert client.get(url, 3, if_match=etag).data == b"old"
    client.put(url, b"new", if_match=etag)
    client.get(url, 3, if_match=etag, expect="changed")
    assert list(path.parent.iterdir()) == [path]


def test_what_is_not_a_file(client, tmp_path, path):
    os.mkfifo(tmp_path / "pipe")
    client.get(str(tmp_path / "pipe"), 1, expect="invalid unsupported io")
    for absent in tmp_path, tmp_path / "absent", path / "under":
        assert str(absent) in client.stat(str(absent), expect="not_found").error
        client.get(str(absent), 1, expect="not_found")
    for blocked in tmp_path, path / "under":
        assert client.put(str(blocked), b"x", expect=None).status != "ok"
    assert sorted(tmp_path.iterdir()) == [path, tmp_path / "pipe"]


def test_list_and_remove(client, tmp_path, path):
    client.call("make_bucket", url=f"{tmp_path}/a/b")
    client.put(f"{tmp_path}/a/b/c", b"x")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert client.keys(str(tmp_path)) == [f"{tmp_path}/a/", str(path)]
    assert client.keys(str(tmp_path), flags=RECURSIVE) == [f"{tmp_path}/a/b/c", str(path)]
    assert client.keys(str(path)) == [str(path)]
    for _ in range(2):
        client.remove(str(path))
    assert not path.exists()


def test_a_replaced_file_keeps_its_permissions(client, path):
    path.chmod(0o600)
    client.put(str(path), b"secret")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"secret", 0o600)


def test_a_limit_on_file_size_leaves_the_old_file(client, path):
    resource.prlimit(client.driver.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    assert str(path) in client.put(str(path), DATA, expect="io").error
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("size", [3 * MIB, 33 * MIB], ids=["written", "mapped"])
def test_a_full_disk(driver_path, tmp_path, size):
    mount = 'mount -t tmpfs -o size=1m small "$0" && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if subprocess.run([*launcher, "true"], check=False, capture_output=True).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    with Driver(driver_path, launcher=launcher) as driver:
        client, url = driver.open(), str(tmp_path / "file")
        client.put(url, b"old")
        assert "No space left" in client.put(url, bytes(size), expect="io").error
        assert (client.keys(str(tmp_path)), client.get(url, 3).data) == ([url], b"old")
        client.put(url, bytes(MIB // 2))


def test_a_cancelled_put_leaves_one_whole_file(client, path):
    data = noise(20 * MIB + 1)
    operation = client.start_put(str(path), data)
    operation.cancel()
    stored = operation.wait("ok cancelled").status == "ok"
    assert path.read_bytes() == (data if stored else b"old")
    assert list(path.parent.iterdir()) == [path]
