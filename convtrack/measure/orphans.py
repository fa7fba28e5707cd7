"""Kills the processes that benchmarks leave behind, once the command has ended for any reason.

A child in a session of its own escapes the signal that ends its process group, but still has the command's mark in its
environment.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

MARK = "CONVTRACK_COMMAND"


@cache
def watcher() -> tuple[str, subprocess.Popen[bytes]]:
    """This command's mark, and the process that waits for the command's end."""
    mark, quiet = secrets.token_hex(16), subprocess.DEVNULL
    command = [sys.executable, "-I", "-S", __file__, mark]
    return mark, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)


if __name__ == "__main__":
    sys.stdin.read()
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"{MARK}={sys.argv[1]}".encode() in path.read_bytes().split(b"\0"):
                os.kill(int(path.parent.name), signal.SIGKILL)
