"""What `convkit bench --model` prints."""

import json
import textwrap
from typing import Any

from convtrack.cli.output import TableFormat, escaping, table
from convtrack.report import wording

from ..comparing.model_bench import Row, best
from ..models.ways import EAGER

_WORTH_A_WORD = 1.05
_HEADERS = ("way", "time", "speed-up", "first call", "peak memory", "difference")


def render(rows: dict[str, Row], about: dict[str, Any], form: TableFormat) -> str:
    winner, figures = best(rows), {name: _figures(row, rows[EAGER]) for name, row in rows.items()}
    if form is TableFormat.JSON:
        return json.dumps({"setup": about, "ways": figures, "best": winner}, indent=1, ensure_ascii=False)
    if form is TableFormat.CSV:
        return table(form, ["way", *figures[EAGER]], [[name, *each.values()] for name, each in figures.items()])
    text, threads = escaping(form), wording.count(about["threads"], "thread")
    notes = [about["model"], about["hardware"], f"torch {about['torch']}", *[threads] * (about["device"] == "cpu")]
    title = ", ".join([*notes, "forward and backward" if about["backward"] else "inference"])
    details = "\n".join(f"- {text(f'{name}: {row.detail}')}" for name, row in rows.items() if row.detail)
    parts = [text(title), table(form, _HEADERS, [[name, *_cells(each)] for name, each in figures.items()]), details]
    fastest = max(figures, key=lambda name: figures[name]["speed_up"] or 0)
    if (figures[fastest]["speed_up"] or 0) > _WORTH_A_WORD * (figures[winner]["speed_up"] or 1):
        parts.append(f"{fastest} reads faster than {winner}, but not surely: more --seconds would tell.")
    if winner == EAGER:
        parts.append("Keep the model as it is: no other way is surely faster.")
    else:
        parts += [
            f"For {figures[winner]['speed_up']:.2f}× the speed of eager torch:",
            textwrap.indent(rows[winner].code, "    "),
        ]
    return "\n\n".join(filter(None, parts))


def _figures(row: Row, eager: Row) -> dict[str, Any]:
    return {
        "status": row.status,
        "seconds": row.seconds,
        "spread": row.spread,
        "speed_up": row.seconds and eager.seconds and eager.seconds / row.seconds,
        "first_call": row.first_call,
        "peak_bytes": row.peak_bytes,
        "difference": row.error,
        "detail": row.detail,
        "code": row.code,
    }


def _cells(f: dict[str, Any]) -> list[str]:
    return [
        f"{wording.duration(f['seconds'])} ±{f['spread']:.0%}" if f["seconds"] else f["status"],
        f"{f['speed_up']:.2f}×" if f["speed_up"] else "",
        wording.duration(f["first_call"]) if f["first_call"] else "",
        f"{f['peak_bytes'] / 1e6:,.0f} MB" if f["peak_bytes"] else "",
        "" if f["difference"] is None else f"{f['difference']:.0e}" if f["difference"] else "0",
    ]
