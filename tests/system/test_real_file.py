"""A real model's weights go to MinIO and come back."""

import hashlib

import pytest

from support.models import model_file


def sha256(stream):
    digest = hashlib.sha256()
    while block := stream.read(1 << 20):
        digest.update(block)
    stream.close()
    return digest.hexdigest()


@pytest.mark.unsanitized
@pytest.mark.timeout(1200)  # the download is 548 MB
def test_gpt2_round_trip(cli, bucket, user_environment, tmp_path):
    weights = model_file("openai-community/gpt2", "model.safetensors", user_environment)
    expected = sha256(weights.open("rb"))

    cli("cp", weights, bucket.url("gpt2"))
    cli("cp", bucket.url("gpt2"), tmp_path / "copy")

    stored = bucket.client.get_object(Bucket=bucket.name, Key="gpt2")
    assert sha256(stored["Body"]) == expected
    assert sha256((tmp_path / "copy").open("rb")) == expected
    assert bucket.open_uploads() == []
