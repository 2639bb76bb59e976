"""An object as a file to write, all or nothing."""

from __future__ import annotations

import ctypes
import errno
import io
import logging
import mmap
import sys
import threading
import warnings
from collections import deque
from typing import TYPE_CHECKING, Any

from .. import _native as native
from .. import _urls
from .._errors import check
from .._memory import Span, reserve
from .._options import RequestOptions, Result, encode, make_request, read_result
from .._session import POLL_MS, Process, Session, Work, interruptible

if TYPE_CHECKING:
    from .._client import Client

_PART = 8 << 20
_MOST_UNSENT = 128 << 20
# As in the library, parts double after every so many, since the size is unknown.
_PARTS_PER_DOUBLING = 900
_SMALLEST_APPEND = 5 << 20


class _Upload(Work):
    """An objlane_upload. Freeing it discards what was not committed."""

    def __init__(self, session: Session) -> None:
        self._handle = ctypes.c_void_p()
        self._appends: deque[tuple[ctypes.c_void_p, mmap.mmap, Span]] = deque()
        self.sent = self.count = 0
        super().__init__(session)

    def begin(self, url: bytes, request: native.Request) -> None:
        def call() -> None:
            with self.lock:
                places = ctypes.byref(request), ctypes.byref(self._handle)
                check(self.library.objlane_upload_begin(self.check_alive().handle, url, 0, *places))

        interruptible(call, request)

    @property
    def unsent(self) -> int:
        return sum(span.size for _, _, span in self._appends)

    def append(self, memory: mmap.mmap, span: Span, size: int) -> None:
        extent, handle = native.Extent(self.sent, size, span.address), ctypes.c_void_p()
        with self.lock:
            self.check_alive()
            self._appends.append((handle, memory, span))
            arguments = ctypes.byref(extent), 1, None, ctypes.byref(handle)
            check(self.library.objlane_upload_append(self._handle, *arguments))
        self.sent, self.count = self.sent + size, self.count + 1

    def finish_oldest(self, waits: bool) -> tuple[mmap.mmap, Span] | None:
        """The memory of the oldest append, once that has ended."""
        while True:
            with self.lock:
                self.check_alive()
                status = self.library.objlane_wait(self._appends[0][0], POLL_MS * waits, None)
                if status != native.PENDING:
                    check(status)
                    handle, memory, span = self._appends.popleft()
                    self.library.objlane_operation_free(handle)
                    return memory, span
            if not waits:
                return None

    def commit(self) -> Result:
        while self._appends:
            self.finish_oldest(waits=True)
        result = native.Result()
        with self.lock:
            self.check_alive()
            check(self.library.objlane_upload_commit(self._handle, ctypes.byref(result)))
        return read_result(result)

    def _cancel_handles(self) -> None:
        for handle, _, _ in self._appends:
            self.library.objlane_cancel(handle)

    def _free_handles(self) -> None:
        upload, self._handle = self._handle, ctypes.c_void_p()
        self.library.objlane_upload_free(upload)
        while self._appends:
            self.library.objlane_operation_free(self._appends.popleft()[0])


def _check_absent(client: Client, url: str, options: RequestOptions) -> None:
    """Only spares the caller the writing. It is the commit that decides."""
    needed: RequestOptions = {
        "requester_pays": options.get("requester_pays", False),
        "customer_key": options.get("customer_key"),
    }
    try:
        client.stat(url, **needed)
    except (FileNotFoundError, PermissionError):
        return
    raise FileExistsError(errno.EEXIST, f"{_urls.parse(url).shown} already exists")


class FileWriter(io.BufferedIOBase):
    """A new object, which appears whole when this is closed, or not at all. Client.open() makes it.

    Threads may share it. It belongs to the process that opened it.
    """

    _is_open = False

    def __init__(self, client: Client, url: str, mode: str, options: RequestOptions) -> None:
        if mode not in ("wb", "xb"):
            raise ValueError(
                f'mode must be "rb", "wb" or "xb", not {mode!r}; objects cannot be changed in'
                " place, and io.TextIOWrapper gives text"
            )
        if mode == "xb":
            options = options | {"create_only": True}
        parsed = _urls.parse(url)
        self.name = parsed.shown
        self.mode = mode
        self.result: Result | None = None
        self._client, self._url, self._options = client, _urls.anchored(url), options
        self._part = max(make_request(options).part_size or _PART, _SMALLEST_APPEND)
        if parsed.is_read_only:
            raise OSError(errno.ENOTSUP, f"{self.name} is in a store that cannot be written to")
        if parsed.is_folder:
            raise IsADirectoryError(errno.EISDIR, f"{self.name} names a folder")
        if options.get("create_only"):
            _check_absent(client, url, options)
        self._process, self._lock = client._session().process, threading.RLock()  # for the rest
        self._upload: _Upload | None = None
        self._memory, self._span = reserve(self._part)
        self._filled = self._position = 0
        self._failure: str | None = None
        self._handled_at_open = sys.exc_info()[1]
        self._spares_next_close = False
        self._is_open = True

    def __repr__(self) -> str:
        return f"<objlane.FileWriter {self.name}>"

    def _check_open(self) -> None:
        if not self._is_open:
            raise ValueError(f"{self.name} is closed")

    def _guard(self) -> threading.RLock:
        if self._process is not Process.current:
            raise RuntimeError(f"{self.name} is being written by the parent process")
        return self._lock

    def _check_sound(self) -> None:
        self._check_open()
        if self._failure:
            raise OSError(f"{self.name} is not stored, since a write failed: {self._failure}")

    @property
    def closed(self) -> bool:
        return not self._is_open

    def writable(self) -> bool:
        self._check_open()
        return True

    def tell(self) -> int:
        self._check_open()
        return self._position

    def flush(self) -> None:
        """Does nothing, since nothing shows before the end."""
        self._check_open()

    def write(self, data: Any, /) -> int:
        with memoryview(data) as given, self._guard():
            self._check_sound()
            if not given.nbytes:
                return 0
            with given.cast("B") if given.c_contiguous else memoryview(bytes(given)) as view:
                try:
                    self._take(view)
                except BaseException as error:  # part of it may have been taken
                    self._failure = str(error) or type(error).__name__
                    self._give_up()
                    raise
            return given.nbytes

    def _take(self, view: memoryview) -> None:
        done = 0
        while done < len(view):
            if self._filled == self._span.size:
                self._send_part()
            step = min(len(view) - done, self._span.size - self._filled)
            self._memory[self._filled : self._filled + step] = view[done : done + step]
            self._filled, done = self._filled + step, done + step
        self._position += done

    def _send_part(self) -> None:
        if not self._upload:
            self._upload = _Upload(self._client._session())
            self._upload.begin(encode(self._url), make_request(self._options))
        upload = self._upload
        upload.append(self._memory, self._span, self._filled)
        size, self._filled = self._part << upload.count // _PARTS_PER_DOUBLING, 0
        spare = upload.finish_oldest(waits=False)
        while upload.unsent + size > max(_MOST_UNSENT, 2 * size):
            spare = upload.finish_oldest(waits=True)
        self._memory, self._span = (
            spare if spare and spare[1].size == size else reserve(size, is_dense=True)
        )

    def _give_up(self) -> None:
        if self._upload:
            self._upload.free()
        self._memory = self._span = self._handled_at_open = None  # type: ignore[assignment]

    def commit(self) -> None:
        """Stores the object and closes the file, even while an exception is being handled."""
        with self._guard():
            if self.result:
                return
            try:
                self._check_sound()
                if self._upload:
                    self._upload.append(self._memory, self._span, self._filled)
                    self.result = self._upload.commit()
                else:
                    data = Span(self._span.address, self._filled, self._span.owner)
                    self.result = self._client.put(self._url, data, **self._options)
            finally:
                self.discard()

    def discard(self) -> None:
        """Closes the file, and stores nothing."""
        if self._process is not Process.current:
            self._is_open = False
            return
        with self._lock:
            self._is_open = False
            self._give_up()

    def _finish(self) -> None:
        self.commit()

    def close(self) -> None:
        """Stores the object, unless an exception that arose after the open is being handled.

        That is all that a wrapper's `with`, or a `finally`, tells this file of a failure.
        """
        is_spared, self._spares_next_close = self._spares_next_close, False
        if is_spared or self.closed:
            return
        error = sys.exc_info()[1]
        if error is None or error is self._handled_at_open:
            self._finish()
            return
        self.discard()
        why = "%s is not stored, since it was closed while a %s was being handled"
        logging.getLogger("objlane").warning(why, self.name, type(error).__name__)

    def __exit__(self, kind: Any, *_: Any) -> None:
        if kind is not None:
            self.discard()
        elif not self.closed:
            self._finish()

    def _dealloc_warn(self, _wrapper: object) -> None:
        """The wrappers of `io` call this when they are dropped, and then close()."""
        self._spares_next_close = True

    def __del__(self) -> None:
        if self._is_open and self._process is Process.current:
            self.discard()
            warnings.warn(f"{self.name} is not stored, since it was never closed", stacklevel=2)
