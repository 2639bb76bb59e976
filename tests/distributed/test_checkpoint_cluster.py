"""Four ranks and a four-node MinIO, in network namespaces that reach nothing else. Needs root."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from support import checkpoint_ranks as ranks
from support import servers
from support.checkpoint_ranks import run_ranks
from support.needs import missing

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(900)]

ADDRESSES = [f"10.0.0.{number}" for number in range(1, 5)]
ENDPOINT = "http://store.test:9000"
ROWS = 128 * 1024  # 256 MiB


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture
def namespaces():
    if os.geteuid() != 0 or not shutil.which("ip") or sys.version_info < (3, 12):
        missing("network namespaces need root, iproute2 and Python 3.12")
    hub, *hosts = names = [f"objlane-{os.getpid()}-{number}" for number in range(5)]
    with contextlib.ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {hub} link add switch up type bridge")
        for number, (host, address) in enumerate(zip(hosts, ADDRESSES, strict=True)):
            ip(f"-n {hub} link add port{number} type veth peer name eth0 netns {host}")
            ip(f"-n {hub} link set port{number} master switch up")
            ip(f"-n {host} address add {address}/24 dev eth0")
            ip(f"-n {host} link set eth0 up")
            ip(f"-n {host} link set lo up")
        yield hosts


@pytest.fixture
def nodes(namespaces, tmp_path, monkeypatch, cli):
    """The MinIO processes, once each of them can make a bucket."""
    environment = servers.Server("minio", 0).environment | {"AWS_ENDPOINT_URL": ENDPOINT}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    settings = {
        "MINIO_ROOT_USER": servers.ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": servers.SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CI_CD": "on",  # lets the drives share the root file system
    }
    drives = [f"http://{address}:9000{tmp_path}/{address}/data" for address in ADDRESSES]
    with contextlib.ExitStack() as stack:
        processes = []
        for host, address in zip(namespaces, ADDRESSES, strict=True):
            (tmp_path / address).mkdir()
            command = [
                "ip",
                "netns",
                "exec",
                host,
                servers.find_program("minio"),
                "server",
                *drives,
            ]
            node = servers.daemon(command, tmp_path / address, lambda: True, settings)
            processes.append(stack.enter_context(node))
        deadline = time.monotonic() + servers.START_SECONDS
        for address in ADDRESSES:
            command = ["ip", "netns", "exec", namespaces[0], cli.path, "mb", "s3://bucket"]
            command += ["--endpoint-url", f"http://{address}:9000"]
            while subprocess.run(command, capture_output=True, check=False).returncode != 0:
                assert time.monotonic() < deadline, "MinIO did not start"
                time.sleep(1)
        yield processes


def test_a_node_stops_in_mid_save(namespaces, nodes, tmp_path):
    names = tmp_path / "hosts"
    names.write_text("".join(f"{address} store.test\n" for address in ADDRESSES))

    def run(count, *arguments):
        return run_ranks(count, *arguments, hosts={"namespaces": namespaces, "names": names})

    url = "s3://bucket/run"
    assert run(4, ranks.save_and_stop_node, url, 1, ROWS, nodes[3].pid) == [0] * 4
    assert nodes[3].wait() == -signal.SIGKILL
    assert run(2, ranks.load, url, 1, "cpu", ROWS) == [0] * 2
    assert run(4, ranks.save_and_die, url, 2, 2) == [1, 1, -signal.SIGKILL, 1]
    assert run(3, ranks.load, url, 1, "cpu", ROWS) == [0] * 3
