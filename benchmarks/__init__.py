"""asv's benchmarks. They ask a worker for every measurement, and import no torch themselves."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

# The checkout's package under another name, with no __init__ run: "convkit" is the commit under test.
ruler = sys.modules["ruler"] = ModuleType("ruler")
ruler.__path__ = [str(Path(__file__).parents[1] / "convkit")]


def setup() -> None:
    """asv loads this package as its plugin too. Under the name `ruler` that works even if the library is broken."""
    importlib.import_module("ruler.track.plugin").setup()
