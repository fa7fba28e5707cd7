"""The worker: a process that imports torch once, and forks a fresh session for each connection.

Run as a script, `python worker.py FOLDER OWNER_PID`, so that it needs no installed convkit. It
does no tensor work itself, which makes forking safe. A session imports the library that its client
names, so both sides of a comparison start from the same process image.
"""

import contextlib
import importlib
import json
import os
import shutil
import signal
import socket
import sys
import time
import traceback
from multiprocessing.connection import Connection, Listener, wait
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn


def serve(folder: Path, owner: int) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for sessions
    if not os.fork():
        _watch(folder, owner)
    listener = Listener(str(folder / "worker"), backlog=16)
    importlib.import_module("convtrack.conv.inspection")
    while True:
        with listener.accept() as connection:
            if not os.fork():
                try:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _Server().run(connection)
                finally:
                    os._exit(0)


def _watch(folder: Path, owner: int) -> NoReturn:
    """End the worker and all its sessions when their owner has gone, however it went."""
    worker = os.getppid()
    with contextlib.suppress(OSError):
        while os.getppid() == worker:
            os.kill(owner, 0)
            time.sleep(0.1)
        os.killpg(0, signal.SIGKILL)  # the owner lives, and may start a new worker in the folder
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
    raise SystemExit


class _Server:
    """Answers the requests of one session."""

    def __init__(self) -> None:
        self._listener: socket.socket | None = None

    def run(self, connection: Any) -> None:
        while self._converse(connection) and self._listener:
            while not wait([self._listener], 0.05):
                os.kill(self._user, 0)  # raises once the user has gone, which frees the GPU for the next commit
            connection = Connection(self._listener.accept()[0].detach())

    def _converse(self, connection: Connection) -> bool:
        """False once the process is no longer to be trusted: a failure may have poisoned the CUDA context."""
        with connection, contextlib.suppress(EOFError, ConnectionError):
            connection.send_bytes(str(os.getpid()).encode())
            while True:
                reply = self._answer(json.loads(connection.recv_bytes()))
                broken = reply["status"] == "failed"
                if broken and self._listener:
                    self._listener.close()
                connection.send_bytes(json.dumps(reply).encode())
                if broken:
                    return False
        return True

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        from ..conv.errors import NoDeviceError, TooLargeError, UnavailableError, WrongResultError

        try:
            return {"status": "ok", "value": self._do(request.pop("do"), request)}
        except (NoDeviceError, TooLargeError) as error:
            return {"status": "absent", "detail": str(error)}
        except UnavailableError as error:
            return {"status": "unsupported", "detail": str(error)}
        except WrongResultError as error:
            return {"status": "wrong", "detail": str(error)}
        except BaseException as error:
            summary = traceback.format_exception_only(error)[-1].strip()
            return {"status": "failed", "detail": summary, "traceback": traceback.format_exc()}

    def _do(self, action: str, arguments: dict[str, Any]) -> Any:
        from ..conv import inspection

        if action == "start":
            return self._start(**arguments)
        if action == "explain":
            return inspection.explain(self._session)
        if action == "resources":
            return inspection.kernel_resources(self._session.library, **arguments)
        return getattr(self._session, action)(**arguments)

    def _start(
        self,
        library: str | None,
        threads: int,
        cores: list[int] | None,
        gpu: bool,
        folder: str,
        name: str | None,
        user: int,
    ) -> None:
        """With a name, the session outlives its connection and takes further ones at that socket."""
        import torch

        from .session import Session

        if not gpu:  # autograd starts every device that it sees
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if cores:
            os.sched_setaffinity(0, cores)
        with contextlib.suppress(OSError):  # if memory runs out, the kernel should end this case and not the run
            Path("/proc/self/oom_score_adj").write_text("1000")
        torch.set_num_threads(threads)
        self._session = Session(_import_library(Path(library), Path(folder, "bytecode")) if library else None)
        if name:
            Path(folder, name).unlink(missing_ok=True)
            self._listener, self._user = socket.create_server(str(Path(folder, name)), family=socket.AF_UNIX), user


def _import_library(root: Path, bytecode: Path) -> ModuleType:
    from ..conv.errors import UnavailableError

    if not (root / "convkit" / "__init__.py").exists():
        raise UnavailableError("this commit has no convkit package")
    # An editable install would supply any module that the commit lacks.
    sys.meta_path[:] = [finder for finder in sys.meta_path if "convkit" not in getattr(finder, "__module__", "")]
    sys.path.insert(0, str(root))
    # Compile once for all sessions, and write nothing into the user's tree.
    before = sys.pycache_prefix, sys.dont_write_bytecode
    sys.pycache_prefix, sys.dont_write_bytecode = str(bytecode), False
    try:
        return importlib.import_module("convkit")
    finally:
        sys.pycache_prefix, sys.dont_write_bytecode = before


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    importlib.import_module("convtrack.measure.server").serve(Path(sys.argv[1]), int(sys.argv[2]))
