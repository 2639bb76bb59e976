"""Copies. Each is all or nothing, and a source with a checksum is verified before it shows."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import shutil
import threading
from collections.abc import Callable
from typing import Any

import fsspec
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.core import has_magic
from fsspec.utils import isfilelike

from .. import _urls
from .._crew import Crew
from .._files.cache import LARGEST_BLOCK
from .._options import RequestOptions
from ._folders import Folders, Info

_LARGE_FILE = 8 << 20
_READ_AHEAD = 128 << 20


class Plan(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Has fsspec's get(), put() or copy() say where each file would go, and moves nothing.

    They ask again about each name that a listing gave, so it remembers those for its one call.
    """

    cachable = False

    def __init__(self, system: Folders) -> None:
        super().__init__()
        self.pairs: list[tuple[Any, Any]] = []
        self._system, self._strip_protocol = system, system._strip_protocol
        self._listed: dict[str, Info] = {}

    def find(self, path: str, maxdepth: int | None = None, **_: Any) -> dict[str, Info]:
        if self._listed.get(path, {}).get("type") == "file":
            return {path: self._listed[path]}
        found: dict[str, Info] = self._system.find(path, maxdepth, withdirs=True, detail=True)
        self._listed |= found
        return found

    def glob(self, path: str, maxdepth: int | None = None, **_: Any) -> dict[str, Info]:
        system = self._system
        is_pattern = system._is_pattern(path)
        found = system.glob(path, maxdepth, detail=True) if is_pattern else {path: {"type": "file"}}
        self._listed |= found
        return found

    def isdir(self, path: str) -> bool:
        kind = self._listed.get(path, {}).get("type")
        return kind == "directory" if kind in ("file", "directory") else self._system.isdir(path)

    def exists(self, path: str, **_: Any) -> bool:
        return self._system.exists(path)

    def cp_file(self, source: Any, destination: Any, **_: Any) -> None:
        self.pairs.append((source, destination))

    get_file = put_file = cp_file


def _literal(
    source: Any, destination: Any, is_file: Callable[[str], bool], is_folder: Callable[[str], bool]
) -> tuple[Any, Any]:
    """Puts a file whose name looks like a pattern in lists, which fsspec takes as they are."""
    is_one = isinstance(source, str) and isinstance(destination, (str, os.PathLike))
    if not (is_one and has_magic(source) and is_file(source)):
        return source, destination
    destination = os.fspath(destination)
    if destination.endswith("/") or is_folder(destination):
        destination = os.path.join(destination, os.path.basename(source))
    return [source], [destination]


def _crew_for(pairs: list[tuple[Any, Any]]) -> Crew:
    """The order matters if a file is written twice, or is both read and written."""
    sources, destinations = {str(one) for one, _ in pairs}, {str(one) for _, one in pairs}
    return Crew(threads=1) if len(destinations - sources) < len(pairs) else Crew()


def _run(move: Callable[..., None], plan: Plan, callback: Any, keywords: dict[str, Any]) -> None:
    crew, lock = _crew_for(plan.pairs), threading.Lock()  # which guards the callback

    def move_one(pair: tuple[Any, Any]) -> None:
        with lock:
            child = callback.branched(*pair)
        with child:
            move(*pair, callback=child, _crew=crew, **keywords)
        with lock:
            callback.relative_update(1)

    callback.set_size(len(plan.pairs))
    crew.map(move_one, plan.pairs)


class Copies(Folders):
    def _pour(
        self, url: str, options: RequestOptions, sink: Any, callback: Any, crew: Crew | None
    ) -> None:
        """`sink` gives the file to write as a context, once the source has been found."""
        crew = crew or Crew()
        if _urls.parse(url).is_local:
            options = options | {"verify": "auto"}
        with contextlib.ExitStack() as stack:
            source = stack.enter_context(self.client.open(url, read_ahead=_READ_AHEAD, **options))
            if source.size > _LARGE_FILE:
                stack.enter_context(crew.large_turns)
            crew.check()
            file = stack.enter_context(sink())
            callback.set_size(source.size)
            while data := source.read(LARGEST_BLOCK):
                crew.check()
                file.write(data)
                callback.relative_update(len(data))
            source.close()  # its verdict comes before the copy shows

    # One file

    def get_file(
        self,
        rpath: Any,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        *,
        _crew: Crew | None = None,
        **keywords: Any,
    ) -> None:
        if outfile is None and isfilelike(lpath):
            outfile = lpath

        def sink() -> Any:
            if outfile is not None:
                return contextlib.nullcontext(outfile)
            return self.client.open(_urls.of_path(lpath), "wb")

        if outfile is not None or self._has_file(rpath) or not self.isdir(rpath):
            self._pour(self._url(rpath), self._with(keywords), sink, callback, _crew)
        else:
            os.makedirs(lpath, exist_ok=True)

    def put_file(
        self,
        lpath: Any,
        rpath: Any,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        *,
        _crew: Crew | None = None,
        **keywords: Any,
    ) -> None:
        def sink() -> Any:
            return self.open(rpath, "xb" if mode == "create" else "wb", **keywords)

        if os.path.isdir(lpath):
            self.makedirs(rpath, exist_ok=True)
        else:
            self._pour(_urls.of_path(lpath), {}, sink, callback, _crew)

    def cp_file(
        self, path1: Any, path2: Any, *, _crew: Crew | None = None, **keywords: Any
    ) -> None:
        """On the server where it can, and else through memory."""
        source, destination, options = self._url(path1), self._url(path2), self._with(keywords)
        is_local = [_urls.parse(url).is_local for url in (source, destination)]
        is_alias = all(is_local) and os.path.realpath(source) == os.path.realpath(destination)
        if source == destination or is_alias:
            raise shutil.SameFileError(f"{_urls.parse(source).shown} cannot be its own copy")
        if self.info(path1)["type"] != "file":
            self.makedirs(path2, exist_ok=True)
            return
        try:
            self.client.copy_on_server(source, destination, source_options=self._options, **options)
            return
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
        found = self.client.stat(source, **self._options)
        kept: RequestOptions = {"content_type": found.content_type or None}
        kept["metadata"] = found.metadata

        def sink() -> Any:
            return self.client.open(
                destination, "wb", **(options if any(is_local) else kept | options)
            )

        pinned = self._options | {"if_match": found.etag or None}
        self._pour(source, pinned, sink, DEFAULT_CALLBACK, _crew)

    # Many files

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **keywords: Any,
    ) -> None:
        plan = Plan(self)
        rpath, lpath = _literal(rpath, lpath, self._has_file, os.path.isdir)
        plan.get(rpath, lpath, recursive, maxdepth=maxdepth)
        _run(self.get_file, plan, callback, keywords)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **keywords: Any,
    ) -> None:
        plan = Plan(self)
        lpath, rpath = _literal(lpath, rpath, os.path.isfile, self.isdir)
        plan.put(lpath, rpath, recursive, maxdepth=maxdepth)
        _run(self.put_file, plan, callback, keywords)

    def _place(self, path: Any) -> str:
        """Where a path leads. In a key "..", "." and "//" are literal, but not on a disk."""
        url = self._url(path)
        return os.path.normpath(f"/{url.lstrip('/')}") if url.startswith("/") else url

    def _check_inside(self, folder: Any, pairs: list[tuple[str, str]]) -> None:
        top = self._place(folder)
        for source, destination in pairs:
            if os.path.commonpath([top, self._place(destination)]) != top:
                shown = _urls.parse(self._url(source)).shown
                raise ValueError(f"{shown} would be copied to a place outside {top}")

    def _pairs(self, path1: Any, path2: Any, *how: Any) -> list[tuple[str, str]]:
        plan = Plan(self)
        plan.copy(*_literal(path1, path2, self._has_file, self.isdir), *how)
        pairs = [(self._strip_protocol(a), self._strip_protocol(b)) for a, b in plan.pairs]
        if not isinstance(path2, list) and self._is_local(self._strip_protocol(path2)):
            self._check_inside(path2, pairs)
        return pairs

    def _copy_all(
        self, pairs: list[tuple[str, str]], skips_absent: bool, keywords: dict[str, Any]
    ) -> None:
        crew = _crew_for(pairs)

        def copy_one(pair: tuple[str, str]) -> None:
            try:
                self.cp_file(*pair, _crew=crew, **keywords)
            except FileNotFoundError:  # which may also mean the destination's bucket
                if not skips_absent or self.exists(pair[0]):
                    raise

        crew.map(copy_one, pairs)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **keywords: Any,
    ) -> None:
        skips_absent = recursive if on_error is None else on_error != "raise"
        self._copy_all(self._pairs(path1, path2, recursive, maxdepth), skips_absent, keywords)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **keywords: Any,
    ) -> None:
        """Removes only what it has copied, and only after all of that."""
        if self._strip_protocol(path1) == self._strip_protocol(path2):
            return
        pairs = self._pairs(path1, path2, recursive, maxdepth)
        if not (pairs or recursive) and self.isdir(path1):
            raise IsADirectoryError(errno.EISDIR, f"{self._url(path1)} needs recursive=True")
        sources = [source for source, _ in pairs]
        files = set(itertools.compress(sources, Crew().map(self._has_file, sources)))
        copies = [destination for source, destination in pairs if source in files]
        if len(set(map(self._place, [*files, *copies]))) < len(files) + len(copies):
            raise shutil.SameFileError("the move would replace a file that it also moves")
        self._copy_all(pairs, False, keywords)
        Crew().map(self.rm_file, sorted(files))
        self._rm_empty_folders([name for name in sources if name not in files])
