"""The examples in docs/cli.md and in the help run as they are written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from support.safetensors_files import file_of, tensor

MODEL = file_of({"weight": tensor("F32", 2, 3)})


@pytest.fixture
def shell(bucket, build, monkeypatch):
    monkeypatch.setenv("PATH", str(build), prepend=os.pathsep)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build / "standin"), prepend=os.pathsep)
    Path("model.safetensors").write_bytes(MODEL)

    def run(lines):
        script = "\n".join(lines).replace("s3://bucket", f"s3://{bucket.name}")
        subprocess.run(["bash", "-exo", "pipefail", "-c", script], check=True)
        assert Path("local-models/model.safetensors").read_bytes() == MODEL

    return run


def test_the_page(shell, pytestconfig):
    page = (pytestconfig.rootpath / "docs/cli.md").read_text()
    shell(re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S))


def test_the_help(cli, shell):
    commands = ["mb", "cp", "ls", "stat", "load", "bench", "doctor", "rm"]
    sections = [cli(name, "--help").stdout.decode().split("Examples:")[1] for name in commands]
    shell(re.findall(r"^  .*", "".join(sections), re.M))
