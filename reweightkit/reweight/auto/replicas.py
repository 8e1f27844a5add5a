"""Bootstrap replicas of a fitted model: one Newton step each, all from one matrix product.

The step moves the selected terms and every ramp, also those that the lasso left at zero, and
nothing shrinks it. So a cut varies over the replicas about as much as counting it would.
"""

from itertools import compress

import numpy as np

from reweightkit.arrays import Array, Floats
from reweightkit.reweight.auto.balance import RampColumns, ramp_precision
from reweightkit.reweight.auto.likelihood import Likelihood, Moments, Pass
from reweightkit.reweight.auto.model import CONSTANT, Term, from_steps
from reweightkit.reweight.auto.newton import JITTER, Quadratic
from reweightkit.reweight.auto.predictor import Steps
from reweightkit.reweight.auto.ramps import Ramps
from reweightkit.reweight.auto.sides import BLOCK_ROWS, Residuals
from reweightkit.reweight.method import Pair
from reweightkit.reweight.sum import Sum
from reweightkit.stats.resampling import Resampling
from reweightkit.threads import blocks

_DIGITS = 4  # that are saved of the typical change of a coefficient


def replicas(fitted: Sum, pair: Pair, resampling: Resampling) -> Floats:
    """The coefficients of each replica: (replicas, coefficients)."""
    steps, ramps = fitted.parts[0], fitted.parts[-1]
    assert isinstance(steps, Steps) and isinstance(ramps, Ramps)
    model, pooled = from_steps(steps)
    # The ramps stand in for the constant and for the smooth background.
    is_free = [
        p != CONSTANT and p not in pooled if isinstance(p, Term) else p.unit.fitted for p in model
    ]
    free = list(compress(model, is_free))
    likelihood = Likelihood.of(pair.evened(), steps.coordinates)
    sides, ramp_columns = likelihood.sides, RampColumns(ramps, pair.binning)
    log_ratios = [pair.binning.evaluate(fitted.predict, side.sample.codes) for side in sides.both]

    def evaluate(k: int, rows: slice) -> tuple[Array, Residuals]:
        of_steps = Pass(likelihood, model, free).evaluate(k, rows)[0]
        columns = np.vstack([of_steps, ramp_columns(sides.both[k].sample.codes, rows)])
        return columns, sides.residuals(k, rows, log_ratios[k][rows])[1]

    hessian = gradients = np.zeros(())
    for k, side in enumerate(sides.both):
        for rows in blocks(side.hessian_rows, BLOCK_ROWS):
            columns, (_, root) = evaluate(k, rows)
            columns *= root
            hessian = hessian + side.thinning * (columns @ columns.T).astype(float)

        def of_block(rows: slice, factors: Array, k: int = k) -> Floats:
            # Adding the same noise to all factors adds that multiple of the difference which the
            # lasso has left. That is the best estimate of its bias.
            columns, (residual, _) = evaluate(k, rows)
            change = (factors + (resampling.noise[:, None] - 1).astype(np.float32)) * residual
            return np.asarray(columns @ change.T, np.float64)

        gradients = gradients + resampling.sum(k, of_block)

    n = len(free)
    own = Moments(0.0, np.zeros(n), np.zeros(n), hessian[:n, :n])
    hessian[:n, :n] = Quadratic(model, free, own, {}).system()[:, :-1]
    prior = ramp_precision(sides, len(ramps.amplitudes)) + JITTER * hessian.diagonal()[n:]
    hessian[n:, n:] += np.diag(prior)
    changes = np.linalg.solve(hessian, gradients).T

    rows = np.tile(fitted.coefficients(), (len(resampling), 1))
    moved = np.r_[np.flatnonzero(is_free), np.arange(-len(ramps.amplitudes), 0)]
    decimals = _DIGITS - int(np.log10(np.median(np.abs(changes)) + 1e-12))
    rows[:, moved] = np.round(rows[:, moved] + changes, decimals)
    return rows
