"""What runs on a worker. All that it needs comes in the job, and all that it makes goes back in the answer."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import TrackError
from ...measure.client import with_settings
from .. import running
from ..gaps import Kind
from . import devices

# These come from where the backfill was started, never from the worker. Dask sets them for itself.
SETTINGS = ("MALLOC_TRIM_THRESHOLD_", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED")
# A job's folder holds the config, the benchmarks and these two folders.
REPOSITORY, RESULTS = ".repository", ".results"

_PINNED = "import os, sys; os.sched_setaffinity(0, map(int, sys.argv.pop(1).split(',')))"
_DESCRIBE = """
import dataclasses, json, sys
from convtrack.jobs.gaps import kind_here
from convtrack.project import Project
project = Project.find()
gpus = [gpu.id for gpu in project.extension.gpus() or []]
print(json.dumps([dataclasses.astuple(kind_here(project, sys.argv[1] or None)), gpus]))
"""


@dataclass(frozen=True)
class Harness:
    """What the jobs of one backfill share."""

    name: str  # of their folder on a worker
    files: bytes  # a tar of that folder
    settings: dict[str, str | None]  # environment variables, with None for one that is not set
    environment: str | None  # as asv's --environment takes it
    threads: int


@dataclass(frozen=True)
class Job:
    harness: Harness
    gpus: list[str]  # of the worker's host
    commit: str
    objects: bytes  # a git pack of the commit and the files that building it needs
    arguments: tuple[str, ...]  # for `asv run`
    earlier: dict[str, bytes]  # the results to add to, by their paths in the results folder


def describe(harness: Harness, scratch: Path) -> tuple[Kind, list[str]]:
    """The worker's kind, and the GPUs of its host."""
    done = _python(harness, _unpacked(harness, scratch), ["-c", _DESCRIBE, harness.environment or ""])
    if done.returncode:
        raise TrackError(done.stdout.strip()[-400:])
    (machine, environments, has_gpu), gpus = json.loads(done.stdout.splitlines()[-1])
    return Kind(machine, tuple(environments), has_gpu), gpus


def run(job: Job, scratch: Path) -> dict[str, bytes]:
    """The files that `asv run` writes, by their paths in the results folder."""
    root, spec = _unpacked(job.harness, scratch), job.harness.environment
    _prepare(job, root)
    with devices.claim(job.harness.threads, job.gpus) as claim:
        launcher = ["-c", _PINNED + running.ENDING_WITH_ITS_PARENT, ",".join(map(str, claim.cores))]
        command = [*launcher, *running.ASV, "run", "HEAD^!", *job.arguments]
        if spec:
            command.append(f"--environment={spec}")
        gpu = {"CUDA_VISIBLE_DEVICES": claim.gpu} if claim.gpu else {}
        done = _python(job.harness, root, command, gpu, pass_fds=claim.locks)
    results = root / RESULTS
    if done.returncode not in running.MEASURED or not any(results.glob(f"*/{job.commit[:8]}-*.json")):
        raise TrackError(f"asv stopped with status {done.returncode}: {done.stdout.strip()[-400:]}")
    return {path.relative_to(results).as_posix(): path.read_bytes() for path in results.rglob("*.json")}


def _python(
    harness: Harness, root: Path, arguments: list[str], more: dict[str, str] | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    environ = with_settings(os.environ, harness.settings | (more or {}))
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([sys.executable, *arguments], cwd=root, env=environ, text=True, **streams, **options)


def _unpacked(harness: Harness, scratch: Path) -> Path:
    """The harness's folder on this worker. It stays from job to job, and asv's environments with it."""
    if not (root := scratch / f"convtrack-{harness.name}").exists():
        with tarfile.open(fileobj=io.BytesIO(harness.files)) as tar:
            tar.extractall(root, filter="data")
    return root


def _prepare(job: Job, root: Path) -> None:
    """Makes a shallow repository with the job's commit, and a results folder with that commit's earlier results."""
    for name in (REPOSITORY, RESULTS):
        shutil.rmtree(root / name, ignore_errors=True)
        (root / name).mkdir()
    for arguments, given in ((["init", "--quiet"], b""), (["index-pack", "--stdin"], job.objects)):
        subprocess.run(["git", *arguments], cwd=root / REPOSITORY, input=given, check=True, capture_output=True)
    for name in ("shallow", "HEAD", "refs/heads/job"):
        (root / REPOSITORY / ".git" / name).write_text(f"{job.commit}\n")
    for name, content in job.earlier.items():
        (root / RESULTS / name).parent.mkdir(exist_ok=True)
        (root / RESULTS / name).write_bytes(content)
