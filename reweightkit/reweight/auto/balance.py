"""The last step of a fit: leave no cut on which the two samples visibly differ.

The selection of terms keeps only what is significant. That is best for single weights, but it
leaves an efficiency off by several standard errors. So a lasso adds the least sum of ramps with
which each ramp's share agrees in both samples, to a fraction of its standard error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Ints
from reweightkit.jit import jit
from reweightkit.record import Predictor
from reweightkit.reweight.auto.basis import Ramp, pair_ramps, single_ramps
from reweightkit.reweight.auto.coordinates import Scale, tabulate
from reweightkit.reweight.auto.kernels import F
from reweightkit.reweight.auto.likelihood import Likelihood
from reweightkit.reweight.auto.planes import MOST_FEATURES
from reweightkit.reweight.auto.ramps import Ramps
from reweightkit.reweight.auto.scan import Scan
from reweightkit.reweight.auto.sides import BLOCK_ROWS, Residuals, Sides
from reweightkit.threads import blocks
from reweightkit.trees.binning import Binning

# The differences that may stay, in standard errors, with few features and many events.
_SINGLE, _PAIRED, _LEAST = 0.45, 0.9, 0.2
_SIGNIFICANT = 3.6  # the best of all cuts on a few features seldom reaches this by chance
_FEW_FEATURES = 4
_EVENTS_A_FEATURE = 40
_STEPS = 4
_CONVERGED = 0.5  # in chi-square


class RampColumns:
    """The values of ramps on coded rows."""

    def __init__(self, ramps: Ramps, binning: Binning) -> None:
        self._feature = np.array([c.feature for c in ramps.coordinates])
        self._tables = np.array(
            [tabulate(c, binning.centres[c.feature]) for c in ramps.coordinates], F
        )
        self._inputs, self._arguments = ramps.inputs, ramps.arguments.astype(F)

    def __call__(self, codes: Bytes, rows: slice) -> Array:
        """(ramps, rows), in single precision."""
        n = rows.stop - rows.start
        u, out = np.empty((len(self._tables), n), F), np.empty((len(self._inputs), n), F)
        _fill(codes, rows.start, self._feature, self._tables, self._inputs, self._arguments, u, out)
        return out


def balance(
    fitted: Predictor,
    likelihood: Likelihood,
    binning: Binning,
    scales: Sequence[Scale],
    used: set[int],
) -> Ramps:
    """The ramps to add to the log ratio `fitted`, which looks at the features `used`."""
    sides = likelihood.sides
    offsets = [binning.evaluate(fitted.predict, s.sample.codes).astype(F) for s in sides.both]
    residuals = [sides.residuals(k, slice(None), f)[1] for k, f in enumerate(offsets)]
    scan = Scan(scales, sides, residuals, used)
    events = sides.information / likelihood.dispersion
    single = single_ramps(scales, events)
    paired = pair_ramps(scan.ranks, sides.both[0].sample.codes[:, :5000], events)
    found = scan.best_cuts()
    u = scales[0].coordinate
    every = [Ramp(u, u, 1, 0, 0, 0), *single, *paired, *found]

    usual = np.repeat([0, _SINGLE, _PAIRED, np.inf], [1, len(single), len(paired), len(found)])

    problem = _Problem(sides, RampColumns(_record(every, binning), binning), offsets)
    loss, gradient = problem.at(np.zeros(len(every)))
    hessian, error = problem.hessian_and_errors(residuals, likelihood.dispersion)
    pull = np.abs(gradient - gradient[0] * hessian[0] / hessian[0, 0]) / error
    tolerance = _tolerances(usual, pull, len(scan.ranks), events)
    amplitudes = problem.minimum(loss, gradient, hessian, tolerance * error, likelihood.dispersion)
    kept = np.flatnonzero((amplitudes != 0) | (np.arange(len(every)) < len(every) - len(found)))
    return _record([every[k] for k in kept], binning, amplitudes[kept])


def _tolerances(usual: Floats, pull: Floats, features: int, events: float) -> Floats:
    """The difference that may stay on each ramp, in standard errors.

    It shrinks as the ramp's `pull` nears what chance would not give. It grows where so many
    features share so few effective events that their noise would swamp the weights.
    """
    crowd = max(features / _FEW_FEATURES, 1)
    pairs = min(crowd, MOST_FEATURES / _FEW_FEATURES) ** 2  # relative to those of a few features
    significant = np.sqrt(_SIGNIFICANT**2 + 2 * np.log(pairs))
    widening = crowd**0.2 * max(_EVENTS_A_FEATURE * features / events, 1) ** 0.5
    return np.asarray(widening * np.minimum(usual, np.maximum(2 * (significant - pull), _LEAST)))


def _record(ramps: Sequence[Ramp], binning: Binning, amplitudes: Floats | None = None) -> Ramps:
    coordinates = {id(c): c for ramp in ramps for c in (ramp.u, ramp.v)}
    number = {key: k for k, key in enumerate(coordinates)}
    return Ramps(
        n_features=len(binning.edges),
        coordinates=list(coordinates.values()),
        inputs=np.array([(number[id(ramp.u)], number[id(ramp.v)]) for ramp in ramps]),
        arguments=np.array([ramp[2:] for ramp in ramps]),
        amplitudes=np.zeros(len(ramps)) if amplitudes is None else amplitudes,
    )


@dataclass(frozen=True)
class _Problem:
    """The loss as a function of the ramps' amplitudes. The first ramp is the constant."""

    sides: Sides
    columns: RampColumns
    offsets: Sequence[Array]  # the log ratio so far

    def at(self, amplitudes: Floats) -> tuple[float, Floats]:
        """The loss, and the gradient of minus the loss."""
        loss, gradient, single = 0.0, np.zeros(len(amplitudes)), amplitudes.astype(F)
        for k, side in enumerate(self.sides.both):
            for rows in blocks(side.rows, BLOCK_ROWS // 2):
                columns = self.columns(side.sample.codes, rows)
                part, own = self.sides.residuals(k, rows, self.offsets[k][rows] + single @ columns)
                loss += part
                gradient += columns @ own.residual
        return loss, gradient

    def hessian_and_errors(
        self, residuals: Sequence[Residuals], dispersion: float
    ) -> tuple[Floats, Floats]:
        """The Hessian, and the standard error of each ramp's gradient once the constant is fit."""

        def evaluate(k: int, rows: slice) -> tuple[Array, Residuals]:
            own = Residuals(*(array[rows] for array in residuals[k]))
            return self.columns(self.sides.both[k].sample.codes, rows), own

        hessian = first = second = np.zeros(())
        for k, side in enumerate(self.sides.both):
            for rows in blocks(side.hessian_rows, BLOCK_ROWS):
                columns, (residual, root) = evaluate(k, rows)
                weighted, squares = columns * root, side.thinning * residual**2
                hessian = hessian + side.thinning * (weighted @ weighted.T).astype(float)
                first = first + (columns @ squares).astype(float)
                second = second + (np.square(columns, out=columns) @ squares).astype(float)
        hessian[0, 0] += 1e-9
        mean = hessian[0] / hessian[0, 0]
        variance = np.maximum(second - 2 * mean * first + mean**2 * first[0], 0) + 0.25
        return hessian, np.sqrt(variance * self.sides.variance_ratios(evaluate, dispersion) + 1e-12)

    def minimum(
        self, loss: float, gradient: Floats, hessian: Floats, penalty: Floats, dispersion: float
    ) -> Floats:
        """The amplitudes that minimise loss + penalty @ |amplitudes|, under a weak prior."""
        prior = ramp_precision(self.sides, len(gradient))
        hessian = hessian + np.diag(prior)
        # With the constant fitted, the ramps are far less alike, and coordinate descent is fast.
        mean = hessian[0, 1:] / hessian[0, 0]
        centred = hessian[1:, 1:] - np.outer(mean, hessian[0, 1:])
        amplitudes = np.zeros(len(gradient))
        for _ in range(_STEPS):
            gradient, best = gradient - prior * amplitudes, amplitudes.copy()
            _lasso(centred, gradient[1:] - mean * gradient[0], penalty[1:], best[1:], dispersion)
            best[0] += gradient[0] / hessian[0, 0] - mean @ (best - amplitudes)[1:]
            step = best - amplitudes
            if step @ hessian @ step < _CONVERGED * dispersion:
                return best
            for length in (1, 0.4, 0.1):
                trial = best if length == 1 else amplitudes + length * step
                after, slope = self.at(trial)
                after += penalty @ np.abs(trial) + prior @ trial**2 / 2
                if after < loss:
                    amplitudes, loss, gradient = trial, after, slope
                    break
            else:
                break
        return amplitudes


def ramp_precision(sides: Sides, count: int) -> Floats:
    """The prior of the constant and the ramps: as much as a few of the Hessian's rows know."""
    return np.r_[1e-3, np.full(count - 1, float(max(side.thinning for side in sides.both)))]


@jit()
def _lasso(hessian: Floats, gradient: Floats, penalty: Floats, x: Floats, unit: float) -> None:
    """Move `x` by the step d that minimises d H d / 2 - gradient d + penalty |x + d|.

    This is coordinate descent, which ends once no move is worth more than a small part of `unit`.
    """
    for _ in range(500):
        largest = 0.0
        for j in range(len(x)):
            force = gradient[j] + hessian[j, j] * x[j]
            shrunk = force - min(max(force, -penalty[j]), penalty[j])
            move = shrunk / hessian[j, j] - x[j]
            if move != 0:
                x[j] = shrunk / hessian[j, j]
                largest = max(largest, hessian[j, j] * move * move)
                for i in range(len(x)):
                    gradient[i] -= move * hessian[j, i]
        if largest < 1e-4 * unit:
            break


@jit(fastmath=True)
def _fill(
    codes: Bytes,
    start: int,
    feature: Ints,
    tables: Array,
    inputs: Ints,
    arguments: Array,
    u: Array,
    out: Array,
) -> None:
    for c in range(len(u)):
        for i in range(u.shape[1]):
            u[c, i] = tables[c, codes[feature[c], np.uint64(start + i)]]
    for k in range(len(out)):
        a, b, c, d = arguments[k, 0], arguments[k, 1], arguments[k, 2], arguments[k, 3]
        one, other = inputs[k, 0], inputs[k, 1]
        for i in range(u.shape[1]):
            t = a + b * u[one, i] + (c + d * u[one, i]) * u[other, i]
            out[k, i] = min(max(t, F(0)), F(1))
