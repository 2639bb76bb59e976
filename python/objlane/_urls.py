"""URLs, as the library takes them apart and joins them."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native as native
from ._errors import check
from ._options import Url, encode
from ._session import Session, interruptible


@dataclass(frozen=True, slots=True)
class ParsedUrl:
    """The fields of objlane_url that the package uses."""

    key: str
    is_local: bool
    shown: str
    is_listable: bool
    is_folder: bool
    is_read_only: bool
    has_revisions: bool


@contextlib.contextmanager
def _made_by(function: str, *arguments: Any) -> Iterator[Any]:
    url = ctypes.POINTER(native.Url)()
    try:
        check(getattr(native.library(), function)(*arguments, ctypes.byref(url)))
        yield url
    finally:
        native.library().objlane_url_free(url)


def parse(url: Url) -> ParsedUrl:
    """Raises ValueError for an unknown scheme or a wrong form."""
    with _made_by("objlane_url_parse", encode(url)) as parsed:
        found = parsed.contents
        key, shown = native.decode(found.key), native.decode(found.shown)
        flags = found.is_listable, found.is_folder, found.is_read_only, bool(found.revision)
        return ParsedUrl(key, found.is_local, shown, *flags)


def join(folder: Url, name: str) -> str:
    """The URL of a literal name in a folder."""
    with (
        _made_by("objlane_url_parse", encode(folder)) as parsed,
        _made_by("objlane_url_join", parsed, encode(name, "a name")) as joined,
    ):
        return native.decode(joined.contents.text)


def parent(url: Url) -> str:
    """The folder that holds an object or a folder, with its "/"."""
    with (
        _made_by("objlane_url_parse", encode(url)) as parsed,
        _made_by("objlane_url_parent", parsed) as found,
    ):
        return native.decode(found.contents.text)


def pin(session: Session, url: Url, request: native.Request) -> str:
    def call() -> str:
        with _made_by("objlane_pin", session.handle, encode(url), ctypes.byref(request)) as pinned:
            return native.decode(pinned.contents.text)

    return interruptible(call, request) if parse(url).has_revisions else os.fsdecode(url)


def of_path(path: Url) -> str:
    """An absolute URL for a path, even one that looks like another URL."""
    return join("/", str(Path(path).absolute()).lstrip("/"))


def anchored(url: str) -> str:
    """A URL that names the same file after the working directory has changed."""
    parsed = parse(url)
    return of_path(parsed.key) if parsed.is_local and parsed.key[:1] != "/" else url
