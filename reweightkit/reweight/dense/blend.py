"""Whether the dense part joins the sparse one, and with what share: held-out events decide."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.reweight.auto.coordinates import Scale
from reweightkit.reweight.auto.predictor import Steps
from reweightkit.reweight.dense.mixture import fit_mixture
from reweightkit.reweight.dense.network import Effort, train_network
from reweightkit.reweight.dense.pool import Pool, pooled
from reweightkit.reweight.dense.predictor import Dense, Experts, GatedNetworks
from reweightkit.reweight.method import Pair

_MANY_ROWS = 150_000
_FULL, _TRIAL = Effort(epochs=24, most_rows=24_000_000), Effort(epochs=12, most_rows=3_000_000)
_FEW, _GROWTH = 45.0, 1.4  # the degrees of freedom at the first trial; their ratio at the next
_PROMISING = 0.15  # the share in a trial
_NETWORK_FEATURES, _MIXTURE_FEATURES = 40, 16
_JUDGES_OF_TRIAL = 60_000  # rows
_SURVEYED = 50_000  # rows that put the features in order
_GRID = 20  # shares are tried in steps of 1 / _GRID
_LEAST_SHARE = 0.1  # less than this is not worth a part's time in prediction
_SEARCH = 1.5  # a parameter that was searched for fits as much noise as so many given ones


class Blend(NamedTuple):
    """The log ratio (1 - share) * sparse + the dense `parts`, which hold their shares already."""

    share: float
    parts: list[GatedNetworks | Experts]


class DenseFitter:
    """Dense fits to one pair, each judged beside a sparse fit on an eighth that it did not see."""

    def __init__(self, pair: Pair, scales: Sequence[Scale], seed: int) -> None:
        self._pair, self._scales, self._seed = pair, scales, seed
        self._rng = np.random.default_rng(seed)
        self._trial_share, self._next_trial = 0.0, _FEW

    def leads(self, sparse: Steps, events: int) -> bool:
        """Whether a network does better than `sparse`, a fit to so many `events` of each sample.

        A sparse fit with few parameters is taken for the truth. Beyond them, and again whenever
        they have grown, one hasty network is trained on as many events, and stacked with it.
        """
        size = _degrees_of_freedom(sparse)
        if size > self._next_trial and self._trial_share <= 0.5 and self._pools:
            training, held_out = self._pools
            rows = sum(min(len(side), events) for side in (self._pair.original, self._pair.target))
            hasty = self._network(training.part(slice(rows)), sparse, _TRIAL)
            share = self._shares(held_out.part(slice(_JUDGES_OF_TRIAL)), sparse, [hasty])[0]
            self._trial_share, self._next_trial = max(share, self._trial_share), _GROWTH * size
        return bool(self._trial_share > 0.5)

    def blend(self, sparse: Steps) -> Blend:
        """Fit the dense parts beside the final sparse fit, and keep those that earn a share."""
        self.leads(sparse, max(len(self._pair.original), len(self._pair.target)))
        if self._trial_share < _PROMISING or not self._pools:
            return Blend(0.0, [])
        training, held_out = self._pools
        networks, mixtures = (
            [self._network(training, sparse, _FULL)],
            self._mixtures(training, sparse),
        )
        parts: list[GatedNetworks | Experts] = [networks[0], *mixtures]
        shares = self._shares(held_out, sparse, parts)
        if shares[0]:  # one network earns a share, so the mean of several will earn more
            more = 2 if len(training.weight) > _MANY_ROWS else 1
            networks += [self._network(training, sparse, _FULL) for _ in range(more)]
            parts[0] = _mean(networks)
            shares = self._shares(held_out, sparse, parts)
        kept = [part.times(share) for part, share in zip(parts, shares, strict=True) if share]
        return Blend(float(shares.sum()), kept)

    @cached_property
    def _pools(self) -> tuple[Pool, Pool] | None:
        return pooled(self._pair, self._scales, self._seed)

    def _network(self, pool: Pool, sparse: Steps, effort: Effort) -> GatedNetworks:
        features = self._leading_features(pool, sparse)[:_NETWORK_FEATURES]
        chosen = [c for c in pool.coordinates_of(features) if self._scales[c].kind != "log"]
        return GatedNetworks(
            n_features=sparse.n_features,
            coordinates=[self._scales[c].coordinate for c in chosen],
            networks=[train_network(pool.with_only(chosen), effort, self._rng)],
        )

    def _mixtures(self, pool: Pool, sparse: Steps) -> list[Experts]:
        """One mixture of experts, or none if no feature has a range of values."""
        chosen = pool.coordinates_of(self._leading_features(pool, sparse)[:_MIXTURE_FEATURES])
        scales = [self._scales[c] for c in chosen]
        if all(scale.kind == "flag" for scale in scales):
            return []
        return [fit_mixture(pool.with_only(chosen), scales, self._rng)]

    def _leading_features(self, pool: Pool, sparse: Steps) -> list[int]:
        """Those of the selected terms, then the others; each by how much the samples differ."""
        selected = (u for t in sparse.terms if t.precision is None for u, _ in t.factors)
        used = {sparse.coordinates[c].feature for u in selected for c, _ in sparse.units[u].slopes}
        rows = slice(_SURVEYED)
        slope = pool.derivatives(rows, np.zeros(len(pool.weight[rows])))[0]
        difference = dict.fromkeys(pool.feature.tolist(), 0.0)
        for c, feature in enumerate(pool.feature.tolist()):
            u = pool.coordinates(rows, [c])[0]
            shift, width = slope @ u, slope @ (u * u - 1)
            difference[feature] = max(difference[feature], shift**2 + width**2 / 2)
        return sorted(difference, key=lambda f: (f not in used, -difference[f]))

    def _shares(self, held_out: Pool, sparse: Steps, parts: Sequence[Dense]) -> Floats:
        """The share of each dense part; the rest is the sparse one's."""
        binning, rows = self._pair.binning, len(self._pair.original) + len(self._pair.target)
        values = [binning.evaluate(part.predict, held_out.codes) for part in (sparse, *parts)]
        # The sparse fit saw these rows too, and has taken up its share of their noise (Akaike).
        optimism = _degrees_of_freedom(sparse) * len(held_out.weight) / rows
        return stack(held_out, np.array(values), optimism)[1:]


def stack(held_out: Pool, values: Floats, optimism: float) -> Floats:
    """Shares of 1 for the rows of `values`, which are several fits' log ratios on held-out rows.

    They are the posterior mean under a flat prior, so fits that the rows cannot tell apart are
    averaged. `optimism` is the log likelihood that the first fit has here without deserving it.
    """
    mean = values.mean(axis=0)
    slope, curvature = held_out.derivatives(slice(None), mean)
    changes = values - mean
    changes -= np.average(changes, axis=1, weights=curvature + 1e-30)[:, None]  # constants are free
    gradient, hessian = changes @ slope, changes * curvature @ changes.T

    steps = np.array(list(product(range(_GRID + 1), repeat=len(values))))
    grid = steps[steps.sum(axis=1) == _GRID] / _GRID
    loss = grid @ gradient + (grid @ hessian * grid).sum(axis=1) / 2 + optimism * grid[:, 0]
    shares = np.average(grid, axis=0, weights=np.exp(loss.min() - loss))
    shares[shares < _LEAST_SHARE] = 0
    return np.asarray(shares / shares.sum())


def _mean(fits: Sequence[GatedNetworks]) -> GatedNetworks:
    """Of networks on the same coordinates."""
    networks = [network for fit in fits for network in fit.networks]
    total = GatedNetworks(
        n_features=fits[0].n_features, coordinates=fits[0].coordinates, networks=networks
    )
    return total.times(1 / len(fits))


def _degrees_of_freedom(sparse: Steps) -> float:
    """A term of the smooth background is held back by its prior, and counts for about a third."""
    pooled_terms = sum(term.precision is not None for term in sparse.terms)
    shapes = sum(1 + len(unit.slopes) for unit in sparse.units if unit.fitted)
    return _SEARCH * (len(sparse.terms) - pooled_terms + shapes) + pooled_terms / 3
