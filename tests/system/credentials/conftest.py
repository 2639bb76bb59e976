import pytest

from support.credentials import World
from support.identity import IdentityServer
from support.scripted import ScriptedServer


@pytest.fixture
def world(cli, home, monkeypatch):
    with ScriptedServer() as store, IdentityServer() as identity:
        yield World(cli, home, monkeypatch, store, identity)
