"""The released interfaces are kept, and the check of that notices each kind of break."""

import shutil
import subprocess
import sys

import pytest

HEADER = "include/objlane.h"
PACKAGE = "python/objlane"
RECORD = "scripts/interfaces.txt"
EXTENT = "} objlane_extent;"
REQUEST = "} objlane_request;"
PREPARE = "url: Url, folder: Url | None = None, *,"
BREAKS = {
    HEADER: {
        "a call is gone": ("void objlane_cancel(", "void objlane_stop(", "function objlane_cancel"),
        "a parameter changes": ("uint8_t value", "uint32_t value", "function objlane_fill"),
        "a callback changes": ("bool objlane_list_fn", "int objlane_list_fn", "objlane_list_fn"),
        "a value changes": ("OBJLANE_ERR_IO = 14", "OBJLANE_ERR_IO = 99", "OBJLANE_ERR_IO: 14"),
        "a macro changes": ("OBJLANE_FOREVER (-1)", "OBJLANE_FOREVER 0", "OBJLANE_FOREVER: -1"),
        "a field's type changes": ("int64_t modified", "double modified", "object.modified"),
        "a field moves": ("uint64_t hedges;", "uint64_t more; uint64_t hedges;", "counters.hedges"),
        "an array's element grows": (EXTENT, f"uint64_t more; {EXTENT}", "objlane_extent: fixed"),
        "padding becomes a field": ("bool anonymous;", "bool anonymous; bool x;", "options.x"),
        "a struct ends in padding": (REQUEST, f"uint32_t more; {REQUEST}", "objlane_request: 4"),
    },
    f"{PACKAGE}/vllm/_folder.py": {
        "an argument moves": (PREPARE, PREPARE.replace("Url,", "Url, x=1,"), "(folder): position"),
        "a default changes": (PREPARE, PREPARE.replace("= None", "= 'x'"), "default None"),
        "a new argument is required": (PREPARE, f"{PREPARE} x,", "needs a default"),
    },
    f"{PACKAGE}/_client.py": {"a method's keyword is gone": ("limit: int", "x: int", "(limit)")},
    f"{PACKAGE}/_errors.py": {"a base changes": ("Error(ValueError)", "Error(OSError)", "is a")},
    # What is built stays, so these alter the past instead.
    RECORD: {
        "an option loses a value": ("--rdma off", "--rdma never", "--rdma never"),
        "a flag starts to take a value": ("--region VALUE", "--region", "objlane --region"),
        "a status is renamed": (": not_found", ": absent", "absent"),
        "a call joins a released node": ("symbol objlane_wait: OBJLANE_0.1\n", "", "version node"),
    },
}


@pytest.fixture
def source(pytestconfig, tmp_path):
    shutil.copytree(pytestconfig.rootpath / PACKAGE, tmp_path / PACKAGE)
    for file in HEADER, RECORD:
        (tmp_path / file).parent.mkdir()
        shutil.copy(pytestconfig.rootpath / file, tmp_path / file)
    return tmp_path


@pytest.fixture
def check(pytestconfig, build, source):
    def run(*options, status):
        script = pytestconfig.rootpath / "scripts/interfaces.py"
        command = [sys.executable, script, build, "--source", source, *options]
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        assert result.returncode == status, result.stdout
        return result.stdout

    return run


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_record_holds(check):
    assert check(status=0) == ""


@pytest.mark.parametrize(
    ("name", "file"), [(name, file) for file in BREAKS for name in BREAKS[file]]
)
def test_a_break_fails(check, source, name, file):
    old, new, complaint = BREAKS[file][name]
    edit(source / file, old, new)
    assert complaint in check(status=1)


def test_a_break_is_recorded_only_on_request(check, source):
    edit(source / HEADER, "uint8_t value", "uint32_t value")
    check("--record", status=1)
    check(status=1)
    check("--record", "--allow-breaks", status=0)
    check(status=0)


def test_growth_passes_once_it_is_recorded(check, source):
    edit(source / HEADER, REQUEST, f"uint64_t more; {REQUEST} enum {{ OBJLANE_MORE = 1 }};")
    edit(source / PACKAGE / "vllm/_folder.py", PREPARE, f"{PREPARE} more=False,")
    assert "have grown" in check(status=1)
    check("--record", status=0)
    check(status=0)
