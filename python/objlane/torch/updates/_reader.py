"""The way to a version, and fetching it. All that this gives has been checked."""

from __future__ import annotations

import errno
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import torch

from ..._errors import ChangedError, CorruptError, RangeError
from .._loading import load_model_files
from . import _codec
from ._anchors import INDEX
from ._codec import Coded, Piece
from ._folder import Folder, changes_name, data_name, model_name
from ._manifest import Layout, Manifest

T = TypeVar("T")

# What reading a version can raise because it is being pruned.
GONE = (FileNotFoundError, ChangedError, CorruptError)
_ATTEMPTS = 5
_MOST_GROWTH = 32  # a record, an entry and a padded block for a tensor of one byte
_LEG_BYTES = 1 << 30
_HOST = torch.device("cpu")


class Route(NamedTuple):
    """From a version, through the changes of those after it."""

    start: Manifest
    steps: list[Manifest]
    layout: Layout

    @property
    def end(self) -> Manifest:
        return self.steps[-1] if self.steps else self.start

    def arrived(self) -> Route:
        return Route(self.end, [], self.layout)

    def legs(self) -> Iterator[Route]:
        """In parts of bounded size, since all the changes together can be many times the model."""
        leg, size = Route(self.start, [], self.layout), 0
        for step in self.steps:
            more = step.changes.size if step.changes else 0
            if leg.steps and size + more > _LEG_BYTES:
                yield leg
                leg, size = leg.arrived(), 0
            leg.steps.append(step)
            size += more
        yield leg


def _room_on(device: torch.device, size: int) -> torch.device:
    """The GPU, if that leaves at least half of its free memory to the model."""
    if device.type != "cuda":
        return _HOST
    free = torch.cuda.mem_get_info(device)[0]
    if 2 * size > free:
        free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return device if 2 * size <= free else _HOST


class Reader:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def at(self, version: int | None, act: Callable[[Manifest], T]) -> T:
        """Acts on a version, or on the newest. If that is pruned meanwhile, it tries again."""
        if version is not None:
            return act(self.folder.manifest(version))
        newest = self.folder.newest()
        if not newest:
            why = f"nothing has been published to {self.folder.shown}; wait() waits for it"
            raise FileNotFoundError(errno.ENOENT, why)
        for _ in range(_ATTEMPTS - 1):
            try:
                return act(self.folder.manifest(newest))
            except GONE:
                tried, newest = newest, self.folder.newest(listed=True)
                if newest in (tried, 0):
                    raise
        return act(self.folder.manifest(newest))

    # Routes

    def _steps(self, start: Manifest, end: Manifest, budget: float) -> list[Manifest] | None:
        """None if no changes lead there, or those that end's anchor would spare pass the budget."""
        steps, at = [], end
        while at.version > start.version:
            if at.changes is None or len(at.checksums) != len(start.checksums):
                return None
            budget -= at.changes.size if at.version <= end.anchor else 0
            if budget < 0:
                return None
            steps.append(at)
            base = at.changes.base
            at = start if at.version - 1 == start.version else self.folder.manifest(at.version - 1)
            if at.id != base:
                return None
        return steps[::-1] if at.id == start.id else None

    def from_held(self, held: Route, end: Manifest) -> Route | None:
        """None if the way from an anchor is the cheaper or the only one."""
        steps = self._steps(held.end, end, held.layout.size)
        return None if steps is None else Route(held.end, steps, held.layout)

    def from_anchor(self, end: Manifest) -> Route:
        anchor = end if end.layout else self.folder.manifest(end.anchor)
        steps = self._steps(anchor, end, math.inf)
        if anchor.layout is None or steps is None:
            shown = self.folder.shown
            raise CorruptError(f"version {end.version} of {shown} does not follow from its anchor")
        return Route(anchor, steps, anchor.layout)

    def anchor_url(self, anchor: Manifest) -> str:
        return self.folder.url_of(model_name(data_name(anchor.version, anchor.id)))

    # Fetching

    def changes(self, route: Route, device: torch.device) -> list[Coded]:
        """In the order in which they are applied, and on `device` if there is room."""
        folder = self.folder
        files = [
            (changes_name(data_name(step.version, step.id), rank), file)
            for step in route.steps
            if step.changes
            for rank, file in enumerate(step.changes.files)
            if file.index_size
        ]
        for step in route.steps:
            if step.changes and step.changes.size > _MOST_GROWTH * route.layout.size:
                raise CorruptError(f"{self._name(step)} is said to be larger than is possible")
        device = _room_on(device, sum(file.blocks_size for _, file in files))
        changes = [
            Coded(
                torch.empty(file.index_size, dtype=torch.uint8, device=_HOST),
                torch.empty(file.blocks_size, dtype=torch.uint8, device=device),
            )
            for _, file in files
        ]
        gets = [(folder.url_of(name), list(c)) for (name, _), c in zip(files, changes, strict=True)]
        outcomes = folder.client.get_many(gets, **folder.read_options)
        session = folder.client._session()
        for (name, file), coded, outcome in zip(files, changes, outcomes, strict=True):
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                if _codec.crc32(session, _codec.spans_of(coded)) != file.crc32:
                    raise CorruptError("its CRC is not the one that was published")
                _codec.check_changes(session, coded, route.layout)
            except (CorruptError, RangeError) as error:
                raise CorruptError(f"{folder.shown}{name} is corrupt: {error}") from None
        return changes

    def rebuild(self, route: Route, numbers: Iterable[int], device: torch.device) -> list[Piece]:
        """New tensors with the values at the end of a route from an anchor."""
        folder, specs = self.folder, {n: route.layout.tensors[n] for n in sorted(numbers)}
        device = _room_on(device, sum(spec.size for spec in specs.values()))
        names = {spec.name for spec in specs.values()}
        url = folder.url_of(model_name(data_name(route.start.version, route.start.id)) + INDEX)
        try:
            loaded = load_model_files(
                url,
                device,
                names=names.__contains__,
                client=folder.client,
                options=folder.read_options,
            )
        except ValueError as error:
            raise CorruptError(f"{self._name(route.start)} is corrupt: {error}") from None
        for name, dtype, shape in specs.values():
            if name not in loaded or (loaded[name].dtype, loaded[name].shape) != (dtype, shape):
                raise CorruptError(f"{self._name(route.start)} lacks tensor {name!r} as published")
        pieces = [Piece(number, loaded[spec.name]) for number, spec in specs.items()]
        for leg in route.legs():
            _codec.apply(folder.client._session(), self.changes(leg, device), pieces)
        self.verify(route, pieces)
        return pieces

    def _name(self, manifest: Manifest) -> str:
        return f"version {manifest.version} of {self.folder.shown}"

    def verify(self, route: Route, pieces: Sequence[Piece]) -> None:
        sums, wanted = _codec.checksums(self.folder.client._session(), pieces), route.end.checksums
        for piece, got in zip(pieces, sums, strict=True):
            if got != wanted[piece.number]:
                name = route.layout.tensors[piece.number].name
                raise CorruptError(
                    f"tensor {name!r} does not have the checksum of {self._name(route.end)}"
                )
