import pytest

from support.command import any_gpu  # noqa: F401


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    # Tests that have a server replace this. The others must never fall back on Amazon's address.
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:0")
