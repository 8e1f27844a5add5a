"""What `measure` found: each quantity with its uncertainty, and where that comes from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.measure.measurement import Measurement
from reweightkit.measure.uncertainty import Results, correlation_of, errors_of, spread_of
from reweightkit.models.events import describe_category
from reweightkit.report.base import Block, Figures, Note, Report, Table, brief
from reweightkit.report.rounding import rounded, with_error

Numbers = float | list[float]  # a list for a histogram
Kind = Literal["sample", "model", "correlation", "variation"]

_COLUMNS = 4  # quantities side by side in a budget
_LARGEST_MATRIX = 10  # that a table shows
_FEW_REPLICAS = 30


class Contribution(Figures):
    """One source of a quantity's uncertainty."""

    kind: Kind
    name: str
    error: Numbers  # a variation's has the sign of its shift, the correlations' that of their share
    share: Numbers  # of the total variance; the shares add up to 1
    up: Numbers | None = None  # the two shifts of a variation
    down: Numbers | None = None

    @property
    def label(self) -> str:
        return self.name if self.kind == "correlation" else f"{self.kind} {self.name}"


class QuantityResult(Figures):
    value: Numbers
    statistical: Numbers  # the samples and the trainings together
    systematic: Numbers
    total: Numbers
    sources: list[Contribution]
    edges: list[float] | None = None
    covariance: list[list[float]] | None = None  # between a histogram's bins, in total


class CategoryResults(Figures):
    category: dict[str, float]
    quantities: dict[str, QuantityResult]


class Correlations(Figures):
    """Between the quantities that are one number, in all categories."""

    names: list[str]
    statistical: list[list[float]]
    total: list[list[float]]


class MeasureReport(Report):
    command: str = "measure"
    quantities: dict[str, QuantityResult]
    categories: list[CategoryResults]
    correlation: Correlations
    replicas: int
    exact: list[str]  # the models that the job counts as exact
    without_events: list[str]  # the quantities whose error comes from a count of zero

    @classmethod
    def of(
        cls,
        measurement: Measurement,
        results: Results,
        categories: Sequence[Mapping[str, float]],
        exact: Sequence[str],
    ) -> Self:
        """`categories` are those whose results follow the ones of all categories together."""
        statistical = results.statistical()
        total = statistical + results.systematic()
        sources = list(_sources(results, statistical))
        views, numbers = [], {}
        for k, category in enumerate([{}, *categories]):
            views.append(found := dict[str, QuantityResult]())
            for name in measurement.results:
                bins = measurement.place(name, k)
                found[name] = _result(
                    results, statistical, total, sources, bins, measurement.edges(name)
                )
                if name not in measurement.axes:
                    numbers[_label(name, category)] = bins.start
        between = np.ix_(*[np.array(list(numbers.values()), int)] * 2)
        return cls(
            quantities=views[0],
            categories=[
                CategoryResults(category=dict(category), quantities=found)
                for category, found in zip(categories, views[1:], strict=True)
            ],
            correlation=Correlations(
                names=list(numbers),
                statistical=correlation_of(statistical[between]).tolist(),
                total=correlation_of(total[between]).tolist(),
            ),
            replicas=results.resampled.shape[1],
            exact=list(exact),
            without_events=[name for name, i in numbers.items() if results.without_events[i]],
        )

    def labelled(self) -> Iterator[tuple[str, QuantityResult]]:
        yield from self.quantities.items()
        for found in self.categories:
            yield from ((_label(n, found.category), q) for n, q in found.quantities.items())

    def tables(self) -> list[Table]:
        """The results, their budget and their correlations, rounded for a note."""
        numbers = [(label, q) for label, q in self.labelled() if q.edges is None]
        rows = [(label, *_cells(q, 0)) for label, q in numbers]
        header = ("result", "statistical", "systematic")
        tables = [Table("Results", ("quantity", *header), rows)] if rows else []
        tables += [_budget(numbers[k : k + _COLUMNS]) for k in range(0, len(numbers), _COLUMNS)]
        names, matrix = self.correlation.names, self.correlation.total
        if len(names) > _LARGEST_MATRIX:  # leave the categories to the JSON
            names = [name for name in names if name in self.quantities]
        if 1 < len(names) <= _LARGEST_MATRIX:
            cells = [["-" if np.isnan(r) else f"{r:z.2f}" for r in row] for row in matrix]
            rows = [(f"{k + 1}: {n}", *cells[k][: len(names)]) for k, n in enumerate(names)]
            tables.append(
                Table("Correlations", ("", *(str(k + 1) for k in range(len(names)))), rows)
            )
        for label, q in self.labelled():
            if edges := q.edges:
                bins = range(len(edges) - 1)
                rows = [(f"{edges[k]:.10g} to {edges[k + 1]:.10g}", *_cells(q, k)) for k in bins]
                tables.append(Table(label, ("bin", *header), rows))
        return tables

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [*self.tables()]
        if self.exact:
            blocks.append(Note(f"Counted as exact, as the job says: {brief(self.exact)}."))
        if self.without_events:
            names = brief(self.without_events)
            blocks.append(Note(f"A count of zero enters {names}; its error is 1.14 events."))
        if 0 < self.replicas < _FEW_REPLICAS:
            share = f"{(2 * (self.replicas - 1)) ** -0.5:.0%}"
            text = f"With {self.replicas} replicas, the models' errors are known only to {share}."
            blocks.append(Note(text, "warning"))
        return blocks


Source = tuple[Kind, str, Floats, Floats]  # with each result's error, and its signed variance


def _sources(results: Results, statistical: Floats) -> Iterator[Source]:
    alone: list[tuple[Kind, str, Floats]] = [
        *(("sample", name, error) for name, error in results.sample_errors.items()),
        *(("model", name, spread_of(change)) for name, change in results.retrained.items()),
    ]
    yield from ((kind, name, error, error**2) for kind, name, error in alone)
    rest = np.diag(statistical) - sum(error**2 for _, _, error in alone)
    rest[np.abs(rest) < 1e-9 * np.diag(statistical)] = 0
    yield "correlation", "their correlations", np.sign(rest) * np.sqrt(np.abs(rest)), rest
    for name, shift in results.shifts.items():
        yield "variation", name, shift.size, shift.size**2


def _result(
    results: Results,
    statistical: Floats,
    total: Floats,
    sources: Sequence[Source],
    bins: slice,
    edges: list[float] | None,
) -> QuantityResult:
    def shown(values: Floats) -> Numbers:
        values = np.where(np.isnan(results.value[bins]), np.nan, values)
        return list(values.tolist()) if edges else float(values[0])

    statistical, total = statistical[bins, bins], total[bins, bins]
    whole = np.where(np.diag(total) > 0, np.diag(total), np.inf)
    contributions = []
    for kind, name, error, variance in sources:
        one = Contribution(
            kind=kind, name=name, error=shown(error[bins]), share=shown(variance[bins] / whole)
        )
        if kind == "variation":
            shift = results.shifts[name]
            one.up, one.down = shown(shift.up[bins]), shown(shift.down[bins])
        contributions.append(one)
    return QuantityResult(
        value=shown(results.value[bins]),
        statistical=shown(errors_of(statistical)),
        systematic=shown(errors_of(total - statistical)),
        total=shown(errors_of(total)),
        sources=contributions,
        edges=edges,
        covariance=total.tolist() if edges else None,
    )


def _label(name: str, category: Mapping[str, float]) -> str:
    return f"{name} ({describe_category(list(category), category.values())})" if category else name


def _errors(errors: Sequence[Numbers], total: Numbers, bin: int = 0) -> list[str]:
    """The parts of an error, to the second digit of the whole."""
    *parts, whole = (float(np.ravel(numbers)[bin]) for numbers in (*errors, total))
    texts, power = rounded(parts, whole, two_digits=True)
    return [text + power if part else "0" for part, text in zip(parts, texts, strict=True)]


def _cells(result: QuantityResult, bin: int) -> list[str]:
    value, total = (float(np.ravel(numbers)[bin]) for numbers in (result.value, result.total))
    if np.isnan(value):
        return ["-"] * 3
    parts = _errors([result.statistical, result.systematic], result.total, bin)
    return [with_error(value, total), *parts]


def _budget(labelled: Sequence[tuple[str, QuantityResult]]) -> Table:
    """A column for each quantity. Statistical sources that touch none of them are left out."""
    columns = []
    for _, result in labelled:
        errors = {s.label: s.error for s in result.sources if s.kind != "variation"}
        errors["statistical"] = result.statistical
        if variations := {s.label: s.error for s in result.sources if s.kind == "variation"}:
            errors |= variations | {"total": result.total}
        columns.append(_errors(list(errors.values()), result.total))
    rows = list(zip(errors, *columns, strict=True))
    first = list(errors).index("statistical")
    rows = [row for k, row in enumerate(rows) if k >= first or set(row[1:]) != {"0"}]
    return Table("Uncertainties by source", ("source", *(label for label, _ in labelled)), rows)
