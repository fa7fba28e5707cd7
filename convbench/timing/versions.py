"""The versions of torch and of what it runs on."""

import re
import subprocess

import torch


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
