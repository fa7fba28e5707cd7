"""Starts measuring processes, and asks them for measurements. They all end when this process does."""

import contextlib
import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import sendfds
from pathlib import Path
from typing import IO, Any, Self

from ..series import Outcome
from . import orphans

CRASHED = "the measuring process crashed"
_ALWAYS_LENT = ("convtrack", "asv_runner")  # an environment may hold any asv_runner, and we rely on its internals
_START_SECONDS = 600.0  # for a server's imports
_POLL_SECONDS = 0.25  # how soon a wait for an answer ends once the time is up
# Imports each package from its own folder, and nothing else of the folders that hold them.
_BOOTSTRAP = """
import importlib, json, sys
folders, arguments = json.loads(sys.argv.pop())
sys.path[:] = filter(None, sys.path)
for name, folder in folders.items():
    sys.path.insert(0, folder)
    importlib.import_module(name)
    del sys.path[0]
importlib.import_module("convtrack.measure.server").serve(*arguments)
"""


class NotMeasuredError(Exception):
    """A case has no value."""

    def __init__(self, outcome: Outcome, detail: str) -> None:
        super().__init__(f"{outcome}: {detail}")
        self.outcome, self.detail = outcome, detail


class OutOfTimeError(Exception):
    """The command's time limit, or Ctrl-C, came before the answer."""


@dataclass(frozen=True)
class Build:
    """One commit, ready to be imported by `python`."""

    python: str
    environ: dict[str, str]
    suite: Path
    path: Path | None = None  # a folder with the commit's package, if that is not installed
    source: Path | None = None  # the checkout that it was built from, if it is
    sites: tuple[str, ...] = ()  # the folders of the installed packages
    preload: str = ""  # a module for the server to import
    imports_suite: bool = False  # whether the server imports the benchmarks too, as asv's "forkserver" does
    keeps_server: bool = False  # whether one server serves every commit
    forks_suite: bool = False  # whether a comparison may import the benchmarks once, and then fork its sessions
    lent: tuple[str, ...] = ()  # packages of ours that `python` needs, and may lack


def with_settings(environ: Mapping[str, str], settings: Mapping[str, str | None]) -> dict[str, str]:
    """Environment variables with others laid over them. A setting of None removes one."""
    return {name: value for name, value in {**environ, **settings}.items() if value is not None}


def never() -> bool:
    return False


def _log_file() -> IO[bytes]:
    return tempfile.TemporaryFile("a+b", buffering=0)


class _Server:
    def __init__(self, build: Build, environ: dict[str, str]) -> None:
        self._lock, self.log = threading.Lock(), _log_file()
        self._control, control = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        packages = map(importlib.import_module, (*_ALWAYS_LENT, *build.lent))
        folders = {package.__name__: str(Path(package.__path__[0]).parent) for package in packages}
        arguments = [control.fileno(), lifeline, build.preload, str(build.suite) if build.imports_suite else ""]
        with control, open(lifeline, "rb"):
            self._process = subprocess.Popen(
                [build.python, "-c", _BOOTSTRAP, json.dumps([folders, arguments])],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                cwd=build.suite.parent,
                env=environ,
                pass_fds=(control.fileno(), lifeline),
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, descriptors: list[int]) -> None:
        with self._lock, contextlib.suppress(OSError):  # a dead server shows when the session does not answer
            sendfds(self._control, descriptors)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.close()
        os.close(self._lifeline)
        self.log.close()


class Session:
    """The connection to one measuring process.

    The process is ended after any failure, since its state is then unknown.
    """

    def __init__(self, server: "_Server | Session", launcher: "Launcher", cores: list[int] | None) -> None:
        build, environ, self._time_is_up = launcher.build, launcher.environ, launcher.time_is_up
        self.folders: list[Path] = []  # are removed with the process
        ours, theirs = socket.socketpair()
        lifeline, writer = os.pipe()
        self._connection, self._lifeline = Connection(ours.detach()), open(writer, "wb")  # noqa: SIM115
        self.log, self._read, self._pid = _log_file(), 0, 0
        with theirs, open(lifeline, "rb"):
            server.fork([theirs.fileno(), lifeline, self.log.fileno()])
        try:
            self._pid = self._receive(_START_SECONDS)
        except NotMeasuredError:
            output = os.pread(server.log.fileno(), 2**20, 0).decode(errors="replace").strip().rpartition("\n")[2]
            self.close()
            raise NotMeasuredError(Outcome.FAILED, f"the measuring process did not start: {output}") from None
        path = build.path and str(build.path)
        if path:  # for the Pythons that a benchmark starts
            environ = environ | {"PYTHONPATH": os.pathsep.join(filter(None, [path, environ.get("PYTHONPATH")]))}
        self.ask("start", _START_SECONDS, environ=environ, path=path, suite=str(build.suite), cores=cores)

    @property
    def alive(self) -> bool:
        return not self._lifeline.closed

    def ask(self, action: str, timeout: float, **arguments: Any) -> Any:
        """Calls a method of `session.Session` in the measuring process. Raises NotMeasuredError."""
        if self._time_is_up():
            raise OutOfTimeError
        with contextlib.suppress(OSError):  # a dead session shows when the answer is read
            self._connection.send_bytes(json.dumps({"do": action, **arguments}).encode())
        return self._receive(timeout)

    def _receive(self, timeout: float) -> Any:
        try:
            if self._answers_within(timeout):
                reply = json.loads(self._connection.recv_bytes())
            else:
                reply = {"outcome": Outcome.FAILED, "detail": f"no answer in {timeout:g} s"}
        except (EOFError, OSError):
            reply = {"outcome": Outcome.FAILED, "detail": CRASHED}
        if "value" in reply:
            return reply["value"]
        if reply["outcome"] == Outcome.FAILED:
            self.kill()
        raise NotMeasuredError(Outcome(reply["outcome"]), reply["detail"])

    def _answers_within(self, timeout: float) -> bool:
        end = time.monotonic() + timeout
        while (left := end - time.monotonic()) > 0:
            if self._connection.poll(min(left, _POLL_SECONDS)):
                return True
            if self._time_is_up():
                self.kill()
                raise OutOfTimeError
        return False

    def exit(self, timeout: float) -> None:
        """Lets the process exit as an interpreter normally does, and waits for that."""
        with contextlib.suppress(NotMeasuredError):
            self.ask("exit", timeout)

    def fork(self, descriptors: list[int]) -> None:
        """Starts another session, once this one has become a server."""
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as control:
            sendfds(control, descriptors)

    def output(self) -> str:
        """What the process has printed since this was last asked."""
        text = os.pread(self.log.fileno(), max(0, os.fstat(self.log.fileno()).st_size - self._read), self._read)
        self._read += len(text)
        return text.decode(errors="replace").strip()

    def kill(self) -> None:
        """Ends the process and its children. Another thread may call this."""
        if self.alive and self._pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
        self._lifeline.close()

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self.log.close()
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Launcher:
    """Forks the sessions of one build from a server, which starts on first use and again after a crash."""

    _kept: dict[tuple[str, ...], _Server] = {}  # noqa: RUF012
    _lock = threading.Lock()

    def __init__(self, build: Build, hash_seed: int | None = None, time_is_up: Callable[[], bool] = never) -> None:
        """No session waits for an answer once `time_is_up` returns True."""
        self.build, self.time_is_up = build, time_is_up
        with self._lock:
            self.environ = build.environ | {orphans.MARK: orphans.watcher()[0]}
        if hash_seed is not None and not build.keeps_server:
            self.environ = {"PYTHONHASHSEED": str(hash_seed)} | self.environ
        self._servers = self._kept if build.keeps_server else {}
        self._key = (build.python, build.preload, build.environ.get("ASV_ENV_NAME", ""))

    def session(self, cores: list[int] | None = None) -> Session:
        with self._lock:
            if (server := self._servers.get(self._key)) is None or not server.alive:
                server = self._servers[self._key] = _Server(self.build, self.environ)
        return Session(server, self, cores)

    def close(self) -> None:
        """Makes later sessions come from a new interpreter, with other memory addresses. A kept server stays."""
        if not self.build.keeps_server and (server := self._servers.pop(self._key, None)):
            server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
