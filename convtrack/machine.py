"""This machine, as results record it."""

import os
import platform
import re
from functools import cache
from pathlib import Path

from asv import util
from asv.machine import MachineCollection

from .extension import Extension


@cache
def describe(extension: Extension) -> dict[str, str]:
    """Returns asv's machine fields. A change in any splits a series, so the kernel release and RAM are left out."""
    # tells apart machines whose hardware reads the same
    chosen = re.sub(r"[^\w-]+", "-", os.environ.get("CONVKIT_MACHINE", ""))
    if known := from_file(extension, chosen or platform.node()):
        return known
    gpus, cores = extension.gpus(), str(os.cpu_count())
    gpu = gpus[0].name if gpus else ""
    words = re.sub(r"\((r|tm)\)|\b(cpu|processor)\b|@ *[\d.]+ *ghz|\d+-core", " ", cpu().lower())
    name = re.sub(r"[^a-z0-9]+", "-", f"{words} {cores}c {gpu.lower()}").strip("-")
    fields = {"arch": platform.machine(), "os": platform.system(), "cpu": cpu(), "num_cpu": cores}
    return {"machine": chosen or name, **fields} | ({} if gpus is None else {"gpu": gpu or "none"})


def from_file(extension: Extension, name: str) -> dict[str, str] | None:
    """Returns a machine as `asv machine` described it. That records no GPU, so it is not used where GPUs count."""
    try:
        return dict(MachineCollection.load(name)) if extension.gpus() is None else None
    except util.UserError:
        return None


def name(extension: Extension) -> str:
    return describe(extension)["machine"]


@cache
def cpu() -> str:
    model = " ".join(str(util.get_cpu_info() or platform.machine()).split())
    cpuinfo = Path("/proc/cpuinfo")
    if not re.search(r"\d{3}", model) and cpuinfo.exists():
        # Hypervisors give one name, such as "AMD EPYC", to several generations.
        found = re.search(r"cpu family\s*: (\d+)\s+model\s*: (\d+)", cpuinfo.read_text())
        return f"{model} f{found[1]}m{found[2]}" if found else model
    return model
