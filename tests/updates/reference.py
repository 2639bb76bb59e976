"""A subscriber written from docs/update-format.md alone. It shares no code with objlane."""

import json
import struct
import zlib

from codec.reference import unpack

MASK = 2**64 - 1


def key(n):
    k = (n + 1) * 0x9E3779B97F4A7C15 & MASK
    k = (k ^ k >> 30) * 0xBF58476D1CE4E5B9 & MASK
    k = (k ^ k >> 27) * 0x94D049BB133111EB & MASK
    return k ^ k >> 31 | 1


def checksum(data):
    factors = [key(2**63 + place) for place in range(8)]
    lines = struct.iter_unpack("<8H", bytes(data) + bytes(-len(data) % 16))
    sums = (sum(map(int.__mul__, line, factors)) for line in lines)
    return sum(total * key(number) for number, total in enumerate(sums) if total) & MASK


def document(path):
    text = path.read_bytes()
    assert text[:20] == b'{"crc32":"%08x",' % zlib.crc32(text[20:])
    fields = json.loads(text)
    assert fields["format"] == 1
    return fields


class Bits:
    def __init__(self, data):
        self.bits = "".join(f"{byte:08b}"[::-1] for byte in data)
        self.at = 0

    def take(self, count):
        self.at += count
        assert self.at <= len(self.bits)
        return int("0" + self.bits[self.at - count : self.at][::-1], 2)


def apply_block(values, width, coding, count, stored, seen):
    n, bits = len(values) // width, Bits(stored)
    low = (n // count).bit_length() - 1
    places = [place for place in range(count + (n - 1 >> low)) if bits.take(1)]
    assert len(places) == count
    positions = [(place - i << low) + bits.take(low) for i, place in enumerate(places)]
    assert positions == sorted(set(positions))
    assert positions[-1] < n
    codes = [3 if coding else bits.take(2) for _ in positions]
    for position, code in zip(positions, codes, strict=True):
        where = slice(position * width, (position + 1) * width)
        value = int.from_bytes(values[where], "little")
        if code == 3:
            value = bits.take(8 * width)
        elif code == 2:
            extra = bits.take(4)
            value += (2 + (extra >> 1)) * (-1 if extra % 2 else 1)
        else:
            value += -1 if code else 1
        values[where] = (value % 256**width).to_bytes(width, "little")
        seen.add((width, code))
    assert len(bits.bits) - bits.at < 32
    assert "1" not in bits.bits[bits.at :]


def apply_file(tensors, index, blocks, seen):
    while index:
        version, width, coding, number, offset, size = struct.unpack_from("<BBHIQQ", index)
        assert version == 1
        index = index[24:]
        for start in range(offset, offset + size, 65536 * width):
            values = memoryview(tensors[number])[start : min(start + 65536 * width, offset + size)]
            (count, words), index = struct.unpack_from("<HH", index), index[4:]
            whole_words = (len(values) + 3) // 4
            if count == 65535:
                assert words == 0
                values[:], words = blocks[: len(values)], whole_words
                assert not any(blocks[len(values) : 4 * words])
            elif count:
                assert words < whole_words
                apply_block(values, width, coding, count, blocks[: 4 * words], seen)
            seen.add("whole" if count == 65535 else "coded" if count else "unchanged")
            blocks = blocks[4 * words :]
    assert not blocks


def read_original(path):
    if path.exists():
        return path.read_bytes()
    return bytes(unpack(path.with_name(f"{path.name}.olpack").read_bytes()))


def read_anchor(folder, names):
    files = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    originals = {file: read_original(folder / file) for file in set(files.values())}
    for name in names:
        stored = originals[files[name]]
        start = 8 + int.from_bytes(stored[:8], "little")
        begin, end = json.loads(stored[8:start])[name]["data_offsets"]
        yield bytearray(stored[start + begin : start + end])


def follow(folder, seen):
    """Gives each version's bytes by name. `seen` gains the kinds of block and code it meets."""
    last = None
    for path in sorted((folder / "versions").iterdir()):
        manifest = document(path)
        data = folder / "data" / f"{manifest['version']:010d}-{manifest['id']}"
        if last and "changes" in manifest:
            assert manifest["changes"]["base"] == last["id"]
            for rank, (index, blocks, crc) in enumerate(manifest["changes"]["files"]):
                stored = (data / f"changes-{rank:05d}.olchanges").read_bytes() if index else b""
                assert (len(stored), zlib.crc32(stored)) == (index + blocks, crc)
                apply_file(tensors, stored[:index], stored[index:], seen)  # noqa: F821
        else:
            names, ties = [row[0] for row in manifest["tensors"]], manifest["ties"]
            tensors = list(read_anchor(data / "model", names))
        assert "".join(f"{checksum(each):016x}" for each in tensors) == manifest["checksums"]
        values = dict(zip(names, map(bytes, tensors), strict=True))
        yield values | {alias: values[name] for alias, name in ties.items()}
        last = manifest
