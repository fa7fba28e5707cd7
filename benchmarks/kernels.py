"""What the compiler makes of each kernel family for sm_90. Needs no GPU, and is the same on every run."""

import hashlib
import os
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ._base import WORKER, library, once, unit, value_of


@cache
def _source_digest() -> str:
    """Of all that decides what is compiled, so that a commit which leaves it alone compiles nothing."""
    package = library() / "convkit"
    paths = sorted([*package.glob("backends/triton/**/*.py"), *package.glob("problem.py")])
    versions = [found.version for found in metadata.distributions(name="triton")]
    return hashlib.sha256(repr([versions, *(path.read_bytes() for path in paths)]).encode()).hexdigest()


class Kernels:
    param_names = ("family",)
    params = (
        (
            "dense",
            "dense-contiguous",
            "pack",
            "split-k",
            "pointwise",
            "few-channels",
            "patch-embedding",
            "small-groups",
            "depthwise",
            "wide-depthwise",
            "long-depthwise",
            "transposed",
            "overlap-add",
            "weight-gradient",
        ),
    )
    version = "1"
    timeout = 300

    def setup(self, family: str) -> None:
        def compile_family() -> Any:
            with WORKER.session(library(), name="compiler") as session:
                return session.ask("resources", family=family)

        kept = Path(os.environ["ASV_ENV_DIR"], "kernels") if os.environ["ASV_ENV_TYPE"] != "existing" else WORKER.folder
        outcome = once(f"{family} {_source_digest()}", compile_family, kept)
        self.usage = value_of(outcome, f"kernels/{family}", "sm_90")

    @unit("registers")
    def track_registers(self, family: str) -> int:
        return int(self.usage["registers"])

    @unit("bytes")
    def track_spills(self, family: str) -> int:
        return int(self.usage["spill_bytes"])

    @unit("bytes")
    def track_shared_memory(self, family: str) -> int:
        return int(self.usage["shared_bytes"])
