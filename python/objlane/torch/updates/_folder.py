"""The objects under a publisher's URL: finding, committing and pruning versions."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ... import _urls
from ..._client import Client, default_client
from ..._errors import CorruptError
from ..._options import Object, RequestOptions, Url
from ._manifest import LAST_VERSION, Hint, Manifest, seal, unseal

T = TypeVar("T")

_HINT = "latest.json"
_OWN_OPTIONS = ("allow_short", "create_only", "if_match", "version_id", "stream")


class ConflictError(FileExistsError):
    """Another publisher has the URL."""


def _manifest_name(version: int) -> str:
    return f"versions/{version:010d}.json"


def data_name(version: int, version_id: str) -> str:
    """No two attempts at a version share a folder, so none can spoil another."""
    return f"data/{version:010d}-{version_id}/"


def changes_name(data: str, rank: int) -> str:
    return f"{data}changes-{rank:05d}.olchanges"


def model_name(data: str) -> str:
    return f"{data}model/"


class Folder:
    def __init__(self, url: Url, client: Client | None, options: RequestOptions | None) -> None:
        self.client = client or default_client()
        self.options: RequestOptions = {**(options or {})}
        if refused := [name for name in _OWN_OPTIONS if self.options.get(name)]:
            raise TypeError(f"the option {refused[0]} does not apply to weight updates")
        # All that is read has a checksum of its own.
        self.read_options: RequestOptions = {**self.options, "verify": "off"}
        given = _urls.join(url, "")
        self.shown = _urls.parse(given).shown
        self._url = _urls.join(_urls.anchored(given), "")
        self._parsed = _urls.parse(self._url)

    def url_of(self, name: str) -> str:
        return _urls.join(self._url, name)

    def conflict(self, why: str) -> ConflictError:
        return ConflictError(errno.EEXIST, f"cannot publish to {self.shown}: {why}")

    def read(self, name: str, parse: Callable[[dict[str, Any]], T]) -> T:
        text = self.client.get_bytes(self.url_of(name), **self.read_options)
        try:
            return parse(unseal(text))
        except CorruptError as error:
            raise CorruptError(f"{self.shown}{name} is corrupt: {error}") from None
        except OSError as error:
            raise OSError(error.errno, f"cannot use {self.shown}{name}: {error.strerror}") from None

    def write(self, name: str, fields: Mapping[str, Any]) -> None:
        self.client.put(self.url_of(name), seal(fields), **self.options)

    def etag(self, name: str) -> str | None:
        try:
            return self.client.stat(self.url_of(name), **self.read_options).etag
        except FileNotFoundError:
            return None

    def replace(self, name: str, fields: Mapping[str, Any], etag: str | None) -> None:
        """Raises ChangedError if another has written it since, however late the put arrives."""
        only_that: RequestOptions = {**self.options, "if_match": etag} if etag else self.options
        try:
            self.client.put(self.url_of(name), seal(fields), **only_that)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            self.write(name, fields)  # the store refuses conditions

    def create(self, name: str, fields: Mapping[str, Any]) -> None:
        """Raises FileExistsError if another's is there. The fields hold a random token."""
        url, text = self.url_of(name), seal(fields)
        only_new: RequestOptions = {**self.options, "create_only": True}
        try:
            self.client.put(url, text, **only_new)
        except OSError as error:
            if error.errno == errno.ENOTSUP and not self.client.exists(url, **self.read_options):
                self.client.put(url, text, **self.options)  # the store refuses conditions
                return
            # The put may have succeeded, and only its reply have been lost.
            try:
                stored = self.client.get_bytes(url, **self.read_options)
            except OSError:
                raise error from None
            if stored != text:
                raise FileExistsError(errno.EEXIST, f"{self.shown}{name} exists") from None

    def _list(self, name: str, recursive: bool = False) -> list[Object]:
        try:
            return self.client.list(self.url_of(name), recursive=recursive, **self.options)
        except FileNotFoundError:
            if self._parsed.is_local:
                return []
            raise  # the bucket is missing

    def _numbered(self, name: str, ending: str) -> list[tuple[int, str]]:
        """Our own entries of a folder, oldest first, each with its version."""
        found = (re.search(rf"/(([0-9]{{10}}){ending})\Z", each.key) for each in self._list(name))
        return sorted((int(match[2]), name + match[1]) for match in found if match)

    # Versions

    def manifest(self, version: int) -> Manifest:
        try:
            return self.read(_manifest_name(version), lambda fields: Manifest.of(fields, version))
        except FileNotFoundError as error:
            why = f"{self.shown} has no version {version}: {error.strerror}"
            raise FileNotFoundError(errno.ENOENT, why) from None

    def check_format(self, version: int) -> None:
        """Versions of a later format must be neither followed by ours nor pruned."""
        with contextlib.suppress(FileNotFoundError, CorruptError):
            self.read(_manifest_name(version), dict)

    def has(self, version: int) -> bool:
        return self.client.exists(self.url_of(_manifest_name(version)), **self.read_options)

    def hint(self) -> Hint:
        try:
            return self.read(_HINT, Hint.of)
        except (FileNotFoundError, CorruptError):
            return Hint(0, "")

    def newest(self, listed: bool = False) -> int:
        """0 if there is none. Unless it is `listed`, this may name one that has been pruned."""
        return self.newest_from(0 if listed and self._parsed.is_listable else self.hint().version)

    def newest_from(self, version: int) -> int:
        """The hint may be behind or absent. The strides double, so any search is short."""
        if not version and self._parsed.is_listable:
            version = max(self._numbered("versions/", r"\.json"), default=(0, ""))[0]
        stride = 1
        while stride:
            if not self.has(version + stride):
                stride //= 2
                continue
            version, stride = version + stride, 2 * stride
            if version > LAST_VERSION:
                raise CorruptError(f"the server of {self.shown} says that every name exists")
        return version

    def commit(self, manifest: Manifest) -> None:
        try:
            self.create(_manifest_name(manifest.version), manifest.fields())
        except FileExistsError:
            raise self.conflict(f"version {manifest.version} was published meanwhile") from None

    def announce(self, manifest: Manifest) -> None:
        self.write(_HINT, Hint(manifest.version, manifest.id)._asdict())

    def remove_data(self, data: str) -> None:
        for each in self._list(data, recursive=True):
            self.client.remove(each.url, **self.options)
        if self._parsed.is_local:
            for name in (model_name(data), data):
                with contextlib.suppress(OSError):
                    os.rmdir(os.path.join(self._parsed.key, name))

    def prune(self, oldest_kept: int) -> None:
        """Manifests go first and in order, so the versions that are left never have a gap."""
        for version, name in self._numbered("versions/", r"\.json"):
            if version < oldest_kept:
                self.client.remove(self.url_of(name), **self.options)
        for version, name in self._numbered("data/", "-[0-9a-f]{16}/"):
            if version < oldest_kept:
                self.remove_data(name)
