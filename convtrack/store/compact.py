"""Make a result smaller, and leave it plain asv JSON: each file has its own lists of parameters."""

import math
from itertools import compress, product
from typing import Any

from .history import NOTES_KEY, series_name

_OF_THE_WHOLE_ROW = ("params", "version", "started_at", "duration", "profile")


def compacted(data: dict[str, Any]) -> dict[str, Any]:
    """Without the cases that were not run, and with four digits of each sample and statistic."""
    noted, rows = data[NOTES_KEY]["series"], {}
    for benchmark, row in data["results"].items():
        columns = dict(zip(data["result_columns"], row, strict=False))
        if not columns.get("params") or not columns["result"]:
            rows[benchmark] = row
            continue
        every = list(product(*columns["params"]))
        outcomes = zip(every, columns["result"], strict=True)
        run = {
            params[0] for params, value in outcomes if not is_absent(value) or series_name(benchmark, params) in noted
        }
        kept = [params[0] in run for params in every]
        for name, values in columns.items():
            if values and name not in _OF_THE_WHOLE_ROW:
                columns[name] = list(compress(values, kept))
        columns["params"] = [[case for case in columns["params"][0] if case in run], *columns["params"][1:]]
        columns |= {name: _rounded(columns[name], 4) for name in columns if name.startswith(("samples", "stats_"))}
        columns["result"] = _rounded(columns["result"], 12)  # asv would print a median as 1.0131999999999999
        if run:
            rows[benchmark] = list(columns.values())
    return data | {"results": rows}


def _rounded(value: Any, digits: int) -> Any:
    if isinstance(value, list):
        return [_rounded(item, digits) for item in value]
    return float(f"{value:.{digits}g}") if isinstance(value, float) else value


def is_absent(value: object) -> bool:
    """asv's NaN is n/a, and its None a failure."""
    return isinstance(value, float) and math.isnan(value)
