"""The fork server: imports what all measurements share, once, and then forks a session for each request."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import gc
import importlib
import json
import os
import signal
import socket
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds

from . import profiling
from .session import Session, import_suite


def serve(control: int, lifeline: int, preload: str, suite: str) -> None:
    """Takes the descriptors of new sessions from the socket `control`, until its other end closes."""
    _end_with(lifeline)
    profiling.watch_code_files()
    if preload:
        importlib.import_module(preload)
    if suite:
        import_suite(suite)
    _fork_sessions(control)


def _fork_sessions(control: int) -> None:
    if hasattr(gc, "freeze"):
        gc.freeze()  # a collection in a session would copy every page that holds an object
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for sessions
    with socket.socket(fileno=control) as requests, contextlib.suppress(EOFError):
        while True:
            descriptors = recvfds(requests, 3)
            sys.stdout.flush()
            if not os.fork():
                try:
                    requests.close()
                    _run_session(*descriptors)
                except BaseException:
                    os._exit(0)
                return  # and end as an interpreter does
            for descriptor in descriptors:
                os.close(descriptor)


def _end_with(lifeline: int) -> None:
    """Asks the kernel to kill this process and its children as soon as the pipe's writer is gone, for any reason."""
    os.set_inheritable(lifeline, False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _run_session(channel: int, lifeline: int, log: int) -> None:
    os.setpgid(0, 0)
    _end_with(lifeline)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(channel, False)
    for stream in (1, 2):
        os.dup2(log, stream)
    faulthandler.enable()
    connection, session, pid = Connection(channel), Session(), os.getpid()
    connection.send_bytes(json.dumps({"value": pid}).encode())
    while True:
        request = json.loads(connection.recv_bytes())
        action = request.pop("do")
        if action == "exit":
            os.dup(channel)  # so that the client waits until files are flushed and exit handlers have run
            return
        status: object = 0
        try:
            reply = json.dumps({"value": getattr(session, action)(**request)})
        except BaseException as error:
            status = error.code or 0 if isinstance(error, SystemExit) else 1
            reply = json.dumps(_failure(error)) if os.getpid() == pid else ""
        sys.stdout.flush()
        sys.stderr.flush()
        if os.getpid() != pid:  # a child that the benchmark forked, which must not answer
            os._exit(status if isinstance(status, int) else 1)
        connection.send_bytes(reply.encode())
        if action == "become_server":
            _fork_sessions(os.dup(channel))
            os._exit(0)


def _failure(error: BaseException) -> dict[str, str]:
    """Describes an exception.

    A benchmark's exception can say through its `outcome` that the answer was wrong, or the hardware absent.
    """
    outcome = getattr(error, "outcome", None)
    if outcome in ("absent", "unsupported", "wrong"):
        return {"outcome": outcome, "detail": str(error)}
    traceback.print_exc()
    text = str(error).strip().partition("\n")[0]
    return {"outcome": "failed", "detail": f"{type(error).__name__}: {text}" if text else type(error).__name__}
