"""Runs Python code that uses objlane in a process of its own."""

import os
import subprocess
import sys
import textwrap
import time


def start(code, *arguments, env=None):
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code)]
    return subprocess.Popen(
        [*command, *map(str, arguments)],
        env=os.environ | (env or {}),
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )


def finish(process):
    """Its output, once it has ended with 0 and nothing on stderr."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), f"{process.returncode}: {errors}"
    return output


def run(code, *arguments, env=None):
    return finish(start(code, *arguments, env=env))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
