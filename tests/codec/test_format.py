"""The format against its page, its golden files and real weights."""

import filecmp
import random

import pytest
import safetensors

from codec import reference
from codec.make_golden import GOLDEN, file_of, originals, pack_arguments
from support.models import model_file

ORIGINALS = originals()
each_golden = pytest.mark.parametrize("name", ORIGINALS)


def golden(name):
    return GOLDEN / f"{name}.safetensors.olpack"


@pytest.fixture
def tool(program):
    return program("tests/codec/codec_tool")


@pytest.fixture
def pack(tool, tmp_path):
    def pack_bytes(original):
        (tmp_path / "plain").write_bytes(original)
        tool("pack", tmp_path / "plain", tmp_path / "packed", *pack_arguments(tmp_path / "plain"))
        return (tmp_path / "packed").read_bytes()

    return pack_bytes


def test_no_golden_file_is_left_out():
    assert set(GOLDEN.iterdir()) == set(map(golden, ORIGINALS))


@each_golden
def test_the_library_opens_golden_files(name, tool, tmp_path):
    tool("unpack", golden(name), tmp_path / "plain")
    assert (tmp_path / "plain").read_bytes() == ORIGINALS[name]


def test_the_command_opens_golden_files(cli, tmp_path):
    """This path also parses their headers, and must never grow too strict for them."""
    cli("unpack", GOLDEN, tmp_path)
    assert {path.stem: path.read_bytes() for path in tmp_path.iterdir()} == ORIGINALS


@each_golden
def test_the_page_is_enough_to_open_golden_files(name):
    assert reference.crc(b"123456789") == 0xE3069283
    assert reference.unpack(golden(name).read_bytes()) == ORIGINALS[name]


@each_golden
def test_every_machine_writes_the_same_bytes(name, pack):
    assert pack(ORIGINALS[name]) == golden(name).read_bytes()


@pytest.mark.parametrize("seed", range(8))
def test_the_page_is_enough_to_open_new_files_and_to_refuse_damaged_ones(seed, pack):
    chance = random.Random(seed)
    tensors = {}
    for dtype in ("BF16", "F16", "F32", "F8_E5M2"):
        values = [chance.randbytes(4) for _ in range(chance.choice((1, 2, 20, 500)))]
        tensors[dtype] = dtype, b"".join(chance.choices(values, k=chance.randrange(2000)))
    packed = bytearray(pack(file_of(tensors)))
    assert reference.unpack(packed) == file_of(tensors)
    packed[chance.randrange(len(packed))] ^= 1 << chance.randrange(8)
    with pytest.raises(ValueError, match="not a sound"):
        reference.unpack(packed)


def test_safetensors_refuses_a_packed_file():
    assert safetensors.deserialize(ORIGINALS["v1-dtypes"])
    with pytest.raises(safetensors.SafetensorError, match=r"(?i)header.*too ?large"):
        safetensors.deserialize(golden("v1-dtypes").read_bytes())


@pytest.mark.slow
def test_real_bf16_weights_pack_to_under_67_percent(tool, tmp_path, user_environment):
    model = model_file("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors", user_environment)
    tool("pack", model, tmp_path / "packed", *pack_arguments(model))
    tool("unpack", tmp_path / "packed", tmp_path / "plain")
    assert filecmp.cmp(model, tmp_path / "plain", shallow=False)
    assert (tmp_path / "packed").stat().st_size < 0.67 * model.stat().st_size


@pytest.mark.unsanitized
def test_the_benchmark_checks_every_row_on_the_stand_in(program, build, tmp_path):
    (tmp_path / "plain").write_bytes(ORIGINALS["v1-dtypes"])
    driver = {"LD_LIBRARY_PATH": str(build / "standin")}
    arguments = f"file={tmp_path / 'plain'}", "mib=2"
    result = program("bench/codec/bench_codec")(*arguments, env=driver, status=None)
    if b"has no kernels" in result.stderr:
        pytest.skip("the library was built without kernels")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(b"GB/s") == 15
