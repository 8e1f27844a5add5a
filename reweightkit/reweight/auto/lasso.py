"""Minimising a loss plus a penalty on each parameter's size: the lasso.

At the minimum no parameter's gradient exceeds its penalty, and most parameters are zero.
"""

from collections.abc import Callable

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.jit import jit

_STEPS = 4
_CONVERGED = 0.5  # in chi-square


def minimise(
    at: Callable[[Floats], tuple[float, Floats]],
    start: tuple[float, Floats],
    hessian: Floats,
    precision: Floats,
    penalty: Floats,
    dispersion: float,
) -> Floats:
    """The x that minimises loss + penalty @ |x| + precision @ x^2 / 2.

    `at(x)` gives the loss and the gradient of minus the loss; `start` is that at zero. One Hessian
    serves all steps. `dispersion` is the change of twice the loss that counts as one chi-square.
    """
    (lowest, gradient), x, hessian = start, np.zeros(len(penalty)), hessian + np.diag(precision)
    for _ in range(_STEPS):
        best = lasso_step(hessian, gradient - precision * x, penalty, x, dispersion)
        if (best - x) @ hessian @ (best - x) < _CONVERGED * dispersion:
            return best
        for trial in (best, x + 0.4 * (best - x), x + 0.1 * (best - x)):
            loss, slope = at(trial)
            loss += float(penalty @ np.abs(trial) + precision @ trial**2 / 2)
            if loss < lowest:
                x, lowest, gradient = trial, loss, slope
                break
        else:
            break
    return x


def lasso_step(
    hessian: Floats, gradient: Floats, penalty: Floats, x: Floats, dispersion: float
) -> Floats:
    """x + d, for the step d that minimises d H d / 2 - gradient @ d + penalty @ |x + d|."""
    # With the free parameters fitted, the others are far less alike, and the descent is fast.
    free, held = np.flatnonzero(penalty == 0), np.flatnonzero(penalty)
    mixed = hessian[np.ix_(free, held)]
    solved = np.linalg.solve(hessian[np.ix_(free, free)], np.c_[mixed, gradient[free]])
    follows, alone, best = solved[:, :-1], solved[:, -1], x[held]
    reduced = hessian[np.ix_(held, held)] - mixed.T @ follows
    _descend(reduced, gradient[held] - alone @ mixed, penalty[held], best, 1e-4 * dispersion)
    result = x.copy()
    result[held] = best
    result[free] += alone - follows @ (best - x[held])
    return result


@jit()
def _descend(hessian: Floats, gradient: Floats, penalty: Floats, x: Floats, least: float) -> None:
    """Coordinate descent on `x`, until no move gains `least`."""
    for _ in range(500):
        largest = 0.0
        for j in range(len(x)):
            force = gradient[j] + hessian[j, j] * x[j]
            best = (force - min(max(force, -penalty[j]), penalty[j])) / hessian[j, j]
            move, x[j] = best - x[j], best
            if move != 0:
                largest = max(largest, hessian[j, j] * move * move)
                for i in range(len(x)):
                    gradient[i] -= move * hessian[j, i]
        if largest < least:
            break
