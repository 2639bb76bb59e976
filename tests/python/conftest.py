"""Makes the package importable from the checkout, here and in the processes that tests start."""

import os
import sys
from pathlib import Path

import pytest

from support.scripted import ScriptedServer

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OBJLANE_BUILD") or ROOT / "build").resolve()

sys.path.insert(0, str(ROOT / "python"))
os.environ["OBJLANE_LIBRARY"] = str(BUILD / "libobjlane.so")


@pytest.fixture(autouse=True)
def python_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'python'}{os.pathsep}{ROOT / 'tests'}")


@pytest.fixture
def server(monkeypatch):
    """A scripted server, which the environment points at."""
    with ScriptedServer() as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def client(server):
    import objlane

    with objlane.Client() as opened:
        yield opened
