"""One extent of more than 4 GiB through every store. It takes that much memory and disk."""

import pytest

from support.driver import CHECKSUMS, GIB, MIB, Driver
from support.store import Pattern, crc_model

DATA = Pattern(4 * GIB + 12345)
STEP = 16 * MIB


def check_and_clear(arena):
    checksum = 0
    for at in range(0, len(DATA), STEP):
        piece = bytes(DATA[at : at + STEP])
        is_right = arena[at : at + STEP] == piece
        assert is_right, f"wrong bytes after {at}"
        arena[at : at + STEP] = bytes(len(piece))
        checksum = crc_model("CRC64NVME").calc(piece, checksum)
    return checksum


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("store", ["minio", "file"])
def test_round_trip(server, minio, bucket_on, driver_path, tmp_path, monkeypatch, store):
    monkeypatch.setattr("support.driver.HANG_SECONDS", 600)
    bucket = bucket_on(minio)
    url = bucket.url("key") if store == "minio" else str(tmp_path / "key")
    with Driver(driver_path, len(DATA)) as driver:
        whole = {"extents": [[0, len(DATA), driver.host_base]], "checksum": CHECKSUMS["CRC64NVME"]}
        source = driver.open(endpoint_url=server.endpoint)
        first = source.call("transfer", url=server.put("key", DATA), **whole)
        client = driver.open()
        assert client.call("transfer", put=True, url=url, **whole).bytes == len(DATA)
        assert check_and_clear(driver.arena) == first.checksum_value
        second = client.call("transfer", url=url, **whole)
        assert check_and_clear(driver.arena) == second.checksum_value
        assert (second.bytes, second.verified) == (len(DATA), store == "minio")
        client.remove(url)
