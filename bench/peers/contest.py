"""Measures one contender after another on a row's job. None that fails stops the rest."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from driver.contenders import Contender, words
from driver.model import BenchError, Job, Measurement, Plan, Row, Sample, Settings, TooSlowError
from driver.origins import checked_bytes
from support import servers

from .catalog import Peer
from .processes import Aws, Forked, Workers

LEAST_TRIED = 3  # of a peer's tunings, however long they take
LEAST_STALLED_RUNS = 3
WARMING_RUNS = 3
OBJLANE = Peer("objlane", "Objlane", {})


@dataclass(frozen=True)
class Course:
    """A row's job, as the tasks that it is run with."""

    shape: str  # model, objects or ranges
    kind: str  # of the peers' tunings
    job: Job
    full: Path
    sweep: Path  # for trying settings
    serial: Path  # for defaults that make one request at a time
    check: Path | None = None  # for puts, to where the server compares the bytes


class Runner:
    """A peer's process, which is replaced when it fails or cannot take other settings."""

    def __init__(self, peer: Peer, make: Callable[[], Contender]) -> None:
        self.peer = peer
        self.make = make
        self.stack = contextlib.ExitStack()
        self.contender: Contender | None = None
        self.settings: Settings | None = None
        self.version = ""

    def close(self) -> None:
        self.contender = self.settings = None
        self.stack.close()

    def run(self, task: Path, settings: Settings, *, anew: bool = False) -> Sample:
        is_fixed = any(name in (self.settings or {}) for name in self.peer.fixed_settings)
        if is_fixed and settings != self.settings:
            self.close()
        try:
            if not self.contender:
                self.contender = self.make()
                self.stack.enter_context(self.contender.started())
                if missing := self.contender.about.get("missing"):
                    raise servers.MissingProgramError(missing)
                self.version = self.contender.about["version"]
            reopen: Settings = {"reopen": 1} if anew or settings != self.settings else {}
            self.settings = settings
            return self.contender.run({"task": task, **reopen, **settings})
        except BaseException:
            self.close()
            raise


class Contest:
    def __init__(
        self, plan: Plan, row: Row, course: Course, workers: Workers, folder: Path
    ) -> None:
        self.plan = plan
        self.row = row
        self.course = course
        self.workers = workers
        self.folder = folder
        self.entrants: list[tuple[Peer, Measurement]] = []  # the peers that ran the whole job

    def _contender(self, loader: str) -> Contender:
        job, plan = self.course.job, self.plan
        arguments: Settings = {"device": plan.device, "verb": job.verb, "endpoint": job.endpoint}
        arguments["ca_bundle"] = job.ca_bundle
        if not loader:
            # A sweep of single runs must not charge a setting for pinning.
            return Aws(plan, job, arguments | {"pin": plan.size * (self.course.kind == "cloud")})
        arguments |= {"loader": loader, "shape": self.course.shape, "folder": str(self.folder)}
        return Forked(plan, job, arguments, self.workers)

    def _note_failure(self, name: str, error: Exception) -> None:
        self.row.failures.append({"name": name, "error": str(error)[-4000:]})

    def _wants_more(self, peer: Peer, each: Measurement) -> bool:
        """A slow peer gets fewer runs, but enough that one stall cannot decide its tuned rate."""
        least = LEAST_STALLED_RUNS if self.course.kind == "cloud" and each.settings else 1
        spent = sum(sample["seconds"] for sample in each.samples)
        has_time = not peer.tunings or spent < self.plan.patience / 3
        return len(each.samples) < (self.plan.runs if has_time else min(least, self.plan.runs))

    def _measure(
        self, runner: Runner, name: str, task: Path, settings: Settings, *, anew: bool = False
    ) -> None:
        try:
            each = Measurement(name, settings, runner.run(task, settings), version=runner.version)
            is_cold_too = runner.peer.is_stateless or self.course.kind == "cloud"
            each.samples = [each.first] if is_cold_too else []
            while self._wants_more(runner.peer, each):
                each.samples.append(runner.run(task, settings, anew=anew))
            if self.course.check:
                before = checked_bytes(self.course.job.endpoint)
                sent = runner.run(self.course.check, settings)["bytes"]
                if checked_bytes(self.course.job.endpoint) - before < sent:
                    raise BenchError("the server did not receive every byte")
            self.row.measurements.append(each)
            if runner.peer is not OBJLANE and task == self.course.full:
                self.entrants.append((runner.peer, each))
        except (BenchError, OSError) as error:
            self._note_failure(name, error)

    def _best_settings(self, runner: Runner) -> Settings | None:
        """Each setting gets a second, warm run, except on the cloud-like origin."""
        peer, course = runner.peer, self.course
        runs = 1 if peer.is_stateless or course.kind == "cloud" else 2
        deadline = time.monotonic() + self.plan.patience
        best: tuple[float, Settings | None] = (0, None)
        for number, settings in enumerate(peer.tunings[course.kind]):
            if number >= LEAST_TRIED and time.monotonic() > deadline:
                break
            try:
                samples = [runner.run(course.sweep, settings) for _ in range(runs)]
            except (BenchError, OSError) as error:
                self._note_failure(" ".join([peer.name, *words(settings)]), error)
                if isinstance(error, TooSlowError):
                    break
                continue
            rate = max(sample["bytes"] / sample["seconds"] / 1e9 for sample in samples)
            self.row.sweep.append({"name": peer.name, "settings": settings, "gb_per_s": rate})
            best = max(best, (rate, settings), key=lambda pair: pair[0])
        return best[1]

    def _runner(self, peer: Peer) -> contextlib.closing[Runner]:
        return contextlib.closing(Runner(peer, lambda: self._contender(peer.loader)))

    def warm_origin(self) -> None:
        """Pages that were just written are slower for their first few reads, whoever makes them."""
        with self._runner(OBJLANE) as runner, contextlib.suppress(BenchError, OSError):
            for task in (self.course.full, self.course.sweep) * WARMING_RUNS:
                runner.run(task, {})

    def enter_objlane(self) -> None:
        """On the cloud-like origin each run has a new client, which has learned nothing."""
        with self._runner(OBJLANE) as runner:
            self._measure(runner, "objlane", self.course.full, {}, anew=self.course.kind == "cloud")

    def hold_final(self) -> None:
        """Measures objlane and the fastest peer anew, in turns, as a machine's speed drifts."""
        ours = next((each for each in self.row.measurements if each.name == OBJLANE.name), None)
        if not ours or not self.entrants or self.course.kind == "cloud":
            return
        peer, theirs = max(self.entrants, key=lambda entrant: entrant[1].rate)
        task = self.course.full
        try:
            with self._runner(OBJLANE) as objlane, self._runner(peer) as rival:
                turns = [
                    (objlane.run(task, {}), rival.run(task, theirs.settings))
                    for _ in range(1 + self.plan.runs)
                ]
            ours.samples, theirs.samples = map(list, zip(*turns[1:], strict=True))
        except (BenchError, OSError) as error:
            self._note_failure(f"the final with {theirs.name}", error)

    def enter(self, peer: Peer) -> None:
        course = self.course
        began = time.monotonic()
        with self._runner(peer) as runner:
            try:
                full = course.sweep if peer.is_slow else course.full
                task = course.serial if peer.is_serial else full
                self._measure(runner, f"{peer.name}, defaults", task, {})
                if best := self._best_settings(runner):
                    self._measure(runner, f"{peer.name}, tuned", full, best)
            except servers.MissingProgramError as error:
                self.row.notes.append(f"skipped {peer.name}: {error}")
        self.row.seconds_by_peer[peer.name] = round(time.monotonic() - began, 1)
