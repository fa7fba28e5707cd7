"""What the benchmarks are, in words: from asv's list of them, and from the project's extension."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

from ...project import Project
from ...series import Metric, Series, benchmark_of, higher_is_better


class Description(NamedTuple):
    title: str  # of what the series shares with others: a shape, or a benchmark less its parameters
    variant: str  # what tells it from those: a backend, or its parameters
    words: str = ""
    family: str = ""  # equal for the series that the overview shows together


class Suite:
    """Describes the series for the pages.

    `benchmarks` is asv's list. `shapes` is what the extension says of each chart.
    """

    def __init__(self, project: Project, benchmarks: Mapping[str, Any]) -> None:
        self.benchmarks, self.shapes = benchmarks, project.extension.describe_charts(project.root)
        self._params = {
            project.extension.series_of(name, params)[0]: (name, params)
            for name, listed in benchmarks.items()
            for params in product(*listed.get("params") or ())
        }
        self.series = self._params.keys()

    def describe(self, series: Series) -> Description:
        if series.line:
            shape = self.shapes.get(series.chart, {})
            return Description(shape.get("title", series.chart), series.line, shape.get("words", ""), series.chart)
        name = benchmark_of(series.name)
        listed, variant = self.benchmarks.get(name, {}), series.name.removeprefix(name)[1:-1]
        if series in self._params:
            labels, params = listed.get("param_names") or (), self._params[series][1]
            variant = ", ".join(f"{label}={value}" for label, value in zip(labels, params, strict=False)) or variant
        return Description(listed.get("pretty_name") or name, variant, family=name)

    def about(self, series: Series, metric: Metric) -> dict[str, Any]:
        """A metric's label, unit and direction. A tracked value has the unit that its benchmark names."""
        listed = self.benchmarks.get(benchmark_of(series.asv_name(metric)), {})
        unit = metric.unit or listed.get("unit", "")
        return {
            "label": metric.label,
            "unit": "" if unit == "unit" else unit,
            "higherIsBetter": higher_is_better(listed),
        }
