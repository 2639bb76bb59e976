import pytest

from support.safetensors_files import Driver
from support.scripted import ScriptedServer


@pytest.fixture(scope="module")
def driver(program):
    return Driver(program)


@pytest.fixture
def server(monkeypatch):
    with ScriptedServer() as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        yield running
