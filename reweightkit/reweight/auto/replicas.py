"""Bootstrap replicas of a fitted model: one Newton step each, all with the same Hessian."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.reweight.auto.coordinates import CODES, tabulate
from reweightkit.reweight.auto.kernels import sweep_first
from reweightkit.reweight.auto.likelihood import Likelihood, Side
from reweightkit.reweight.auto.model import CONSTANT, Term, from_steps
from reweightkit.reweight.auto.newton import Quadratic
from reweightkit.reweight.auto.predictor import Steps
from reweightkit.reweight.method import Pair

_CHUNK = 1 << 15


def replicas(steps: Steps, pair: Pair, counts: Iterable[tuple[Bytes, Bytes]]) -> Floats:
    """The coefficients of each replica. Positions, widths and directions vary with the heights."""
    own = steps.coefficients()
    if len(steps.terms) == 1:
        return np.reshape([own for _ in counts], (-1, len(own)))
    model, precision = from_steps(steps)
    centres = pair.binning.centres
    likelihood = Likelihood(
        Side.of(pair.original, len(pair.original)),
        Side.of(pair.target, len(pair.target)),
        np.array([c.feature for c in steps.coordinates]),
        np.array([tabulate(c, centres[c.feature]) for c in steps.coordinates]),
        precision,
    )
    is_free = [isinstance(p, Term) or p.unit.fitted for p in model]
    free = list(compress(model, is_free))
    quadratic = Quadratic(model, free, likelihood.moments(model, free), precision)
    system = quadratic.system()
    sweep_first(system, len(free))
    inverse = system[:, :-1]

    nominal = _mean_correction(steps, own, pair, pair.original.weight)
    rows = []
    for original, target in counts:
        # The gradient is linear in the weights, so the change in the weights gives its change.
        change = likelihood.reweighted(
            pair.original.weight * (original - 1.0), pair.target.weight * (target - 1.0)
        )
        row = own.copy()
        row[is_free] += (inverse * change.moments(model, free, hessian=False).gradient).sum(axis=1)
        mean = _mean_correction(steps, row, pair, pair.original.weight * original)
        if mean > 0 and nominal > 0:  # negative weights may swamp a very small replica
            row[list(model).index(CONSTANT)] += np.log(nominal / mean)
        rows.append(row)
    return np.reshape(rows, (-1, len(own)))


def _mean_correction(steps: Steps, coefficients: Floats, pair: Pair, weight: Floats) -> float:
    values = np.full((steps.n_features, CODES), np.nan)
    for row, centres in zip(values, pair.binning.centres, strict=True):
        row[: len(centres)] = centres
    x, total = np.zeros((steps.n_features, _CHUNK)), 0.0
    for start in range(0, len(weight), _CHUNK):
        codes = pair.original.codes[:, start : start + _CHUNK]
        for feature in {c.feature for c in steps.coordinates}:
            values[feature].take(codes[feature], out=x[feature, : codes.shape[1]], mode="clip")
        log_ratio = steps.predict_with(x[:, : codes.shape[1]], coefficients[None])[0]
        total += (np.exp(log_ratio) * weight[start : start + _CHUNK]).sum()
    return total / float(weight.sum()) if weight.sum() else 0.0
