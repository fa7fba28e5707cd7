"""`convkit bench --plot`."""

import importlib.util
from pathlib import Path

from convtrack.errors import TrackError
from convtrack.report import wording

from .bench_report import Report

_SUFFIXES = (".svg", ".png", ".pdf")
_MAX_CASES = 200


def check(path: Path) -> None:
    """Raises if the plot could not be drawn. It is called before anything is measured."""
    if importlib.util.find_spec("matplotlib") is None:
        raise TrackError("--plot needs matplotlib: pip install 'convkit[plot]'")
    if path.suffix.lower() not in _SUFFIXES:
        raise TrackError(f"the plot's name must end in {', '.join(_SUFFIXES)}, and {path.name} does not")
    if not path.parent.is_dir():
        raise TrackError(f"there is no folder {path.parent} for the plot")


def draw(report: Report, path: Path) -> None:
    """A line for each case and a mark for each backend, on a logarithmic axis."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    rows = report.rows[:_MAX_CASES]
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure((9, 1.6 + 0.24 * len(rows)), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="time of a call, with its spread; further left is faster")
        for number, name in enumerate(report.backends):
            timed = [
                (place, row.cells[name]) for place, row in enumerate(rows) if row.cells and row.cells[name].samples
            ]
            times, spreads = [c.seconds or 0 for _, c in timed], [(c.spread or 0) * (c.seconds or 0) for _, c in timed]
            style = "osD^vP"[number % 6]
            axes.errorbar(times, [place for place, _ in timed], xerr=spreads, fmt=style, alpha=0.8, label=f" {name}")
        axes.set_yticks(range(len(rows)), [wording.plain(row.case.name)[:60] for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        low, high = axes.get_xlim()
        axes.set_xlim(low / 1.6, high * 1.6)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: wording.duration(seconds)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
        shown = f"; the first {len(rows)} of {len(report.rows)} cases" * (len(rows) < len(report.rows))
        figure.suptitle(report.title + shown, fontsize=10)
        figure.legend(loc="outside lower center", ncols=len(report.backends), frameon=False)
        figure.savefig(path, dpi=130)
