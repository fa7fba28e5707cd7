import pytest

from convbench.tracking import naming
from convtrack.cli.check_report import MAX_MARKDOWN_BYTES, exit_status, headline, render
from convtrack.cli.output import Format
from convtrack.errors import TrackError
from convtrack.series import plain_series
from convtrack.store.comparisons import Report
from convtrack.verdict import Status, Verdict


def report(verdicts, files=()):
    return Report("a" * 40, None, "a-machine", 0.02, list(files), verdicts)


def verdict(status, high=1.01, name="time_it", **others):
    return Verdict(plain_series(name), Status(status), high - 0.01, high - 0.02, high, 8, **others)


def test_the_headline_says_what_was_ruled_out():
    close = [verdict("same")] * 5 + [verdict("bounded", 1.03)]
    found = report([*close, *[verdict("bounded", 1.2, screened=True)] * 194])
    assert exit_status(found) == 0
    assert headline(found) == (
        "Nothing is slower. The 6 series that run changed code are at most 3.0% slower. "
        "The other 194 were screened, and are at most 20.0% slower."
    )
    assert render(found, Format.TEXT).startswith(headline(found)) and len(render(found, Format.TEXT).splitlines()) < 20


def test_a_slowdown_comes_before_an_unfinished_series_and_neither_passes():
    slower, undecided = verdict("slower", 1.21, "time_a"), verdict("undecided", 1.51, "time_b")
    assert [exit_status(report(each)) for each in ([slower, undecided], [undecided, verdict("same")])] == [1, 3]
    assert headline(report([slower, undecided])) == (
        "1 series is slower: time_a (+20.0%). 1 series has no bound yet: time_b (+50.0%)."
    )
    with pytest.raises(TrackError, match="nothing could be compared: before: failed"):
        exit_status(report([Verdict(plain_series("a"), Status.NEW, detail="before: failed")]))


def test_what_was_not_measured_follows_the_headline():
    verdicts = [verdict("same"), Verdict(plain_series("b"), Status.NOT_MEASURED, detail="there is no GPU")]
    text = render(report(verdicts, ["convkit/backends/triton/rule.py"]), Format.MARKDOWN, ("convkit/backends/triton",))
    assert text.split("\n\n")[1:3] == [
        "**Not measured: this change touches GPU code, and none of it was run.**",
        "**Not measured: 1 series (there is no GPU).**",
    ]
    ran = [Verdict(naming.series_named("operators/a/triton"), Status.SAME, 1.0)]
    assert "GPU code" not in render(report(ran, ["convkit/backends/triton/a.py"]), Format.TEXT, ("convkit/backends",))


def test_markdown_keeps_text_as_text_and_fits_a_comment():
    hostile = "x|y <img src=x> [a](http://b) @team #1 `c`\n"
    verdicts = [verdict("slower", name=hostile), *(verdict("same", name=f"{hostile}{n}") for n in range(3000))]
    text = render(report(verdicts), Format.MARKDOWN)
    assert len(text.encode()) < MAX_MARKDOWN_BYTES + 200
    assert text.count("<details>") == text.count("</details>") == 1
    assert not [markup for markup in (" <img", " [a](", "@team", "#1", "x|y", "http://b") if markup in text]
