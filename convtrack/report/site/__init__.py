"""The static site. It needs no network and no server, so its data are scripts, which load from file:// too."""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ...analysis import baseline
from ...analysis.alerts import Alert
from ...analysis.findings import State
from ...analysis.overview import Overview
from .. import alert_view, wording
from . import cards, charts, data, machines
from .cards import Card
from .feed import Event, Feed
from .front import Front
from .suite import Suite

SILENT_DAYS = 3
_MAX_OPEN, _MAX_CLOSED, _MAX_LINES = 60, 4, 20  # on the front page
_PARTS = re.compile(r"(?<=[a-zA-Z]\.)|(?<=\w)(?=\()")  # of a long name
_VIEWS = {"case": "History", "compare": "Compare"}

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: wording.plain(value) if type(value) is str else value,  # XML allows no control characters
)
_templates.filters["iso"] = data.iso
_templates.filters["readable"] = machines.readable
_templates.filters["breakable"] = lambda name: Markup("<wbr>").join(_PARTS.split(wording.plain(name)))
_templates.filters["counted"] = wording.count


def write(overview: Overview, benchmarks: Mapping[str, Any], folder: Path) -> str:
    """Writes the site, and returns what its badge says. `benchmarks` is asv's list of them."""
    project, suite = overview.project, Suite(overview.project, benchmarks)
    shutil.copytree(Path(__file__).parent / "static", folder / "static", dirs_exist_ok=True)
    if page := project.extension.page:
        shutil.copy(page.script, folder / "static")
    (folder / ".nojekyll").touch()
    own_views = {page.script.stem: page.script.stem.title()} if page else {}
    in_menu = {"overview": "Overview"} | (own_views if data.write(overview, suite, folder) else {}) | _VIEWS

    sections: dict[str, list[Card]] = {"open": [], "improvements": [], "fixed": [], "settled": []}
    places = []  # for front.js, which redirects a link to an alert that has since moved
    feeds = {analysis.branch: Feed(analysis) for analysis in overview.analyses}
    events: list[Event] = []
    for alert, card, former in _cards(overview, suite):
        events += [] if alert.improvement else feeds[alert.branch].events(alert, card)
        section = sections[_section(alert)]
        section.append(card)
        in_front = len(section) <= (_MAX_OPEN if alert.open else _MAX_CLOSED)
        place = {
            "anchor": card.anchor,
            "name": "" if alert.upgrade else alert.name.removesuffix(alert.id) + alert.head,
            "former": former,
            "page": "index.html" if in_front else "all.html",
        }
        places.append(place | {"heading": card.heading, "branch": alert.branch.name, "span": alert.span})
    data.write_script(folder, "alerts", places)

    now, front = time.time(), Front(overview, suite)
    context = sections | {
        "project": project.name,
        "views": in_menu | own_views,
        "menu": in_menu,
        "url": project.url,
        "commit_url": project.commit_url,
        "digits": project.conf.hash_length,
        "now": now,
        "head": project.branches[0].head,
        "front": front,
        "events": events,
        "most_rows": _MAX_LINES,
        "measured": overview.measured,
        "confirmed": sum(alert.state is State.CONFIRMED for alert in overview.open_alerts),
        "machines": list(machines.listed(overview, suite.series)),
        "silent_since": now - SILENT_DAYS * 86400,
        "silent_days": SILENT_DAYS,
        "setups": overview.setup_changes[-_MAX_LINES:],
        "changes": wording.changes,
        "upgrades": list(map(alert_view.of_upgrade, overview.upgrades)),
        "upgrade_headers": alert_view.UPGRADE_HEADERS,
        "warnings": [*filter(None, [baseline.problem(project, project.branches[0])]), *overview.warnings][:_MAX_LINES],
        "most_open": _MAX_OPEN,
        "most_closed": _MAX_CLOSED,
    }
    pages = {name: name for name in ("index.html", "all.html", "error.html", "alerts.xml", "badge.svg")}
    for name, template in (pages | {f"{view}.html": "view.html" for view in in_menu | own_views}).items():
        text = _templates.get_template(template).render(context, page=Path(name).stem)
        (folder / name).write_text(text + "\n", encoding="utf-8")
    return front.answer.badge


def _section(alert: Alert) -> str:
    if alert.open or alert.improvement:
        return "open" if alert.open else "improvements"
    return "fixed" if alert.state is State.FIXED else "settled"


def _cards(overview: Overview, suite: Suite) -> Iterator[tuple[Alert, Card, list[str]]]:
    """Each alert with its card and its former anchors: the open ones worst first, and then the newest first."""
    analyses, tracks = {analysis.branch: analysis for analysis in overview.analyses}, defaultdict(list)
    for analysis in overview.analyses:
        for key in sorted(analysis.history.tracks, key=lambda key: not key.metric.judged):
            tracks[analysis.branch, key.series].append(key)
    closed = sorted((a for a in overview.alerts if not a.open), key=lambda a: -a.branch.positions[a.head])
    for alert in charts.shown(overview.open_alerts + closed):
        analysis, keys = analyses[alert.branch], [key for each in alert.series for key in tracks[alert.branch, each]]
        card = cards.of_alert(analysis, suite, alert, charts.of_alert(analysis, suite, alert, keys))
        yield alert, card, cards.former_anchors(analysis, alert)
