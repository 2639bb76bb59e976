"""The plug-in against the real vLLM, on its CPU platform. tests/vllm/run.sh runs this."""

import os
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import transformers

import objlane
from support import vllm_ranks
from support.models import model_file
from support.ranks import Ranks
from support.scripted import ScriptedServer

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def ranks():
    with Ranks(2) as started:
        yield started


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    configuration = transformers.LlamaConfig(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=1024,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = transformers.LlamaForCausalLM(configuration).to(torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="5MB")
    return folder


def stand_for(store, folder):
    """Uploads a model, and runs the command of docs/serving.md."""
    with objlane.Client() as client:
        for path in folder.iterdir():
            client.put(store.url(f"model/{path.name}"), path.read_bytes())
    command = [sys.executable, "-m", "objlane.vllm", store.url("model"), f"{os.environ['HOME']}/m"]
    return subprocess.check_output(command, text=True).strip()


def load(ranks, folder, *flags, size=1):
    """What `vllm serve FOLDER FLAGS` would hold on each rank, or its error."""
    ranks.size = size
    rendezvous = f"{os.environ['HOME']}/{os.urandom(8).hex()}"
    for rank in range(size):
        ranks.start_one(rank, vllm_ranks.load, str(folder), flags, rendezvous, rank, size)
    return ranks.outcomes(900)


def assert_same(ours, theirs):
    for outcome in (*ours, *theirs):
        assert not isinstance(outcome, Exception), outcome.trace
    assert [loader for loader, _ in ours] == ["ObjlaneModelLoader"] * len(ours)
    assert [weights for _, weights in ours] == [weights for _, weights in theirs]


OURS = ("--load-format", "objlane")


def test_gpt2_from_minio_equals_the_default_loaders(ranks, bucket, tmp_path, user_environment):
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).symlink_to(model_file("openai-community/gpt2", name, user_environment))
    # Its own activation needs a CPU kernel that PyPI's build lacks. The weights are the same.
    flags = ("--hf-overrides", '{"activation_function": "relu"}')
    ours = load(ranks, stand_for(bucket, tmp_path), *OURS, *flags)
    assert_same(ours, load(ranks, tmp_path, *flags))


def test_a_sharded_llama_from_minio_and_from_disk(ranks, bucket, llama):
    theirs = load(ranks, llama)
    assert_same(load(ranks, stand_for(bucket, llama), *OURS), theirs)
    assert_same(load(ranks, llama, *OURS), theirs)


def test_a_head_that_the_configuration_calls_tied(ranks, bucket, llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "llama")
    transformers.AutoConfig.from_pretrained(folder, tie_word_embeddings=True).save_pretrained(
        folder
    )
    assert_same(load(ranks, stand_for(bucket, folder), *OURS), load(ranks, folder))


def test_a_missing_weight_is_an_error(ranks, bucket, llama, tmp_path):
    tensors = {}
    for path in llama.glob("*.safetensors"):
        tensors |= safetensors.torch.load_file(path)
    del tensors["model.norm.weight"]
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(llama / "config.json", tmp_path)
    (error,) = load(ranks, stand_for(bucket, tmp_path), *OURS)
    assert "model.norm.weight" in str(error)


def test_wrong_calls_are_errors(ranks, bucket, llama):
    folder = stand_for(bucket, llama)
    (error,) = load(ranks, folder, *OURS, "--model-loader-extra-config", '{"sharde": true}')
    assert "no setting 'sharde'" in str(error)
    (error,) = load(ranks, folder)
    assert "not fully covered" in str(error)


def test_two_tensor_parallel_ranks_share_the_download(ranks, llama, monkeypatch):
    sent = []

    def count(_request, serve):
        reply = serve()
        sent.append(len(reply.body))
        return reply

    with ScriptedServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        server.store.knows_checksums = False
        folder = stand_for(server, llama)
        server.on("GetObject", count)
        settings = ("--model-loader-extra-config", '{"shared": true}')
        ours = load(ranks, folder, *OURS, *settings, size=2)
    assert_same(ours, load(ranks, llama, size=2))
    assert ours[0] != ours[1]
    assert sum(sent) <= 1.05 * sum(path.stat().st_size for path in llama.glob("*.safetensors"))
