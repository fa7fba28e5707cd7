"""Keep GitHub in step, through its `gh` command: one issue for each confirmed alert."""

import hashlib
import json
import re
import subprocess
from collections.abc import Iterator
from typing import Any

from ..analysis.alerts import Alert
from ..analysis.findings import State
from ..analysis.overview import Overview
from ..errors import TrackError
from ..series import Series
from . import alert_view, wording

_BOT = "github-actions[bot]"  # anyone can write a marker, so only the workflow's own issues count
_ALERT_MARK = re.compile(r"\A<!-- convkit-alert (\S+) (\S+) ([\w ]*) -->")


def _api(path: str, method: str = "GET", **body: str) -> Any:
    """Calls GitHub's API. Text travels as JSON on standard input, never on a command line."""
    command = ["gh", "api", f"repos/{{owner}}/{{repo}}/{path}", "--method", method]
    command += ["--input", "-"] if body else ["--paginate", "--slurp"]
    try:
        done = subprocess.run(command, input=json.dumps(body), capture_output=True, text=True)
    except FileNotFoundError:
        raise TrackError("this needs GitHub's `gh` command") from None
    if done.returncode:
        raise TrackError(f"GitHub refused {method} {path}: {done.stderr.strip()}")
    return json.loads(done.stdout)


def _digest(series: Series) -> str:
    return hashlib.sha256(series.name.encode()).hexdigest()[:8]


def _closed_by_us(number: int) -> bool:
    [issue] = _api(f"issues/{number}")
    return (issue["closed_by"] or {}).get("login") == _BOT


def sync_issues(overview: Overview) -> Iterator[str]:
    """Open, update, close and reopen issues, and say what was done. An issue that a person closed stays closed."""
    listed = [issue for page in _api("issues?state=all&per_page=100&creator=github-actions%5Bbot%5D") for issue in page]
    marked = [(issue, _ALERT_MARK.match(issue["body"] or "")) for issue in listed if issue["user"]["login"] == _BOT]
    issues = [(issue, mark) for issue, mark in marked if mark]

    def about(alert: Alert, mark: re.Match[str]) -> bool:
        return alert.matches(mark[1], mark[2], [s.name for s in alert.series if _digest(s) in mark[3]])

    for alert in overview.alerts:
        found = next(((issue, mark) for issue, mark in issues if about(alert, mark)), None)
        wanted = alert.open and alert.state is State.CONFIRMED
        if found:
            issues.remove(found)  # if a bisect split its alert in two, the other gets an issue of its own
        if not wanted and (not found or alert.open or found[0]["state"] == "closed"):
            continue
        told = alert_view.of_alert(overview.project, alert)
        title = wording.plain(f"{told.title}, in {told.where}")[:250]
        base, head = alert.ends if alert.upgrade else (alert.base, alert.head)
        mark = f"<!-- convkit-alert {base} {head} {' '.join(map(_digest, alert.series[:200]))} -->"
        body = f"{mark}\n{alert_view.as_markdown(told)}"
        if not found:
            yield f"Opened issue {_api('issues', 'POST', title=title, body=body)['number']}: {title}"
        elif not wanted:
            _api(f"issues/{found[0]['number']}", "PATCH", body=body, state="closed")
            yield f"Closed issue {found[0]['number']}"
        elif found[0]["state"] == "closed" and _closed_by_us(found[0]["number"]):
            _api(f"issues/{found[0]['number']}", "PATCH", title=title, body=body, state="open")
            yield f"Reopened issue {found[0]['number']}"
        elif found[0]["body"] != body:
            _api(f"issues/{found[0]['number']}", "PATCH", title=title, body=body)
            yield f"Updated issue {found[0]['number']}"
