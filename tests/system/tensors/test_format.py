"""The header reader and writer, against the reference library."""

import json
import random
import struct

import pytest

from support.needs import missing
from support.safetensors_files import BITS, digest, file_of, framed, tensor

FIELDS = '"dtype":"U8","shape":[1],"data_offsets":[0,1]'
ONE = "{" + FIELDS + "}"
NUMBERS = "0 1 2 -0 -1 01 1.0 1e0 1e999 1e-999 - 1. 9223372036854775808 18446744073709551615"
NUMBERS = [*NUMBERS.split(), "18446744073709551616", "-" + "9" * 30, "9" * 400, "NaN", "true"]
STRINGS = r"\u0000 \u0001 \u00010 \\u0000 \ud800 \udc00 \ud83d\ude00 \x \" \/ : 0: é \u00 \uFFFF"
STRINGS = [*STRINGS.split(), "", "\t", "\x7f", "__metadata__", r"\u005f_metadata__"]
DTYPES = ['{"U8":null}', '{"U8":{}}', '{"U8":null,"U8":null}', "{}", "4", '"u8"', r'"U8\u0000"']
METADATA = ["null", "{}", "[]", '{"a":1}', '{"a":null}', '{"a":"1","a":"2"}', '{"a":1,"a":"2"}']

# Each is tried with no data and with one byte.
ODD_HEADERS = [
    *["", " ", "{}", " \n{}\t\r", "{}\0", "\ufeff{}", "\f{}", "[]", "null", "{}{}", "{,}"],
    *[f'{{"a":{first},"a":{ONE}}}' for first in (ONE, "1", '["F32",[9],[7,3]]', '["X",[],[0,0]]')],
    *[f'{{"a":{{{FIELDS},{more}}}}}' for more in (FIELDS, '"x":1,"x":2', '"x":1\0', '"x":true\0')],
    *[f'{{"a":{{{FIELDS},"x":{"[" * depth}{"]" * depth}}}}}' for depth in (125, 126, 5000)],
    *[f'{{"a":{{{FIELDS},"x":{number}}}}}' for number in NUMBERS],
    *[f'{{"a":["U8",[0,{number}],[0,0]]}}' for number in NUMBERS],
    *[f'{{"a":["U8",[2,{number},0],[0,0]]}}' for number in NUMBERS],
    *[f'{{"a":["U8",[1],[{number},1]]}}' for number in NUMBERS],
    *[f'{{"{string}":{ONE}}}' for string in STRINGS],
    *[f'{{"__metadata__":{{"{string}" : "{string}"}}}}' for string in STRINGS],
    *[f'{{"a":[{dtype},[1],[0,1]]}}' for dtype in DTYPES],
    *[f'{{"__metadata__":{value}}}' for value in METADATA],
    *[f'{{"a":["F4",[{count}],[0,1]]}}' for count in (1, 2, 3)],
    *[f'{{"a":{value}}}' for value in ('["U8",[],[0,1]]', '["U8",[],[0,1],1]', '["U8",{},[0,1]]')],
    '{"__metadata__":null,"__metadata__":null}',
    '{"a":["U8",[1],[0,1,1]]}',
    '{"a":["U8",[0],[1,0]]}',
    f'{{"a":{ONE},"b":["U8",[0],[1,1]],"c":["U8",[0],[0,0]]}}',
    *[b'{"%b":%b}' % (raw, ONE.encode()) for raw in (b"\xc0\x80", b"\xff", b"\xed\xa0\x80")],
]


def is_ambiguous(content):
    """Whether two entries of one name differ, which only the reference library lets pass."""
    (length,) = struct.unpack_from("<Q", content)
    entries = json.loads(content[8 : 8 + length], object_pairs_hook=tuple)
    last = dict(entries)
    return any(entry != last[name] for name, entry in entries)


@pytest.fixture(scope="module")
def reference():
    """Gives what the reference library reads from a file's bytes, or None for one to refuse."""
    try:
        import safetensors
    except ImportError:
        missing("safetensors is not installed")

    def read(content):
        try:
            found = safetensors.deserialize(content)
        except safetensors.SafetensorError:
            return None
        if is_ambiguous(content):
            return None
        return digest({name: (t["dtype"], t["shape"], bytes(t["data"])) for name, t in found})

    return read


def compare(driver, reference, folder, contents):
    """Returns how many of the files were accepted."""
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(content)
    reports = driver.each(*range(len(contents)), cwd=folder)
    for content, report in zip(contents, reports, strict=True):
        expected = reference(content)
        assert report["status"] == ("corrupt" if expected is None else "ok"), (content, report)
        if expected is not None:
            assert report["tensors"] == expected, content
            header = json.loads(content[8 : 8 + struct.unpack_from("<Q", content)[0]])
            assert report["metadata"] == (header.get("__metadata__") or {})
    return sum(report["status"] == "ok" for report in reports)


def random_tensors(rng):
    tensors = {}
    for _ in range(rng.randrange(5)):
        name = "".join(rng.choices('ab.é"\\\n\0\1😀/:', k=rng.randrange(4)))
        shape = rng.choices([0, 1, 2, 3, 4, 4, 8], k=rng.randrange(4))
        tensors[name] = tensor(rng.choice(list(BITS)), *shape, seed=rng.random())
    return tensors


def mutated(rng, content):
    (length,) = struct.unpack_from("<Q", content)
    header, data = bytearray(content[8 : 8 + length]), content[8 + length :]
    words = [*NUMBERS, *STRINGS, *DTYPES, *BITS, *'{}[]",: ', FIELDS + ",", '"x":0,']
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(header) + 1)
        word = rng.choice([b"", rng.randbytes(1), rng.choice(words).encode()])
        header[at : at + rng.choice([0, 0, 1, 1, 2])] = word
    return framed(bytes(header), data)


def test_odd_headers(driver, reference, tmp_path):
    contents = [framed(header, data) for header in ODD_HEADERS for data in (b"", b"x")]
    assert 50 < compare(driver, reference, tmp_path, contents) < len(contents) / 2


@pytest.mark.parametrize("count", [1500, pytest.param(40_000, marks=pytest.mark.slow)])
def test_generated_and_mutated_files(driver, reference, tmp_path, count):
    rng = random.Random(count)
    contents = []
    for number in range(count):
        content = file_of(random_tensors(rng), rng.choice([None, {"k": "v\0"}]), " " * (number % 3))
        contents.append(mutated(rng, content) if number % 4 else content)
    assert count / 5 < compare(driver, reference, tmp_path, contents) < count / 2


def test_every_cut_of_a_file_and_one_byte_more(driver, reference, tmp_path):
    good = file_of({"a": tensor("F32", 2)})
    contents = [(good + b"x")[:length] for length in range(len(good) + 2)]
    assert compare(driver, reference, tmp_path, contents) == 1


def test_every_dtype_survives_a_save(driver, reference, tmp_path):
    tensors = {name: tensor(name, 3, 4) for name in BITS}
    tensors |= {'\0\1"\\\n😀': tensor("F32"), "": tensor("U8", 0, 2**64 - 1)}
    assert len(BITS) == 22
    (tmp_path / "in").write_bytes(file_of(tensors, {"a\0": "b\n"}))
    assert driver("-o", tmp_path / "out", tmp_path / "in")["tensors"] == digest(tensors)
    assert reference((tmp_path / "out").read_bytes()) == digest(tensors)
    assert driver(tmp_path / "out")["metadata"] == {"a\0": "b\n"}


@pytest.mark.usefixtures("reference")
def test_a_saved_file_is_the_reference_librarys_byte_for_byte(driver, tmp_path):
    import numpy as np
    from safetensors.numpy import save

    kinds = ["u1", "f8", "?", "i2", "f4", "i8", "f2", "c8"]
    arrays = {f"{n}é\t{kind}": np.arange(n).astype(kind) for kind in kinds for n in (3, 0, 5)}
    (tmp_path / "in").write_bytes(save(arrays, {"format": "np"}))
    driver("-o", tmp_path / "out", tmp_path / "in")
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()


@pytest.mark.parametrize("first", ['"I8",[1],[0,1]', '"U8",[],[0,1]', '"U8",[1],[1,2]'])
def test_a_name_given_twice_and_differently_is_refused(driver, tmp_path, first):
    (tmp_path / "f").write_bytes(framed(f'{{"a":[{first}],"b":["U8",[1],[1,2]],"a":{ONE}}}', b"xy"))
    assert '"a" is given twice' in driver(tmp_path / "f", status="corrupt")["message"]


def test_an_unknown_dtype_is_named(driver, tmp_path):
    (tmp_path / "f").write_bytes(framed('{"w":["F7_NEW",[1],[0,1]]}', b"x"))
    assert (
        '"w" has the unknown dtype "F7_NEW"' in driver(tmp_path / "f", status="corrupt")["message"]
    )


@pytest.mark.parametrize("length", [100_000_001, 2**64 - 1])
def test_a_header_over_the_limit_is_refused(driver, tmp_path, length):
    with (tmp_path / "f").open("wb") as file:
        file.write(struct.pack("<Q", length) + b"{}")
        file.truncate(200_000_000)
    assert f"{length} bytes, where the limit" in driver(tmp_path / "f", status="corrupt")["message"]


@pytest.mark.slow
def test_a_header_at_the_limit_is_accepted(driver, tmp_path):
    (tmp_path / "f").write_bytes(framed(f'{{"a":{ONE}}}'.ljust(100_000_000), b"x"))
    assert driver(tmp_path / "f")["tensors"] == digest({"a": ("U8", [1], b"x")})
