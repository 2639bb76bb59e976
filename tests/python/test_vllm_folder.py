"""The folder that stands for a model. tests/vllm holds the loader against vLLM itself."""

import subprocess
import sys

import pytest

import objlane.vllm
from objlane.vllm._folder import weights_url
from support.safetensors_files import file_of, tensor

WEIGHTS = file_of({"lm_head.weight": tensor("F32", 1000)})


@pytest.fixture
def url(server):
    for name in ("config.json", "pooling/config.json", "pytorch_model.bin"):
        server.put(f"model/{name}", name.encode())
    server.put("model/model.safetensors", WEIGHTS)
    server.put("model-2/other.json", b"")
    return server.url("model")


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "objlane.json")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_it_holds_all_but_the_weights(url, tmp_path):
    command = [sys.executable, "-m", "objlane.vllm", url, tmp_path]
    assert subprocess.check_output(command, text=True) == f"{tmp_path}\n"
    assert weights_url(tmp_path) == url + "/"
    assert files(tmp_path) == {
        "config.json": b"config.json",
        "pooling/config.json": b"pooling/config.json",
        "model.safetensors": WEIGHTS[:-4000],
    }


def test_renewing_follows_the_store(url, server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = objlane.vllm.prepare(url)
    del server.store.objects["model/pooling/config.json"]
    server.put("model/config.json", b"new")
    assert objlane.vllm.prepare(url + "/") == folder
    assert files(folder) == {"config.json": b"new", "model.safetensors": WEIGHTS[:-4000]}


def test_real_weights_are_never_overwritten(url, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(WEIGHTS)
    with pytest.raises(FileExistsError):
        objlane.vllm.prepare(url, tmp_path)
    assert files(tmp_path) == {"model.safetensors": WEIGHTS}


def test_a_local_model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.safetensors").write_bytes(WEIGHTS)
    folder = objlane.vllm.prepare(tmp_path / "model", tmp_path / "small")
    assert files(folder) == {"model.safetensors": WEIGHTS[:-4000]}


def test_keys_cannot_leave_the_folder(url, server, tmp_path):
    server.put("model/a/../../outside", b"")
    objlane.vllm.prepare(url, tmp_path / "inside")
    assert [path.name for path in tmp_path.iterdir()] == ["inside"]


def test_what_is_no_model_is_refused(url, server, tmp_path):
    with pytest.raises(FileNotFoundError, match="no safetensors file"):
        objlane.vllm.prepare(url + "-2", tmp_path)
    server.put("model/model.safetensors", b"version https://git-lfs")
    with pytest.raises(objlane.CorruptError):
        objlane.vllm.prepare(url, tmp_path)
    assert files(tmp_path) == {}
