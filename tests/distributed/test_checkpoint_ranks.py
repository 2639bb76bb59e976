"""Checkpoints on several ranks, against MinIO."""

import signal

import pytest

import objlane
from objlane.torch.checkpoint import Reader
from support import checkpoint_ranks as ranks
from support.checkpoint_ranks import run_ranks

pytestmark = pytest.mark.unsanitized


def test_save_on_four_ranks_and_load_on_two_and_three(url):
    assert run_ranks(4, ranks.save, url, 1) == [0] * 4
    assert run_ranks(2, ranks.load, url, 1) == [0] * 2
    assert run_ranks(3, ranks.load, url, 1) == [0] * 3


def test_a_rank_killed_in_mid_save(url):
    assert run_ranks(4, ranks.save, url, 1) == [0] * 4
    for destination in (url, f"{url}-next"):
        assert run_ranks(4, ranks.save_and_die, destination, 2, 2) == [1, 1, -signal.SIGKILL, 1]
    assert run_ranks(2, ranks.load, url, 1) == [0] * 2
    assert objlane.Client().list(f"{url}-next/")
    with pytest.raises(FileNotFoundError, match="holds no complete checkpoint"):
        Reader(f"{url}-next").read_metadata()


def test_every_rank_hears_of_one_ranks_failure(url):
    assert run_ranks(2, ranks.fail_together, url) == [0] * 2
    assert not objlane.Client().exists(f"{url}/.metadata")


def test_async_save_on_two_ranks(url):
    assert run_ranks(2, ranks.save_while_training, url, 3) == [0] * 2


@pytest.mark.gpu
@pytest.mark.timeout(90)
def test_two_ranks_on_one_gpu_over_gloo_and_one_over_nccl(url):
    over_gloo = [
        (ranks.save_while_training, url, 1, "cuda", "host"),
        (ranks.save_while_training, url, 2, "cuda", "device"),
    ]
    assert run_ranks(2, ranks.in_turn, *over_gloo, start="spawn") == [0] * 2
    over_nccl = [
        (ranks.load, url, 2, "cuda"),
        (ranks.save, url, 3, "cuda"),
        (ranks.load, url, 3, "cuda"),
    ]
    assert run_ranks(1, ranks.in_turn, *over_nccl, backend="nccl", start="spawn") == [0]
