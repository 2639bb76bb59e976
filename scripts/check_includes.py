#!/usr/bin/env python3
"""Checks that includes point one way, in the C files that are named."""

import os
import re
import sys
from pathlib import Path

# The folders of src/ whose headers each folder may include. Anything may include the public header.
# What is not listed, such as cli/ and examples/, has nothing but that.
ALLOWED = {
    "src/base": {"base"},
    "src/store": {"base", "store"},
    "src/memory": {"base", "memory"},
    "src/rdma": {"base", "memory", "rdma"},
    "src/engine": {"base", "store", "memory", "rdma", "engine"},
    "src/tensors": {"base", "tensors"},
    "bench/device": {"memory"},  # for the declarations of the CUDA driver
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(name: str, including: Path) -> str | None:
    """The folder of src/ that holds an included file, if any does."""
    for folder in (including.parent, Path("src")):
        path = Path(os.path.normpath(folder / name))
        if path.is_file():
            return path.parts[1] if path.parts[0] == "src" else None
    return None


def faults_in(file: Path) -> list[str]:
    allowed = ALLOWED.get("/".join(file.parts[:2]), set())
    return [
        f"{file}:{number}: may not include src/{layer}"
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if (match := INCLUDE.match(line))
        and (layer := layer_of(match[1], file))
        and layer not in allowed
    ]


if __name__ == "__main__":
    files = [Path(name) for name in sys.argv[1:] if not name.startswith("tests/")]
    sys.exit("\n".join(fault for file in files for fault in faults_in(file)) or 0)
