"""Finding, opening and loading packed files, through the C API and the command."""

import hashlib
import json
import threading
import zlib

import pytest

from support import faults
from support.packed_files import weight
from support.safetensors_files import digest, file_of, index_of, tensor

SHARDS = {
    f"model-{number:05}-of-00003.safetensors": {
        f"w{number}": weight("BF16", 300, 700, seed=number),
        f"odd{number}": tensor("U8", 3),
        f"none{number}": tensor("F32", 0),
    }
    for number in (1, 2, 3)
}
MODEL = {name: value for part in SHARDS.values() for name, value in part.items()}
FIRST = next(iter(SHARDS))
INDEX = {"model.safetensors.index.json": index_of(SHARDS)}
SIZE = sum(len(data) for *_, data in MODEL.values())


@pytest.fixture(scope="module")
def packed(packer):
    return {f"{name}.olpack": packer(file_of(part)) for name, part in SHARDS.items()}


def put(server, files):
    for name, content in files.items():
        server.put(f"m/{name}", content, checksum=None)


def deny_absent_keys(server):
    denied = faults.error(403, "AccessDenied")
    server.on("*", denied, when=lambda request: request.key not in server.store.objects)


@pytest.mark.parametrize("index", [INDEX, {}], ids=["index", "listing"])
def test_a_folder_of_packed_shards(driver, place, packed, index):
    report = driver(place(packed | index))
    assert report["tensors"] == digest(MODEL)
    assert (report["done"], report["total"], report["verified"]) == (SIZE, SIZE, 3)


@pytest.mark.parametrize("name", [FIRST, FIRST + ".olpack", "any name"])
def test_a_file_by_either_name_and_by_its_first_bytes(driver, place, packed, name):
    folder = place(packed | {"any name": packed[FIRST + ".olpack"]})
    assert driver(f"{folder}/{name}")["tensors"] == digest(SHARDS[FIRST])


@pytest.mark.parametrize("way", ["index", "listing", "named index"])
def test_the_plain_file_wins(driver, place, packed, way):
    newer = SHARDS[FIRST] | {"w1": weight("BF16", 5)}
    folder = place(packed | {FIRST: file_of(newer)} | ({} if way == "listing" else INDEX))
    url = f"{folder}/model.safetensors.index.json" if way == "named index" else folder
    assert driver(url)["tensors"] == digest(MODEL | newer)


def test_a_broken_link_gives_way_to_its_packed_form(driver, packed, tmp_path):
    for name, content in packed.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / FIRST).symlink_to("nowhere")
    assert driver(tmp_path)["tensors"] == digest(MODEL)


def test_a_missing_shard_is_named_as_the_index_names_it(driver, place, packed):
    files = {name: content for name, content in packed.items() if FIRST not in name}
    message = driver(place(files | INDEX), status="not_found")["message"]
    assert FIRST in message
    assert "olpack" not in message


@pytest.mark.parametrize("folder", ["m", "m/"])
def test_no_right_to_list_is_needed(driver, server, packed, packer, folder):
    put(server, packed | INDEX)
    server.put(f"n{folder[:1]}/model.safetensors.olpack", packer(file_of(MODEL)))
    deny_absent_keys(server)
    assert driver(server.url(folder))["tensors"] == digest(MODEL)
    assert driver(server.url("n" + folder))["tensors"] == digest(MODEL)


def test_a_plain_model_is_never_looked_for_in_packed_form(driver, server):
    put(server, {name: file_of(part) for name, part in SHARDS.items()} | INDEX)
    driver.each(server.url("m"), server.url("m/"), server.url(f"m/{FIRST}"))
    assert not [request for request in server.log if "olpack" in request.target]


@pytest.mark.parametrize("folder", ["m", "m/"])
@pytest.mark.parametrize("index", [INDEX, {}], ids=["index", "listing"])
def test_with_a_listing_heads_and_tails_go_together(driver, server, packed, folder, index):
    """The plain names are never answered, so the open does not wait for those either."""
    put(server, packed | index)
    together = threading.Barrier(6, timeout=60)

    def meet(_request, serve):
        together.wait()
        return serve()

    server.on("GetObject", faults.Gate().before, when=lambda r: r.key.endswith(".safetensors"))
    server.on("GetObject", meet, times=6, when=lambda r: r.key.endswith(".olpack"))
    assert driver(server.url(folder))["tensors"] == digest(MODEL)
    assert sum(request.key.endswith(".olpack") for request in server.requests("GetObject")) == 9


def test_one_absent_shard_has_all_asked_for_in_packed_form(driver, server, packed):
    put(server, packed | INDEX)
    asked = threading.Semaphore(0)
    all_asked = threading.Event()

    def note(_request, serve):
        asked.release()
        return serve()

    def wait(request, serve):
        if "00002" in request.key:
            assert all(asked.acquire(timeout=60) for _ in packed)
            all_asked.set()
        assert all_asked.wait(60)
        return serve()

    server.on("*", note, when=lambda r: r.key.endswith(".olpack") and r.range[0] == 0)
    server.on("*", wait, when=lambda r: r.key.endswith(".safetensors") and FIRST not in r.key)
    assert driver(server.url("m/model.safetensors.index.json"))["tensors"] == digest(MODEL)


def test_a_listing_that_is_out_of_date(driver, server, packed, packer):
    put(server, packed | INDEX)
    newer = SHARDS[FIRST] | {"w1": weight("BF16", 200, 700)}
    other = packer(file_of(newer))

    def replace(_request, serve):
        reply = serve()
        put(server, {FIRST + ".olpack": other})
        listed.set()
        return reply

    listed = threading.Event()
    server.on("ListObjectsV2", replace)
    server.on("GetObject", lambda _request, serve: listed.wait(60) and serve())
    assert driver(server.url("m/"))["tensors"] == digest(MODEL | newer)


def test_a_header_and_an_index_that_are_larger_than_guessed(driver, place, packer):
    tensors = {f"a-long-name-{i:040}": weight("F32", 1024, seed=i) for i in range(2500)}
    tensors = {name: ("U8", [4096], data[3::4] * 4) for name, (_, _, data) in tensors.items()}
    tensors |= {f"t{i}": tensor("U8", 1) for i in range(5000)}
    folder = place({"model.safetensors.olpack": packer(file_of(tensors))})
    assert driver(folder)["tensors"] == digest(tensors)


def test_rows_fetch_little_more_than_their_blocks(driver, server, packer):
    rows = weight("BF16", 3000, 1000)
    url = server.put("f", packer(file_of({"w": rows})), checksum=None)
    report = driver("-t", "w@1000:1100", server.url("f"))
    assert report["tensors"]["w"][2:] == [200_000, zlib.crc32(rows[2][2_000_000:2_200_000])]
    start, last = server.requests("GetObject")[-1].range
    assert last - start < 0.8 * (200_000 + 2 * 32768), url
    assert report["verified"] == 1


@pytest.mark.parametrize(
    ("offset", "status", "words"),
    [
        (2, "corrupt", "no packed file"),
        (8, "corrupt", "head"),
        (20, "corrupt", "head"),
        (60, "corrupt", "header"),
        (5000, "corrupt", 'tensor "w1"'),
        (-40, "corrupt", "index"),
        (-3, "corrupt", "cut short"),
    ],
)
def test_damage_names_the_file_and_the_cause(driver, place, packed, offset, status, words):
    damaged = {FIRST + ".olpack": faults.flipped(packed[FIRST + ".olpack"], offset)}
    message = driver(place(packed | INDEX | damaged), status=status)["message"]
    assert FIRST + ".olpack" in message
    assert words in message


@pytest.mark.parametrize("length", [0, 7, 8, 39, 40, 100, 200_000, -1])
def test_a_cut_file(driver, place, packed, length):
    folder = place({"model.safetensors.olpack": packed[FIRST + ".olpack"][:length]})
    driver(folder, status="corrupt")


@pytest.mark.parametrize("has_etag", [True, False])
def test_a_file_replaced_after_the_open(driver, server, packer, has_etag):
    url = server.put("f.safetensors.olpack", packer(file_of(MODEL)))
    other = packer(file_of(MODEL | {"w1": tensor("BF16", 300, 700)}))
    if not has_etag:
        server.on("*", faults.set_headers({"ETag": None}))
    report = driver.interrupted("-p", url, meanwhile=lambda: server.put(url.split("/")[-1], other))
    assert report["status"] == "changed", report["message"]


@pytest.mark.threads
@pytest.mark.parametrize(
    "fault",
    [faults.cut(), faults.reset, faults.error(503, "SlowDown")],
    ids=["cut", "reset", "503"],
)
def test_a_fault_of_the_server_is_ridden_out(driver, server, packed, fault):
    put(server, packed | INDEX)
    in_blocks = lambda request: request.range and 0 < request.range[0] < 1000  # noqa: E731
    server.on("GetObject", fault, times=1, when=in_blocks)
    assert driver(server.url("m/"))["tensors"] == digest(MODEL)
    assert sum(bool(request.range) for request in server.log if "olpack" in request.key) > 9


@pytest.mark.threads
@pytest.mark.parametrize("option", ["-x", "-i"])
def test_a_stalled_load_is_cancelled(driver, server, packed, option):
    put(server, packed)
    stalled = threading.Event()

    def stall(request, serve):
        stalled.set()
        return faults.Gate().before(request, serve)

    server.on("GetObject", stall, times=1, when=lambda r: r.range and 0 < r.range[0] < 1000)
    report = driver.interrupted(option, server.url("m/"), meanwhile=lambda: stalled.wait(60))
    assert report["status"] == ("pending" if option == "-x" else "cancelled")


def test_the_command_on_the_host(cli, server, packed):
    put(server, packed | INDEX)
    summary = json.loads(cli("load", "--json", "--verify", "require", server.url("m")).stdout)
    assert (summary["bytes"], summary["verified_bytes"], summary["verified"]) == (SIZE, SIZE, True)
    assert summary["stored_bytes"] == sum(map(len, packed.values())) < 0.75 * SIZE
    assert b"from 3 packed files of " in cli("load", server.url("m")).stdout


def test_the_command_on_a_gpu(cli, server, packed, gpu):
    put(server, packed | INDEX)
    lines = cli("load", "--json", "--sha256", "--device", gpu, server.url("m")).stdout.splitlines()
    assert {record["name"]: record["sha256"] for record in map(json.loads, lines)} == {
        name: hashlib.sha256(data).hexdigest() for name, (*_, data) in MODEL.items()
    }


def test_a_gpu_without_our_kernels_is_served_by_the_cpu(cli, server, packed, build, monkeypatch):
    put(server, packed | INDEX)
    expected = cli("load", "--sha256", "--device", "cpu", server.url("m")).stdout
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build / "standin"))
    monkeypatch.setenv("STANDIN_CUDA_FAIL", "cuModuleLoadData:0:209")
    result = cli("load", "-v", "--sha256", "--device", "cuda:0", server.url("m"))
    assert result.stdout == expected
    assert result.stderr.count(b"packed files are decoded on the CPU") == 1
