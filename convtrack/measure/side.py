"""One side of a comparison: a build, and the processes in which one lane runs it."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from ..series import Outcome
from .caches import Cache, Caches, profiled_timeout
from .client import Build, Launcher, NotMeasuredError, OutOfTimeError, Session, never
from .footprint import Loaded, Package
from .reach import Profile, places
from .suite import Case

_IMPORT_SECONDS = 600.0


class Version:
    """A build, or the reason why there is none, with the results of its `setup_cache` methods. Lanes share it."""

    def __init__(self, build: Build | NotMeasuredError, scratch: Path, package: Package | None = None) -> None:
        self.build = replace(build, imports_suite=False) if isinstance(build, Build) else build
        self.caches, self.package = Caches(scratch, seed=0), package


class Side:
    """Runs one case at a time, in a process of a new interpreter. `error` says why the open case has no value.

    The modules of the `warm` cases are imported once, and each process is forked from there.
    """

    def __init__(
        self,
        version: Version,
        cores: list[int] | None = None,
        seed: int = 0,
        warm: Iterable[Case] = (),
        time_is_up: Callable[[], bool] = never,
    ) -> None:
        self.version, self._cores, self._seed, self._time_is_up = version, cores, seed, time_is_up
        self._warm = {case.benchmark["name"].rpartition(".")[0]: case.benchmark["name"] for case in warm}
        self._launcher: Launcher | None = None
        self._server: Session | None = None
        self._session: Session | None = None
        self._imports = self._company = Profile(Loaded())  # what the server ran, and the process's earlier cases
        self.error: NotMeasuredError | None = None

    @property
    def launcher(self) -> Launcher:
        if isinstance(self.version.build, NotMeasuredError):
            raise self.version.build
        self._launcher = self._launcher or Launcher(self.version.build, self._seed, self._time_is_up)
        return self._launcher

    def profile(self, case: Case) -> tuple[Profile, dict[str, Any]] | None:
        """Runs a case under the profiler. Returns what it ran, and the rest of the session's answer."""
        if (answer := self._begin("profile", case)) is None:
            return None
        if self.version.package and (stray := self.version.package.stray(answer["tops"])):
            advice = "see ASV_PYTHONPATH and the benchmarks' sys.path"
            self.error = NotMeasuredError(Outcome.ABSENT, f"it imports {stray}, and not the commit's build: {advice}")
            return None
        self._company = profile = Profile.of(answer) | self._company  # an earlier case may have cached what it ran
        if isinstance(cache := self.version.caches.made.get(case.cache), Cache):
            profile |= cache.profile
        profile |= self._imports
        return profile._replace(loaded=profile.loaded | Loaded(whole=case.shares_process)), answer

    def open(self, case: Case, pair: int, settle: bool = False, childless: bool = False) -> dict[str, Any]:
        """Sets a case up and warms it up, as `session.Session.open` does."""
        return self._begin("open", case, pair=pair, settle=settle, childless=childless) or {}

    def _begin(self, action: str, case: Case, **arguments: Any) -> Any:
        self._timeout, self.error = case.timeout, None
        try:
            cache = self.version.caches.get(case, self.launcher) if case.cache else None
            if not (self._session and self._session.alive):
                self.end_process()
                self._session = self._fork(profiled=action == "profile")
            request = self.version.caches.request(case, cache, self._session)
            return self._ask(action, case=request, seed=self._seed, **arguments)
        except NotMeasuredError as error:
            self.error = error
            return None

    def _fork(self, profiled: bool) -> Session:
        if self._warm and self.launcher.build.forks_suite and not self._server:
            self._server, names, self._warm = self.launcher.session(self._cores), list(self._warm.values()), {}
            with contextlib.suppress(NotMeasuredError):
                seen = self._server.ask(
                    "become_server", _IMPORT_SECONDS, names=names, seed=self._seed, profiled=profiled
                )
                self._imports = Profile(Loaded(whole=seen["children"]), places(seen["imported"]))
                if seen["threads"]:  # a fork would lack them
                    self._server.kill()
        if self._server and self._server.alive:
            return Session(self._server, self.launcher, self._cores)
        return self.launcher.session(self._cores)

    def samples(self) -> list[float]:
        """Takes the samples of one turn."""
        return self._ask("samples")

    def sample(self) -> float:
        return fmean(self.samples())

    def sample_profile(self) -> Any:
        return self._ask("sample_profile", profiled_timeout(self._timeout))

    def facts(self) -> Any:
        """Returns what the open case's `explain_call` gives, or None after an error.

        Time nothing in its process afterwards.
        """
        with contextlib.suppress(NotMeasuredError):
            return None if self.error else self._ask("explain")
        return None

    def tear_down(self) -> None:
        if self._session and self._session.alive:
            with contextlib.suppress(NotMeasuredError, OutOfTimeError):
                self._ask("close")

    def _ask(self, action: str, timeout: float = 0, **arguments: Any) -> Any:
        assert self._session, "no case is open"
        try:
            return self._session.ask(action, timeout or self._timeout, **arguments)
        except NotMeasuredError as error:
            self.error = self.error or error
            raise

    def end_process(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._company = None, Profile(Loaded())

    def close(self) -> None:
        self.end_process()
        for started in (self._server, self._launcher):
            if started:
                started.close()
