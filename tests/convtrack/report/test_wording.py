"""Users' names in Markdown and in commands."""

import re
import shlex

import pytest

from convtrack.report import wording
from convtrack.verdict import Status, Verdict


@pytest.mark.parametrize("live", ["GH-7", "gh-7", "#7", "@someone", "https://example.org", "www.example", "\u202e"])
def test_nothing_in_a_name_is_live_in_markdown(live):
    text = wording.markdown(f"case {live} end")
    assert live not in text
    assert text.startswith("case ") and text.endswith(" end")


@pytest.mark.parametrize("name", ["a\nb", "it's (1+1)", "\u202eab", "a\\b $HOME"])
def test_a_reproduce_command_is_one_line_that_finds_its_series(name):
    command = shlex.join(["convkit", "check", "--bench", wording.pattern_for(name)])
    assert command.isprintable()
    pattern = shlex.split(command)[-1]
    assert re.search(pattern, name) and not re.search(pattern, f"{name}2")


def test_a_reason_keeps_to_the_facts_and_settings_that_both_sides_have_and_that_differ():
    def reason(differences):
        return wording.reason(Verdict("series", Status.SLOWER, differences=differences))

    tile, gone = ["rows=64 warps=4", "rows=128 warps=4 swap=True"], {"reduce registers": [32, None]}
    assert reason({"tile": tile, **gone}) == "tile: rows=64 → rows=128 swap=True"
    assert reason(gone) == "reduce registers: 32 → none"
