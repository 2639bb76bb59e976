"""The check that includes point one way."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.unsanitized


@pytest.mark.parametrize(
    ("file", "included", "allowed"),
    [
        ("src/engine/a.c", '"store/b.h"', True),
        ("src/store/a.c", '"b.h"', True),
        ("src/store/a.c", '"engine/b.h"', False),
        ("src/store/a.c", '"../memory/b.h"', False),
        ("src/base/a.c", "<store/b.h>", False),
        ("cli/a.c", '"objlane.h"', True),
        ("cli/a.c", '"base/b.h"', False),
        ("tests/a.c", '"base/b.h"', True),
    ],
)
def test_direction(pytestconfig, tmp_path, file, included, allowed):
    for folder in ("src/base", "src/store", "src/memory", "src/engine", "cli", "tests"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "b.h").touch()
    (tmp_path / file).write_text(f"#include {included}\n")
    command = [sys.executable, pytestconfig.rootpath / "scripts/check_includes.py", file]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, f"{file}:1" in result.stderr) == (not allowed, not allowed)
