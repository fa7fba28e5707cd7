"""The `convkit` command: convtrack's commands, and those that only convolutions need."""

from convtrack import cli

_OWN = {
    name: f"{__name__}.{name}"
    for name in ("check", "bisect", "nightly", "bench", "profile", "tune", "calibrate", "workloads", "speedups")
}


def main() -> None:
    cli.run("convkit", "PyTorch convolutions that know when they got slower.", cli.COMMANDS | _OWN)
