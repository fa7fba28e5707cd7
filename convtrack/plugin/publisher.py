"""Put our site in front of asv's explorer, and make the explorer's list of regressions show our alerts."""

import json
import shutil
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from asv.console import log
from asv.publishing import OutputPublisher

from ..analysis.alerts import Status
from ..report import site
from ..repository import Repository
from ..store.history import METRICS, Key, series_name


class SitePublisher(OutputPublisher):
    name = "alerts"
    button_label = "Alerts"
    description = "convkit's alerts"
    order = 10

    @classmethod
    def publish(cls, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: dict[str, int]) -> None:
        folder = Path(conf.html_dir)
        repository, status = Repository(conf.repo), conf.convkit_status
        for warning in status.history.warnings:
            log.warning(warning)
        if repository.web_url:
            conf.project_url, conf.show_commit_url = repository.web_url, f"{repository.web_url}/commit/"

        back = '<ul class="nav navbar-nav"><li><a href="index.html">Alerts</a></li></ul></nav>'
        explorer = (folder / "index.html").read_text(encoding="utf-8").replace("</nav>", back, 1)
        (folder / "explorer.html").write_text(explorer, encoding="utf-8")
        site.write(repository, status, folder)
        listed = list(_regressions(repository, status, benchmarks, graphs, revisions))
        (folder / "regressions.json").write_text(json.dumps({"regressions": listed}))
        shutil.copy(folder / "alerts.xml", folder / "regressions.xml")


def _regressions(
    repository: Repository, status: Status, benchmarks: Any, graphs: Any, revisions: dict[str, int]
) -> Iterator[list[Any]]:
    """The open findings that have measured points on both sides, in the form that asv's page reads."""

    @cache
    def places(benchmark: str) -> dict[str, tuple[int, str]]:
        combinations = enumerate(product(*benchmarks[benchmark]["params"]))
        return {series_name(benchmark, c): (index, f"{benchmark}({', '.join(c)})") for index, c in combinations}

    found = [finding for alert in status.open_alerts for finding in alert.findings if finding.open]
    environments = {(run.machine, run.environment): run.versions for run in status.history.runs}
    for path, graph in graphs:
        benchmark = Path(path).name
        for (machine, environment), versions in environments.items():
            shared = versions.keys() & graph.params.keys()
            if graph.params.get("machine") != machine or any(graph.params[k] != versions[k] for k in shared):
                continue
            for f in found:
                if METRICS.get(benchmark.rpartition(".")[2]) != f.metric or f.series not in places(benchmark):
                    continue
                points = [
                    p for p in status.history.tracks.get(Key(machine, environment, f.series, f.metric), []) if p.value
                ]
                before = next((p for p in reversed(points) if p.position <= f.base), None)
                after = next((p for p in points if p.position >= f.head), None)
                if f.machine == machine and before and after:
                    old, new = (revisions.get(repository.commits[p.position]) for p in (before, after))
                    jump = [None if after.position - before.position == 1 else old, new, before.value, after.value]
                    index, name = places(benchmark)[f.series]
                    yield [name, f"{graph.path}.json", graph.params, index, points[-1].value, before.value, [jump]]
