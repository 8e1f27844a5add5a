"""Which of a selection's inputs depend on the mass within a species, and so give it away."""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.classify.performance import outruns_subtraction
from reweightkit.models.events import Events
from reweightkit.report.classifier import Revealing, SidebandTest
from reweightkit.splot.dependence import shares
from reweightkit.training.selection import SelectionSamples
from reweightkit.validation.mass_dependence import MassDependence


class MassTests:
    """On a subsample of a source's events."""

    def __init__(self, source: SelectionSamples, events: Events) -> None:
        events = events[np.flatnonzero(np.isfinite(events.columns["variables"]).all(0))]
        self.events, self._source = events, source
        share = self._species_shares() if source.variables and len(events) else np.empty(0)
        self._dependence = MassDependence(
            source.variables, events.columns["variables"], events.weight, events.identity, share
        )

    def _species_shares(self) -> Floats:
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
        trends = {trend.feature: trend for trend in self._dependence.one_by_one(names, x)}
        found = []
        for name, values in zip(names, x, strict=True):
            outruns = outruns_subtraction(values, signal, self.events.weight - signal)
            if outruns or (trends and trends[name].dependent):
                correlation = trends[name].correlation if trends else np.nan
                found.append(Revealing(name=name, correlation=correlation, tells_weights=outruns))
        return found

    def sideband_tests(self, names: Sequence[str], x: Floats) -> list[SidebandTest]:
        """Whether the features together tell the lower background from the upper."""
        return [
            SidebandTest(
                variable=test.variable,
                auc=test.auc,
                error=test.error,
                revealing=test.leading if test.dependent else [],
            )
            for test in self._dependence.together(names, x)
        ]
