"""The working folders of one build's cases. Cases with the same `setup_cache` share the folder in which it ran."""

import hashlib
import math
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

from .client import Launcher, NotMeasuredError, Session
from .footprint import Loaded
from .reach import Profile
from .suite import Case

_PROFILER_SLOWDOWN = 4  # the factor by which a timeout grows under the profiler


class Cache(NamedTuple):
    folder: Path
    profile: Profile
    wrote: frozenset[str]  # the files outside that folder

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for path in sorted(path for path in self.folder.rglob("*") if path.is_file()):
            with path.open("rb") as file:
                digest.update(bytes(path.relative_to(self.folder)) + hashlib.file_digest(file, "sha256").digest())
        return digest.digest()


def profiled_timeout(seconds: float) -> float:
    return seconds * _PROFILER_SLOWDOWN


class Caches:
    """Runs and keeps each `setup_cache`. With a `seed`, as in a comparison, each is profiled and seeded."""

    def __init__(self, scratch: Path, seed: int | None = None) -> None:
        self._scratch, self._seed, self._lock = scratch, seed, threading.Lock()
        self.made: dict[str, Cache | NotMeasuredError] = {}

    def get(self, case: Case, launcher: Launcher, timeout: float = 0) -> Cache:
        """Runs a case's `setup_cache`, once. Raises if that failed."""
        with self._lock:
            if case.cache not in self.made:
                self.made[case.cache] = self.make(case, launcher, timeout)
        if isinstance(cache := self.made[case.cache], NotMeasuredError):
            raise cache
        return cache

    def make(self, case: Case, launcher: Launcher, timeout: float = 0) -> Cache | NotMeasuredError:
        folder, profiled = self._new_folder(), self._seed is not None
        timeout = timeout or profiled_timeout(case.cache_timeout)
        given = {"name": case.benchmark["name"], "folder": str(folder), "seed": self._seed, "profiled": profiled}
        try:
            with launcher.session() as session:
                found = session.ask("setup_cache", timeout, **given)
                session.exit(timeout)
        except NotMeasuredError as error:
            return NotMeasuredError(error.outcome, f"setup_cache: {error.detail}")
        return Cache(folder, Profile.of(found), frozenset(found["wrote"]))

    def forget(self, case: Case) -> None:
        if isinstance(cache := self.made.pop(case.cache, None), Cache):
            shutil.rmtree(cache.folder, ignore_errors=True)

    def request(self, case: Case, cache: Cache | None, session: Session) -> dict[str, Any]:
        """Returns the arguments that name a case to a session. A case without a cache gets a temporary folder."""
        if cache:
            folder = cache.folder
        else:
            session.folders.append(folder := self._new_folder())
        sizes = list(map(len, case.benchmark["params"]))
        places = [case.index // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
        axes = list(zip(case.params, places, sizes, strict=True))
        return {"name": case.benchmark["name"], "axes": axes, "folder": str(folder)}

    def loaded_for(self, case: Case, own: Loaded) -> Loaded:
        """Returns what a case's process has loaded, together with what its `setup_cache` loaded."""
        if case.shares_process:
            own |= Loaded(whole=True)
        return own | cache.profile.loaded if isinstance(cache := self.made.get(case.cache), Cache) else own

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))
