"""Real models through MinIO, bit for bit."""

import json

import pytest
import safetensors.torch as reference
import torch

import objlane
import objlane.torch
from support.models import model_file
from support.torch_models import digest


def upload(bucket, path):
    bucket.client.upload_file(str(path), bucket.name, "model.safetensors")
    return bucket.url("model.safetensors")


def test_gpt2_and_its_logits(bucket, user_environment):
    from transformers import GPT2Config, GPT2LMHeadModel

    path = model_file("openai-community/gpt2", "model.safetensors", user_environment)
    model_file("openai-community/gpt2", "config.json", user_environment)
    url = upload(bucket, path)
    assert digest(objlane.torch.load_file(url)) == digest(reference.load_file(path))

    with torch.device("meta"):
        ours = GPT2LMHeadModel(GPT2Config.from_pretrained(path.parent)).eval()
    # The file also holds attention masks, which the model no longer keeps.
    assert objlane.torch.load_model(ours.transformer, url, strict=False)[0] == []
    theirs = GPT2LMHeadModel.from_pretrained(path.parent).eval()
    tokens = torch.tensor([[464, 3139, 286, 4881, 318]])
    # Its weights may be unaligned in a mapping of the file, which changes how sums are rounded.
    for parameter in theirs.parameters():
        parameter.data = parameter.data.clone()
    with torch.no_grad():
        assert torch.equal(ours(tokens).logits, theirs(tokens).logits)


@pytest.fixture(scope="module")
def resnet(user_environment):
    return model_file("timm/resnet18.a1_in1k", "model.safetensors", user_environment)


def test_resnet_and_the_reference_reading_our_shards(bucket, resnet):
    expected = digest(reference.load_file(resnet))
    tensors = objlane.torch.load_file(upload(bucket, resnet))
    assert digest(tensors) == expected

    objlane.torch.save_model_files(tensors, bucket.url("sharded"), max_shard_size=12_000_000)
    index = json.loads(bucket.get("sharded/model.safetensors.index.json"))["weight_map"]
    shards = {name: reference.load(bucket.get(f"sharded/{name}")) for name in set(index.values())}
    assert len(shards) > 3
    assert digest({name: shards[shard][name] for name, shard in index.items()}) == expected


def test_resnet_as_hugging_face_shards_it(bucket, resnet, tmp_path):
    from huggingface_hub import save_torch_state_dict

    tensors = reference.load_file(resnet)
    save_torch_state_dict(tensors, tmp_path, max_shard_size="12MB")
    for path in tmp_path.iterdir():
        bucket.put(f"sharded/{path.name}", path.read_bytes())
    assert len(bucket.keys()) > 4
    assert digest(objlane.torch.load_model_files(bucket.url("sharded"))) == digest(tensors)
    assert digest(objlane.torch.iter_tensors(bucket.url("sharded/"))) == digest(tensors)
