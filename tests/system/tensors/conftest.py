import pytest

from support.command import any_gpu  # noqa: F401
from support.safetensors_files import Driver


@pytest.fixture(scope="module")
def driver(program):
    return Driver(program)
