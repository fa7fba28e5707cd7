"""Hand a backfill's jobs to Dask's workers as they come, fall idle and go."""

import contextlib
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import distributed

from ...errors import TrackError
from ...extension import Extension
from ...measure.comparison import Progress
from ..gaps import Kind
from . import devices, job
from .source import JobSource

_TRIES = 3  # of one commit, in case it is the commit that kills its workers
_POLL_SECONDS = 1.0
_LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def connect(scheduler: str | None, workers: int | None, extension: Extension) -> Iterator[Any]:
    """A client of `scheduler`, or of a new cluster that only this process has the keys to."""
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # we say what went wrong ourselves
    with contextlib.ExitStack() as stack:
        target = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=workers or devices.count_slots(extension.threads(), len(extension.gpus() or ())),
                threads_per_worker=1,
                memory_limit=0,  # Dask would count only its own process
                host=_LOOPBACK,
                security=True,  # or any user of this machine could run code in it
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
                worker_dashboard_address=f"{_LOOPBACK}:0",
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(distributed.Client(target, timeout=10))
        except (OSError, ValueError) as error:
            raise TrackError(f"there is no Dask scheduler at {scheduler}: {error}") from None
        yield client


def _on_worker(task: Callable[[Any, Path], Any], work: object) -> Any:
    return task(work, Path(distributed.get_worker().local_directory))


class Dispatcher:
    """Hands commits to workers.

    A worker has one task at a time. Its first is to report its kind, and each later one is to measure a commit.
    """

    def __init__(self, client: Any, source: JobSource, say: Callable[[str], None], progress: Progress) -> None:
        self._client, self._source, self._say, self._progress = client, source, say, progress
        self._kinds: dict[str, Kind | None] = {}  # by worker; None for one that cannot measure
        self._gpus: dict[str, list[str]] = {}  # by worker
        self._queues: dict[Kind, deque[str]] = {}
        self._tasks: dict[str, tuple[Any, str | None]] = {}  # by worker: the future, and its commit
        self._tries: Counter[tuple[Kind, str]] = Counter()
        self.measured: Counter[str] = Counter()  # by machine
        self.given_up: list[str] = []

    @property
    def left(self) -> int:
        return sum(map(len, self._queues.values())) + sum(commit is not None for _, commit in self._tasks.values())

    def run(self, patience: float) -> None:
        """Dispatches until no kind of worker lacks a commit. Raises if no worker comes for `patience` seconds."""
        busy, present = time.monotonic(), None
        while True:
            before, present = present, self._workers()
            if not present and before != present:
                self._say(f"Waiting up to {patience:.0f} s for a worker")
            for worker, (future, _) in list(self._tasks.items()):
                if future.done() or worker not in present:
                    self._finish(worker)
            for worker in present - self._tasks.keys():
                self._start(worker)
            if self._queues:
                self._progress(self.measured.total(), self.measured.total() + self.left)
            if self._tasks:
                busy = time.monotonic()
                with contextlib.suppress(TimeoutError):
                    distributed.wait([future for future, _ in self._tasks.values()], _POLL_SECONDS, "FIRST_COMPLETED")
            elif self._queues and not self.left:
                return
            elif present and not any(map(self._kinds.get, present)):
                raise TrackError("no worker can measure: each needs convtrack and git")
            elif time.monotonic() - busy > patience:
                raise TrackError(f"no worker came in {patience:.0f} s; run the same command to carry on")
            else:
                time.sleep(_POLL_SECONDS)

    def _workers(self) -> set[str]:
        try:
            return set(self._client.nthreads())
        except Exception:  # Dask has no one error for a lost connection
            raise TrackError("the Dask scheduler has gone; what was measured is kept, so run this again") from None

    def _start(self, worker: str) -> None:
        place = {"workers": [worker], "pure": False}
        if worker not in self._kinds:
            self._tasks[worker] = self._client.submit(_on_worker, job.describe, self._source.harness, **place), None
        elif (kind := self._kinds[worker]) and self._queues[kind]:
            commit = self._queues[kind].popleft()
            work = self._source.job(kind, self._gpus[worker], commit)
            self._tasks[worker] = self._client.submit(_on_worker, job.run, work, **place), commit

    def _finish(self, worker: str) -> None:
        future, commit = self._tasks.pop(worker)
        try:
            if not future.done():
                raise TrackError("the worker is lost")
            answer = future.result(timeout=60)
        except Exception as error:  # whatever went wrong over there
            future.cancel()
            self._failed(worker, commit, error)
            return
        if commit is None:
            kind, self._gpus[worker] = answer
            self._kinds[worker] = kind
            if kind not in self._queues:
                self._queues[kind] = deque(self._source.missing(kind))
                self._say(f"{kind.machine} has {len(self._queues[kind])} commits to measure")
        else:
            self._source.store(commit, answer)
            self.measured[self._kind(worker).machine] += 1

    def _kind(self, worker: str) -> Kind:
        kind = self._kinds[worker]
        assert kind, "only a worker of a known kind gets a commit"
        return kind

    def _failed(self, worker: str, commit: str | None, error: Exception) -> None:
        self._say(f"{commit[:8] if commit else 'Starting'} failed on {worker}: {error}")
        if commit is None:
            self._kinds[worker] = None
            return
        kind = self._kind(worker)
        self._tries[kind, commit] += 1
        if self._tries[kind, commit] < _TRIES:
            # Second in line, so that the worker that failed does not take it straight back.
            self._queues[kind].insert(1, commit)
        else:
            self.given_up.append(commit)
