"""A turn in which the process grew is taken again, but a leak still counts."""

import pytest

from convtrack.measure import turns


@pytest.mark.parametrize(("growing", "taken"), [({0, 2}, [1, 3, 4]), (range(99), [8, 9, 10])])
def test_turns_in_which_the_heap_grew_are_taken_again_a_few_times(monkeypatch, growing, taken):
    calls = []
    monkeypatch.setattr(turns, "_peak_bytes", lambda: 2**24 * sum(call in growing for call in calls))
    turn = turns._again_while_growing(lambda: calls.append(len(calls)) or calls[-1])
    assert [turn() for _ in taken] == taken
