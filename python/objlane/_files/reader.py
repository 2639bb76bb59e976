"""An object as a file to read."""

from __future__ import annotations

import ctypes
import errno
import io
import operator
import os
import threading
from typing import TYPE_CHECKING, Any

from .. import _urls
from .._checks import refusal
from .._errors import ChangedError, CorruptError
from .._memory import Span, span_of, unfilled_bytes
from .._options import RequestOptions
from .._session import Process
from .cache import Cache
from .columns import Columns, Layout, footer_of
from .runs import Runs
from .version import SMALL_CELL, Block, Version

if TYPE_CHECKING:
    from .._client import Client

READ_AHEAD = 256 << 20
_NOTHING = Block(0, 0, b"", Span(0, 0))


class FileReader(io.BufferedIOBase):
    """One version of an object, as a seekable binary file. Client.open() makes it.

    Threads may share it. A forked child or a pickle gets its own position in the same version.
    """

    mode = "rb"
    _is_open = False

    def __init__(
        self,
        client: Client,
        url: str,
        options: RequestOptions,
        read_ahead: int = READ_AHEAD,
        likely_start: int = 0,
    ) -> None:
        self.name = _urls.parse(url).shown
        if _urls.parse(url).has_revisions:
            url, options = client.pin(url, **options), options | {"version_id": None}
        self._client, self._options, self._limit = client, options, read_ahead
        self._url = _urls.anchored(url)
        self._process, self._lock = Process.current, threading.RLock()  # it guards the rest
        self._position = 0
        self._has_told_damage = False
        first = self._open(likely_start)
        self._cache = Cache(self._version, read_ahead)
        if first:
            self._cache.add(first)
        self._identity = self.name, self.etag, self.size
        layout = Layout.remembered(self._identity)
        self._columns = Columns(self._cache, layout) if layout else None
        self._footer: range | None = None  # of a Parquet file, until it has been read
        self._has_read = False
        self._forget_reads()
        self._is_open = True

    def _open(self, offset: int) -> Block | None:
        def attempt() -> Block | None:
            self._version = Version(self._client._session(), self._url, self.name, self._options)
            return self._version.open(offset)

        try:
            return attempt()
        except ChangedError:  # between the first two requests
            return attempt()

    def _forget_reads(self) -> None:
        self._held = _NOTHING  # the block that serves small reads at once
        self._runs = Runs(self._cache, self.size, self._version.cell)

    def _guard(self) -> threading.RLock:
        if self._process is not Process.current:
            self._leave_parent()
        return self._lock

    def _leave_parent(self) -> None:
        with Process.current.lock:
            if self._process is Process.current:
                return
            self._lock = threading.RLock()
            if self._is_open:
                self._version.continue_in(self._client._session())
                self._cache.clear()
                self._forget_reads()
            self._process = Process.current

    def _check_open(self) -> None:
        if not self._is_open:
            raise ValueError(f"{self.name} is closed")

    def __repr__(self) -> str:
        return f"<objlane.FileReader {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        options = self._options | {"if_match": self.etag or None}
        return _reopen, (self._client, self._url, options, self._limit, self._position)

    @property
    def size(self) -> int:
        return self._version.size

    @property
    def etag(self) -> str:
        return self._version.etag

    @property
    def verified(self) -> bool:
        """Whether all that has been read so far is known to match the store's checksum."""
        return self._version.is_verified

    @property
    def closed(self) -> bool:
        return not self._is_open

    def readable(self) -> bool:
        self._check_open()
        return True

    def seekable(self) -> bool:
        self._check_open()
        return True

    def flush(self) -> None:
        self._check_open()

    def tell(self) -> int:
        self._check_open()
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        with self._guard():
            self._check_open()
            if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
                raise ValueError(f"whence must be 0, 1 or 2, not {whence}")
            position = (0, self._position, self.size)[whence] + operator.index(offset)
            if position < 0:  # zipfile expects what a real file raises
                raise OSError(errno.EINVAL, f"{self.name} has no offset {position}")
            self._position = position
            return position

    # Reading

    def _left(self, most: int | None) -> int:
        self._check_open()
        self._tell_damage()
        left = max(self.size - self._position, 0)
        return left if most is None or operator.index(most) < 0 else min(operator.index(most), left)

    def _tell_damage(self) -> None:
        if self._version.damage:
            self._has_told_damage = True
            raise CorruptError(self._version.damage)

    def _fill(self, start: int, out: Span) -> None:
        """The way of every read that the held block cannot serve."""
        end, cache, version = start + out.size, self._cache, self._version
        held, self._held, self._has_read = self._held, _NOTHING, True
        try:
            if start == 0 and cache.has_lost_bytes and version.was_given(0, 1):
                held = _NOTHING
                self._start_anew()
            was_lacking = cache.lacks(start, end)
            must_wait = was_lacking or cache.awaits(start, end)
            direct = cache.request(start, out)
            is_columnar = self._columns is not None and self._columns.follow(
                start, end, was_lacking
            )
            if not is_columnar:
                self._runs.follow(start, end, must_wait)
            cache.deliver(start, out, direct)
        except BaseException as error:
            is_held_intact = held is cache.last
            self._drop_blocks()
            self._has_told_damage |= isinstance(error, CorruptError)
            # So that a second try is verified as the first would have been.
            if not version.has_given_any:
                version.start_anew()
            elif held is not _NOTHING and is_held_intact:
                cache.add(held)
            raise
        self._tell_damage()
        if cache.last and cache.last.start < end <= cache.last.end and not is_columnar:
            self._held = cache.last
            self._runs.note_reach(cache.last.end)

    def _start_anew(self) -> None:
        """Another pass over the file has a verdict of its own."""
        self._drop_blocks()
        self._tell_damage()
        self._cache.has_lost_bytes = False
        self._version.start_anew()

    def _drop_blocks(self) -> None:
        try:
            self._version.look_for_verdict()
        finally:
            self._cache.clear()
            self._forget_reads()

    def _bytes_at(self, start: int, size: int) -> bytes:
        data, span = unfilled_bytes(size)
        if size:
            self._fill(start, span)
        return data

    def _look_for_columns(self, start: int, data: bytes) -> None:
        """Never makes a request of its own."""
        if start + len(data) == self.size and len(data) < self.size:
            self._footer = footer_of(data, self.size)
        if not (footer := self._footer):
            return
        if start <= footer.start and footer.stop <= start + len(data):
            found = data[footer.start - start : footer.stop - start]
        elif self._cache.is_at_hand(footer.start, footer.stop):
            found = self._bytes_at(footer.start, len(footer))
        else:
            return
        self._columns, self._footer = Columns(self._cache, Layout(found, self._identity)), None

    def read(self, size: int | None = -1, /) -> bytes:
        with self._guard():
            held, start = self._held, self._position
            if type(size) is int and held.start <= start <= start + size < held.end:
                data: bytes = held.data[start - held.start : start - held.start + size]
                self._position += size
                return data
            data = self._bytes_at(start, self._left(size))
            if self._columns is None:
                self._look_for_columns(start, data)
            self._position += len(data)
            return data

    def read_buffer(self, size: int | None = -1, /) -> bytes | memoryview:
        """As read(), but a chunk of a Parquet file is not copied. pyarrow calls this."""
        with self._guard():
            start, end = self._position, self._position + self._left(size)
            # A read at the very start may begin another pass, with other blocks.
            if not (
                self._columns and 0 < start < end and (block := self._cache.block_with(start, end))
            ):
                return self.read(size)
            block.is_lent = True
            self._fill(start, Span(0, end - start))
            self._position = end
            return memoryview(block.data)[start - block.start : end - block.start].toreadonly()

    def read1(self, size: int | None = -1, /) -> bytes:
        return self.read(SMALL_CELL if size is None or size < 0 else size)

    def readinto(self, buffer: Any, /) -> int:
        """Fills the whole buffer, unless the file ends first."""
        with memoryview(buffer) as view, self._guard():
            out = span_of(view, writable=True)
            out.size = self._left(out.size)
            held, start = self._held, self._position
            if held.start <= start <= start + out.size < held.end:
                ctypes.memmove(out.address, held.span.address + start - held.start, out.size)
            elif out.size:
                self._fill(start, out)
            self._position += out.size
            return out.size

    readinto1 = readinto

    def _hold(self) -> Block:
        """The block with the next byte, or an empty one at the end."""
        if not self._held.start <= self._position < self._held.end:
            if not self._left(1):
                return Block(self._position, self._position, b"", _NOTHING.span)
            byte = self._bytes_at(self._position, 1)
            if self._held is _NOTHING:
                return Block(self._position, self._position + 1, byte, _NOTHING.span)
        return self._held

    def peek(self, size: int = 0, /) -> bytes:
        with self._guard():
            held = self._hold()
            at, end = self._position - held.start, held.end - held.start
            return bytes(held.data[at : min(at + max(size, io.DEFAULT_BUFFER_SIZE), end)])

    def readline(self, size: int | None = -1, /) -> bytes:
        with self._guard():
            first, pieces = self._position, []
            limit = first + self._left(size)
            try:
                while self._position < limit:
                    held = self._hold()
                    at, end = self._position - held.start, min(limit, held.end) - held.start
                    newline = held.data.find(b"\n", at, end) + 1
                    pieces.append(held.data[at : newline or end])
                    self._position = held.start + (newline or end)
                    if newline:
                        break
            except BaseException:
                self._position = first
                raise
            return b"".join(pieces)

    # The end

    def _release(self) -> None:
        if self._process is not Process.current:
            self._is_open, self._held = False, _NOTHING
        with self._guard():
            if self._is_open:
                self._is_open = False
                self._drop_blocks()

    def close(self) -> None:
        """Raises a mismatch that no read has raised, and what verify="require" could not verify."""
        is_own = self._is_open and self._process is Process.current
        self._release()
        if not is_own:
            return
        if not self._has_told_damage:
            self._tell_damage()
        version = self._version
        if version.mode == "require" and self._has_read and not (self.verified or version.damage):
            why = "a checksum covers a whole object; read each of its bytes once"
            raise refusal(f"what was read of {self.name}", why)

    def __exit__(self, kind: Any, *_: Any) -> None:
        if kind is None:
            self.close()
        else:
            self._release()

    def __del__(self) -> None:
        if self._is_open and self._process is Process.current:
            self._version.cancel()


def _reopen(client: Client, url: str, options: RequestOptions, limit: int, at: int) -> FileReader:
    reader = FileReader(client, url, options, limit, at)
    reader.seek(at)
    return reader
