"""Makes the package importable from the checkout."""

import os
import sys
import uuid
from pathlib import Path

import pytest

from support.command import scripted_server  # noqa: F401

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OBJLANE_BUILD") or ROOT / "build").resolve()

sys.path.insert(0, str(ROOT / "python"))
os.environ["OBJLANE_LIBRARY"] = str(BUILD / "libobjlane.so")


@pytest.fixture
def url(minio, monkeypatch):
    """A folder in a new bucket on MinIO, made without boto3."""
    import objlane

    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    bucket = f"s3://test-{uuid.uuid4().hex[:16]}"
    with objlane.Client() as client:
        client.make_bucket(bucket)
    return f"{bucket}/run"
