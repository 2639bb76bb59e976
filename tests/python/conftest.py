import os

import pytest

import objlane


@pytest.fixture(autouse=True)
def python_path(pytestconfig, monkeypatch):
    """For the processes that tests start."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, pytestconfig.getini("pythonpath"))))


@pytest.fixture
def client(server):
    with objlane.Client() as opened:
        yield opened
