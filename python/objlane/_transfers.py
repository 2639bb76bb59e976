"""Gets and puts in flight: alone, in batches and as futures."""

from __future__ import annotations

import concurrent.futures
import ctypes
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple

from . import _native as native
from ._errors import RangeError, error_for
from ._memory import Marks, Span, common_stream, span_of
from ._options import Result, Url, encode, read_result, unsigned
from ._session import POLL_MS, Session, Work

_HANDLE_SIZE = ctypes.sizeof(ctypes.c_void_p)
_LISTS = (list, tuple)


class Transfer(NamedTuple):
    """Checked arguments for objlane_start_get() or objlane_start_put()."""

    url: bytes
    is_put: bool
    offsets: Sequence[int]
    spans: Sequence[Span]
    is_whole: bool = False


def plan(
    url: Url,
    memory: Any,
    offset: int | None,
    is_put: bool,
    stream: int | None,
    marks: Marks | None = None,
) -> Transfer:
    """`memory` is an array, or a list of arrays that follow each other in the object."""
    position = 0 if offset is None else unsigned(offset, "offset", 63)
    is_list = isinstance(memory, _LISTS) and not isinstance(memory, Span)
    offsets, spans = [], []
    for array in memory if is_list else (memory,):
        span = span_of(array, not is_put, stream, marks)
        offsets.append(position)
        spans.append(span)
        position += span.size
    return Transfer(encode(url), is_put, offsets, spans, offset is None and not is_put)


def plan_ranges(url: Url, ranges: Iterable[tuple[int, Any]], stream: int | None) -> Transfer:
    offsets, spans = [], []
    for offset, array in ranges:
        offsets.append(unsigned(offset, "offset", 63))
        spans.append(span_of(array, True, stream))
    return Transfer(encode(url), False, offsets, spans)


class Batch(Work):
    """Up to `capacity` operations with the same options."""

    def __init__(self, session: Session, request: native.Request, capacity: int) -> None:
        self._handles = (ctypes.c_void_p * capacity)()
        self._request = request
        self._flags, self._stream = request.flags, request.stream
        self._result = native.Result()
        self._refusals: dict[int, Exception] = {}
        # Flat, as each container kept for an item brings Python's collector round sooner.
        self._urls = [b""] * capacity
        self._exact_sizes: list[int | None] = [None] * capacity
        self._extent = native.Extent()
        self._quick = native.quick_library()
        self._have_all_ended = False
        super().__init__(session)

    def _extents(self, transfer: Transfer) -> tuple[Any, int, int | None]:
        """The C array, its bytes in all, and its stream."""
        if len(transfer.spans) == 1:  # the usual case, kept cheap for large batches
            extent, (address, size, _, stream) = self._extent, transfer.spans[0]
            extent.offset, extent.length, extent.memory = transfer.offsets[0], size, address
            return extent, size, self._stream or stream
        pieces = zip(transfer.offsets, transfer.spans, strict=True)
        items = [native.Extent(offset, span.size, span.address) for offset, span in pieces]
        size = sum(span.size for span in transfer.spans)
        stream = self._stream or common_stream(transfer.spans)
        return (native.Extent * len(items))(*items), size, stream

    def start(self, index: int, transfer: Transfer) -> None:
        """If the library refuses the transfer, outcome() says why."""
        # The first may have to start threads or an RDMA adapter.
        library, request = self._quick if index else self.library, self._request
        extents, size, request.stream = self._extents(transfer)
        request.flags = self._flags | (native.WHOLE_OBJECT if transfer.is_whole else 0)
        if transfer.is_whole and not self._flags & native.ALLOW_SHORT:
            self._urls[index], self._exact_sizes[index] = transfer.url, size
        function = library.objlane_start_put if transfer.is_put else library.objlane_start_get
        with self.lock:
            client = self.check_alive().handle
            for span in transfer.spans:
                self.owners.append(span.owner)
            status = function(
                client,
                transfer.url,
                ctypes.addressof(extents),
                len(transfer.spans),
                ctypes.addressof(request),
                ctypes.addressof(self._handles) + index * _HANDLE_SIZE,
            )
            if status != native.OK:
                self._refusals[index] = error_for(status)

    def refuse(self, index: int, error: Exception) -> None:
        self._refusals[index] = error

    def _poll(self, index: int, timeout_ms: int) -> Result | Exception | None:
        """For the lock's holder."""
        if index in self._refusals:
            return self._refusals[index]
        result = self._result
        handle, place = self._handles[index], ctypes.addressof(result)
        status = self._quick.objlane_wait(handle, 0, place)
        if status == native.PENDING:
            status = self.library.objlane_wait(handle, timeout_ms, place)
        if status != native.OK:
            return None if status == native.PENDING else error_for(status)
        exact = self._exact_sizes[index]
        if exact is not None and result.bytes != exact:
            url = native.decode(self._urls[index])
            # A presigned URL's query is a credential.
            shown = url.partition("?")[0] if url.lower().startswith("http") else url
            return RangeError(
                f"get {shown}: the object has {result.bytes} bytes and the destination"
                f" {exact}; allow_short=True accepts that"
            )
        return read_result(result)

    def outcome(self, index: int) -> Result | Exception:
        """Waits for one operation."""
        while True:
            with self.lock:
                self.check_alive()
                outcome = self._poll(index, POLL_MS)
            if outcome is not None:
                return outcome

    def outcomes(self) -> list[Result | Exception]:
        """Waits for all the operations."""
        count = len(self._handles)
        self.check_alive()
        outcomes = [self.outcome(index) for index in range(count)]
        self._have_all_ended = True
        return outcomes

    def result(self, index: int) -> Result:
        outcome = self.outcome(index)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    # These two loop in C, where a second Ctrl-C cannot break in.
    def _cancel_handles(self) -> None:
        deque(map(self._quick.objlane_cancel, self._handles), 0)

    def _free_handles(self) -> None:
        handles, self._handles = self._handles, (ctypes.c_void_p * 0)()
        library = self._quick if self._have_all_ended else self.library
        deque(map(library.objlane_operation_free, handles), 0)


class _Promise(Batch):
    """The one operation behind a future, which free() completes."""

    def __init__(self, session: Session, request: native.Request, future: Future) -> None:
        self.future: Future | None = future
        self.progress = (0, 0)
        self._outcome: Result | Exception | None = None
        self._was_started = False
        super().__init__(session, request, 1)

    @property
    def is_unstarted(self) -> bool:
        """Whether the library never took the operation, and so will not call on_end."""
        with self.lock:
            return not (self._was_started or any(self._handles))

    def read_progress(self) -> None:
        with self.lock:
            if any(self._handles):
                done, total = ctypes.c_uint64(), ctypes.c_uint64()
                pointers = ctypes.byref(done), ctypes.byref(total)
                self.library.objlane_progress(self._handles[0], *pointers)
                self.progress = done.value, total.value

    def _free_handles(self) -> None:
        self._was_started = not self.is_unstarted
        if any(self._handles) or self._refusals:
            self._outcome = self._poll(0, native.FOREVER)
            self.read_progress()
        super()._free_handles()

    def free(self) -> None:
        self.check_process()
        super().free()
        with self.lock:
            future, self.future = self.future, None
        if future is None:
            return
        if isinstance(self._outcome, Result):
            future.set_result(self._outcome)
        elif self._outcome is None or isinstance(self._outcome, concurrent.futures.CancelledError):
            concurrent.futures.Future.cancel(future)
            future.set_running_or_notify_cancel()
        else:
            future.set_exception(self._outcome)


class Future(concurrent.futures.Future[Result]):
    """A transfer in flight, which can be awaited. It goes on if this object is dropped."""

    def __init__(self, session: Session, request: native.Request, transfer: Transfer) -> None:
        super().__init__()
        if not session.relay.is_running:
            raise RuntimeError("a future cannot be started while the interpreter exits")
        self._promise = promise = _Promise(session, request, self)
        notice = session.relay.notice(promise.free)
        request.on_end, request.on_end_context = session.relay.post_function, notice
        try:
            promise.start(0, transfer)
        except BaseException:
            promise.free()
            raise
        finally:
            if promise.is_unstarted:
                session.relay.post(notice)

    def cancel(self) -> bool:
        """Stops the transfer, and returns once nothing touches its memory.

        False means that it had ended or, for a put, was already being committed.
        """
        if not self.done():
            self._promise.free()
            concurrent.futures.wait([self])  # another thread may be completing it
        return self.cancelled()

    def progress(self) -> tuple[int, int]:
        """Bytes moved so far, and bytes to move."""
        self._promise.check_process()
        self._promise.read_progress()
        return self._promise.progress

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.done():
            self._promise.check_process()
        try:
            return super().exception(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise

    def result(self, timeout: float | None = None) -> Result:
        """Ctrl-C cancels the transfer. Running out of `timeout` does not."""
        self.exception(timeout)
        return super().result()

    def __await__(self) -> Generator[Any, None, Result]:
        import asyncio  # slow to import, and already there by now

        if not self.done():
            self._promise.check_process()
        return asyncio.wrap_future(self).__await__()
