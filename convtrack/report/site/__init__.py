"""The static site. It needs no network and no server, so its data are scripts, which load from file:// too."""

import datetime
import shutil
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2

from ...analysis.alerts import Alert, Status
from ...analysis.findings import CONFIRMED, FIXED, REFUTED
from ...repository import Repository
from .. import alert_view, wording
from . import data

SILENT_DAYS = 3
_MOST_OPEN, _MOST_CLOSED, _MOST_ROWS = 60, 20, 12  # keeps the front page small; `convkit regressions` has all
_VIEWS = {"scoreboard": "Scoreboard", "case": "History", "compare": "Compare"}

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: wording.plain(value) if type(value) is str else value,  # XML allows no control characters
)
_templates.filters["iso"] = lambda t: datetime.datetime.fromtimestamp(t, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _history_link(row: alert_view.Row) -> str:
    group, _, rest = row.series.partition("/")
    case = row.series if group == "kernels" else f"{group}/{rest.rpartition('/')[0]}"
    return "case.html?" + urlencode({"machine": row.machine, "case": case, "metric": row.metric})


def write(repository: Repository, status: Status, folder: Path) -> None:
    shutil.copytree(Path(__file__).parent / "static", folder / "static", dirs_exist_ok=True)
    (folder / ".nojekyll").touch()
    data.write(repository, status, folder)

    def section(alerts: list[Alert], most: int) -> dict[str, Any]:
        return {"count": len(alerts), "shown": [alert_view.of_alert(repository, alert) for alert in alerts[:most]]}

    closed = sorted((a for a in status.alerts if not a.open), key=lambda a: -repository.positions[a.head])
    now = time.time()
    context = {
        "views": _VIEWS,
        "url": repository.web_url,
        "now": now,
        "head": repository.commits[-1][:8],
        "measured": bool(status.history.runs or status.trials),
        "open": section(status.open_alerts, _MOST_OPEN),
        "confirmed": sum(alert.state == CONFIRMED for alert in status.open_alerts),
        "improvements": section([a for a in closed if a.improvement and a.state != REFUTED], _MOST_CLOSED),
        "fixed": section([a for a in closed if not a.improvement and a.state == FIXED], _MOST_CLOSED),
        "settled": section([a for a in closed if not a.improvement and a.state != FIXED], _MOST_CLOSED),
        "machines": sorted(status.last_reports.items(), key=lambda item: -item[1]),
        "silent_since": now - SILENT_DAYS * 86400,
        "silent_days": SILENT_DAYS,
        "setups": [alert_view.of_setup_change(repository, change) for change in status.setup_changes[-_MOST_CLOSED:]],
        "upgrades": list(map(alert_view.of_upgrade, status.upgrades)),
        "upgrade_headers": alert_view.UPGRADE_HEADERS,
        "warnings": status.history.warnings[:_MOST_CLOSED],
        "most_rows": _MOST_ROWS,
        "history_link": _history_link,
    }
    pages = {name: name for name in ("index.html", "alerts.xml", "badge.svg")}
    for name, template in (pages | {f"{view}.html": "view.html" for view in _VIEWS}).items():
        text = _templates.get_template(template).render(context, page=Path(name).stem)
        (folder / name).write_text(text + "\n", encoding="utf-8")
