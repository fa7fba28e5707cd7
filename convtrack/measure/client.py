"""Start a worker, and ask its sessions for measurements over Unix sockets. Imports no torch."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, Self

from ..conv.series import Series, threads

ANSWER_SECONDS = float(os.environ.get("CONVKIT_TIMEOUT", 120))
_START_SECONDS = 60.0


class NotMeasuredError(Exception):
    """A series has no value. `status` is "absent" (no hardware for it), "unsupported", "wrong" or "failed"."""

    def __init__(self, status: str, detail: str, traceback: str = "") -> None:
        super().__init__(f"{status}: {detail}")
        self.status, self.detail, self.traceback = status, detail, traceback


def environment_for(python: str) -> dict[str, str]:
    """The variables under which `python` runs one of the ruler's scripts. Another Python must find its own torch."""
    dropped = ("TRITON_INTERPRET", *(() if python == sys.executable else ("PYTHONPATH", "PYTHONHOME")))
    return {name: value for name, value in os.environ.items() if name not in dropped} | {"PYTHONSAFEPATH": "1"}


class Remote:
    """The connection to one session."""

    def __init__(self, address: Path) -> None:
        self._connection = Client(str(address))
        self._pid = 0
        self._pid = int(self._receive())

    def ask(self, action: str, **arguments: Any) -> Any:
        with contextlib.suppress(ConnectionError):  # a dead session shows when the answer is read
            self._connection.send_bytes(json.dumps({"do": action, **arguments}).encode())
        reply = json.loads(self._receive())
        if reply["status"] != "ok":
            raise NotMeasuredError(**reply)
        return reply["value"]

    def open(self, series: Series, check: bool = True) -> None:
        self.ask("open", series=asdict(series), check=check)

    def _receive(self) -> bytes:
        try:
            if self._connection.poll(ANSWER_SECONDS):
                return self._connection.recv_bytes()
        except (EOFError, ConnectionError):
            raise NotMeasuredError("failed", "the measuring process crashed") from None
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
        raise NotMeasuredError("failed", f"no answer in {ANSWER_SECONDS:.0f} s")

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Worker:
    """A handle that forked processes can share. The worker starts on first use and again after a crash.

    It ends with the process that made the first handle. Another process can use the same worker through
    that handle's `address`; its named sessions and its `folder` are its own, and those sessions end with it.
    """

    def __init__(self, address: str | None = None, python: str = sys.executable) -> None:
        self._python = python
        self.address = address or f"{os.getpid()}:{Path(tempfile.gettempdir(), f'convkit-{secrets.token_hex(8)}')}"
        self._owner, _, home = self.address.partition(":")
        self._home = Path(home)
        self._user = os.getpid()
        self.folder = self._home / secrets.token_hex(4)
        self._process: subprocess.Popen[bytes] | None = None

    def session(
        self, library: Path | None, cores: list[int] | None = None, name: str | None = None, gpu: bool = True
    ) -> Remote:
        """A fresh process with the library in `library`/convkit, if any. One with a name is kept and used again."""
        if name:
            with contextlib.suppress(OSError, NotMeasuredError):
                return Remote(self.folder / name)
        with contextlib.ExitStack() as on_error:
            remote = on_error.enter_context(self._connect())
            self.folder.mkdir(exist_ok=True)
            place = {"folder": str(self.folder), "name": name, "user": self._user}
            remote.ask("start", library=library and str(library), threads=threads(), cores=cores, gpu=gpu, **place)
            on_error.pop_all()
        return remote

    def start(self) -> None:
        """Threads that share the handle should find the worker running."""
        self._connect().close()

    def _connect(self) -> Remote:
        address = self._home / "worker"
        with contextlib.suppress(OSError, NotMeasuredError):
            return Remote(address)
        self._home.mkdir(mode=0o700, exist_ok=True)
        address.unlink(missing_ok=True)
        log = self._home / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [self._python, Path(__file__).with_name("server.py"), self._home, self._owner],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment_for(self._python),
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, NotMeasuredError):
                return Remote(address)
            time.sleep(0.02)
        raise RuntimeError(f"the measuring process did not start:\n{log.read_text(errors='replace')[-2000:]}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        shutil.rmtree(self._home, ignore_errors=True)
