"""`convtrack check` on another project's suite: on its real commits, or with slowdowns planted in its Python functions.

Give it the config of a clone that you can throw away, since it edits the working tree. Each planted slowdown is built
several times while it is sized, so a project with compiled code needs an incremental `build_command`.
"""

import ast
import json
import os
import random
import subprocess
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median
from time import monotonic
from typing import Any

import typer

from convtrack import locks, syntax
from convtrack.measure import builds, check
from convtrack.measure.side import Side, Version
from convtrack.project import Project
from convtrack.report import wording

app = typer.Typer()
_CALIBRATIONS = 8  # at most. The profiler counts each item of a generator as a call, so a first guess can be far off
_LEAST_SPINS = 10  # in one call of a function, so that starting the loop is a small part of its cost


def _check(project: Project, bench: str, *commits: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    options = ["--config", str(project.config), "--bench", bench, "--format", "json"]
    command = [sys.executable, "-m", "convtrack", "check", *commits, *options]
    start = monotonic()
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    if done.returncode == 2:
        print(done.stderr, file=sys.stderr)
    verdicts = json.loads(done.stdout)["verdicts"] if done.stdout else []
    outcome = {"status": done.returncode, "seconds": round(monotonic() - start), "load": round(os.getloadavg()[0], 1)}
    counts = {"series": len(verdicts), "run_changed_code": sum(not v["screened"] and v["pairs"] > 0 for v in verdicts)}
    flagged = [v for v in verdicts if v["status"] not in ("same", "bounded")]
    named = {v["series"]: [v["status"], v["ratio"], *(f["name"] for f in v["functions"][:1])] for v in flagged}
    return outcome | counts | {"flagged": named}, verdicts


@app.command()
def real(config: Path, count: int = 10, bench: str = "", paths: str = ".", skip: int = 0) -> None:
    """Prints a line of JSON for each of the newest commits that touch `paths`, but the first `skip`."""
    project, chosen = Project.find(config), ("--first-parent", f"-{count}", f"--skip={skip}")
    for commit in project.repository.git.rev_list(*chosen, "HEAD", "--", paths).split():
        print(json.dumps({"commit": commit[:8]} | _check(project, bench, f"{commit}^", commit)[0]), flush=True)


def _choose(config: Path, bench: str, percent: float, r: random.Random) -> tuple[str, str, str, int]:
    """A series, a module and function that it calls, and the spins in each call that make it `percent` slower."""
    project = Project.find(config)
    spin = min(timeit.repeat("for _ in range(50): pass", number=2000)) / 2000 / 50
    with check.checker(project) as checker, locks.scratch() as folder:
        cases = [case for case in checker.select(bench) if case.metric.timed]
        build = checker.builder.build("head", project.repository.resolve("HEAD"))
        package = builds.package_of(project, build)
        for case in r.sample(cases, len(cases)):
            with closing(Side(Version(build, folder), [0])) as side:
                if not side.open(case, 1, childless=True):
                    continue
                added, rows = median(side.sample() for _ in range(5)) * percent / 100, side.sample_profile()
            for file, line, _, calls, *_ in r.sample(rows, len(rows)):
                if (module := package.name_of(file)) and file.startswith(build.sites):
                    function, spins = syntax.outline(Path(file).read_bytes()).at(line), round(added / calls / spin)
                    if function and function.lines.start == line and spins >= _LEAST_SPINS:
                        return case.series.name, module, function.name, spins
    raise typer.BadParameter("no benchmark calls a Python function that can be slowed")


def _plant(path: Path, source: bytes, name: str, spins: int) -> None:
    lines = next(function.lines for function in reversed(syntax.outline(source).functions) if function.name == name)
    nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef) and node.lineno in lines)
    node = next(nodes)
    first, text = node.body[-1 if len(node.body) == 1 else bool(ast.get_docstring(node))], source.splitlines(True)
    start = min(part.lineno for part in (first, *getattr(first, "decorator_list", ())))
    text.insert(start - 1, f"{' ' * first.col_offset}for _spin in range({spins}): pass\n".encode())
    path.write_bytes(b"".join(text))


@app.command()
def planted(config: Path, count: int = 5, bench: str = "", percent: float = 10, seed: int = 0) -> None:
    """Prints a line of JSON for each slowdown, planted in a random function that a random benchmark calls."""
    project = Project.find(config)
    for run in range(seed, seed + count):
        with ProcessPoolExecutor(1) as pool:  # which has the project's environments to itself until it ends
            series, module, function, spins = pool.submit(_choose, config, bench, percent, random.Random(run)).result()
        path = project.repository.root / project.repository.git.ls_files(f"*{module}").splitlines()[0]
        original = path.read_bytes()
        try:
            for _ in range(_CALIBRATIONS):  # a spin costs more inside a function than in a loop of its own
                _plant(path, original, function, spins)
                [alone] = _check(project, wording.pattern_for(series), "HEAD")[1]
                if abs((added := 100 * (alone["ratio"] - 1)) - percent) < percent / 10:
                    break
                spins = max(1, round(spins * percent / max(added, percent / 4)))
            _plant(path, original, function, spins)
            outcome, verdicts = _check(project, bench, "HEAD")
        finally:
            path.write_bytes(original)
        [verdict] = (verdict for verdict in verdicts if verdict["series"] == series)
        first = [each["name"] for each in verdict["functions"][:1]] == [f"{module}: {function}"]
        found = {
            "planted": f"{module}: {function}",
            "in": series,
            "found": verdict["status"],
            "ratio": verdict["ratio"],
        }
        print(json.dumps(found | {"named_first": first} | outcome), flush=True)


if __name__ == "__main__":
    app()
