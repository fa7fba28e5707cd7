"""What the commands about alerts print."""

from dataclasses import asdict
from typing import Any

import typer

from ..analysis.alerts import Alert, Status
from ..measure import check
from ..report import alert_view, wording
from ..repository import Repository
from .output import Format, escaping, print_json, say, table


def matching(found: list[Alert], pattern: str | None) -> list[Alert]:
    return [alert for alert in found if any(check.matches(pattern, series) for series in alert.series)]


def report(repository: Repository, status: Status, pattern: str | None, form: Format, every: bool = False) -> None:
    for warning in status.history.warnings:
        say(f"Warning: {warning}")
    shown = matching(status.alerts if every else status.open_alerts, pattern)
    setups = [alert_view.of_setup_change(repository, change) for change in status.setup_changes]
    if form is Format.JSON:
        listed = [_as_json(repository, alert) for alert in shown]
        print_json({"alerts": listed, "setup_changes": setups, "upgrades": list(map(asdict, status.upgrades))})
    else:
        text = escaping(form)
        tell = alert_view.as_markdown if form is Format.MARKDOWN else _as_text
        parts = [tell(alert_view.of_alert(repository, alert)) for alert in shown]
        parts += [] if any(alert.open for alert in shown) else ["No open alerts."]
        for upgrade in map(alert_view.of_upgrade, status.upgrades):
            parts.append(text(upgrade.title))
            parts += [table(form, alert_view.UPGRADE_HEADERS, upgrade.rows)] * bool(upgrade.rows)
        print("\n\n".join(parts + [text(f"New versions on {setup}") for setup in setups]))
    raise typer.Exit(int(any(alert.open for alert in shown)))


def _as_json(repository: Repository, alert: Alert) -> dict[str, Any]:
    def with_hashes(finding: dict[str, Any]) -> dict[str, Any]:
        places = ("base", "head", "earliest", "latest", "fixed_at")
        return finding | {key: repository.commits[finding[key]] for key in places if finding[key] is not None}

    return asdict(alert) | {
        "id": alert.id,
        "state": alert.state,
        "open": alert.open,
        "command": alert.command,
        "files": repository.changed_files(alert.base, alert.head),
        "findings": [with_hashes(asdict(finding)) for finding in alert.findings],
    }


def _as_text(told: alert_view.Account) -> str:
    rows = [(r.series, r.change, r.interval, r.state, r.machine, r.why) for r in told.rows]
    before = [f"Alert {told.id}, {told.state}: {told.title}", f"In {told.where}: {told.subject}"]
    after = [f"Files changed: {', '.join(told.files)}", f"To reproduce: {told.command}"]
    after += [f"Triage: {told.decision}"] if told.decision else []
    return "\n".join(
        [*map(wording.plain, before), table(Format.TEXT, alert_view.HEADERS, rows), *map(wording.plain, after)]
    )
