"""This machine's hardware and software, as results record them."""

import json
import os
import platform
import re
import subprocess
import sysconfig
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import torch
from asv import util

from .conv import versions
from .conv.series import Series, threads
from .measure.client import environment_for
from .repository import TrackError


@cache
def hardware() -> dict[str, str]:
    """asv's machine fields. Each one splits a series when it changes, so the kernel release and RAM are left out."""
    cpu = _cpu()
    cores = str(os.cpu_count())
    gpu = torch.cuda.get_device_name(0) if torch.cuda.is_available() else ""
    words = re.sub(r"\((r|tm)\)|\b(cpu|processor)\b|@.*|\d+-core", " ", cpu.lower())
    name = re.sub(r"[^a-z0-9]+", "-", f"{words} {cores}c {gpu.lower()}").strip("-")
    fields = {"arch": platform.machine(), "os": platform.system(), "cpu": cpu, "num_cpu": cores, "gpu": gpu or "none"}
    chosen = os.environ.get("CONVKIT_MACHINE", "")  # for machines whose hardware reads the same but is not
    return {"machine": re.sub(r"[^\w-]+", "-", chosen) or name, **fields}


def _cpu() -> str:
    model = " ".join(str(util.get_cpu_info() or platform.machine()).split())
    cpuinfo = Path("/proc/cpuinfo")
    if not re.search(r"\d{3}", model) and cpuinfo.exists():
        # Hypervisors give one name, such as "AMD EPYC", to several generations.
        found = re.search(r"cpu family\s*: (\d+)\s+model\s*: (\d+)", cpuinfo.read_text())
        return f"{model} f{found[1]}m{found[2]}" if found else model
    return model


def can_run(series: Series) -> bool:
    return series.requested and (series.device == "cpu" or torch.cuda.is_available())


def environment() -> dict[str, str]:
    """What goes into the name of an environment, so that an upgrade overwrites nothing."""
    triton = [found.version for found in metadata.distributions(name="triton")]
    return {"torch": str(torch.__version__), "threads": str(threads())} | ({"triton": triton[0]} if triton else {})


@dataclass(frozen=True)
class Kind:
    """Machines of one kind fill in one history."""

    machine: str
    versions: tuple[tuple[str, str], ...]
    has_gpu: bool


def kind(thread_count: int) -> Kind:
    used = environment() | {"threads": str(thread_count), "python": sysconfig.get_python_version()}
    return Kind(hardware()["machine"], tuple(sorted(used.items())), hardware()["gpu"] != "none")


software = cache(versions.software)


def versions_in(python: str) -> dict[str, str]:
    """torch's version and `software` in another interpreter."""
    try:
        done = subprocess.run([python, versions.__file__], capture_output=True, text=True, env=environment_for(python))
    except OSError as error:
        raise TrackError(f"{python} cannot be run: {error.strerror}") from None
    try:
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        cause = done.stderr.strip().rpartition("\n")[2] or "it printed no versions"
        raise TrackError(f"{python} is not a Python with torch: {cause}") from None
