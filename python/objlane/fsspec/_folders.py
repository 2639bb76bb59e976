"""Paths, and the calls that look at objects and folders. No listing is cached."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TypeAlias, cast

import fsspec
from fsspec.utils import stringify_path

from .. import _urls
from .._client import Client, default_client
from .._crew import Crew
from .._options import Object, RequestOptions, make_request
from ._sightings import Sightings

Info: TypeAlias = dict[str, Any]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
# fsspec's own options, which concern its cache of listings and its event loop.
_UNUSED = ("use_listings_cache", "listings_expiry_time", "max_paths", "asynchronous", "loop")
# Besides these, s3fs passes on the parameters of S3's calls, whose names begin with a capital.
_OF_S3FS = ("acl", "s3_additional_kwargs")


@functools.lru_cache(maxsize=32)
def _is_scheme(name: str) -> bool:
    try:
        return name == "file" or not _urls.parse(f"{name}://owner/name").is_local
    except ValueError:
        return False


def _folder_info(path: str) -> Info:
    return {"name": path, "size": 0, "type": "directory"}


def _file_info(path: str, found: Object) -> Info:
    # Caches, such as that of Hugging Face's datasets, notice a change by ETag or mtime.
    return {
        "name": path,
        "size": found.size,
        "type": "file",
        "ETag": found.etag,
        "mtime": found.modified and found.modified.timestamp(),
    }


class Folders(fsspec.AbstractFileSystem):  # type: ignore[misc]
    protocol: str | tuple[str, ...] = "objlane"
    scheme: str | None = None  # None if it is the first name of each path

    def __init__(
        self, *, client: Client | None = None, options: RequestOptions | None = None, **rest: Any
    ) -> None:
        super().__init__()
        self._options: RequestOptions = {**(options or {})}
        if rest.pop("requester_pays", False):
            self._options["requester_pays"] = True
        make_request(self._options)
        self._sightings = Sightings(may_vouch=rest.get("use_listings_cache", True))
        rest = {name: value for name, value in rest.items() if name not in _UNUSED}
        if client and rest:
            raise TypeError(
                f"a client that is given has its own options, so drop {', '.join(rest)}"
            )
        self._client = Client(**rest) if rest else client

    @property
    def client(self) -> Client:
        return self._client or default_client()

    def _with(self, keywords: dict[str, Any]) -> RequestOptions:
        """Callers also pass keywords that are meant for fsspec's own buffers and other systems."""
        # Dropping one of these could store an object unencrypted, or open to the wrong people.
        if meant := [k for k, v in keywords.items() if v and (k[:1].isupper() or k in _OF_S3FS)]:
            raise TypeError(f"{meant[0]} is an option of s3fs; use objlane's request options")
        known = {k: v for k, v in keywords.items() if k in RequestOptions.__annotations__}
        return self._options | cast(RequestOptions, known)

    # Paths

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        if cls.scheme:
            return super()._strip_protocol(path).lstrip("/")
        text = stringify_path(path).removeprefix("objlane://")
        if text.startswith("file://"):
            text = os.path.abspath(_urls.parse(text).key)
        if found := _SCHEME.match(text):
            text = f"{found[1].lower()}/{text[found.end() :]}"
        return (f"file{text}" if text.startswith("/") else text).rstrip("/")

    def _split(self, path: str) -> tuple[str, str]:
        """The scheme and the rest of a path that has been stripped."""
        if self.scheme and (found := _SCHEME.match(path)):
            raise ValueError(f"this file system serves {self.scheme}://, and not {found[0]}")
        scheme, _, rest = (self.scheme, "", path) if self.scheme else path.partition("/")
        if not _is_scheme(scheme):
            raise ValueError("a path starts with its store, as in s3/BUCKET/KEY or file/tmp/NAME")
        return scheme, rest

    def _url(self, path: Any) -> str:
        scheme, rest = self._split(self._strip_protocol(path))
        return f"/{rest}" if scheme == "file" else f"{scheme}://{rest}"

    def _is_local(self, path: str) -> bool:
        return self._split(path)[0] == "file"

    def _missing(self, path: str) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, f"{_urls.parse(self._url(path)).shown} is absent")

    # Looking

    def _entries(self, path: str, **how: Any) -> Iterator[tuple[str, Object]]:
        """What a folder holds, by path. The object that marks the folder has the folder's own."""
        is_top = not self._split(path)[1]
        url = self._url(path) if is_top else _urls.join(self._url(path), "")
        folder = _urls.parse(url)
        if not folder.is_listable or (folder.is_local and not os.path.isdir(url)):
            raise self._missing(path)
        for found in self.client.list(url, **how, **self._options):
            name = found.key.removeprefix(folder.key).rstrip("/")
            yield "/".join(filter(None, (path, name))), found

    def _stat(self, path: str) -> Info | None:
        url = self._url(path)
        if not self._split(path)[1] or _urls.parse(url).is_folder:
            return None
        try:
            found = self.client.stat(url, **self._options)
        except FileNotFoundError:
            return None
        self._sightings.note(path, found.size, vouches=False)
        return _file_info(path, found)

    def _is_bucket(self, path: str) -> bool:
        return not self._split(path)[1] or _urls.parse(self._url(path)).is_folder

    def isfile(self, path: Any) -> bool:
        path = self._strip_protocol(path)
        return self._sightings.vouch_once(path) or self._has_file(path)

    def _has_file(self, path: Any) -> bool:
        return self._stat(self._strip_protocol(path)) is not None

    def _is_pattern(self, path: str) -> bool:
        """A file's own name is never taken for one."""
        return fsspec.core.has_magic(path) and not self._has_file(path)

    def invalidate_cache(self, path: Any = None) -> None:
        self._sightings.forget()

    def isdir(self, path: Any) -> bool:
        path = self._strip_protocol(path)
        if self._is_local(path):
            return os.path.isdir(self._url(path))
        try:
            return (
                not self._split(path)[1]
                or any(self._entries(path, limit=1))
                or self._is_bucket(path)
            )
        except FileNotFoundError:
            return False

    def exists(self, path: Any, **_: Any) -> bool:
        """Unlike the inherited one, it does not take a failure for an absence."""
        return self._has_file(path) or self.isdir(path)

    def info(self, path: Any, **_: Any) -> Info:
        path = self._strip_protocol(path)
        if found := self._stat(path):
            self._sightings.note(path, found["size"], vouches=True)
            return found
        if not self.isdir(path):
            raise self._missing(path)
        return _folder_info(path)

    def modified(self, path: Any) -> datetime | None:
        return self.client.stat(self._url(path), **self._options).modified

    def _info_of(self, path: str, found: Object) -> Info:
        if not found.key.endswith("/") and not found.is_prefix:
            return _file_info(path, found)
        # A walk must not follow a link, least of all for rm().
        is_link = self._is_local(path) and os.path.islink(self._url(path))
        return _folder_info(path) | ({"type": "link"} if is_link else {})

    def ls(self, path: Any, detail: bool = True, **_: Any) -> list[Any]:
        path, entries = self._strip_protocol(path), []
        with contextlib.suppress(FileNotFoundError):
            entries = [self._info_of(*entry) for entry in self._entries(path)]
        if entries:
            entries = [entry for entry in entries if entry["name"] != path]
        elif (info := self.info(path))["type"] == "file":
            entries = [info]
        return entries if detail else [entry["name"] for entry in entries]

    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **_: Any,
    ) -> Any:
        """One listing, however deep the folders are. A failure is never taken for emptiness."""
        path = self._strip_protocol(path)
        if maxdepth is not None and maxdepth < 1:
            raise ValueError("maxdepth must be at least 1")
        found: dict[str, Info] = {}
        with contextlib.suppress(FileNotFoundError):
            self._find(path, maxdepth, found)
        if not found and (info := self._stat(path)):
            found[path] = info
        elif path and path not in found and (found or self.isdir(path)):
            found[path] = _folder_info(path)
        names = [n for n in sorted(found) if withdirs or found[n]["type"] == "file"]
        return {name: found[name] for name in names} if detail else names

    def _find(self, path: str, depth: int | None, found: dict[str, Info]) -> None:
        is_flat = depth is None and bool(self._split(path)[1]) and not self._is_local(path)
        for name, entry in self._entries(path, recursive=is_flat):
            info = self._info_of(name, entry)
            if info["type"] == "file" or name not in found:
                found[name] = info
            if is_flat:
                while len(name := name.rpartition("/")[0]) > len(path) and name not in found:
                    found[name] = _folder_info(name)
            elif info["type"] == "directory" and name != path and depth != 1:
                self._find(name, depth and depth - 1, found)

    # Making and removing

    def mkdir(self, path: Any, create_parents: bool = True, **_: Any) -> None:
        """In a store this makes only a bucket, since folders there are made by their objects."""
        path = self._strip_protocol(path)
        if self._is_local(path):
            (os.makedirs if create_parents else os.mkdir)(self._url(path))
        elif self._is_bucket(path):
            if self.isdir(path):
                raise FileExistsError(errno.EEXIST, f"{self._url(path)} already exists")
            self.client.make_bucket(self._url(path))

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        path = self._strip_protocol(path)
        if self._is_local(path):
            os.makedirs(self._url(path), exist_ok=exist_ok)
        elif not exist_ok:  # fsspec asks for every parent of a file, and a writer may not list
            self.mkdir(path)

    def rmdir(self, path: Any) -> None:
        path = self._strip_protocol(path)
        if self._is_local(path):
            os.rmdir(self._url(path))
        elif any(name != path for name, _ in self._entries(path, limit=2)):
            raise OSError(errno.ENOTEMPTY, f"{self._url(path)} is not empty")
        elif self._is_bucket(path):
            raise OSError(errno.ENOTSUP, f"{self._url(path)} is a bucket, which objlane leaves")
        else:
            self.client.remove(self._url(path) + "/", **self._options)

    def rm_file(self, path: Any) -> None:
        self.client.remove(self._url(path), **self._options)
        self.invalidate_cache()

    def _rm_empty_folders(self, paths: list[str]) -> None:
        for path in sorted(paths, reverse=True):
            try:
                self.rmdir(path)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.ENOTSUP, errno.ENOENT, errno.ENOTDIR):
                    raise

    def _top(self, path: str, is_folder: bool) -> Info:
        if self._is_local(path) and os.path.islink(self._url(path)):
            return {"type": "link"}
        if not is_folder:
            return self.info(path)
        if not self.isdir(path):
            raise FileNotFoundError(errno.ENOENT, f"there is no folder {self._url(path)}/")
        return _folder_info(path)

    def _expand(self, given: Any, recursive: bool, maxdepth: int | None) -> dict[str, Info]:
        """All that a path or a pattern names. A final "/" spares files of the same name."""
        path, is_folder = self._strip_protocol(given), stringify_path(given).endswith("/")
        is_pattern = self._is_pattern(path)
        if is_pattern:
            tops = self.glob(path + "/" * is_folder, maxdepth=maxdepth, detail=True)
        else:
            tops = {path: self._top(path, is_folder)}
        found, depth = dict(tops), maxdepth and maxdepth - is_pattern
        for top, info in tops.items():
            if recursive and depth != 0 and info["type"] == "directory":
                found |= self.find(top, depth, withdirs=True, detail=True)
        return found

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """A bucket is emptied, and stays."""
        paths = path if isinstance(path, list) else [path]
        parts = Crew().map(lambda each: self._expand(each, recursive, maxdepth), paths)
        found = {name: info["type"] for part in parts for name, info in part.items()}
        folders = [name for name, kind in found.items() if kind == "directory"]
        if folders and not recursive:
            raise IsADirectoryError(errno.EISDIR, f"{self._url(folders[0])} needs recursive=True")
        Crew().map(self.rm_file, [name for name, kind in found.items() if kind != "directory"])
        self._rm_empty_folders(folders)
