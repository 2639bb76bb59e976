"""Statuses as exceptions."""

from __future__ import annotations

import errno
from concurrent.futures import CancelledError

from . import _native as native


class ChangedError(OSError):
    """The object was replaced while it was read, or `if_match` failed."""


class CorruptError(OSError):
    """A checksum differs, or a file is malformed."""


class ThrottledError(OSError):
    """The store kept asking to slow down."""


class UncertainError(OSError):
    """A write's reply was lost. The object is stored whole or not at all."""


class RangeError(ValueError):
    """The object and the range or memory do not fit each other."""


_EXCEPTIONS: dict[int, tuple[type[Exception], int | None]] = {
    native.ERR_INVALID: (ValueError, None),
    native.ERR_NOT_FOUND: (FileNotFoundError, errno.ENOENT),
    native.ERR_DENIED: (PermissionError, errno.EACCES),
    native.ERR_EXISTS: (FileExistsError, errno.EEXIST),
    native.ERR_CHANGED: (ChangedError, None),
    native.ERR_RANGE: (RangeError, None),
    native.ERR_CORRUPT: (CorruptError, None),
    native.ERR_TIMEOUT: (TimeoutError, errno.ETIMEDOUT),
    native.ERR_CANCELLED: (CancelledError, None),
    native.ERR_THROTTLED: (ThrottledError, None),
    native.ERR_NETWORK: (ConnectionError, None),
    native.ERR_NO_MEMORY: (MemoryError, None),
    native.ERR_DEVICE: (RuntimeError, None),
    native.ERR_UNSUPPORTED: (OSError, errno.ENOTSUP),
    native.ERR_UNCERTAIN: (UncertainError, None),
    native.ERR_FORKED: (RuntimeError, None),
}


def error_for(status: int, message: str | None = None) -> Exception:
    """By default the message is that of the call which just failed on this thread."""
    if message is None:
        message = native.decode(native.library().objlane_last_error())
    kind, number = _EXCEPTIONS.get(status, (OSError, None))
    return kind(message) if number is None else kind(number, message)


def check(status: int) -> None:
    if status != native.OK:
        raise error_for(status)
