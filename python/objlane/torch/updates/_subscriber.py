"""The server's end."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
import time
from typing import Literal, NamedTuple

import torch

from ..._client import Client
from ..._options import RequestOptions, Url, unsigned
from . import _codec
from ._codec import Coded, Piece
from ._folder import Folder
from ._manifest import Manifest
from ._reader import GONE, Reader, Route
from ._targets import Targets
from ._tensors import Model, bits, named

_SAMPLED = 16  # one tensor in so many

_logger = logging.getLogger("objlane")


class _Fetched(NamedTuple):
    """Either the changes along a route, or all the tensors at its end."""

    route: Route
    targets: Targets
    changes: list[Coded]
    whole: list[Piece] | None = None


def _reusable(model: Model) -> Model:
    return model if isinstance(model, torch.nn.Module) else named(model)


class Subscriber:
    """Brings a model to the versions that a Publisher stores, in place and bit for bit.

    Keep it, since it knows which version the model has. What it fetches waits on the model's GPU if
    that takes at most half of the free memory, and otherwise, or with staging="host", on the host.
    """

    def __init__(
        self,
        url: Url,
        *,
        staging: Literal["auto", "host"] = "auto",
        client: Client | None = None,
        options: RequestOptions | None = None,
    ) -> None:
        if staging not in ("auto", "host"):
            raise ValueError(f'staging must be "auto" or "host", not {staging!r}')
        self._stays_on_host = staging == "host"
        self._reader = Reader(Folder(url, client, options))
        self._lock = threading.Lock()  # for changes to the next two
        self._held: Route | None = None
        self._fetched: _Fetched | None = None

    @property
    def version(self) -> int | None:
        """That of the last update. None before the first, and after one that failed halfway."""
        held = self._held
        return held.end.version if held else None

    def wait(self, timeout: float | None = None, *, poll: float = 0.05) -> int | None:
        """Gives the newest version once it is not the model's, or None after `timeout` seconds."""
        if not poll > 0 or not (timeout is None or timeout >= 0):
            raise ValueError("poll must be above 0, and timeout cannot be negative")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not (newest := self._news()):
            left = deadline - time.monotonic()
            if left <= 0:
                return None
            time.sleep(min(poll, left))
        return newest

    def _news(self) -> int:
        """The newest version, or 0 if that is the model's or there is none."""
        folder, held = self._reader.folder, self._held
        hint = folder.hint()
        newest = folder.newest_from(hint.version)
        if held is None:
            return newest
        if newest < held.end.version:  # perhaps the last write of a publisher that was replaced
            newest = folder.newest(listed=True)
        if newest != held.end.version:
            return newest
        # A run that starts again in an emptied folder uses the same numbers.
        with contextlib.suppress(*GONE):
            if hint.id != held.end.id and folder.manifest(newest).id != held.end.id:
                return newest
        return 0

    def anchor_url(self, version: int | None = None) -> str:
        """The folder with the last whole model up to a version, which any loader can open."""
        reader = self._reader
        return reader.at(
            checked_version(version),
            lambda end: reader.anchor_url(reader.folder.manifest(end.anchor)),
        )

    def update(self, model: Model, version: int | None = None) -> int:
        """Fetches and applies a version, by default the newest, and gives its number."""
        model = _reusable(model)

        def both(end: Manifest) -> int:
            self._fetch(model, end)
            return self._apply(model)

        with self._lock:
            return self._reader.at(checked_version(version), both)

    def fetch(self, model: Model, version: int | None = None) -> int:
        """Downloads and checks a version for apply(). The model may be in use meanwhile."""
        model = _reusable(model)
        with self._lock:
            return self._reader.at(checked_version(version), lambda end: self._fetch(model, end))

    def apply(self, model: Model) -> int:
        """Changes the model to the version that was fetched. Nothing else may use it meanwhile."""
        with self._lock:
            return self._apply(_reusable(model))

    def _staging(self, targets: Targets) -> torch.device:
        return torch.device("cpu") if self._stays_on_host else targets.device

    def _fetch(self, model: Model, end: Manifest) -> int:
        self._fetched = None
        self._fetched = self._fetch_from_held(model, end) or self._fetch_from_anchor(model, end)
        return end.version

    def _targets(self, model: Model, route: Route) -> Targets:
        targets = Targets(model, route.layout)
        targets.check_ties(route.end.checksums)
        return targets

    def _fetch_from_held(self, model: Model, end: Manifest) -> _Fetched | None:
        if self._held is None:
            return None
        try:
            route = self._reader.from_held(self._held, end)
            if route is None:
                return None
            targets = self._targets(model, route)
            return _Fetched(route, targets, self._reader.changes(route, self._staging(targets)))
        except GONE as error:
            if end.anchor <= self._held.end.version:
                raise  # the way from the anchor needs the same changes
            _logger.info("going by the anchor, since %s", error)
            return None

    def _fetch_from_anchor(self, model: Model, end: Manifest) -> _Fetched:
        route = self._reader.from_anchor(end)
        targets = self._targets(model, route)
        device, pieces = self._staging(targets), targets.pieces()
        if rest := self._recognise(route, pieces):
            return _Fetched(rest, targets, self._reader.changes(rest, device))
        numbers = range(len(route.layout.tensors))
        return _Fetched(route, targets, [], self._reader.rebuild(route, numbers, device))

    def _recognise(self, route: Route, pieces: list[Piece]) -> Route | None:
        """The rest of the route, for a model that was loaded from its anchor or is left from
        another subscriber. A sample of the tensors rules out most others."""
        versions = dict(enumerate([route.start, *route.steps]))
        for some in (pieces[1::_SAMPLED], pieces):
            sums = _codec.checksums(self._reader.folder.client._session(), some)
            versions = {
                place: known
                for place, known in versions.items()
                if sums == [known.checksums[piece.number] for piece in some]
            }
            if not versions:
                return None
        place = max(versions)
        return Route(versions[place], route.steps[place:], route.layout)

    def _sort_out(
        self, route: Route, targets: Targets, pieces: list[Piece]
    ) -> tuple[list[Piece], list[Piece]]:
        """The pieces that the changes were made from, and new values for altered ones."""
        ready, altered = [], []
        start, end = route.start.checksums, route.end.checksums
        sums = _codec.checksums(self._reader.folder.client._session(), pieces)
        for piece, got in zip(pieces, sums, strict=True):
            if got == start[piece.number]:
                ready.append(piece)
            elif got != end[piece.number]:
                altered.append(piece.number)
        if not altered:
            return ready, []
        first = route.layout.tensors[altered[0]].name
        _logger.warning("reloading %d tensors that were altered, such as %r", len(altered), first)
        whole = self._reader.from_anchor(route.end)
        return ready, self._reader.rebuild(whole, altered, self._staging(targets))

    @torch.inference_mode()  # in which every tensor may be written to
    def _apply(self, model: Model) -> int:
        fetched, self._fetched = self._fetched, None
        if fetched is None:
            raise RuntimeError("nothing has been fetched; call fetch() first")
        route, targets = fetched.route, fetched.targets
        if not targets.is_still(model):
            targets = self._targets(model, route)
        pieces = targets.pieces()
        if fetched.whole is None:
            ready, whole = self._sort_out(route, targets, pieces)
        else:
            ready, whole = [], fetched.whole

        self._held = None  # nothing above has touched the model
        _codec.apply(self._reader.folder.client._session(), fetched.changes, ready)
        values = {piece.number: piece.tensor for piece in whole}
        for piece in pieces if values else ():
            if piece.number in values:
                bits(piece.tensor).copy_(bits(values[piece.number]))
        targets.write_back(pieces)
        del pieces, ready
        self._reader.verify(route, targets.pieces())
        self._held = route.arrived()
        return route.end.version


def checked_version(version: int | None) -> int | None:
    version = None if version is None else unsigned(version, "version")
    if version == 0:
        raise ValueError("versions start at 1")
    return version
