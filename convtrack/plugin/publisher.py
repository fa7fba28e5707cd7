"""Puts our site in front of asv's explorer, and makes the explorer's list of regressions show our alerts."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from asv.console import log
from asv.publishing import OutputPublisher

from ..analysis.overview import Analysis, Overview
from ..report import site
from ..series import asv_name
from ..store.history import Key


class SitePublisher(OutputPublisher):
    name = "alerts"
    button_label = "Alerts"
    description = "The open alerts"
    order = 10

    @classmethod
    def publish(cls, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: dict[str, int]) -> None:
        folder, overview = Path(conf.html_dir), conf.overview
        assert isinstance(overview, Overview)
        for warning in overview.warnings:
            log.warning(warning)
        conf.project_url = overview.project.url or conf.project_url
        conf.show_commit_url = overview.project.commit_url or conf.show_commit_url

        back = '<ul class="nav navbar-nav"><li><a href="index.html">Alerts</a></li></ul></nav>'
        explorer = (folder / "index.html").read_text(encoding="utf-8").replace("</nav>", back, 1)
        (folder / "explorer.html").write_text(explorer, encoding="utf-8")
        conf.badge = site.write(overview, benchmarks, folder)
        listed = [row for each in overview.analyses for row in _regressions(each, benchmarks, graphs, revisions)]
        (folder / "regressions.json").write_text(json.dumps({"regressions": listed}))
        shutil.copy(folder / "alerts.xml", folder / "regressions.xml")


def _regressions(analysis: Analysis, benchmarks: Any, graphs: Any, revisions: dict[str, int]) -> Iterator[list[Any]]:
    """The open findings that have measured points on both sides, in the form that asv's page reads."""
    found = defaultdict(list)  # by asv's name
    for finding in (f for alert in analysis.open_alerts for f in alert.findings if f.open):
        found[finding.series.asv_name(finding.metric)].append(finding)
    environments = {(run.machine, run.environment): run.versions for run in analysis.history.runs}
    for path, graph in graphs if found else ():
        benchmark, params = Path(path).name, graph.params
        if params.get("branch") != analysis.branch.tip or benchmark not in benchmarks:
            continue
        names = [asv_name(benchmark, combination) for combination in product(*benchmarks[benchmark]["params"])]
        for (machine, environment), versions in environments.items():
            if params.get("machine") != machine or any(params[k] != versions[k] for k in versions.keys() & params):
                continue
            for index, f in (
                (i, f) for i, name in enumerate(names) for f in found.get(name, ()) if f.machine == machine
            ):
                track = analysis.tracks.get(Key(machine, environment, f.series, f.metric))
                points = [p for p in track.all_points if p.value is not None] if track else []
                before = next((p for p in reversed(points) if p.position <= f.base), None)
                after = next((p for p in points if p.position >= f.head), None)
                if before and after:
                    old, new = (revisions.get(analysis.branch.commits[p.position]) for p in (before, after))
                    jump = [None if after.position - before.position == 1 else old, new, before.value, after.value]
                    place = index if benchmarks[benchmark]["params"] else None
                    yield [names[index], f"{graph.path}.json", params, place, points[-1].value, before.value, [jump]]
