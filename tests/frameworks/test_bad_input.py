"""Each fault gets one clear error, and leaves nothing behind."""

import json
import os
import pickle
import subprocess
import sys

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoTokenizer

import objlane
from objlane import _session, _small_files
from objlane._pretrained import mirror, weights
from objlane.transformers import from_pretrained
from support import faults
from support.pretrained import assert_same_tensors, compare


@pytest.fixture(autouse=True)
def nothing_is_left(scratch):
    yield
    assert not list(scratch.glob("objlane-*"))
    assert not mirror._serving
    assert not _session.Process.current.running


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("lost", ["config.json", "model.safetensors"])
def test_a_missing_file(store, server, no_listing, lost, is_listed):
    cls, url, _ = store()
    del server.store.objects[f"model/{lost}"]
    if not is_listed:
        no_listing()
    with pytest.raises(FileNotFoundError, match=f"s3://bucket/model/ has no {lost}"):
        from_pretrained(cls, url)


def test_a_folder_that_is_no_model(server):
    server.put("run/__0_0.distcp", b"data")
    for folder, advice in (
        ("run", "it is a training checkpoint"),
        ("ran", "check the folder's name"),
    ):
        with pytest.raises(FileNotFoundError, match=f"has no config.json.* {advice}"):
            from_pretrained(AutoModel, server.url(folder))


def test_a_missing_shard(store, server):
    cls, url, folder = store(max_shard_size="20KB")
    shard = next(folder.glob("model-00002-*")).name
    del server.store.objects[f"model/{shard}"]
    with pytest.raises(FileNotFoundError, match=shard):
        from_pretrained(cls, url)


@pytest.mark.parametrize("cls", [AutoModel, AutoConfig, AutoTokenizer, transformers.BertTokenizer])
def test_a_missing_folder_is_not_taken_for_a_name_on_the_hub(server, cls):
    for url in server.url("absent"), "openai-community/gpt2":
        with pytest.raises(FileNotFoundError, match=url):
            from_pretrained(cls, url)


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_tokenizer_without_its_files(store, name):
    with pytest.raises(FileNotFoundError, match="no other vocabulary"):
        from_pretrained(AutoTokenizer, store(name)[1])


def test_no_right_to_read(store, server):
    cls, url, _ = store()
    server.on("*", faults.error(403, "AccessDenied"))
    with pytest.raises(PermissionError, match="AccessDenied"):
        from_pretrained(cls, url)


@pytest.mark.parametrize("cls", ["AutoModel", int, None])
def test_not_a_class(cls, server):
    with pytest.raises(TypeError, match="a class with from_pretrained"):
        from_pretrained(cls, server.url("model"))


@pytest.mark.parametrize(
    ("config", "error", "text"),
    [
        (b'{"model_type": "novel"}', ValueError, "model type `novel`"),
        (b"{}", ValueError, "Unrecognized model in s3://bucket/model"),
        (b"{", objlane.CorruptError, "s3://bucket/model/config.json is not valid JSON"),
        (b"[" * 100_000, objlane.CorruptError, "not valid JSON"),
        (b"[]", objlane.CorruptError, "JSON object"),
    ],
    ids=range(5),
)
def test_a_bad_config(store, server, config, error, text):
    cls, url, _ = store()
    server.put("model/config.json", config)
    with pytest.raises(error, match=text):
        from_pretrained(cls, url)


def test_a_config_with_a_byte_order_mark(store, server):
    cls, url, folder = store()
    server.put("model/config.json", b"\xef\xbb\xbf" + (folder / "config.json").read_bytes())
    with pytest.raises(objlane.CorruptError, match=r"config\.json.*BOM"):
        from_pretrained(cls, url)


def test_a_pickle_that_would_run_code(store, server, tmp_path):
    class Command:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    cls, url, _ = store()
    del server.store.objects["model/model.safetensors"]
    torch.save({"weight": Command()}, tmp_path / "bad.bin")
    server.put("model/pytorch_model.bin", (tmp_path / "bad.bin").read_bytes())
    with pytest.raises(pickle.UnpicklingError, match=r"pytorch_model\.bin"):
        from_pretrained(cls, url)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "kwargs",
    [
        {"gguf_file": "model.gguf"},
        {"state_dict": {"a": 1}},
        {"target_lang": "fra"},
        {"revision": "v2"},
        {"weights_only": False},
        {"subfolder": "../other"},
        {"base_model": "s3://bucket/other"},
    ],
    ids=lambda kwargs: next(iter(kwargs)),
)
def test_what_is_refused_by_name(store, kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        from_pretrained(*store()[:2], **kwargs)


def test_a_class_that_opens_its_weights_itself(store):
    import safetensors.torch

    class Own(transformers.LlamaModel):
        @classmethod
        def from_pretrained(cls, path, **_):
            return safetensors.torch.load_file(f"{path}/model.safetensors")

    with pytest.raises(NotImplementedError, match="opens its weights itself"):
        from_pretrained(Own, store()[1])


@pytest.mark.parametrize(
    ("cls", "kwargs"),
    [
        (transformers.AutoModelForCausalLM, {}),
        (transformers.AutoModelForCausalLM, {"dtype": torch.float16}),
        (AutoModel, {"dtype": torch.float16}),  # it has no use for lm_head
    ],
    ids=["whole", "cast", "in part"],
)
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_a_flipped_bit(store, server, monkeypatch, name, cls, kwargs):
    _, url, _ = store(name)
    monkeypatch.setattr(weights, "_STAGED_RUN", 20_000)
    monkeypatch.setattr(weights, "_KEPT_RUN", 20_000)
    stored = server.store.objects["model/model.safetensors"]
    stored.data = faults.flipped(stored.data, len(stored.data) // 2)
    with pytest.raises(objlane.CorruptError, match=r"model\.safetensors"):
        from_pretrained(cls, url, **kwargs)


def test_verification_can_be_required_or_turned_off(store, server, no_listing):
    _, url, _ = store()
    no_listing()
    key, expected = "model/model.safetensors", from_pretrained(AutoModel, url)
    assert_same_tensors(from_pretrained(AutoModel, url, options={"verify": "require"}), expected)
    server.store.objects[key].data = faults.flipped(server.get(key), -1)
    from_pretrained(AutoModel, url, options={"verify": "off"})
    server.put(key, server.get(key), checksum=None, etag='"no digest"')
    with pytest.raises(OSError, match=r"model\.safetensors.*verif"):
        from_pretrained(AutoModel, url, options={"verify": "require"})


def test_a_flipped_bit_in_a_small_file(store, server):
    cls, url, _ = store()
    stored = server.store.objects["model/config.json"]
    stored.data = stored.data.replace(b"silu", b"relu")
    with pytest.raises(objlane.CorruptError, match=r"config\.json"):
        from_pretrained(cls, url)


def test_a_file_that_is_replaced_during_the_load(store, server, monkeypatch):
    cls, url, _ = store()
    build = transformers.LlamaModel.post_init

    def replace(model):
        server.put(
            "model/model.safetensors", faults.flipped(server.get("model/model.safetensors"), -1)
        )
        build(model)

    monkeypatch.setattr(transformers.LlamaModel, "post_init", replace)
    with pytest.raises(objlane.ChangedError):
        from_pretrained(cls, url, dtype=torch.float16)


def test_ctrl_c_ends_the_transfers(store, monkeypatch):
    cls, url, _ = store()

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(transformers.LlamaModel, "post_init", interrupt)
    with pytest.raises(KeyboardInterrupt):
        from_pretrained(cls, url)


def test_keys_cannot_write_outside_the_folder(store, server, scratch):
    cls, url, folder = store()
    for key in "../up.json", "../../up.json", "/root.json", "tokenizer/../../up.json", "x" * 300:
        server.put(f"model/{key}.json", b"{}")
    compare(cls, url, folder)
    assert from_pretrained(transformers.ByT5Tokenizer, url)("a").input_ids == [100, 1]
    assert not [request for request in server.log if "up.json" in request.key]
    assert not list(scratch.parent.rglob("up.json*"))


@pytest.mark.parametrize("shard", ["../../x.safetensors", "/tmp/x.safetensors", "config.json", 3])
def test_an_index_cannot_name_other_files(store, server, shard):
    cls, url, _ = store(max_shard_size="20KB")
    index = {"metadata": {}, "weight_map": {"lm_head.weight": shard}}
    server.put("model/model.safetensors.index.json", json.dumps(index).encode())
    with pytest.raises(objlane.CorruptError, match=r"index\.json"):
        from_pretrained(cls, url)


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ("LARGEST_FILE", r"config\.json is over"),
        ("LARGEST_TOTAL", "small files of s3://bucket/model are over"),
        ("MOST_FILES", "over 1 small files"),
        ("MOST_LISTED", "over 1 entries"),
    ],
)
def test_the_limits_apply_before_any_download(store, server, monkeypatch, limit, text):
    cls, url, _ = store()
    monkeypatch.setattr(_small_files, limit, 1)
    with pytest.raises(ValueError, match=text):
        from_pretrained(cls, url)
    assert not [request for request in server.log if request.key.endswith(".json")]


def test_objlane_needs_none_of_the_frameworks(pytestconfig):
    code = (
        "import sys, objlane; assert 'torch' not in sys.modules;"
        "import objlane.transformers, objlane.diffusers, objlane.peft;"
        "assert not {'transformers', 'diffusers', 'peft'} & sys.modules.keys()"
    )
    path = os.pathsep.join(map(str, pytestconfig.getini("pythonpath")))
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, check=True)
