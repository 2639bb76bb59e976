"""Loads into a GPU and saves from one: the stand-in driver's, and in make test-gpu a real one's."""

import zlib

import pytest

from support.safetensors_files import BITS, digest, file_of, tensor

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(params=["disk", "http"])
def store(request, tmp_path):
    """Stores a file, and returns its URL."""

    def put(content):
        if request.param == "http":
            return request.getfixturevalue("server").put("f", content, checksum=None)
        (tmp_path / "f").write_bytes(content)
        return tmp_path / "f"

    return put


def test_an_unaligned_file_goes_through_a_gpu_into_shards(driver, store, tmp_path):
    tensors = {"odd": tensor("U8", 3), "large": tensor("F32", 3_000_001), "none": tensor("I8", 0)}
    tensors |= {name: tensor(name, 25, 4) for name in BITS}
    content = file_of(tensors, padding=" ")
    report = driver("-d", "-o", tmp_path / "shards", "-s", 2000, store(content))
    assert report["tensors"] == digest(tensors)
    assert report["staged"] == sum(len(data) for *_, data in tensors.values())
    assert driver(tmp_path / "shards")["tensors"] == digest(tensors)


@pytest.mark.parametrize(("rows", "width"), [(3000, 1001), (15, 600_001)])
def test_columns_land_on_a_gpu(driver, store, rows, width):
    weight = tensor("U8", rows, width)
    columns = b"".join(weight[2][row * width + 7 : row * width + 300] for row in range(5, rows))
    report = driver("-d", "-t", f"w@5:{rows},7:300", store(file_of({"w": weight})))
    assert report["tensors"]["w"][2:] == [len(columns), zlib.crc32(columns)]
