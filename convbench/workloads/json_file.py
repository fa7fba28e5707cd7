"""A JSON list with one object for each case."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .cases import MAX_CASES, LineError, check_count, field_name

_GAP = re.compile(r"[\s,]*")
_INPUT = re.compile(r'"[xX]"\s*:')


def has_shapes(text: str) -> bool:
    """Whether the JSON names an input's shape, which a log in JSON does not."""
    return bool(_INPUT.search(text))


def read(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The line and the fields of each case."""
    if text.count("{") > MAX_CASES:  # counted first, which is much quicker than parsing
        check_count(len(_INPUT.findall(text)))
    try:
        whole = json.loads(text)
    except json.JSONDecodeError as error:
        raise LineError(error.lineno, f"this is not JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError("its brackets nest too deeply") from None
    count = len(whole) if isinstance(whole, list) else 1
    check_count(count)

    # Read again a case at a time, for its line and for fields that stand twice.
    decoder = json.JSONDecoder(object_pairs_hook=tuple)
    line, counted, at = 1, 0, text.index("[") + 1 if isinstance(whole, list) else 0
    for _ in range(count):
        at = _GAP.match(text, at).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        pairs, at = decoder.raw_decode(text, at)
        if not isinstance(pairs, tuple):
            raise LineError(line, "the file must hold a list with one object for each case")
        case = {field_name(key): value for key, value in pairs}
        if len(case) < len(pairs):
            names = [field_name(key) for key, _ in pairs]
            raise LineError(
                line, f"{next(n for n, first in zip(names, [*case, None], strict=False) if n != first)} is given twice"
            )
        yield line, case
