"""Which of a selection's inputs depend on the mass within a species, and so give it away."""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.classify.performance import outruns_subtraction
from reweightkit.models.events import Events
from reweightkit.report.classifier import Revealing, SidebandTest
from reweightkit.training.selection import Source

# A large sample exposes any dependence; smaller ones than these are not worth a word.
_SMALL_CORRELATION, _SMALL_AUC, _SIGNIFICANT = 0.05, 0.53, 1e-3


class MassTests:
    """On a subsample of a source's events."""

    def __init__(self, source: Source, events: Events) -> None:
        self.events = events[np.flatnonzero(np.isfinite(events.columns["variables"]).all(0))]
        self._source, self._trend = source, None
        self._variables = self.events.columns["variables"]
        if source.variables and len(self.events):
            from reweightkit.splot.dependence import FEWEST_EVENTS, Trend

            self._shares = self._species_shares()
            if self._shares.sum() >= FEWEST_EVENTS:
                self._trend = Trend(self._variables, self.events.weight, self._shares)

    def _species_shares(self) -> Floats:
        from reweightkit.splot.dependence import shares

        if model := self._source.splot:
            fitted, order, parts = self._source.fit_events(self.events), [], []
            for category, rows in fitted.category_rows():
                weights = model.parts[model.category_values.index(list(category))]
                order.append(np.arange(len(fitted))[rows])
                parts.append(shares(weights, fitted.x[:, rows]))
            return np.hstack(parts)[:, np.argsort(np.concatenate(order))]
        share = self.events.columns["share"]
        if (share == 1).any() or not np.ptp(share):  # a window or labels: the rest is background
            return np.array([share != 1], np.float64)
        purity = (share - share.min()) / np.ptp(share)  # an sWeight is linear in it
        return np.array([purity, 1 - purity])

    def revealing(self, names: Sequence[str], x: Floats) -> list[Revealing]:
        """Those that depend on the mass, each by itself, among rows of values for `events`."""
        signal = self.events.weight * self.events.columns["share"]
        found = []
        for name, values in zip(names, x, strict=True):
            correlation, p = self._trend.test(values) if self._trend else (np.nan, 1.0)
            follows = p < _SIGNIFICANT / len(names) and correlation > _SMALL_CORRELATION
            outruns = outruns_subtraction(values, signal, self.events.weight - signal)
            if follows or outruns:
                found.append(Revealing(name=name, correlation=correlation, tells_weights=outruns))
        return found

    def sideband_tests(self, names: Sequence[str], x: Floats) -> list[SidebandTest]:
        """Whether the features together tell the lower background from the upper."""
        if not self._trend:
            return []
        from reweightkit.splot.dependence import sideband_test

        tests = []
        for variable, mass in zip(self._source.variables, self._variables, strict=True):
            spreads = [float(np.cov(mass, aweights=s)) if s.sum() > 2 else 0 for s in self._shares]
            widest = self._shares[np.argmax(spreads)]
            if test := sideband_test(mass, x, self.events.weight, widest):
                ranked = sorted(zip(test.importance, names, strict=False), reverse=True)
                reveals = test.p < _SIGNIFICANT and test.auc > _SMALL_AUC
                leading = [
                    name for loss, name in ranked[:5] if reveals and loss >= ranked[0][0] / 5
                ]
                tests.append(
                    SidebandTest(
                        variable=variable, auc=test.auc, error=test.error, revealing=leading
                    )
                )
        return tests
