"""What a process runs and loads, as the standard library's profiler and the import system see it."""

from __future__ import annotations

import _io
import contextlib
import cProfile
import importlib.util
import io
import json
import marshal
import os
import resource
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator
from typing import Any

from .disturbance import OwnClock

_opened: set[str] = set()  # the files that were read to be run
_watched: dict[str, list[str]] = {}  # maps the watched folder to the files outside it that were written to
# Profiles the statement of a `timeraw_` benchmark in an interpreter of its own, as asv times it.
_RAW = """
import cProfile, json, sys
path, setup, statement = json.load(sys.stdin)
exec(setup, names := {})
profiler = cProfile.Profile()
profiler.runctx(statement, names, names)
profiler.dump_stats(path)
"""


class Profiler:
    """Profiles what runs inside its `with` block, in this thread and in the threads that it starts.

    Time in which other processes had the core is taken off all functions in proportion.
    """

    def __init__(self) -> None:
        self._profiles = [cProfile.Profile()]
        self._stats: list[dict[Any, Any]] = []
        self._clock, self._own, self._wall = OwnClock(time.perf_counter), 0.0, 0.0

    def __enter__(self) -> None:
        if sys.version_info < (3, 12):  # from then on one profiler sees every thread
            threading.setprofile(self._follow_thread)
        self._clock()
        self._wall -= time.perf_counter()
        self._profiles[0].enable()

    def __exit__(self, *_: object) -> None:
        self._profiles[0].disable()
        self._wall += time.perf_counter()
        self._own = self._clock()
        threading.setprofile(None)

    def _follow_thread(self, *_: object) -> None:
        self._profiles.append(profile := cProfile.Profile())
        profile.enable()

    def run_apart(self, code: str | tuple[str, str], environ: dict[str, str]) -> None:
        statement, setup = map(textwrap.dedent, code if isinstance(code, tuple) else (code, ""))
        with tempfile.NamedTemporaryFile() as file:
            given = json.dumps([file.name, setup, statement]).encode()
            subprocess.run([sys.executable, "-c", _RAW], input=given, env={**os.environ, **environ}, check=True)
            self._stats.append(marshal.load(file))

    def rows(self, calls: int = 1) -> list[list[Any]]:
        """Returns each function's file, first line and name, and its calls, own time and total time per `calls`."""
        for profile in self._profiles:
            profile.snapshot_stats()
        scale = min(1, self._own / self._wall) if self._wall else 1
        every = (entry for stats in [*self._stats, *(p.stats for p in self._profiles)] for entry in stats.items())
        return [
            [*place, count / calls, own * scale / calls, whole * scale / calls]
            for place, (_, count, own, whole, _) in every
            if place[0] != __file__ and "_lsprof" not in place[2]
        ]


def watch_code_files() -> None:
    """Notes each file that an import or `runpy` reads, whatever becomes of its module. It slows nothing else."""
    open_code = io.open_code

    def noting(path: str) -> Any:
        with contextlib.suppress(ValueError):
            _opened.add(os.path.abspath(importlib.util.source_from_cache(path) if path.endswith(".pyc") else path))
        return open_code(path)

    io.open_code = _io.open_code = noting


def loaded() -> dict[str, Any]:
    """Returns the files of all loaded code and of the top-level modules, and whether this process had children."""
    modules = {}
    for name, module in list(sys.modules.items()):
        with contextlib.suppress(AttributeError, KeyError):  # not getattr, which would make a lazy module load
            modules[name] = str(object.__getattribute__(module, "__dict__")["__file__"] or "")
    tops = {name: file for name, file in modules.items() if file and "." not in name}
    files = {*modules.values(), *_opened, *_libraries()}
    return {"files": list(files), "tops": tops, "whole": has_had_children()}


def _libraries() -> set[str]:
    """The shared libraries of installed packages. Some, such as cuDNN, are loaded without being imported."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as file:
        return {line[line.index("/") : -1] for line in file if "-packages/" in line and ".so" in line}
    return set()


def has_had_children() -> bool:
    if resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss or not hasattr(os, "waitid"):
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def watch_writes_elsewhere() -> list[str]:
    """Returns a list that collects the files outside the current folder that Python writes to, until the next call.

    Its audit hook cannot be removed, and slows the process from then on.
    """
    if not _watched:
        sys.addaudithook(_note_write)
    _watched.clear()
    return _watched.setdefault(os.getcwd() + os.sep, [])


def _note_write(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "os.rename":
        target = arguments[1]
    elif event == "sqlite3.connect" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        target = arguments[0]
    else:
        return
    if isinstance(target, (str, bytes, os.PathLike)) and not os.path.isdir(target):  # `tempfile` names its folder
        path = os.path.realpath(os.fsdecode(target))
        for folder, found in _watched.items():
            if not path.startswith((folder, "/dev/", "/proc/")) and "__pycache__" not in path:
                found.append(path)


@contextlib.contextmanager
def any_writes_elsewhere() -> Iterator[list[str]]:
    """Collects the files outside the current folder that are written to, including by compiled code.

    Python cannot see compiled code open a file. If bytes were written and the folder is still empty, "?" stands for the
    unknown file.
    """
    found, before = watch_writes_elsewhere(), _bytes_written()
    sys.dont_write_bytecode = True
    yield found
    if not found and not os.listdir() and _bytes_written() - before > os.fstat(1).st_size + 4096:
        found.append("?")


def _bytes_written() -> int:
    with contextlib.suppress(OSError), open("/proc/self/io") as file:
        return int(file.read().split()[3])
    return 0
