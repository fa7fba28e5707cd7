"""asv's benchmarks. They ask a worker for every measurement, and import no torch themselves."""

import sys
from pathlib import Path
from types import ModuleType

# The checkout's package under another name, with no __init__ run: "convkit" is the commit under test.
ruler = sys.modules["ruler"] = ModuleType("ruler")
ruler.__path__ = [str(Path(__file__).parents[1] / "convkit")]
