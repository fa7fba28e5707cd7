"""A stand-alone script that shows one layer's slowdown, for a report to PyTorch."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from convtrack import machine
from convtrack.report import wording
from convtrack.verdict import Verdict

from ..timing.references import function_name, options_of
from ..workloads.problem import CHANNELS_LAST, Problem


def script(
    p: Problem, verdict: Verdict, versions: Sequence[Mapping[str, str]], device: str, threads: int, backward: bool
) -> str:
    def tensor(shape: tuple[int, ...]) -> str:
        last = p.layout == CHANNELS_LAST and len(shape) > 1
        stored = (shape[0], *shape[2:], shape[1]) if last else shape
        made = f'torch.randn({stored}, dtype=torch.{p.dtype}, device="{device}")'
        if last:
            made += ".movedim(-1, 1)"
        return f"{made}.requires_grad_()" if backward else made

    call = f"torch.nn.functional.{function_name(p)}(x, w, b, {', '.join(map(str, options_of(p)))})"
    if backward:
        leaves = "[x, w, b]" if p.bias else "[x, w]"
        call = f"torch.autograd.grad(y := {call}, {leaves}, y.detach())"
    old, new = (", ".join(f"{name} {version}" for name, version in side.items()) for side in versions)
    change = f"{wording.percent(verdict.ratio)} (95% interval {wording.interval(verdict)})"
    comments = [f"Time of this convolution: {change}, on {machine.cpu()}", f"from {old}", f"to   {new}"]
    lines = [
        *(f"# {wording.plain(line)}" for line in comments),
        "import torch",
        "from torch.utils.benchmark import Timer",
        "",
        f"x = {tensor(p.x)}",
        f"w = {tensor(p.w)}",
        f"b = {tensor(p.y[1:2]) if p.bias else None}",
        f'timer = Timer("{call}", globals=globals(), num_threads={threads})',
        'print(torch.__version__, f"{timer.blocked_autorange(min_run_time=3).median * 1e6:.1f} us")',
    ]
    return "\n".join(lines) + "\n"


def write(folder: Path, name: str, text: str) -> Path:
    """Writes the script under a name that includes a hash of its text, so that a user's edits are never overwritten."""
    path = folder / f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[-60:]}_{hashlib.sha256(text.encode()).hexdigest()[:6]}.py"
    folder.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text(text, encoding="utf-8")
    return path
