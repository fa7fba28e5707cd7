"""What the commands about alerts print."""

from dataclasses import asdict
from typing import Any

import typer

from ..analysis.alerts import Alert
from ..analysis.findings import Finding
from ..analysis.overview import Overview
from ..project import Project
from ..report import alert_view, wording
from .output import Format, escaping, print_json, say, table

_PLACES = ("base", "head", "earliest", "latest", "fixed_at", "fixed_after")
_CHANGE = ("ratio", "low", "high", "detail", "differences", "higher_is_better")
_TESTED = ("status", "ratio", "low", "high", "pairs")


def matching(found: list[Alert], pattern: str | None) -> list[Alert]:
    return [alert for alert in found if any(series.matches(pattern) for series in alert.series)]


def report(overview: Overview, pattern: str | None, form: Format, every: bool = False) -> None:
    """Prints the alerts, and exits with 1 if one is open."""
    for warning in overview.warnings:
        say(f"Warning: {warning}")
    shown = matching(overview.alerts if every else overview.open_alerts, pattern)
    setups = list(map(alert_view.of_setup_change, overview.setup_changes))
    if form is Format.JSON:
        listed = [_as_json(overview.project, alert) for alert in shown]
        print_json({"alerts": listed, "setup_changes": setups, "upgrades": [r.as_json() for r in overview.upgrades]})
    else:
        text = escaping(form)
        tell = alert_view.as_markdown if form is Format.MARKDOWN else _as_text
        parts = [tell(alert_view.of_alert(overview.project, alert)) for alert in shown]
        parts += [] if any(alert.open for alert in shown) else ["No open alerts."]
        for upgrade in map(alert_view.of_upgrade, overview.upgrades):
            parts.append(text(upgrade.title))
            if upgrade.rows:
                parts.append(table(form, alert_view.UPGRADE_HEADERS, upgrade.rows))
        print("\n\n".join(parts + [text(f"New versions on {setup}") for setup in setups]))
    raise typer.Exit(int(any(alert.open for alert in shown)))


def _as_json(project: Project, alert: Alert) -> dict[str, Any]:
    def finding_as_json(finding: Finding) -> dict[str, Any]:
        places = {key: getattr(finding, key) for key in _PLACES}
        return {
            "series": finding.series.name,
            "metric": finding.metric.name,
            **{key: getattr(finding, key) for key in ("machine", "environment", "kind", "state")},
            **{key: None if place is None else alert.branch.commits[place] for key, place in places.items()},
            **{key: getattr(finding.change, key) for key in _CHANGE},
            "functions": list(map(asdict, finding.verdict.functions)),
            "tested": finding.tested and {key: getattr(finding.tested, key) for key in _TESTED},
        }

    return {
        "base": alert.base,
        "head": alert.head,
        "commits": alert.commits,
        "branch": alert.branch.name,
        "findings": list(map(finding_as_json, alert.findings)),
        "triage": alert.triage and asdict(alert.triage),
        "id": alert.name,
        "state": alert.state,
        "open": alert.open,
        "command": alert_view.command_for(project, alert),
        "files": [] if alert.upgrade else project.repository.changed_files(alert.base, alert.head),
        "versions": {name: [old, new] for name, old, new in alert.upgrade.bumps},
        "changed": alert_view.changed_code(project, alert),
    }


def _as_text(told: alert_view.AlertView) -> str:
    rows = [row.cells for row in told.rows]
    before = [f"Alert {told.id}, {told.state}: {told.title}", f"In {told.where}: {told.subject}"]
    after = [*(f"Changed: {line}" for line in told.changed), f"To reproduce: {told.command}"]
    after += [f"Triage: {words}" for words in told.decisions]
    return "\n".join(
        [*map(wording.plain, before), table(Format.TEXT, alert_view.HEADERS, rows), *map(wording.plain, after)]
    )
