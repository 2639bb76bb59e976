"""What is stored about a version, as docs/update-format.md specifies it. No I/O."""

from __future__ import annotations

import errno
import json
import math
import re
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch

from ..._errors import CorruptError
from .._format import DTYPE_NAMES, DTYPES

T = TypeVar("T")

FORMAT = 1
LAST_VERSION = 10**10 - 1
CODINGS = ("differences", "absolute")
_MOST_BYTES = 1 << 48
_SEAL = b'{"crc32":"%08x",'


def seal(fields: Mapping[str, Any]) -> bytes:
    """JSON that starts with the CRC of the rest of it."""
    rest = json.dumps({"format": FORMAT, **fields}, separators=(",", ":")).encode()[1:]
    return _SEAL % zlib.crc32(rest) + rest


def unseal(text: bytes) -> dict[str, Any]:
    start = len(_SEAL % 0)
    if text[:start] != _SEAL % zlib.crc32(text[start:]):
        raise CorruptError("its CRC is wrong or missing")
    try:
        fields: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        raise CorruptError("it is not JSON") from None
    if number(fields.get("format"), "format") != FORMAT:
        why = f"it has format {fields['format']}, and this objlane reads {FORMAT}; upgrade objlane"
        raise OSError(errno.ENOTSUP, why)
    return fields


def _malformed(what: str) -> CorruptError:
    return CorruptError(f"its {what} is missing or malformed")


def _typed(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise _malformed(what)
    return value


def number(value: Any, what: str, least: int = 0, most: int = _MOST_BYTES) -> int:
    if not least <= _typed(value, int, what) <= most:
        raise _malformed(what)
    return int(value)


def _hex(value: Any, pattern: str, what: str) -> str:
    if not re.fullmatch(f"[0-9a-f]{pattern}", _typed(value, str, what)):
        raise _malformed(what)
    return str(value)


def token(value: Any, what: str) -> str:
    return _hex(value, "{16}", what)


class Hint(NamedTuple):
    version: int
    id: str

    @staticmethod
    def of(fields: Mapping[str, Any]) -> Hint:
        version = number(fields.get("version"), "version", 1, LAST_VERSION)
        return Hint(version, token(fields.get("id"), "id"))


class Spec(NamedTuple):
    """A whole tensor. The shape is PyTorch's, in which a pair of F4 is one element."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Layout:
    tensors: tuple[Spec, ...]
    ties: Mapping[str, str]
    """For each name that is left out, the one that has its values."""

    @cached_property
    def size(self) -> int:
        return sum(spec.size for spec in self.tensors)

    def fields(self) -> dict[str, Any]:
        rows = [[name, DTYPE_NAMES[dtype], shape] for name, dtype, shape in self.tensors]
        return {"tensors": rows, "ties": dict(self.ties)}


def _spec(row: Any) -> Spec:
    if len(_typed(row, list, "tensor")) != len(Spec._fields):
        raise _malformed("tensor")
    name, dtype = _typed(row[0], str, "tensor's name"), _typed(row[1], str, "dtype")
    if dtype not in DTYPES:
        raise OSError(errno.ENOTSUP, f"tensor {name!r} is {dtype!r}, which this PyTorch lacks")
    shape = tuple(number(length, "shape") for length in _typed(row[2], list, "shape"))
    number(len(shape), "shape", most=64)
    spec = Spec(name, DTYPES[dtype], shape)
    number(spec.size, "shape")
    return spec


def _layout(fields: Mapping[str, Any], count: int) -> Layout:
    tensors = tuple(map(_spec, _typed(fields.get("tensors"), list, "list of tensors")))
    names = {spec.name for spec in tensors}
    if not len(tensors) == len(names) == count:
        raise _malformed("list of tensors")
    ties = _typed(fields.get("ties"), dict, "list of ties")
    if any(name in names or _typed(to, str, "tie") not in names for name, to in ties.items()):
        raise _malformed("list of ties")
    return Layout(tensors, ties)


class ChangesFile(NamedTuple):
    """One rank's changes. If it has none, there is no file."""

    index_size: int
    blocks_size: int
    crc32: int


class Changes(NamedTuple):
    base: str
    """The id of the version before."""
    coding: str
    files: tuple[ChangesFile, ...]

    @property
    def size(self) -> int:
        return sum(file.index_size + file.blocks_size for file in self.files)


def _changes_file(row: Any) -> ChangesFile:
    if len(_typed(row, list, "list of files")) != len(ChangesFile._fields):
        raise _malformed("list of files")
    return ChangesFile(*(number(value, "list of files") for value in row))


def _changes(fields: Any) -> Changes:
    if _typed(fields, dict, "changes").get("coding") not in CODINGS:
        raise _malformed("coding")
    files = map(_changes_file, _typed(fields.get("files"), list, "list of files"))
    return Changes(token(fields.get("base"), "base"), fields["coding"], tuple(files))


class Manifest(NamedTuple):
    version: int
    id: str
    anchor: int
    """The newest version, up to this one, that has a whole model."""
    checksums: tuple[int, ...]
    changes: Changes | None
    layout: Layout | None
    """Only an anchor has it. Changes never alter it."""

    def fields(self) -> dict[str, Any]:
        checksums = struct.pack(f">{len(self.checksums)}Q", *self.checksums).hex()
        return {
            "version": self.version,
            "id": self.id,
            "anchor": self.anchor,
            "checksums": checksums,
            **({"changes": self.changes._asdict()} if self.changes else {}),
            **(self.layout.fields() if self.layout else {}),
        }

    @staticmethod
    def of(fields: Mapping[str, Any], version: int) -> Manifest:
        number(fields.get("version"), "version", version, version)
        anchor = number(fields.get("anchor"), "anchor", 1, version)
        digits = _hex(fields.get("checksums"), "+", "list of checksums")
        if len(digits) % 16:
            raise _malformed("list of checksums")
        checksums = struct.unpack(f">{len(digits) // 16}Q", bytes.fromhex(digits))
        has_changes = anchor < version or "changes" in fields
        changes = _changes(fields.get("changes")) if has_changes else None
        layout = _layout(fields, len(checksums)) if anchor == version else None
        return Manifest(version, token(fields.get("id"), "id"), anchor, checksums, changes, layout)
