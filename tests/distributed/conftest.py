import uuid

import pytest

import objlane


@pytest.fixture
def url(minio, monkeypatch):
    """A folder in a new bucket on MinIO, made without boto3."""
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    bucket = f"s3://test-{uuid.uuid4().hex[:16]}"
    with objlane.Client() as client:
        client.make_bucket(bucket)
    return f"{bucket}/run"
