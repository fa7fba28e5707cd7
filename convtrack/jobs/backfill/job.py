"""What runs on a worker. All that it needs comes in the job, and all that it makes goes back in the answer."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from ...repository import TrackError
from .. import running
from . import devices

# These come from where the backfill was started, never from the worker. Dask sets the last five for itself.
SETTINGS: tuple[str, ...] = ("CONVKIT_INCLUDE", "CONVKIT_TIMEOUT", "MALLOC_TRIM_THRESHOLD_")
SETTINGS += ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED")

_PINNED = "import os, sys; os.sched_setaffinity(0, map(int, sys.argv.pop(1).split(',')))"


@dataclass(frozen=True)
class Job:
    backfill: str  # a name for the folder that the jobs of one backfill share on a worker
    ruler: bytes  # a tar of the checkout's benchmarks, package and asv.conf.json
    settings: dict[str, str]  # environment variables
    commit: str
    objects: bytes  # a git pack of the commit and its library
    arguments: tuple[str, ...]  # for `asv run`
    earlier: dict[str, bytes]  # the result to add to, by its path in results/


def run(job: Job, scratch: Path) -> dict[str, bytes]:
    """The files that `asv run` writes, by their paths in results/."""
    root = scratch / f"convkit-{job.backfill}"
    _unpack(job, root)
    with devices.claim(int(job.settings["CONVKIT_THREADS"])) as claim:
        environment = {name: value for name, value in os.environ.items() if name not in SETTINGS} | job.settings
        environment |= {"CUDA_VISIBLE_DEVICES": claim.gpu} if claim.gpu else {}
        launcher = ["-c", _PINNED + running.ENDING_WITH_ITS_PARENT, ",".join(map(str, claim.cores))]
        command = [sys.executable, *launcher, "-m", "asv", "run", "HEAD^!", *job.arguments]
        done = subprocess.run(
            command,
            cwd=root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            pass_fds=claim.locks,
        )
    results = root / "results"
    if done.returncode not in running.MEASURED or not any(results.glob(f"*/{job.commit[:8]}-*.json")):
        raise TrackError(f"asv stopped with status {done.returncode}: {done.stdout.strip()[-400:]}")
    return {path.relative_to(results).as_posix(): path.read_bytes() for path in results.rglob("*.json")}


def _unpack(job: Job, root: Path) -> None:
    """A shallow repository with one commit. asv's environment stays from job to job."""
    if not (root / "asv.conf.json").exists():
        with tarfile.open(fileobj=io.BytesIO(job.ruler)) as tar:
            tar.extractall(root, filter="data")
    for folder in (".git", "results"):
        shutil.rmtree(root / folder, ignore_errors=True)
    for arguments, given in ((["init", "--quiet"], b""), (["index-pack", "--stdin"], job.objects)):
        subprocess.run(["git", *arguments], cwd=root, input=given, check=True, capture_output=True)
    for name in ("shallow", "HEAD"):
        (root / ".git" / name).write_text(f"{job.commit}\n")
    for name, content in job.earlier.items():
        (root / "results" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "results" / name).write_bytes(content)
