"""This machine's hardware and software, as results record them."""

import os
import platform
import re
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

import torch
from asv import util

from ..measure.series import Series, threads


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


@cache
def software() -> dict[str, str]:
    """Versions that are recorded with each result, without splitting its series."""
    onednn = re.search(r"(?:MKL-DNN|oneDNN) v([\d.]+)", torch.__config__.show())
    versions = {"onednn": onednn and onednn[1]}
    if torch.cuda.is_available():
        versions |= {"cuda": torch.version.cuda, "cudnn": str(torch.backends.cudnn.version()), "driver": _driver()}
    return {name: version for name, version in versions.items() if version}


def _driver() -> str | None:
    try:
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=30).split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        return None
