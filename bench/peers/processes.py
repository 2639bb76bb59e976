"""The processes of the contenders in these rows."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from driver.contenders import Contender, words
from driver.model import BenchError, Job, Plan, Settings
from support import servers

BENCH = Path(__file__).resolve().parent.parent
PEERS = servers.TOOLS / "peers"
IMPORT_SECONDS = 120


def search_path(variable: str, *first: Path) -> str:
    return os.pathsep.join(filter(None, [*map(str, first), os.environ.get(variable)]))


class Workers:
    """The driver's end of worker.py."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        python = os.environ.get("OBJLANE_PYTHON") or str(PEERS / "bin/python")
        if not shutil.which(python):
            raise servers.MissingProgramError("the peers are not installed; run `make bench`")
        self.path = search_path("PATH", PEERS / "bin")
        environment = os.environ | {
            "PATH": self.path,
            "PYTHONPATH": search_path("PYTHONPATH", BENCH, BENCH.parent / "python"),
            "LD_LIBRARY_PATH": search_path("LD_LIBRARY_PATH", PEERS / "cudart"),
        }
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._link.settimeout(IMPORT_SECONDS)
        stack.enter_context(self._link)
        with theirs:
            command = [python, "-m", "peers.worker"]
            # A signal to the driver must leave it to end its children.
            process = subprocess.Popen(
                command, stdin=theirs.fileno(), env=environment, start_new_session=True
            )
        stack.enter_context(process)
        stack.callback(process.kill)

    def _ask(self, message: object, streams: list[int]) -> int:
        socket.send_fds(self._link, [json.dumps(message).encode()], streams)
        if not (answer := self._link.recv(64)):
            raise BenchError("the Python of the peers has ended")
        return int(answer)

    @contextlib.contextmanager
    def forked(self, arguments: Settings, streams: list[int]) -> Iterator[None]:
        child = self._ask(arguments, streams)
        try:
            yield
        finally:
            self._ask(child, [])


class Forked(Contender):
    """One of loaders.py."""

    def __init__(self, plan: Plan, job: Job, arguments: Settings, workers: Workers) -> None:
        super().__init__(plan, job)
        self.name = str(arguments["loader"])
        self.arguments = arguments
        self.workers = workers

    @contextlib.contextmanager
    def launched(self) -> Iterator[None]:
        if self.name == "S5cmd" and not shutil.which("s5cmd", path=self.workers.path):
            raise servers.MissingProgramError("s5cmd is not installed")
        (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
        with contextlib.ExitStack() as stack:
            self._input = stack.enter_context(os.fdopen(our_output, "wb", buffering=0))
            self._output = stack.enter_context(os.fdopen(our_input, "rb", buffering=0))
            with os.fdopen(their_input), os.fdopen(their_output, "w"):
                streams = [their_input, their_output, self._errors.fileno()]
                stack.enter_context(self.workers.forked(self.arguments, streams))
            yield


class Aws(Contender):
    name = "aws-c-s3"

    def __init__(self, plan: Plan, job: Job, arguments: Settings) -> None:
        super().__init__(plan, job)
        self.arguments = arguments

    def command(self) -> list[str]:
        program = self.plan.programs / "peers/bench_aws"
        if not program.exists():
            raise servers.MissingProgramError("aws-c-s3 is not installed")
        return [str(program), *words(self.arguments)]
