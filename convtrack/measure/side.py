"""One side of a comparison: a build, and the process in which one lane samples it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .client import Build, Launcher, NotMeasuredError, Session
from .footprint import Footprint, Loaded, Package
from .suite import Caches, Case


class Version:
    """A build, or the reason that there is none, with what its `setup_cache` methods made. Lanes share it."""

    def __init__(self, build: Build | NotMeasuredError, scratch: Path, package: Package | None = None) -> None:
        self.package = package
        self.build, self.caches, self.lock = build, Caches(scratch), threading.Lock()


def footprints(version: Version, cases: list[Case], lanes: int) -> list[Footprint | None]:
    """Runs each case once to see what it loads, unless that is the whole package anyway."""

    def of_case(case: Case) -> Footprint | None:
        if case.in_company and version.package:
            return version.package.footprint(Loaded(whole=True))
        with contextlib.closing(Side(version)) as side:
            side.open(case, 1, None)
            with contextlib.suppress(NotMeasuredError):
                if not side.error:
                    side.sample()
            found = side.footprint(case)
            side.tear_down()
        return found

    with ThreadPoolExecutor(lanes) as pool:
        return list(pool.map(of_case, cases))


class Side:
    """Holds one case open at a time. `error` says why that has no value."""

    def __init__(self, version: Version) -> None:
        self._version = version
        self._launcher = Launcher(version.build) if isinstance(version.build, Build) else None
        self._session: Session | None = None
        self._process: str | None = None  # of the case that was last explained
        self.error: NotMeasuredError | None = None

    def open(
        self, case: Case, pair: int, cores: list[int] | None, probe: bool = False, warm: bool = False
    ) -> dict[str, Any]:
        """Sets a case up and warms it up. Returns how that went, as `ContentionMonitor` saw it.

        A `warm` process starts sooner, but has no footprint of its own.
        """
        self._timeout, self.error = case.timeout, None
        try:
            if isinstance(self._version.build, NotMeasuredError):
                raise self._version.build
            assert self._launcher
            with self._version.lock:
                request = self._version.caches.request(case, self._launcher)
            if not (self._session and self._session.alive):
                self.end_process()
                start = self._launcher.warm_session if warm else self._launcher.session
                self._session = start(None if probe else cores)
            seen = self._ask("open", case=request, pair=pair, probe=probe, timed=case.metric.timed)
            if probe:
                self._ask("pin", cores=cores)
        except NotMeasuredError as error:
            self.error = error
            return {}
        return dict(seen)

    def settle(self) -> None:
        self._ask("settle")

    def sample(self) -> float:
        return self._ask("sample")

    def footprint(self, case: Case) -> Footprint | None:
        """The footprint of the open case, once it has run."""
        if self.error or not self._session or not self._version.package:
            return None
        with contextlib.suppress(NotMeasuredError):
            return self._version.package.footprint(self._version.caches.loaded_for(case, self._session))
        return None

    def tear_down(self) -> None:
        if self._session and self._session.alive:
            with contextlib.suppress(NotMeasuredError):
                self._ask("close")

    def explain(self, case: Case) -> dict[str, Any] | None:
        """The facts that a case's `explain_call` gives, from a process that times nothing after it."""
        if not case.process or case.process != self._process:
            self.end_process()
        self._process = case.process
        self.open(case, 1, None)
        facts = self.facts()
        self.tear_down()
        return facts

    def facts(self) -> Any:
        """What the open case's `explain_call` gives, or None after an error."""
        with contextlib.suppress(NotMeasuredError):
            return None if self.error else self._ask("explain")
        return None

    def _ask(self, action: str, **arguments: Any) -> Any:
        assert self._session, "no case is open"
        try:
            return self._session.ask(action, self._timeout, **arguments)
        except NotMeasuredError as error:
            self.error = self.error or error
            raise

    def renew(self, hash_seed: int) -> None:
        if self._launcher:
            self._launcher.renew(hash_seed)

    def end_process(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def close(self) -> None:
        self.end_process()
        if self._launcher:
            self._launcher.close()
