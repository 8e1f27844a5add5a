"""Chained quantile regression with LightGBM, the peer of `train-morph`.

For each variable, both samples get a regressor for each of 21 quantiles, from the given features
and the variables before it. A value goes to the target's value at its quantile, by linear
interpolation. By default each regressor stops early, on a fifth of its sample.
"""

import lightgbm
import numpy as np

LEVELS = [0.01, *np.arange(1, 20) / 20, 0.99]
SETTINGS = {"objective": "quantile", "num_leaves": 8, "min_data_in_leaf": 200, "verbose": -1}
MOST_TREES, PATIENCE = 500, 10


class QuantileChain:
    """Samples are (given, variables, weight), with the events along the last axis."""

    def __init__(self, original, target, threads=1, stops_early=True):
        self.settings, self.stops_early = SETTINGS | {"num_threads": threads}, stops_early
        count = len(original[1])
        self.regressors = [[self._fit(*s, j) for s in (original, target)] for j in range(count)]

    def _fit(self, given, variables, weight, j):
        x, stop = _inputs(given, variables[:j]), len(weight) // 5 * self.stops_early
        train = lightgbm.Dataset(x[stop:], variables[j, stop:], weight=weight[stop:])
        held = train.create_valid(x[:stop], variables[j, :stop], weight=weight[:stop])
        return [
            lightgbm.train(
                self.settings | {"alpha": level},
                train,
                MOST_TREES,
                valid_sets=[held] * self.stops_early,
                callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)] * self.stops_early,
            )
            for level in LEVELS
        ]

    def __call__(self, given, variables):
        """The corrected variables."""
        corrected, events = variables.copy(), np.arange(variables.shape[1])
        for j, pair in enumerate(self.regressors):
            own = self._quantiles(pair[0], _inputs(given, variables[:j]))
            other = self._quantiles(pair[1], _inputs(given, corrected[:j]))
            k = ((own < variables[j]).sum(axis=0) - 1).clip(0, len(LEVELS) - 2)
            (a, b), (c, d) = ((q[k, events], q[k + 1, events]) for q in (own, other))
            inside = variables[j].clip(own[0], own[-1])
            corrected[j] = c + (d - c) * (inside - a) / np.maximum(b - a, 1e-12)
            corrected[j] += variables[j] - inside  # beyond, the outer quantile's shift holds
        return corrected

    def _quantiles(self, regressors, x):
        threads = self.settings["num_threads"]
        return np.sort([one.predict(x, num_threads=threads) for one in regressors], axis=0)


def _inputs(given, earlier):
    return np.vstack([np.zeros((int(not len(given)), given.shape[1])), given, earlier]).T
