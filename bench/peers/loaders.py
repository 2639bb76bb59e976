"""The contenders that are used from Python, each as its users would call it.

A loader is made anew when its settings change. It is imported only then, in a process of its own.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
import types
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from .tasks import INDEX, Piece, tensor_sizes

Tensors = list[torch.Tensor]
Transfer = Callable[[], Tensors]  # is timed, and returns the pieces' bytes in order


@dataclass
class Work:
    shape: str  # model, objects or ranges
    pieces: list[Piece]
    device: torch.device
    endpoint: str  # none for files
    folder: Path  # of the files, and for temporary ones
    source: torch.Tensor | None = None  # of a put

    def url(self, piece: Piece) -> str:
        return f"s3://{piece.path}" if self.endpoint else str(self.folder / piece.path)

    @property
    def urls(self) -> list[str]:
        return [self.url(piece) for piece in self.pieces]

    @property
    def lengths(self) -> list[int]:
        return [piece.length for piece in self.pieces]

    @cached_property
    def memory(self) -> torch.Tensor:
        """For the loaders that fill the caller's memory."""
        if self.source is not None:
            return self.source
        return torch.zeros(sum(self.lengths), dtype=torch.uint8, device=self.device)

    @cached_property
    def views(self) -> Tensors:
        return list(self.memory.split(self.lengths))

    def in_order(self, tensors: Mapping[str, torch.Tensor]) -> Tensors:
        return [tensors[name] for shard in self.pieces for name in tensor_sizes(shard)]


class Loader:
    package: str  # whose version is reported
    needs_driver = False  # even for host memory

    def __init__(self, settings: dict[str, str], stack: contextlib.ExitStack) -> None:
        self.settings = settings
        self.stack = stack  # ends with the loader

    def number(self, name: str, fallback: int) -> int:
        return int(self.settings.get(name, fallback))

    def prepare(self, work: Work, afterwards: contextlib.ExitStack) -> Transfer:
        """Neither this nor what it leaves for `afterwards` is timed."""
        raise NotImplementedError


class Objlane(Loader):
    package = ""

    def prepare(self, work: Work, afterwards: contextlib.ExitStack) -> Transfer:
        import objlane.torch

        client, urls = self.client, work.urls
        if work.shape == "model":
            index = f"{urls[0].rpartition('/')[0]}/{INDEX}"
            load = objlane.torch.load_model_files
            return lambda: work.in_order(load(index, work.device, client=client))
        objects = list(zip(urls, work.views, strict=True))
        ranges = [(piece.offset, view) for piece, view in zip(work.pieces, work.views, strict=True)]
        move_many = client.get_many if work.source is None else client.put_many

        def transfer() -> Tensors:
            if work.shape == "ranges":
                client.get_ranges(urls[0], ranges)
            elif errors := [each for each in move_many(objects) if isinstance(each, Exception)]:
                raise errors[0]
            return [work.memory]

        return transfer

    @cached_property
    def client(self) -> Any:
        import objlane

        return self.stack.enter_context(objlane.Client())


class RunAi(Loader):
    """Its settings are environment variables, less RUNAI_STREAMER_."""

    package = "runai-model-streamer"
    streamer: Any = None

    def prepare(self, work: Work, afterwards: contextlib.ExitStack) -> Transfer:
        from runai_model_streamer import FileChunks, FileStreamer, SafetensorsStreamer

        if self.streamer is None:
            for name, value in (self.settings | {"S3_USE_VIRTUAL_ADDRESSING": "0"}).items():
                os.environ[f"RUNAI_STREAMER_{name}"] = value
                self.stack.callback(os.environ.pop, f"RUNAI_STREAMER_{name}")
            kind = SafetensorsStreamer if work.shape == "model" else FileStreamer
            self.streamer = self.stack.enter_context(kind())
        urls, device = work.urls, str(work.device)

        def load_model() -> Tensors:
            self.streamer.stream_files(urls, device=device)
            return work.in_order(dict(self.streamer.get_tensors()))

        if work.shape == "model":
            return load_model
        if work.shape == "ranges":
            files = [FileChunks(0, urls[0], [piece.offset for piece in work.pieces], work.lengths)]
        else:
            files = [FileChunks(n, urls[n], [0], [size]) for n, size in enumerate(work.lengths)]

        def load_pieces() -> Tensors:
            self.streamer.stream_files(files, device=device)
            found = {file + part: tensor for file, part, tensor in self.streamer.get_chunks()}
            return [found[number] for number in range(len(urls))]

        return load_pieces


class KvikIo(Loader):
    """It knows no safetensors, so it is told where the tensors are and reads them as one buffer.

    Its settings are those of kvikio.defaults. `reactors` chooses the MULTI_POLL backend.
    """

    package = "kvikio-cu13"
    needs_driver = True

    def __init__(self, settings: dict[str, str], stack: contextlib.ExitStack) -> None:
        import kvikio
        import kvikio.defaults

        super().__init__(settings, stack)
        chosen: dict[str, Any] = {name: int(value) for name, value in settings.items()}
        if reactors := chosen.pop("reactors", 0):
            kvikio.defaults.set("remote_io_num_reactors", reactors)
            kvikio.defaults.set("remote_io_max_concurrent_requests", chosen.pop("requests"))
            chosen["remote_io_backend"] = kvikio.RemoteIOBackend.MULTI_POLL
        stack.enter_context(kvikio.defaults.set(chosen))

    @staticmethod
    def destination(view: torch.Tensor) -> object:
        """Made beforehand, as a tensor is slow to describe itself."""
        if view.is_cuda:
            return types.SimpleNamespace(__cuda_array_interface__=view.__cuda_array_interface__)
        return view.numpy()

    def prepare(self, work: Work, afterwards: contextlib.ExitStack) -> Transfer:
        import kvikio

        ends: dict[str, int] = {}  # given to it, which saves a HEAD for each object
        for url, piece in zip(work.urls, work.pieces, strict=True):
            ends[url] = max(ends.get(url, 0), piece.offset + piece.length)
        reads = list(zip(work.urls, map(self.destination, work.views), work.pieces, strict=True))

        def open_file(url: str) -> Any:
            if work.endpoint:
                return kvikio.RemoteFile.open_s3_url(url, ends[url])
            return afterwards.enter_context(kvikio.CuFile(url))

        def transfer() -> Tensors:
            files, futures = {}, []
            for url, out, piece in reads:
                if url not in files:
                    files[url] = open_file(url)
                futures.append(files[url].pread(out, piece.length, piece.offset))
            for future in futures:
                future.get()
            return [work.memory]

        return transfer


class FastSafetensors(Loader):
    package = "fastsafetensors"
    loader: Any = None

    def prepare(self, work: Work, afterwards: contextlib.ExitStack) -> Transfer:
        from fastsafetensors import SafeTensorsFileLoader

        options = {name: int(value) for name, value in self.settings.items()}
        block = {name: options.pop(name) for name in {"max_copy_block_size"} & options.keys()}
        if self.loader is None:
            self.loader = SafeTensorsFileLoader(None, str(work.device), **options)
            self.stack.callback(self.loader.close)
        afterwards.callback(self.loader.reset)

        def transfer() -> Tensors:
            self.loader.add_filenames({0: work.urls})
            buffer = self.loader.copy_files_to_device(**block)
            afterwards.callback(buffer.close)
            return work.in_order({name: buffer.get_tensor(name) for name in self.loader.get_keys()})

        return transfer


class Safetensors(Loader):
    package = "safetensors"

    def load(self, paths: list[str], work: Work) -> Tensors:
        def load_shard(path: str) -> dict[str, torch.Tensor]:
            backend = self.settings.get("backend", "mmap")
            return safetensors.torch.load_file(path, str(work.device), backend=backend)

        with ThreadPoolExecutor(self.number("loaders", 1)) as pool:
            shards = list(pool.map(load_shard, paths))
        return work.in_order({name: tensor for each in shards for name, tensor in each.items()})

    def prepare(self, work: Work, afterwards: contextlib.ExitStack) -> Transfer:
        return lambda: self.load(work.urls, work)


class S5cmd(Safetensors):
    """Goes through files in the benchmark's folder, which is in memory by default."""

    package = ""

    def copy(self, sources: list[str], destinations: list[str], work: Work) -> None:
        def flags(*names: str) -> list[str]:
            return [f"--{name}={self.settings[name]}" for name in names if name in self.settings]

        verb = " ".join(["cp", *flags("concurrency", "part-size")])
        script = "".join(
            f"{verb} '{a}' '{b}'\n" for a, b in zip(sources, destinations, strict=True)
        )
        command = ["s5cmd", f"--endpoint-url={work.endpoint}", "--log=error", *flags("numworkers")]
        subprocess.run([*command, "run"], input=script, text=True, check=True)

    @staticmethod
    def host_rows(work: Work) -> tuple[torch.Tensor, Iterator[Any]]:
        pinned = work.device.type == "cuda"
        host = torch.empty(len(work.memory), dtype=torch.uint8, pin_memory=pinned)
        return host, iter(host.numpy().reshape(len(work.pieces), -1))

    def prepare(self, work: Work, afterwards: contextlib.ExitStack) -> Transfer:
        folder = tempfile.mkdtemp(dir=work.folder)
        afterwards.callback(shutil.rmtree, folder)
        paths = [f"{folder}/{number}" for number in range(len(work.pieces))]

        def load_model() -> Tensors:
            self.copy(work.urls, paths, work)
            return self.load(paths, work)

        if work.shape == "model":
            return load_model
        host, rows = self.host_rows(work)

        def get() -> Tensors:
            self.copy(work.urls, paths, work)
            for path, row in zip(paths, rows, strict=True):
                with open(path, "rb", buffering=0) as file:
                    file.readinto(row)
            return [work.memory.copy_(host)]

        def put() -> Tensors:
            host.copy_(work.memory)
            for path, row in zip(paths, rows, strict=True):
                Path(path).write_bytes(row)
            self.copy(paths, work.urls, work)
            return [work.memory]

        return get if work.source is None else put


LOADERS = {
    kind.__name__: kind for kind in (Objlane, RunAi, KvikIo, FastSafetensors, Safetensors, S5cmd)
}
