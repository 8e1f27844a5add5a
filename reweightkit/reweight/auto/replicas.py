"""Bootstrap replicas of a fitted model: one Newton step each, all with the same Hessian."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.reweight.auto.kernels import sweep_first
from reweightkit.reweight.auto.likelihood import Likelihood
from reweightkit.reweight.auto.model import CONSTANT, Term, from_steps
from reweightkit.reweight.auto.newton import Quadratic
from reweightkit.reweight.auto.predictor import Steps
from reweightkit.reweight.method import Pair


def replicas(steps: Steps, pair: Pair, counts: Iterable[tuple[Bytes, Bytes]]) -> Floats:
    """The coefficients of each replica. Positions, widths and directions vary with the heights."""
    own = steps.coefficients()
    if len(steps.terms) == 1:
        return np.reshape([own for _ in counts], (-1, len(own)))
    model, precision = from_steps(steps)
    even = pair.evened()
    likelihood = Likelihood.of(even, steps.coordinates)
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
            even.original.weight * (original - 1.0), even.target.weight * (target - 1.0)
        )
        row = own.copy()
        row[is_free] += (inverse * change.moments(model, free, hessian=False).gradient).sum(axis=1)
        mean = _mean_correction(steps, row, pair, pair.original.weight * original)
        if mean > 0 and nominal > 0:  # negative weights may swamp a very small replica
            row[list(model).index(CONSTANT)] += np.log(nominal / mean)
        rows.append(row)
    return np.reshape(rows, (-1, len(own)))


def _mean_correction(steps: Steps, coefficients: Floats, pair: Pair, weight: Floats) -> float:
    def correction(x: Floats) -> Floats:
        return np.asarray(np.exp(steps.predict_with(x, coefficients[None])[0]))

    total = float(weight.sum())
    corrected = (pair.binning.evaluate(correction, pair.original.codes) * weight).sum()
    return float(corrected) / total if total else 0.0
