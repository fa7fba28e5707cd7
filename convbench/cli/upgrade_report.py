"""What is printed of two versions of torch."""

from collections.abc import Mapping, Sequence

from convtrack.cli.check_report import as_json, exit_status, render
from convtrack.cli.output import Format, escaping, print_json, table
from convtrack.report import wording
from convtrack.verdict import Status

from ..comparing.model_upgrade import ModelReport
from ..comparing.upgrades import Layers

_HEADERS = ("layer", "calls", "share", "verdict", "change", "95% interval", "effect", "of the change", "why")


def show(
    found: Layers | ModelReport, form: Format, lines: Sequence[str] = (), fields: Mapping[str, object] | None = None
) -> int:
    """Prints the report, after some `lines` or with some `fields` of JSON, and returns the exit status.

    That of a model is its own, unless a layer is broken.
    """
    if isinstance(found, Layers):
        content = as_json(found.report) | ({"scripts": found.scripts} if found.scripts else {})
        parts = [render(found.report, form)]
    else:
        content, parts = found.as_json(), [escaping(form)(_headline(found)), *_attribution(found, form)]
    if form is Format.JSON:
        print_json({**(fields or {}), **content})
    else:
        print(*map(escaping(form), lines), *parts, *_scripts(found.scripts, form), sep="\n\n")
    if isinstance(found, Layers):
        return exit_status(found.report)
    if found.model.bad or any(layer.verdict.status.broken for layer in found.layers):
        return 1
    return 3 if found.model.status is Status.UNDECIDED else 0


def _headline(found: ModelReport) -> str:
    model, report = found.model, found.report
    sides = f"{report.base} → {report.head} on {report.machine}"
    if model.ratio is None or found.seconds is None:
        return f"The model is {model.status}: {model.detail}. {sides}."
    words = {Status.SAME: "is as fast", Status.UNDECIDED: "is undecided, and more --seconds would tell"}
    times = " → ".join(wording.duration(found.seconds * factor) for factor in (1, model.ratio))
    interval = f", 95% interval {wording.interval(model)}" * (model.low is not None)
    change = f"{wording.percent(model.ratio)}{interval}, {times}"
    return f"The model {words.get(model.status, f'is {wording.word(model)}')}: {change}. {sides}."


def _attribution(found: ModelReport, form: Format) -> list[str]:
    if not found.layers or not found.model.ratio:
        return []
    change, rows = found.model.ratio - 1, []

    def cells(effect: float | None) -> list[str]:
        part = f"{effect / change:.0%}" if effect is not None and found.model.status.changed else ""
        return ["" if effect is None else f"{effect:+.1%}", part]

    for layer in found.layers:
        v, share = layer.verdict, "" if layer.share is None else f"{layer.share:.1%}"
        verdict = [wording.word(v), wording.percent(v.ratio), wording.interval(v)]
        rows.append([layer.name, layer.count, share, *verdict, *cells(layer.effect), wording.reason(v)[:200]])
    covered, effect = (sum(getattr(layer, name) or 0 for layer in found.layers) for name in ("share", "effect"))
    rows.append(["all these layers", "", f"{covered:.0%}", "", "", "", *cells(effect), ""])
    rows.append(["all else", "", f"{max(0, 1 - covered):.0%}", "", "", "", *cells(change - effect), ""])
    shown = [column for column in range(len(_HEADERS)) if any(row[column] for row in rows)]
    note = "Each layer is timed by itself. Its share and its effect are parts of the old model's time."
    return [table(form, [_HEADERS[c] for c in shown], [[row[c] for c in shown] for row in rows]), note]


def _scripts(paths: dict[str, str], form: Format) -> list[str]:
    lines = [f"- {escaping(form)(path)}" for path in paths.values()]
    return ["\n".join(["Scripts that show the slower layers, for a report to PyTorch:", *lines])] if lines else []
