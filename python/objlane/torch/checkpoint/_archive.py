"""The zip that torch.save makes of one tensor, written and read around bytes that stay put."""

import collections
import dataclasses
import io
import pickle
import struct
import sys
import zipfile
import zlib
from typing import Any

import torch

_LOCAL_HEADER = struct.Struct("<4s5H3L2H")
_CENTRAL_HEADER = struct.Struct("<4s6H3L5H2L")
_ZIP64_VERSION = 45
_SEE_ZIP64 = 0xFFFFFFFF
_EARLIEST_DATE = 0x21
_ALIGNMENT = 64


@dataclasses.dataclass(frozen=True)
class StoredTensor:
    """Where a tensor's elements lie in an item."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int  # in bytes

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for size, step in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and step != expected:
                return False
            expected *= size
        return True

    def narrow(self, dimension: int, start: int, length: int) -> "StoredTensor":
        if not 0 <= start <= start + length <= self.shape[dimension]:
            raise ValueError(f"the metadata does not fit the stored shape {list(self.shape)}")
        return dataclasses.replace(
            self,
            shape=(*self.shape[:dimension], length, *self.shape[dimension + 1 :]),
            start=self.start + start * self.strides[dimension] * self.dtype.itemsize,
        )


class _Description:
    """Pickles as a tensor whose storage is the record "data/0"."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        tensor = self.tensor
        layout = 0, tuple(tensor.shape), tensor.stride()
        hooks: dict[Any, Any] = collections.OrderedDict()
        return torch._utils._rebuild_tensor_v3, (tensor, *layout, False, hooks, tensor.dtype)


class _Pickler(pickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, torch.Tensor):
            return "storage", torch.UntypedStorage, "0", "cpu", obj.nbytes
        return None


def _record(name: str, size: int, crc: int, offset: int) -> tuple[bytes, bytes]:
    """A record's local header and its entry in the directory, in Zip64 form whatever its size."""
    path = f"archive/{name}".encode()
    shared = _ZIP64_VERSION, 0, 0, 0, _EARLIEST_DATE, crc, _SEE_ZIP64, _SEE_ZIP64, len(path)
    extra = struct.pack("<2H2Q", 1, 16, size, size)
    padding = -(offset + _LOCAL_HEADER.size + len(path) + len(extra) + 4) % _ALIGNMENT
    extra += b"FB" + struct.pack("<H", padding) + bytes(padding)
    local = _LOCAL_HEADER.pack(b"PK\3\4", *shared, len(extra)) + path + extra
    extra = struct.pack("<2H3Q", 1, 24, size, size, offset)
    rest = len(extra), 0, 0, 0, 0, _SEE_ZIP64
    return local, _CENTRAL_HEADER.pack(b"PK\1\2", _ZIP64_VERSION, *shared, *rest) + path + extra


def _ending(count: int, size: int, offset: int) -> bytes:
    """What follows a directory of `count` entries."""
    versions = _ZIP64_VERSION, _ZIP64_VERSION
    return (
        struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, *versions, 0, 0, count, count, size, offset)
        + struct.pack("<4sLQL", b"PK\6\7", 0, offset + size, 1)
        + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, count, count, size, min(offset, _SEE_ZIP64), 0)
    )


def frame(tensor: torch.Tensor, crc: int) -> tuple[bytes, bytes]:
    """What goes before and after the bytes of a contiguous tensor, given their CRC-32."""
    pickled = io.BytesIO()
    _Pickler(pickled, protocol=2).dump(_Description(tensor))
    small = {"data.pkl": pickled.getvalue(), "byteorder": sys.byteorder.encode(), "version": b"3\n"}
    head = directory = b""
    for name, content in small.items():
        local, entry = _record(name, len(content), zlib.crc32(content), len(head))
        head += local + content
        directory += entry
    local, entry = _record("data/0", tensor.nbytes, crc, len(head))
    head += local
    directory += entry
    return head, directory + _ending(len(small) + 1, len(directory), len(head) + tensor.nbytes)


class _UnusualError(Exception):
    """The item needs torch.load."""


class _Ends(io.RawIOBase):
    """A file of which only the start and the end are at hand."""

    def __init__(self, head: bytes, tail: bytes, length: int) -> None:
        self._head, self._tail, self._length = head, tail, length
        self._at = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._length)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start = self._at
        self._at = stop = self._length if size < 0 else min(start + size, self._length)
        tail_start = self._length - len(self._tail)
        if start >= tail_start:
            return self._tail[start - tail_start : stop - tail_start]
        if start >= 0 and stop <= len(self._head):
            return self._head[start:stop]
        raise _UnusualError


def _rebuild(
    storage: tuple[torch.dtype, str],
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    _requires_grad: bool,
    _hooks: object,
    dtype: object = None,
    flags: object = None,
) -> tuple[StoredTensor, str]:
    """Stands in for both of torch's rebuilders. The older has its flags where the dtype is."""
    storage_dtype, key = storage
    if not isinstance(dtype, torch.dtype):
        dtype, flags = storage_dtype, dtype
    if flags or len(shape) != len(strides) or min(offset, 0, *shape, *strides) < 0:
        raise _UnusualError
    return StoredTensor(dtype, tuple(shape), tuple(strides), offset * dtype.itemsize), key


class _Unpickler(pickle.Unpickler):
    """Understands a plain tensor, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            return _rebuild
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return torch.uint8
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if module == "torch" and name in (dtypes := torch.storage._storage_type_to_dtype_map()):
            return dtypes[name]
        raise _UnusualError

    def persistent_load(self, pid: Any) -> tuple[torch.dtype, str]:
        _, dtype, key, _, _ = pid
        return dtype, key


def _locate(file: _Ends) -> StoredTensor:
    with zipfile.ZipFile(file) as archive:
        records = {record.filename.partition("/")[2]: record for record in archive.infolist()}
        order = archive.read(records["byteorder"]) if "byteorder" in records else b"little"
        stored, key = _Unpickler(io.BytesIO(archive.read(records["data.pkl"]))).load()
    data = records[f"data/{key}"]
    file.seek(data.header_offset)
    *_, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    start = file.tell() + name_length + extra_length
    if (
        order.decode() != sys.byteorder
        or data.compress_type != zipfile.ZIP_STORED
        or stored.start + stored.span > data.file_size
        or start + data.file_size > file.seek(0, io.SEEK_END)
    ):
        raise _UnusualError
    located: StoredTensor = dataclasses.replace(stored, start=start + stored.start)
    return located


def locate(head: bytes, tail: bytes, length: int) -> StoredTensor | None:
    """Finds the tensor from an item's two ends. None leaves the item, and errors, to torch.load."""
    try:
        return _locate(_Ends(head, tail, length))
    except Exception:
        return None
