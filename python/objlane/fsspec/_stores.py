"""A file system for each store, whose paths are those of the store's usual one."""

from __future__ import annotations

from typing import Any

import fsspec

from ._system import FileSystem

# s3fs's names for a client's options, which programs and pandas pass.
_S3FS_NAMES = {
    "anon": "anonymous",
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "region_name": "region",
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
}


class S3FileSystem(FileSystem):
    """Its paths are BUCKET/KEY. It also takes s3fs's options for keys, endpoint and region."""

    protocol = ("s3", "s3a")
    scheme = "s3"

    def __init__(self, *, client_kwargs: dict[str, Any] | None = None, **options: Any) -> None:
        if "verify" in (client_kwargs or {}):
            raise TypeError("verify in client_kwargs is not supported; give a file as ca_bundle")
        # As in s3fs, a None does not undo the same setting under another name or in client_kwargs.
        given = [*(client_kwargs or {}).items(), *options.items()]
        super().__init__(
            **{_S3FS_NAMES.get(k, k): value for k, value in given if value is not None}
        )


class GoogleFileSystem(FileSystem):
    """Its paths are BUCKET/KEY."""

    protocol = ("gs", "gcs")
    scheme = "gs"


class AzureFileSystem(FileSystem):
    """Its paths are CONTAINER/KEY, or CONTAINER@HOST/KEY."""

    protocol = ("az", "abfs", "abfss")
    scheme = "az"


class HubFileSystem(FileSystem):
    """Its paths are [TYPE/]OWNER/NAME[@REVISION]/PATH. It cannot write."""

    protocol = ("hf",)
    scheme = "hf"


_SYSTEMS = {
    system.scheme: system
    for system in (S3FileSystem, GoogleFileSystem, AzureFileSystem, HubFileSystem)
}


def register(*schemes: str) -> None:
    """Has fsspec use objlane for these of "s3", "gs", "az" and "hf", in this process."""
    if not schemes or not set(schemes) <= _SYSTEMS.keys():
        raise ValueError(f"name one or more of {', '.join(_SYSTEMS)}, not {schemes}")
    for system in map(_SYSTEMS.__getitem__, schemes):
        for protocol in system.protocol:
            fsspec.register_implementation(protocol, system, clobber=True)


# An installed package has an entry point for this. A checkout has none.
fsspec.register_implementation("objlane", FileSystem, clobber=True)
