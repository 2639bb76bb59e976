"""Strided spans and Pages, on the host and on a GPU."""

import os
import random

import numpy as np
import pytest
import torch

import objlane
from objlane import Pages, Span
from support.needs import missing

URL = "s3://bucket/block"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, server):
    if request.param == "cuda":
        server.store.knows_checksums = False  # they need a package that a GPU machine may lack
        if not torch.cuda.is_available():
            missing("PyTorch finds no GPU")
    return request.param


def raw(tensor):
    return tensor.contiguous().view(torch.uint8).cpu().numpy().tobytes()


@pytest.mark.parametrize("seed", range(12))
def test_a_block_is_that_of_every_array_in_turn(client, device, seed):
    choose = random.Random(seed)
    dim, blocks = choose.randrange(3), choose.randint(1, 9)
    shapes = [
        (*choose.choices([1, 2, 5], k=dim), blocks, choose.choice([1, 33, 20_000]))
        for _ in range(choose.randint(1, 4))
    ]
    source = [torch.randint(1, 1 << 15, each, dtype=torch.int16, device=device) for each in shapes]
    target = [torch.zeros_like(layer) for layer in source]
    old, new = choose.randrange(blocks), choose.randrange(blocks)

    client.put(URL, Pages(source, dim)[old])
    stored = client.get_bytes(URL)
    assert stored == b"".join(raw(layer.select(dim, old)) for layer in source)
    pages = Pages(target, dim)
    assert (len(pages), pages.block_size) == (blocks, len(stored))
    assert client.get(URL, pages[new]).bytes == len(stored)
    for layer, filled in zip(source, target, strict=True):
        expected = torch.zeros_like(layer)
        expected.select(dim, new).copy_(layer.select(dim, old))
        assert torch.equal(filled, expected)


def test_blocks_go_in_batches_lists_and_ranges(client, device):
    cache = torch.randint(1, 256, (4, 40, 512), dtype=torch.uint8, device=device)
    before, pages = cache.clone(), Pages(cache, dim=1)
    puts = client.put_many(
        (f"{URL}{n}", [b"head", pages[n], pages[n + 1]]) for n in range(0, 20, 2)
    )
    assert [result.bytes for result in puts] == [4 + 2 * 2048] * 10

    head = bytearray(4)
    items = [(f"{URL}{n}", [pages[20 + n], pages[21 + n]], 4) for n in range(2, 20, 2)]
    outcomes = client.get_many([*items, (f"{URL}0", pages[0]), (f"{URL}0", head, 0)])
    assert isinstance(outcomes[-2], objlane.RangeError)
    client.start_get_ranges(f"{URL}0", [(2052, pages[21]), (4, pages[20]), (0, head)]).result()
    assert head == b"head"
    assert torch.equal(cache[:, 20:], before[:, :20])


@pytest.mark.parametrize("caches", [1, 2])
def test_a_batch_of_blocks_keeps_each_ones_number_and_offset(client, device, caches):
    content = random.Random(0).randbytes(4096)
    client.put(URL, content)
    arrays = [
        [torch.zeros(9, size, dtype=torch.uint8, device=device) for size in (5, 70)]
        for _ in range(caches)
    ]
    pages = [Pages(layers) for layers in arrays]
    client.get_many((URL, pages[n % caches][8 - n], 100 * n) for n in range(9))
    for n in range(9):
        landed = b"".join(raw(layer[8 - n]) for layer in arrays[n % caches])
        assert landed == content[100 * n :][:75]


def test_a_strided_span_leaves_its_gaps(client):
    data, room = os.urandom(3000), np.zeros((30, 128), np.uint8)
    span = Span(room.ctypes.data + 8, 100, room, stride=128, count=30)
    client.put(URL, data)
    client.get(URL, span)
    assert room[:, 8:108].tobytes() == data
    assert not room[:, :8].any()
    assert not room[:, 108:].any()
    client.put(URL, [span, Span(0, 100, count=0), b"end"])
    assert client.get_bytes(URL) == data + b"end"


@pytest.mark.parametrize(
    ("stride", "count", "words"),
    [(7, 2, "overlap"), (0, 2, "overlap"), (-8, 2, "negative"), (8, -1, "negative"),
     (8, 1 << 40, "at most"), (1 << 63, 3, "64-bit")],
)  # fmt: skip
def test_a_bad_span_fails_its_item_alone(client, stride, count, words):
    room = np.zeros(64, np.uint8)
    bad = Span(room.ctypes.data, 8, room, stride=stride, count=count)
    refused, stored = client.put_many([(URL, bad), (f"{URL}2", b"good")])
    assert isinstance(refused, ValueError)
    assert words in str(refused)
    assert stored.bytes == 4
    assert not client.exists(URL)


@pytest.mark.parametrize(
    ("arrays", "dim", "words"),
    [
        ([], 0, "at least one"),
        (torch.zeros(2, 3), 2, "no dimension 2"),
        (torch.zeros(2, 3), -1, "no dimension -1"),
        (torch.zeros(2, 3).T, 0, "contiguous"),
        ([torch.zeros(2, 3), torch.zeros(3, 3)], 0, "2 blocks, and another 3"),
        ([torch.zeros(2), torch.zeros(2, device="meta")], 0, "different devices"),
    ],
)
def test_arrays_that_are_no_pages_are_refused(arrays, dim, words):
    with pytest.raises(ValueError, match=words):
        Pages(arrays, dim)


@pytest.mark.parametrize("block", [-1, 2])
def test_a_block_outside_is_refused(block):
    with pytest.raises(IndexError, match="no block"):
        Pages(np.zeros((2, 3)))[block]


@pytest.mark.parametrize("layer", range(3))
@pytest.mark.parametrize(
    "move",
    [lambda tensor: tensor.set_(torch.ones(2, 3)), lambda tensor: tensor.resize_(1000, 3)],
    ids=["replaced", "freed"],
)
def test_pages_notice_that_an_array_has_moved(client, layer, move):
    layers = [torch.zeros(2, 3) for _ in range(3)]
    pages = Pages(layers)
    client.put(URL, pages[0])
    move(layers[layer])
    for transfer in (client.put, client.get):
        with pytest.raises(ValueError, match="moved"):
            transfer(URL, pages[0])


def test_pages_notice_that_a_first_array_of_another_kind_has_moved(client):
    array = np.zeros((2, 3))
    pages = Pages(array)
    array.resize((1 << 20, 3), refcheck=False)
    with pytest.raises(ValueError, match="moved"):
        client.put(URL, pages[0])
