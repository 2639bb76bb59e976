"""objlane.h in ctypes, and where the library is. A test holds all of this against the header."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

VERSION = "0.2.0"
BUNDLE = Path(__file__).parent / "native"

OK = 0
PENDING = 1
ERR_INVALID = 2
ERR_NOT_FOUND = 3
ERR_DENIED = 4
ERR_EXISTS = 5
ERR_CHANGED = 6
ERR_RANGE = 7
ERR_CORRUPT = 8
ERR_TIMEOUT = 9
ERR_CANCELLED = 10
ERR_THROTTLED = 11
ERR_NETWORK = 12
ERR_SERVER = 13
ERR_IO = 14
ERR_NO_MEMORY = 15
ERR_DEVICE = 16
ERR_UNSUPPORTED = 17
ERR_UNCERTAIN = 18
ERR_FORKED = 19

ALLOW_SHORT = 1
WHOLE_OBJECT = 2
CREATE_ONLY = 4
RECURSIVE = 8
REQUESTER_PAYS = 16
STATS_RESET = 1
STATS_COUNT_PAUSES = 2
BROKEN_LINKS = 32
MORE_FOLLOWS = 64

CHANGES_ABSOLUTE = 1

DEFAULT_STREAM = 1
FOREVER = -1
PRESIGN_OFFLINE = 1 << 0
MOST_PIECES = 4194304
MOST_KEYS = 1048576

# By the prefix of their constants. A name's position is its value.
ENUMS = {
    "ADDRESSING": ("auto", "path", "virtual"),
    "CACHE": ("get", "put", "exists", "remove"),
    "CHECKSUM": ("default", "none", "crc64nvme", "crc32c", "crc32"),
    "FEATURE": ("host", "staged", "rdma", "gdrcopy", "s3", "endpoint", "kernels"),
    "LOG": ("warning", "info", "debug"),
    "RDMA": ("auto", "off", "require"),
    "RDMA_DIALECT": ("auto", "cuobject", "hipobj-rc-v2", "hipobj-rc-v3"),
    "RDMA_HEADERS": ("default", "standard", "versitygw", "dell"),
    "RDMA_PROVIDER": ("default", "verbs", "cuobject"),
    "VERIFY": ("default", "auto", "require", "off"),
}


def _of(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(Structure):
    """A struct that starts with struct_size."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


class RdmaOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        *_of(c_int, "provider dialect headers"),
        ("port", c_uint32),
        *_of(c_char_p, "adapter gid"),
        *_of(c_uint64, "dc_key max_request_size"),
        *_of(c_char_p, "trusted_endpoint scratch_key server_addresses"),
    )


class Options(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        *_of(c_char_p, "endpoint_url region profile"),
        *_of(c_char_p, "access_key_id secret_access_key session_token ca_bundle"),
        ("anonymous", c_bool),
        ("addressing", c_int),
        *_of(c_uint32, "timeout_ms max_attempts threads max_connections"),
        ("staging_bytes", c_uint64),
        ("interfaces", c_char_p),
        *_of(c_void_p, "log log_context"),
        *_of(c_int, "log_level rdma"),
        ("rdma_options", POINTER(RdmaOptions)),
        ("verify", c_int),
        ("reserved", c_uint32),
    )


class Capability(Sized):
    _fields_ = (("struct_size", c_size_t), ("available", c_bool), ("detail", c_char * 1023))


class Counters(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        *_of(c_uint64, "requests retries hedges host_bytes staged_bytes rdma_bytes rdma_fallbacks"),
        *_of(c_uint64, "gdrcopy_copies cuda_copies driver_allocations pinned_bytes threads"),
    )


class Stats(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("bytes", c_uint64),
        *_of(ctypes.c_double, "seconds bytes_per_second first_byte_seconds cpu_seconds"),
        *_of(c_uint64, "requests retries hedges throttles connections threads"),
        ("limit_kind", c_char_p),
        ("limit", c_char * 512),
    )


class Pair(Structure):
    _fields_ = _of(c_char_p, "name value")


class Request(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("flags", c_uint32),
        ("checksum", c_int),
        *_of(c_char_p, "version_id if_match content_type"),
        ("metadata", POINTER(Pair)),
        ("metadata_count", c_size_t),
        *_of(c_char_p, "storage_class encryption kms_key_id customer_key"),
        ("part_size", c_uint64),
        *_of(c_void_p, "stream scope on_end on_end_context interrupt"),
        *_of(c_void_p, "on_landed on_landed_context"),
        ("read_until", c_uint64),
        ("check", c_void_p),
        ("verify", c_int),
        ("reserved", c_uint32),
        ("bearer_token", c_char_p),
    )


class Url(Structure):
    _fields_ = (
        *_of(c_char_p, "text shown scheme bucket key name"),
        *_of(c_bool, "is_local is_read_only is_listable is_folder"),
        ("revision", c_char_p),
    )


class Object(Structure):
    _fields_ = (
        *_of(c_char_p, "url key"),
        ("is_prefix", c_bool),
        ("size", c_uint64),
        ("modified", c_int64),
        *_of(c_char_p, "etag storage_class version_id content_type"),
        ("metadata", POINTER(Pair)),
        ("metadata_count", c_size_t),
        ("checksum", c_int),
        ("checksum_value", c_uint64),
        ("is_broken_link", c_bool),
        ("upload_id", c_char_p),
        ("age_seconds", c_int64),
    )


class PresignOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("request", POINTER(Request)),
        *_of(c_uint32, "seconds flags"),
    )


class Presigned(Structure):
    _fields_ = (("url", c_char_p), ("expires", c_int64))


class Finding(Structure):
    _fields_ = (
        ("check", c_char_p),
        ("outcome", c_int),
        ("detail", c_char_p),
        ("seconds", ctypes.c_double),
    )


class Extent(Structure):
    _fields_ = (*_of(c_uint64, "offset length"), ("memory", c_void_p))


class Result(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        *_of(c_uint64, "bytes host_bytes staged_bytes rdma_bytes object_size"),
        ("verified", c_bool),
        ("checksum", c_int),
        ("checksum_value", c_uint64),
        ("etag", c_char * 256),
        ("version_id", c_char * 1032),
        ("fallback", c_char * 256),
    )


class Tensor(Structure):
    _fields_ = (
        *_of(c_char_p, "name dtype"),
        ("rank", c_size_t),
        ("shape", POINTER(c_uint64)),
        ("size", c_uint64),
        ("data", c_void_p),
    )


class TensorsFile(Structure):
    _fields_ = (
        *_of(c_char_p, "url etag"),
        *_of(c_uint64, "size header_size stored_size"),
        ("is_packed", c_bool),
    )


class TensorPlace(Structure):
    _fields_ = (("file", c_size_t), *_of(c_char_p, "url etag"), ("offset", c_uint64))


class TensorsInfo(Structure):
    _fields_ = (
        ("tensors", POINTER(Tensor)),
        ("count", c_size_t),
        ("bytes", c_uint64),
        ("file_count", c_size_t),
        ("metadata", POINTER(Pair)),
        ("metadata_count", c_size_t),
        ("places", POINTER(TensorPlace)),
        ("files", POINTER(TensorsFile)),
        ("stored_bytes", c_uint64),
    )


class TensorTarget(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("slices", c_void_p),
        ("slice_count", c_size_t),
        ("memory", c_void_p),
        ("size", c_uint64),
    )


class LoadOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("request", POINTER(Request)),
        ("buffer", c_void_p),
        *_of(c_int, "memory_kind device"),
    )


class SaveOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("request", POINTER(Request)),
        ("metadata", POINTER(Pair)),
        ("metadata_count", c_size_t),
        ("shard_size", c_uint64),
        ("packed", c_bool),
        ("reserved", ctypes.c_uint8 * 7),
    )


class PackOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        *_of(POINTER(Request), "request source_request"),
        *_of(c_int, "memory_kind device"),
    )


class TensorsProgress(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        *_of(c_uint64, "done total host_bytes staged_bytes rdma_bytes"),
        ("verified_files", c_size_t),
        ("verified_bytes", c_uint64),
    )


class Span(Structure):
    _fields_ = (("memory", c_void_p), ("length", c_uint64))


class CacheOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("request", POINTER(Request)),
        *_of(c_uint32, "lookup_ms get_ms put_ms reserved"),
    )


class Weights(Structure):
    _fields_ = (
        *_of(c_void_p, "memory previous"),
        *_of(c_uint64, "size offset"),
        *_of(c_uint32, "tensor width"),
    )


class Changes(Structure):
    _fields_ = (
        ("index", Span),
        ("spans", POINTER(Span)),
        ("span_count", c_size_t),
        ("changed_values", c_uint64),
        ("is_complete", c_bool),
    )


# The result's type, then the arguments'.
_P = c_void_p
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "objlane_last_error": (c_char_p,),
    "objlane_status_name": (c_char_p, c_int),
    "objlane_version": (c_char_p,),
    "objlane_open": (c_int, _P, _P),
    "objlane_close": (None, _P),
    "objlane_warm_up": (c_int, _P, c_char_p, c_int),
    "objlane_probe": (c_int, _P, c_int, _P),
    "objlane_read_counters": (c_int, _P, _P),
    "objlane_read_stats": (c_int, _P, c_int, _P),
    "objlane_url_parse": (c_int, c_char_p, _P),
    "objlane_url_join": (c_int, _P, c_char_p, _P),
    "objlane_url_parent": (c_int, _P, _P),
    "objlane_pin": (c_int, _P, _P, _P, _P),
    "objlane_url_free": (None, _P),
    "objlane_start_stat": (c_int, _P, c_char_p, _P, _P),
    "objlane_start_list": (c_int, _P, c_char_p, _P, _P),
    "objlane_start_next_page": (c_int, _P, _P, _P, _P),
    "objlane_start_remove": (c_int, _P, c_char_p, _P, _P),
    "objlane_start_make_bucket": (c_int, _P, c_char_p, _P, _P),
    "objlane_start_list_uploads": (c_int, _P, c_char_p, _P, _P),
    "objlane_start_abort_upload": (c_int, _P, c_char_p, c_char_p, _P, _P),
    "objlane_start_server_copy": (c_int, _P, c_char_p, c_char_p, _P, _P, _P),
    "objlane_presign": (c_int, _P, c_char_p, _P, _P),
    "objlane_presigned_free": (None, _P),
    "objlane_exercise": (c_int, _P, c_char_p, _P, _P, _P),
    "objlane_operation_object": (POINTER(Object), _P, c_size_t),
    "objlane_start_get": (c_int, _P, c_char_p, _P, c_size_t, _P, _P),
    "objlane_start_put": (c_int, _P, c_char_p, _P, c_size_t, _P, _P),
    "objlane_start_pack": (c_int, _P, c_char_p, c_char_p, _P, _P),
    "objlane_start_unpack": (c_int, _P, c_char_p, c_char_p, _P, _P),
    "objlane_upload_begin": (c_int, _P, c_char_p, c_uint64, _P, _P),
    "objlane_upload_append": (c_int, _P, _P, c_size_t, _P, _P),
    "objlane_upload_commit": (c_int, _P, _P),
    "objlane_upload_free": (None, _P),
    "objlane_wait": (c_int, _P, c_int, _P),
    "objlane_progress": (None, _P, _P, _P),
    "objlane_cancel": (None, _P),
    "objlane_operation_free": (None, _P),
    "objlane_checksum_memory": (c_int, _P, c_int, _P, c_uint64, _P),
    "objlane_checksum_join": (c_uint64, c_int, c_uint64, c_uint64, c_uint64),
    "objlane_verify_mode": (c_int, _P, _P),
    "objlane_cache_open": (c_int, _P, c_char_p, _P, _P),
    "objlane_cache_close": (None, _P),
    "objlane_cache_submit": (c_int, _P, c_int, _P, _P, c_size_t, _P, _P),
    "objlane_cache_collect": (c_size_t, _P, _P, c_size_t),
    "objlane_cache_descriptor": (c_int, _P),
    "objlane_weights_sum": (c_int, _P, _P, c_size_t, _P),
    "objlane_changes_find": (c_int, _P, _P, c_size_t, c_int, c_uint64, _P, _P),
    "objlane_changes_free": (None, _P),
    "objlane_changes_check": (c_int, _P, _P, _P, _P, c_size_t),
    "objlane_changes_apply": (c_int, _P, _P, _P, _P, c_size_t),
    "objlane_check_create": (c_int, _P, _P),
    "objlane_check_free": (None, _P),
    "objlane_check_pending": (c_uint64, _P),
    "objlane_check_export": (c_int, _P, _P, _P),
    "objlane_check_import": (c_int, _P, _P, c_size_t),
    "objlane_tensors_check": (_P, _P, c_size_t),
    "objlane_tensors_open": (c_int, _P, c_char_p, _P, _P),
    "objlane_tensors_close": (None, _P),
    "objlane_tensors_describe": (POINTER(TensorsInfo), _P),
    "objlane_tensors_load": (c_int, _P, _P, c_size_t, _P, _P),
    "objlane_tensors_read": (c_int, _P, c_size_t, _P, c_size_t, _P, _P),
    "objlane_tensors_save": (c_int, _P, c_char_p, _P, c_size_t, _P, _P),
    "objlane_tensors_wait": (c_int, _P, c_int, _P),
    "objlane_tensors_job_free": (None, _P),
}
_HELPER_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "objlane_batch_start": (c_int, _P, c_bool, _P, _P, c_size_t, _P, _P, _P, _P),
    "objlane_batch_lay_out": (None, _P, c_size_t, _P, c_size_t, _P),
    "objlane_batch_wait": (c_bool, _P, c_size_t, c_int),
    "objlane_batch_read": (c_size_t, _P, c_size_t, _P, _P, _P, _P),
    "objlane_batch_cancel": (None, _P, c_size_t),
    "objlane_batch_free": (None, _P, c_size_t),
    "objlane_parquet_chunks": (c_size_t, _P, c_size_t, _P, _P, c_size_t, _P),
    "objlane_relay_create": (_P,),
    "objlane_relay_notice": (_P, _P, c_int64, c_char_p),
    "objlane_relay_post": (None, _P),
    "objlane_relay_take": (c_int64, _P, _P, c_size_t),
}


def library_path() -> Path:
    return Path(os.environ.get("OBJLANE_LIBRARY") or BUNDLE / "libobjlane.so.0").absolute()


def _load(
    kind: type[ctypes.CDLL], path: Path, functions: dict[str, tuple[Any, ...]]
) -> ctypes.CDLL:
    try:
        loaded = kind(str(path))
        for name, (result, *arguments) in functions.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        if path.exists():
            advice = "A build from source needs the system's libcurl, OpenSSL 3 and expat."
        else:
            advice = (
                "Install the package with pip, or set OBJLANE_LIBRARY to a built libobjlane.so."
            )
        raise ImportError(f"cannot load objlane's library: {error}. {advice}") from None
    return loaded


@functools.cache
def library() -> ctypes.CDLL:
    """libobjlane. Each call releases the GIL."""
    return _load(ctypes.CDLL, library_path(), FUNCTIONS)


@functools.cache
def quick_library() -> ctypes.CDLL:
    """The same with the GIL held, for the reason that quick_helper_library() gives."""
    return _load(ctypes.PyDLL, library_path(), FUNCTIONS)


@functools.cache
def helper_library() -> ctypes.CDLL:
    """batch.c and relay.c, which are built and installed beside libobjlane."""
    path = Path(library()._name).resolve().with_name("libobjlane-python.so")
    return _load(ctypes.CDLL, path, _HELPER_FUNCTIONS)


@functools.cache
def quick_helper_library() -> ctypes.CDLL:
    """The same with the GIL held, for calls that do not wait.

    Getting the GIL back from a busy thread takes 5 ms, which a batch would pay for each call.
    """
    return _load(ctypes.PyDLL, Path(helper_library()._name), _HELPER_FUNCTIONS)


def decode(text: bytes | None) -> str:
    return text.decode(errors="surrogateescape") if text else ""
