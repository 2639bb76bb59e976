"""The trainer's end."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import secrets
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
import torch.distributed as dist

from ..._client import Client
from ..._errors import CorruptError
from ..._options import RequestOptions, Url, unsigned
from .._format import DTYPE_NAMES
from . import _anchors, _codec
from ._anchors import Place
from ._folder import Folder, changes_name, data_name
from ._lease import DEFAULT_SECONDS, MOST_SECONDS, Lease
from ._manifest import CODINGS, Changes, ChangesFile, Layout, Manifest
from ._ranks import Ranks
from ._sources import Source, Sources, batches, new_previous
from ._tensors import Model, is_sharded, named

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from typing_extensions import Self

# As shares of the model. Larger changes give way to an anchor. Beside an anchor that is due, larger
# ones would take longer to store than they save a subscriber.
_MOST_CHANGES = 3 / 4
_MOST_BESIDE_AN_ANCHOR = 1 / 5

_logger = logging.getLogger("objlane")


@dataclass(slots=True)
class Published:
    """What a call of publish() stored."""

    version: int
    is_anchor: bool
    changed_values: int | None
    """None for an anchor that has no changes beside it."""
    changes_bytes: int


class _Intent(NamedTuple):
    """What a rank is about to publish."""

    agreed: bytes
    """A digest of all that must be the same on every rank."""
    places: list[Place]
    can_go_on: bool


class _Finding(NamedTuple):
    checksums: Mapping[int, int]
    is_complete: bool
    changed_values: int
    size: int


def _at_least_one(value: int, what: str) -> int:
    value = unsigned(value, what)
    if value == 0:
        raise ValueError(f"{what} must be above 0")
    return value


def _check_coverage(layout: Layout, intents: Sequence[_Intent]) -> None:
    if any(intent.agreed != intents[0].agreed for intent in intents):
        raise ValueError("the ranks were given different tensors, URLs or settings")
    reached = [0] * len(layout.tensors)
    for number, offset, size in sorted(place for intent in intents for place in intent.places):
        reached[number] = offset + size if offset == reached[number] else -1
    for spec, size in zip(layout.tensors, reached, strict=True):
        if size != spec.size:
            raise ValueError(f"the ranks of the group do not hold each row of {spec.name!r} once")


def _checksums(count: int, findings: Sequence[_Finding]) -> tuple[int, ...]:
    sums = [0] * count
    for finding in findings:
        for number, part in finding.checksums.items():
            sums[number] = (sums[number] + part) % 2**64
    return tuple(sums)


class Publisher:
    """Publishes versions of a model to a folder, most of them as changes to the one before.

    Keep it from step to step, since it holds a copy of the last version. That copy is beside each
    tensor, or with previous="pinned" in host memory. One version in `anchor_every` is also a whole
    model, which may be `packed`. `keep` prunes all that the newest so many versions do not need.
    `dtype` casts the floating tensors. coding="absolute" sends new values, as vLLM needs.

    With DTensors or a `group`, all the ranks make each call. A publisher that finds another waits
    up to that one's `lease` in seconds, and is refused if the other is alive.
    """

    def __init__(
        self,
        url: Url,
        *,
        anchor_every: int = 50,
        keep: int | None = None,
        dtype: torch.dtype | None = None,
        previous: Literal["device", "pinned"] = "device",
        coding: Literal["differences", "absolute"] = "differences",
        packed: bool = False,
        lease: float = DEFAULT_SECONDS,
        group: ProcessGroup | None = None,
        client: Client | None = None,
        options: RequestOptions | None = None,
    ) -> None:
        if dtype is not None and not (dtype in DTYPE_NAMES and dtype.is_floating_point):
            raise ValueError(f"dtype must be a floating torch.dtype, not {dtype!r}")
        if previous not in ("device", "pinned"):
            raise ValueError(f'previous must be "device" or "pinned", not {previous!r}')
        if coding not in CODINGS:
            raise ValueError(f'coding must be "differences" or "absolute", not {coding!r}')
        if not 0 <= lease <= MOST_SECONDS:
            raise ValueError(f"lease must be from 0 to {MOST_SECONDS} seconds, not {lease}")
        self._anchor_every = _at_least_one(anchor_every, "anchor_every")
        self._keep = None if keep is None else _at_least_one(keep, "keep")
        self._dtype, self._coding, self._group = dtype, coding, group
        self._is_pinned, self._is_packed = previous == "pinned", packed
        self._folder = Folder(url, client, options)
        self._lease = Lease(self._folder, float(lease))
        self._finalizer = weakref.finalize(self, self._lease.abandon)
        self._lock = threading.Lock()  # for all that follows
        self._previous: list[torch.Tensor] = []
        self._previous_form: object = None
        self._base: Manifest | None = None  # the version that _previous holds, if any
        self._pruned_below = 0
        self.last: Published | None = None

    def close(self) -> None:
        """Frees the copy of the weights, and lets the next publisher start at once."""
        with self._lock:
            self._finalizer.detach()
            self._previous, self._previous_form, self._base = [], None, None
            self._lease.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(self, model: Model) -> int:
        """Stores the next version and gives its number. The model must not change meanwhile.

        After a failure the publisher can be used again, and its next version is an anchor.
        """
        tensors = named(model)
        group = self._group
        if group is None and any(map(is_sharded, tensors.values())):
            group = dist.group.WORLD
        with self._lock:
            if not self._finalizer.alive:
                raise ValueError("the publisher is closed")
            self.last = self._publish(tensors, Ranks(group))
            return self.last.version

    def _publish(self, tensors: Mapping[str, Any], ranks: Ranks) -> Published:
        layout, sources, places, can_go_on = self._survey(tensors, ranks)
        version, version_id, follows = ranks.first(self._begin)
        base = self._base if can_go_on and follows else None
        self._base = None
        is_due = base is None or version - base.anchor >= self._anchor_every
        limit = layout.size * (_MOST_BESIDE_AN_ANCHOR if is_due else _MOST_CHANGES)
        session, data = self._folder.client._session(), data_name(version, version_id)
        found = _codec.Found(session, self._coding == "absolute", int(limit) + 1 if base else 0)
        with contextlib.closing(found), contextlib.ExitStack() as undo:
            findings = ranks.each(lambda: self._find(layout, sources, found))
            checksums = _checksums(len(layout.tensors), findings)
            is_complete = all(finding.is_complete for finding in findings)
            if ranks.rank == 0:
                undo.callback(self._discard, data)
            changes = None
            if base and is_complete and sum(finding.size for finding in findings) <= limit:
                files = ranks.each(lambda: self._store(changes_name(data, ranks.rank), found))
                changes = Changes(base.id, self._coding, tuple(files))
            found.close()
            anchor = base.anchor if base and changes and not is_due else version
            if anchor == version:
                whole = _anchors.Anchor(self._folder, data, layout, checksums, self._is_packed)
                _anchors.save(whole, ranks, places, self._previous)
            ranks.first(self._lease.check)
            undo.pop_all()  # from here on, the version may have appeared
        own_layout = layout if anchor == version else None
        manifest = Manifest(version, version_id, anchor, checksums, changes, own_layout)
        ranks.first(lambda: self._commit(manifest))
        self._base = manifest
        changed = sum(finding.changed_values for finding in findings) if changes else None
        return Published(version, anchor == version, changed, changes.size if changes else 0)

    def _survey(
        self, tensors: Mapping[str, Any], ranks: Ranks
    ) -> tuple[Layout, list[Source], list[list[Place]], bool]:
        """Also gives every rank's places, and whether all have the same tensors as last time."""
        mine: list[tuple[Layout, list[Source]]] = []

        def intend() -> _Intent:
            model = Sources(tensors, self._dtype)
            layout, sources = model.layout, model.of_rank(ranks.rank)
            mine.append((layout, sources))
            agreed = layout, self._folder.shown, self._anchor_every, self._coding, self._is_packed
            digest = hashlib.sha256(repr(agreed).encode()).digest()
            can_go_on = (
                self._base is not None and self._form(layout, sources) == self._previous_form
            )
            return _Intent(digest, [source.place for source in sources], can_go_on)

        intents = ranks.each(intend)
        layout, sources = mine[0]
        _check_coverage(layout, intents)
        places = [intent.places for intent in intents]
        return layout, sources, places, all(intent.can_go_on for intent in intents)

    @staticmethod
    def _form(layout: Layout, sources: Sequence[Source]) -> object:
        return layout, [(source.place, source.tensor.device) for source in sources]

    def _begin(self) -> tuple[int, str, bool]:
        """The next version, its id, and whether it follows our last."""
        if self._base is None:
            self._folder.hint()  # which refuses a later format before anything is written
        self._lease.claim()
        version_id = secrets.token_hex(8)
        with contextlib.suppress(FileNotFoundError, CorruptError):
            if self._base and self._folder.manifest(self._base.version).id == self._base.id:
                return self._base.version + 1, version_id, True
        newest = self._folder.newest(listed=True)
        self._folder.check_format(newest)
        return newest + 1, version_id, False

    def _find(self, layout: Layout, sources: Sequence[Source], found: _codec.Found) -> _Finding:
        form = self._form(layout, sources)
        if form != self._previous_form:
            self._previous, self._previous_form = [], None  # freed before the new one is made
            self._previous, self._previous_form = new_previous(sources, self._is_pinned), form
        for batch in batches(sources, self._previous):
            found.add(batch)
        size = sum(span.size for span in found.blocks)
        return _Finding(found.checksums, found.is_complete, found.changed_values, size)

    def _store(self, name: str, found: _codec.Found) -> ChangesFile:
        folder, spans = self._folder, found.index + found.blocks
        crc = _codec.crc32(folder.client._session(), spans)
        if spans:
            folder.client.put(folder.url_of(name), spans, **folder.options)
        index_size = sum(span.size for span in found.index)
        return ChangesFile(index_size, sum(span.size for span in found.blocks), crc)

    def _discard(self, data: str) -> None:
        try:
            self._folder.remove_data(data)
        except Exception as error:
            _logger.warning("cannot remove %s%s: %s", self._folder.shown, data, error)

    def _commit(self, manifest: Manifest) -> None:
        self._folder.commit(manifest)
        try:
            self._folder.announce(manifest)
            self._prune(manifest.version)  # only now, so that the hint names no pruned version
        except OSError as error:
            _logger.warning("published version %d, but cannot tidy up: %s", manifest.version, error)

    def _prune(self, newest: int) -> None:
        if self._keep is None or newest <= self._keep:
            return
        try:
            needed = self._folder.manifest(newest - self._keep + 1).anchor
        except FileNotFoundError:
            return  # an earlier publisher kept fewer
        if needed > self._pruned_below:
            self._folder.prune(needed)
            self._pruned_below = needed
