"""A job's quantities as one function: from the sums over all samples to every number asked for."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from reweightkit.arrays import Floats, Ints, Mask
from reweightkit.errors import JobError, suggest
from reweightkit.expr import CONSTANTS, Scope, parse, quote
from reweightkit.expr.names import uses
from reweightkit.expr.values import Value
from reweightkit.measure.quantities import NOWHERE, Histogram, Measured, Values

MAX_NUMBERS = 2000
_STEP = 1e-5  # of a difference quotient, relative to the sum


def _slices(sizes: Mapping[str, int]) -> dict[str, slice]:
    ends = accumulate(sizes.values())
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


class Measurement:
    """The sums stand in one vector, and the results in another, with an entry for each bin."""

    def __init__(self, quantities: Mapping[str, Measured | str], samples: Sequence[str]) -> None:
        self.measured = {n: q for n, q in quantities.items() if isinstance(q, Measured)}
        self.formulas = {n: q for n, q in quantities.items() if isinstance(q, str)}
        if not self.measured:
            raise JobError("nothing is measured: all of these are formulas", key="quantities")
        self.sample_of = {name: _sample(name, q, samples) for name, q in self.measured.items()}
        self.samples = [sample for sample in samples if sample in self.sample_of.values()]
        self.axes = {n: q for n, q in self.measured.items() if isinstance(q, Histogram)}
        """For each quantity that has bins, the histogram that they come from."""
        self.formulas = {name: self.formulas[name] for name in self._in_order()}
        self._find_axes()
        sizes = [{n: q.n_sums for n, q in self.of_sample(s).items()} for s in self.samples]
        self.sums = _slices({name: size for own in sizes for name, size in own.items()})
        self.sums_of = _slices(
            {s: sum(own.values()) for s, own in zip(self.samples, sizes, strict=True)}
        )
        self.results = _slices({name: self._bins(name) for name in quantities})
        self.n_sums = sum(q.n_sums for q in self.measured.values())
        self.n_results = max(place.stop for place in self.results.values())
        self.check_size(1)

    def check_size(self, categories: int) -> None:
        """Every number has a covariance with every other, so their count is limited."""
        if (count := categories * max(self.n_sums, self.n_results)) > MAX_NUMBERS:
            raise JobError(
                f"{count:,} sums or results, counting each bin and category, are more than the "
                f"{MAX_NUMBERS:,} that one job can measure",
                key="quantities",
            )

    def _in_order(self) -> list[str]:
        """The formulas, each after those that it uses."""
        known, order = [*self.measured, *self.formulas], []
        for name, text in self.formulas.items():
            key = f"quantities.{name}"
            try:
                order += [use.name for use in uses([quote(name)], self.formulas) if use.is_define]
            except JobError as circle:
                raise JobError(str(circle).replace("defines", "formulas", 1), key=key) from None
            for used in parse(text).names:
                if used == name:
                    raise JobError(f"the formula of {name} depends on itself", key=key)
                if used not in known and used not in CONSTANTS:
                    raise JobError(f"there is no quantity '{used}'{suggest(used, known)}", key=key)
        return order

    def _find_axes(self) -> None:
        """A formula has the bins of its histograms, unless it sums them or picks one."""
        for name, text in self.formulas.items():
            key, names = f"quantities.{name}", parse(text).names
            histograms = [used for used in names if used in self.axes]
            for other in histograms:
                if self.axes[other].edges != self.axes[histograms[0]].edges:
                    raise JobError(f"{histograms[0]} and {other} have different edges", key=key)
            ones = {n: np.ones((self._bins(n), 1)) for n in (*self.measured, *self.formulas)}
            if (value := self._formula(text, ones, 1)).offsets:
                self.axes[name] = self.axes[histograms[0]]
                if len(value.data) != self._bins(name):
                    raise JobError("it has neither one value nor one for each bin", key=key)

    def _bins(self, name: str) -> int:
        return self.axes[name].n_sums if name in self.axes else 1

    def _formula(self, text: str, values: Mapping[str, Floats], cases: int) -> Value:
        """To the expression, each case is an event, and a histogram the list of its bins."""
        names = values.keys() & parse(text).names
        columns = {n: values[n].T if n in self.axes else values[n][0] for n in names}
        return Scope(columns, {}, cases).value(text)

    def n_sums_of(self, sample: str) -> int:
        """How many sums this sample's quantities need."""
        return int(self.sums_of[sample].stop - self.sums_of[sample].start)

    def place(self, name: str, view: int = 0) -> slice:
        """Where a quantity stands in the results of all categories (view 0), then of each."""
        first, own = view * self.n_results, self.results[name]
        return slice(first + own.start, first + own.stop)

    def edges(self, name: str) -> list[float] | None:
        """A quantity's bin edges, or None if it is one number."""
        return self.axes[name].edges if name in self.axes else None

    def of_sample(self, sample: str) -> dict[str, Measured]:
        """The quantities that are summed over this sample, by name."""
        return {name: q for name, q in self.measured.items() if self.sample_of[name] == sample}

    def expressions(self, sample: str) -> list[str]:
        """What must be evaluated on a sample's rows."""
        texts = (text for q in self.of_sample(sample).values() for text in q.expressions())
        return list(dict.fromkeys(texts))

    def terms(self, sample: str, values: Values) -> tuple[Ints, Floats]:
        """Which of the sample's sums each row adds to, and by what factor of its weight.

        Both are (terms, rows).
        """
        indices, factors = [], []
        for name, quantity in self.of_sample(sample).items():
            first = self.sums[name].start - self.sums_of[sample].start
            for index, factor in quantity.terms(values):
                indices.append(np.where(index == NOWHERE, NOWHERE, first + index))
                factors.append(np.broadcast_to(factor, index.shape))
        return np.array(indices), np.array(factors)

    def counts_events(self) -> Mask:
        """Which sums belong to yields and efficiencies."""
        quantities = [self.measured[name] for name in self.sums]
        return np.repeat([q.counts_events for q in quantities], [q.n_sums for q in quantities])

    def evaluate(self, sums: Floats) -> Floats:
        """From (n_sums, cases) to (n_results, cases); NaN where a denominator is zero."""
        with np.errstate(all="ignore"):
            values = {name: q.value(sums[self.sums[name]]) for name, q in self.measured.items()}
        cases = sums.shape[1]
        for name, text in self.formulas.items():
            found = self._formula(text, values, cases).floats
            values[name] = np.resize(found, (cases, self._bins(name))).T
        results = np.vstack([values[name] for name in self.results])
        return np.where(np.isfinite(results), results, np.nan)

    def jacobian(self, sums: Floats, errors: Floats) -> Floats:
        """The derivatives (n_results, n_sums) at `sums`, whose `errors` give a scale near zero."""
        scale = np.maximum(np.abs(sums), errors)
        step = _STEP * np.where(scale > 0, scale, 1)
        up, down = (self.evaluate(sums[:, None] + np.diag(sign * step)) for sign in (1, -1))
        return np.asarray(np.nan_to_num(up - down) / (2 * step))


def _sample(name: str, quantity: Measured, samples: Sequence[str]) -> str:
    if quantity.of is None and len(samples) > 1:
        raise JobError(
            f"say which sample it is `of`: {', '.join(samples)}", key=f"quantities.{name}"
        )
    if quantity.of is not None and quantity.of not in samples:
        problem = f"there is no sample '{quantity.of}'{suggest(quantity.of, samples)}"
        raise JobError(problem, key=f"quantities.{name}.of")
    return quantity.of or samples[0]
