"""The released interfaces are kept, and the check of that notices each kind of break."""

import subprocess
import sys

import pytest

EXTENT = "} objlane_extent;"
REQUEST = "} objlane_request;"
BREAKS = {
    "a call is gone": ("void objlane_cancel(", "void objlane_stop(", "function objlane_cancel"),
    "a parameter changes": ("uint8_t value", "uint32_t value", "function objlane_fill"),
    "a callback changes": ("bool objlane_list_fn", "int objlane_list_fn", "objlane_list_fn"),
    "a value changes": ("OBJLANE_ERR_IO = 14", "OBJLANE_ERR_IO = 99", "OBJLANE_ERR_IO: 14"),
    "a macro changes": ("OBJLANE_FOREVER (-1)", "OBJLANE_FOREVER 0", "OBJLANE_FOREVER: -1"),
    "a field's type changes": ("int64_t modified", "double modified", "objlane_object.modified"),
    "a field moves": ("uint64_t hedges;", "uint64_t more; uint64_t hedges;", "counters.hedges"),
    "an array's element grows": (EXTENT, f"uint64_t more; {EXTENT}", "objlane_extent: fixed"),
    "padding becomes a field": ("bool anonymous;", "bool anonymous; bool more;", "options.more"),
    "a struct ends in padding": (REQUEST, f"uint32_t more; {REQUEST}", "objlane_request: 4"),
}


@pytest.fixture
def check(pytestconfig, build, tmp_path):
    def run(old="", new=""):
        header = (pytestconfig.rootpath / "include/objlane.h").read_text()
        assert old in header
        (tmp_path / "objlane.h").write_text(header.replace(old, new))
        script = pytestconfig.rootpath / "scripts/interfaces.py"
        command = [sys.executable, script, build, "--header", tmp_path / "objlane.h"]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)

    return run


def test_the_record_holds(check):
    result = check()
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_fails(check, name):
    old, new, complaint = BREAKS[name]
    result = check(old, new)
    assert result.returncode == 1
    assert complaint in result.stdout


def test_growth_passes(check):
    result = check(REQUEST, f"uint64_t more; {REQUEST} enum {{ OBJLANE_MORE = 1 }};")
    assert result.returncode == 0, result.stdout
    assert "have grown" in result.stdout
