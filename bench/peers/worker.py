"""Imports PyTorch once, and forks a process for each contender that is used from Python.

Over the socket that is its standard input, it takes a contender's arguments and three streams and
answers with a process id, or takes such an id and ends that process. A contender speaks as those
in driver/contenders.py do, and checks every byte of every get outside the timing.
"""

import contextlib
import ctypes
import importlib.metadata
import json
import os
import resource
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

import torch

from .loaders import LOADERS, Loader, Tensors, Work
from .tasks import Piece, read_task


def signed(word: int) -> int:
    return word - (1 << 64)


def expected_bytes(pieces: list[Piece], device: torch.device) -> torch.Tensor:
    """The pieces back to back, by random_word() of common/common.h."""
    counts = torch.tensor([piece.length // 8 for piece in pieces])
    shifts = torch.tensor([piece.data_offset // 8 + 1 for piece in pieces])
    shifts -= counts.cumsum(0) - counts
    words = shifts.to(device).repeat_interleave(counts.to(device))
    words += torch.arange(len(words), device=device)
    for factor, shift in (
        (0x9E3779B97F4A7C15, 30),
        (0xBF58476D1CE4E5B9, 27),
        (0x94D049BB133111EB, 31),
    ):
        words *= signed(factor)
        words ^= (words >> shift).bitwise_and_((1 << 64 - shift) - 1)
    return words.view(torch.uint8)


def check_and_clear(tensors: Tensors, expected: torch.Tensor) -> None:
    """Clears, so that no later run finds the right bytes in memory that is used again."""
    flat = [tensor.reshape(-1).view(torch.uint8) for tensor in tensors]
    found = torch.cat(flat) if len(flat) > 1 else flat[0]
    if found.device != expected.device or not torch.equal(found, expected):
        raise SystemExit("wrong bytes")
    for each in (found, *flat):
        each.zero_()


def cpu_seconds() -> float:
    uses = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(use.ru_utime + use.ru_stime for use in uses)


def run(loader: Loader, work: Work, expected: torch.Tensor) -> dict[str, float]:
    def wait_for_device() -> None:
        if work.device.type == "cuda":
            torch.cuda.synchronize(work.device)

    with contextlib.ExitStack() as afterwards:
        transfer = loader.prepare(work, afterwards)
        wait_for_device()
        cpu, began = cpu_seconds(), time.perf_counter()
        tensors = transfer()
        wait_for_device()
        seconds, cpu = time.perf_counter() - began, cpu_seconds() - cpu
        if work.source is None:
            check_and_clear(tensors, expected)
        wait_for_device()
    return {"bytes": len(expected), "seconds": seconds, "cpu_seconds": cpu}


def has_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def contend(arguments: dict[str, str]) -> None:
    # What a peer prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    if arguments["endpoint"]:
        os.environ["AWS_ENDPOINT_URL"] = arguments["endpoint"]
    if arguments["ca_bundle"]:
        for name in ("AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
            os.environ[name] = arguments["ca_bundle"]
    kind, device = LOADERS[arguments["loader"]], torch.device(arguments["device"])
    try:
        about = {"version": importlib.metadata.version(kind.package) if kind.package else ""}
    except importlib.metadata.PackageNotFoundError:
        about = {"missing": f"{kind.package} is not installed"}
    if kind.needs_driver and not has_driver():
        about = {"missing": "it needs a CUDA driver"}
    if device.type == "cuda":
        torch.cuda.set_device(device)
    print(json.dumps(about), file=answers)

    tasks: dict[str, tuple[Work, torch.Tensor]] = {}
    stack = contextlib.ExitStack()
    for line in os.fdopen(0):
        settings = dict(word.split("=", 1) for word in line.split())
        task = settings.pop("task")
        if task not in tasks:
            pieces = read_task(task)
            expected = expected_bytes(pieces, device)
            source = expected if arguments["verb"] == "put" else None
            place = (device, arguments["endpoint"], Path(arguments["folder"]))
            tasks[task] = Work(arguments["shape"], pieces, *place, source), expected
        if settings.pop("reopen", ""):
            stack.close()
            loader = kind(settings, stack)
        print(json.dumps(run(loader, *tasks[task])), file=answers)


def start(arguments: dict[str, str], streams: list[int]) -> int:
    if child := os.fork():
        os.setpgid(child, child)
        return child
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        contend(arguments)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    os._exit(1)


def main() -> None:
    driver = socket.socket(fileno=0)
    while True:
        message, streams, _, _ = socket.recv_fds(driver, 1 << 16, 3)
        if not message:
            return
        if streams:
            child = start(json.loads(message), streams)
            for stream in streams:
                os.close(stream)
        else:
            child = int(message)
            os.killpg(child, signal.SIGKILL)
            os.waitpid(child, 0)
        driver.send(str(child).encode())


if __name__ == "__main__":
    main()
