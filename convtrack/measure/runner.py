"""Measures the cases of one commit as asv does, each in a fresh process unless it asks to share one."""

import contextlib
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

from .. import locks
from ..series import Outcome, Series
from . import disturbance
from .caches import Caches
from .client import Launcher, NotMeasuredError, Session
from .footprint import Loaded
from .suite import Case, Uses

MAX_WAITING = 0.2  # the share of its time that a measurement may wait for a core before it counts as disturbed
_SPARE_CORES = 4  # with this many, the GPU's cases run beside those that need one core
_WIDE_MACHINE = 8  # with this many times the cores that a case needs, two such cases run at once
Job = dict[Case, dict[str, Any]]  # the cases of one series, each with the attributes to run it with


@dataclass
class Measurement:
    outcome: Outcome = Outcome.OK
    detail: str = ""
    value: Any = None  # as asv_runner returns it
    output: str = ""
    profile: bytes | None = None
    seconds: float = 0
    contention: dict[str, Any] = field(default_factory=dict)
    disturbed: str = ""
    loaded: Loaded | None = None


class Runner:
    """Measures cases in processes that it starts. Close it to stop whatever is still running.

    `spawn` asks for a new interpreter for each process. `width` is the number of threads of a case that uses a "core".
    """

    def __init__(self, launcher: Launcher, scratch: Path, profile: bool, spawn: bool, width: int) -> None:
        self._launcher, self._scratch, self._profile, self._spawn = launcher, scratch, profile, spawn
        self._caches, self._starting = Caches(scratch), threading.Lock()
        self._sessions: dict[object, Session] = {}
        self._users: Counter[object] = Counter()  # for each process, how many cases still need it
        cores = len(disturbance.cores())
        self._core_lanes = 2 if cores >= _WIDE_MACHINE * width else 1
        self._pools = [ThreadPoolExecutor(1) for _ in range(self._core_lanes)]
        if cores >= _SPARE_CORES:
            self._pools.append(ThreadPoolExecutor(1))  # the GPU's cases always take the last
        self._still_disturbed = self._closed = False
        self._ahead: set[object] = set()  # the processes that are set up, and wait for the GPU

    def start(
        self, cases: list[Case], attributes: Callable[[Case], dict[str, Any]]
    ) -> dict[Series, Future[dict[Case, Measurement]]]:
        """Queues the cases, a series at a time.

        A case that does not say which hardware it uses runs last, and alone.
        """
        jobs: dict[Series, Job] = defaultdict(dict)
        for case in cases:
            jobs[case.series][case] = attributes(case)
            self._users[case.process or case] += 1
        turns: dict[object, int] = {}
        futures: dict[Series, Future[dict[Case, Measurement]]] = {}
        on_gpu: dict[object, list[Job]] = defaultdict(list)  # by process
        for series, job in jobs.items():
            case = next(iter(job))
            if case.traits.uses is Uses.CORE:  # cases that share a process get the same lane
                lane = turns.setdefault(case.process or case, len(turns)) % self._core_lanes
                futures[series] = self._pools[lane].submit(self._measure, job)
            elif case.traits.uses is Uses.GPU:
                on_gpu[case.process or case].append(job)
        processes, size = list(on_gpu.values()), disturbance.parallel_setups()
        for wave in (processes[first : first + size] for first in range(0, len(processes), size)):
            self._pools[-1].submit(self._set_up_together, [next(iter(first.items())) for first, *_ in wave])
            for job in chain.from_iterable(wave):
                futures[next(iter(job)).series] = self._pools[-1].submit(self._measure_on_gpu, job)
        self._pools[0].submit(wait, list(futures.values()))
        return futures | {s: self._pools[0].submit(self._measure, job) for s, job in jobs.items() if s not in futures}

    def _set_up_together(self, firsts: list[tuple[Case, dict[str, Any]]]) -> None:
        """Starts several processes at once and sets up the first case of each, if that case allows parallel setup."""

        def set_up(case: Case, attributes: dict[str, Any]) -> None:
            with contextlib.suppress(NotMeasuredError):  # its measurement meets the error again
                session, request, timeout = self._begin(case, attributes)
                session.ask("set_up_ahead", timeout, case=request, attributes=attributes)
                self._ahead.add(case.process or case)

        if allowed := [first for first in firsts if first[0].traits.parallel_setup]:
            with locks.gpu_turn(False, lambda: self._closed), ThreadPoolExecutor(len(allowed)) as pool:
                wait([pool.submit(set_up, *first) for first in allowed])

    def _measure_on_gpu(self, job: Job) -> dict[Case, Measurement]:
        """Measures a series while nothing else runs on the GPU.

        If it fails, the processes that are waiting may hold memory that it needs. They are ended, and it is tried
        again.
        """
        self._ahead -= {case.process or case for case in job}
        with locks.gpu_turn(True, lambda: self._closed):
            found = self._measure(job)
            if self._ahead and any(m.outcome not in (Outcome.OK, Outcome.UNSUPPORTED) for m in found.values()):
                while self._ahead:
                    self._sessions.pop(self._ahead.pop()).close()
                self._users.update(case.process or case for case in job)
                found = self._measure(job)
        return found

    def _measure(self, job: Job) -> dict[Case, Measurement]:
        """Measures a series, and repeats it if it was disturbed, unless repeating did not help the previous series."""
        found: dict[Case, Measurement] = {}
        self._users.subtract(case.process or case for case in job)
        for _ in range(1 if self._still_disturbed else 2):
            # a GPU's processes are slow to start
            self._end_processes(case for case in found if case.traits.uses is not Uses.GPU)
            found = {case: self._run(case, attributes) for case, attributes in job.items()}
            if not (disturbed := _disturbance(found)):
                break
        self._end_processes(job)
        self._still_disturbed = bool(disturbed)
        for measurement in found.values():
            measurement.disturbed = disturbed
        return found

    def _end_processes(self, cases: Iterable[Case]) -> None:
        """Ends the processes of these cases, unless a later case needs them."""
        for process in (case.process or case for case in cases):
            if not self._users[process] and (session := self._sessions.pop(process, None)):
                session.close()

    def _run(self, case: Case, attributes: dict[str, Any]) -> Measurement:
        start, found, session = monotonic(), Measurement(), None
        profile = Path(tempfile.mkdtemp(dir=self._scratch), "profile") if self._profile else None
        try:
            session, request, timeout = self._begin(case, attributes)
            answer = session.ask("run", timeout, case=request, attributes=attributes, profile=profile and str(profile))
            found.value, found.contention = answer["value"], answer["contention"]
            found.loaded = self._caches.loaded_for(case, Loaded.of(session.ask("loaded", timeout)))
            found.profile = profile.read_bytes() if profile else None
        except NotMeasuredError as error:
            found.outcome, found.detail = error.outcome, error.detail
        found.output, found.seconds = session.output() if session else "", monotonic() - start
        return found

    def _begin(self, case: Case, attributes: dict[str, Any]) -> tuple[Session, dict[str, Any], float]:
        """Returns a case's session, the arguments that name the case to it, and its timeout."""
        given = float(attributes.get("timeout", 0))
        timeout = float(case.benchmark.get("timeout") or given or case.timeout)  # as in asv
        with self._starting:
            cache = self._caches.get(case, self._launcher, max(case.cache_timeout, given)) if case.cache else None
            session = self._session(case)
            return session, self._caches.request(case, cache, session), timeout

    def _session(self, case: Case) -> Session:
        if self._closed:
            raise NotMeasuredError(Outcome.ABSENT, "the run was stopped")
        process = case.process or case
        if (session := self._sessions.get(process)) and not session.alive:
            self._sessions.pop(process).close()
        if process not in self._sessions:
            self._sessions[process] = self._forked_after_imports(case) or self._launcher.session()
            if self._spawn:
                self._launcher.close()
        return self._sessions[process]

    def _forked_after_imports(self, case: Case) -> Session | None:
        """Forks a session from a process that has imported the case's class and the commit, or returns None.

        Only a case that needs just a core gets one. A fork cannot use a GPU that the import has started, and its peak
        memory would leave out the import's.
        """
        if not self._launcher.build.keeps_server or case.traits.uses is not Uses.CORE:
            return None
        if case.benchmark["type"] == "peakmemory":
            return None
        name = case.benchmark["name"]
        if (key := ("server", name.rpartition(".")[0])) not in self._sessions:
            self._sessions[key] = server = self._launcher.session()
            with contextlib.suppress(NotMeasuredError):
                seen = server.ask("become_server", case.timeout, names=[name], seed=None, profiled=False)
                if seen["threads"] or seen["children"]:  # a fork would lack them
                    server.kill()
        with contextlib.suppress(NotMeasuredError):  # it may have been killed since, for want of memory
            return Session(self._sessions[key], self._launcher, None) if self._sessions[key].alive else None
        return None

    def close(self) -> None:
        self._closed = True
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)
        with self._starting:
            for session in list(self._sessions.values()):
                session.kill()
        for pool in self._pools:
            pool.shutdown()
        for session in self._sessions.values():
            with contextlib.suppress(OSError):
                session.close()


def _disturbance(found: dict[Case, Measurement]) -> str:
    """What disturbed a series' timing, if anything. Device time does not depend on the host's cores."""
    timed = {case: m.contention for case, m in found.items() if case.metric.timed and m.contention}
    on_host = [seen for case, seen in timed.items() if case.traits.uses is not Uses.GPU and not seen["parallel"]]
    waited = sum(seen["waited"] for seen in on_host) / (sum(seen["seconds"] for seen in on_host) or 1)
    if waited > MAX_WAITING:
        return f"it waited {waited:.0%} of the time for a core"
    return next((seen["throttling"] for seen in timed.values() if seen["throttling"]), "")
