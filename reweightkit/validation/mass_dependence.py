"""The one test of whether values depend on a fitted variable within a species."""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats, Keys
from reweightkit.report.dependence import FeatureDependence, SidebandClassifier
from reweightkit.splot.dependence import FEWEST_EVENTS, Trend, sideband_test
from reweightkit.splot.goodness import SIGNIFICANT

# A large sample exposes any dependence; smaller ones than these are not worth a word.
SMALL_CORRELATION, SMALL_AUC = 0.03, 0.52


class MassDependence:
    """For events with the (variables, events) `masses`, and each species' `shares` of them."""

    def __init__(
        self,
        variables: Sequence[str],
        masses: Floats,
        weight: Floats,
        identity: Keys,
        shares: Floats,
    ) -> None:
        self._variables, self._masses = variables, masses
        self._weight, self._identity, self._shares = weight, identity, shares
        has_enough = bool(variables) and shares.sum() >= FEWEST_EVENTS
        self._trend = Trend(masses, weight, shares) if has_enough else None

    def __bool__(self) -> bool:
        """Whether there is anything to test. Otherwise both tests give empty lists."""
        return self._trend is not None

    def one_by_one(self, names: Sequence[str], x: Floats) -> list[FeatureDependence]:
        """The trend of each of the (features, events) with the masses."""
        found = []
        for name, values in zip(names, x, strict=True):
            if self._trend:
                correlation, p = self._trend.test(values)
                follows = p < SIGNIFICANT / len(names) and correlation > SMALL_CORRELATION
                found.append(
                    FeatureDependence(
                        feature=name, correlation=correlation, p_value=p, dependent=follows
                    )
                )
        return found

    def together(self, names: Sequence[str], x: Floats) -> list[SidebandClassifier]:
        """For each mass: can the features tell the widest species' lower half from its upper?"""
        tests = []
        for variable, mass in zip(self._variables, self._masses, strict=True) if self else ():
            spreads = [float(np.cov(mass, aweights=s)) if s.sum() > 2 else 0 for s in self._shares]
            widest = self._shares[np.argmax(spreads)]
            if test := sideband_test(mass, x, self._weight, self._identity, widest):
                ranked = sorted(zip(test.importance, names, strict=False), reverse=True)
                tests.append(
                    SidebandClassifier(
                        variable=variable,
                        auc=test.auc,
                        error=test.error,
                        p_value=test.p,
                        dependent=test.p < SIGNIFICANT and test.auc > SMALL_AUC,
                        leading=[name for loss, name in ranked[:5] if loss >= ranked[0][0] / 5],
                    )
                )
        return tests
