"""The `convkit` script. It stands outside the package so that it can start without `convkit/__init__.py`."""

import importlib.util
import sys
import traceback

# These run the library in other processes, if at all. They must work while the checkout's own does not import.
_WITHOUT_THE_LIBRARY = {"check", "regressions", "bisect", "triage", "nightly", "results", "issues", "workloads"}


def main() -> None:
    if _WITHOUT_THE_LIBRARY.intersection(sys.argv[1:2]) and (package := importlib.util.find_spec("convkit")):
        sys.modules["convkit"] = importlib.util.module_from_spec(package)
    try:
        cli = importlib.import_module("convkit.cli")
    except Exception:  # Python's own status of 1 would pass for a slowdown
        traceback.print_exc()
        sys.exit(2)
    cli.main()
