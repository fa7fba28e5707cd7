"""The static site. It needs no network and no server, so its data are scripts, which load from file:// too."""

import datetime
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2

from ...analysis.alerts import Alert, Overview
from ...analysis.findings import State
from .. import alert_view, wording
from . import data

SILENT_DAYS = 3
_MAX_OPEN, _MAX_CLOSED, _MAX_ROWS = 60, 20, 12  # keeps the front page small; `regressions` has all
_VIEWS = {"case": "History", "compare": "Compare"}

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: wording.plain(value) if type(value) is str else value,  # XML allows no control characters
)
_templates.filters["iso"] = lambda t: datetime.datetime.fromtimestamp(t, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def write(overview: Overview, benchmarks: Mapping[str, Any], folder: Path) -> None:
    """`benchmarks` is asv's list of them."""
    project = overview.project
    shutil.copytree(Path(__file__).parent / "static", folder / "static", dirs_exist_ok=True)
    for _, script in project.extension.views.values():
        shutil.copy(script, folder / "static")
    views = {name: label for name, (label, _) in project.extension.views.items()} | _VIEWS
    (folder / ".nojekyll").touch()
    data.write(overview, benchmarks, folder)

    def section(alerts: list[Alert], most: int) -> dict[str, Any]:
        return {"count": len(alerts), "shown": [alert_view.of_alert(project, alert) for alert in alerts[:most]]}

    def history_link(view: alert_view.AlertView, row: alert_view.Row) -> str:
        branch = {"branch": view.branch} if len(project.branches) > 1 else {}
        return "case.html?" + urlencode(
            {"machine": row.machine, "case": row.series.chart, "metric": row.metric} | branch
        )

    closed = sorted((a for a in overview.alerts if not a.open), key=lambda a: -a.branch.positions[a.head])
    now = time.time()
    context = {
        "project": project.name,
        "command": project.extension.command,
        "views": views,
        "url": project.url,
        "now": now,
        "head": project.branches[0].commits[-1][: project.conf.hash_length],
        "measured": overview.measured,
        "open": section(overview.open_alerts, _MAX_OPEN),
        "confirmed": sum(alert.state is State.CONFIRMED for alert in overview.open_alerts),
        "improvements": section([a for a in closed if a.improvement and a.state is State.CONFIRMED], _MAX_CLOSED),
        "fixed": section([a for a in closed if not a.improvement and a.state is State.FIXED], _MAX_CLOSED),
        "settled": section([a for a in closed if not a.improvement and a.state is not State.FIXED], _MAX_CLOSED),
        "machines": sorted(overview.last_reports.items(), key=lambda item: -item[1]),
        "silent_since": now - SILENT_DAYS * 86400,
        "silent_days": SILENT_DAYS,
        "setups": list(map(alert_view.of_setup_change, overview.setup_changes[-_MAX_CLOSED:])),
        "upgrades": list(map(alert_view.of_upgrade, overview.upgrades)),
        "upgrade_headers": alert_view.UPGRADE_HEADERS,
        "warnings": overview.warnings[:_MAX_CLOSED],
        "most_rows": _MAX_ROWS,
        "history_link": history_link,
    }
    pages = {name: name for name in ("index.html", "alerts.xml", "badge.svg")}
    for name, template in (pages | {f"{view}.html": "view.html" for view in views}).items():
        text = _templates.get_template(template).render(context, page=Path(name).stem)
        (folder / name).write_text(text + "\n", encoding="utf-8")
