"""What the benchmark classes share."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from convtrack.conv import series
from convtrack.measure import client

# asv's fork server imports this once for each commit, so a commit's benchmarks share this handle.
WORKER = client.Worker(os.environ.get("ASV_CONVKIT_WORKER"))
TRACKED = series.tracked()


def library() -> Path:
    """asv's checkout of the commit under test, or the working tree under `--python=same`."""
    if os.environ.get("ASV_ENV_TYPE", "existing") == "existing":
        return Path(__file__).parents[1]
    return Path(os.environ["ASV_ENV_DIR"], "project")


def params_of(group: str) -> list[list[str]]:
    cases = dict.fromkeys(s.case for s in TRACKED.values() if s.group == group)
    return [list(cases), series.BACKENDS[group]]


def unit(name: str) -> Callable[[Any], Any]:
    def label(method: Any) -> Any:
        method.unit = name
        return method

    return label


def once(key: str, measure: Callable[[], Any], folder: Path = WORKER.folder) -> Any:
    """The value of `measure`, shared by the processes in which asv runs a class's methods.

    What cannot be measured here or in this commit is n/a. What is wrong or crashes is a failure.
    """
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    try:
        outcome = json.loads(path.read_text())
    except (OSError, ValueError):
        try:
            outcome = {"status": "ok", "value": measure()}
        except client.NotMeasuredError as error:
            outcome = {"status": error.status, "detail": error.detail, "traceback": error.traceback}
        if outcome["status"] != "failed" or folder == WORKER.folder:
            folder.mkdir(exist_ok=True)
            path.write_text(json.dumps(outcome))
    return outcome


def value_of(outcome: dict[str, Any], name: str, stamp: str) -> Any:
    """The plugin keeps the printed note with the result."""
    note, status = {"series": name, "stamp": stamp}, outcome["status"]
    if status != "ok":
        note |= {"status": status, "detail": outcome["detail"][:200]}
    elif outcome["value"].get("disturbed"):
        note["disturbed"] = outcome["value"]["disturbed"]
    print("convkit-note", json.dumps(note))
    if status == "ok":
        return outcome["value"]
    if status in ("absent", "unsupported"):
        raise NotImplementedError(outcome["detail"])
    raise RuntimeError(f"{status}: {outcome['detail']}\n{outcome['traceback']}")


def measure(s: series.Series) -> Any:
    """A disturbed measurement is made once more, unless that did not help the one before it."""
    hopeless = WORKER.folder / "still-disturbed"
    for _ in range(1 if hopeless.exists() else 2):
        # A fresh process for each case on the CPU; one for all on the GPU, where it costs seconds.
        on_gpu = s.device == "cuda"
        with WORKER.session(library(), name="gpu" if on_gpu else None, gpu=on_gpu) as session:
            session.ask("keep_freed_memory")
            session.open(s)
            measured = session.ask("measure")
        if not measured["disturbed"]:
            hopeless.unlink(missing_ok=True)
            return measured
    hopeless.touch()
    return measured


class _Timed:
    """The time of each series in a group, and its ratio to torch's raw operator."""

    group: str
    param_names = ("case", "backend")
    version = "1"  # by default asv drops a benchmark's history when its source changes
    number = rounds = 1
    repeat = 10
    warmup_time = 0
    timeout = 60 + 8 * client.ANSWER_SECONDS

    def __init__(self) -> None:
        self._clock = 0.0
        self._batches = 0
        self._unused: list[float] = []

    def timer(self) -> float:
        return self._clock

    def setup(self, case: str, backend: str) -> None:
        if self._unused:  # asv calls this again before every sample
            return
        s = TRACKED.get(f"{self.group}/{case}/{backend}")
        if s is None or not s.requested:
            raise NotImplementedError("not asked for")

        self.measured = value_of(once(f"{s.name} {self._batches}", lambda: measure(s)), s.name, s.stamp)
        self._unused = list(self.measured["seconds"])
        self._batches += 1
        self.repeat = min(self.repeat, len(self._unused))

    def time_conv(self, case: str, backend: str) -> None:
        self._clock += self._unused.pop()

    @unit("× torch")
    def track_ratio(self, case: str, backend: str) -> dict[str, Any]:
        return {"samples": self.measured["ratios"], "number": 1}
