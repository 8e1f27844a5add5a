"""Fitting the parameters of a given structure: damped Gauss-Newton steps under a weak prior."""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.reweight.auto.kernels import sweep_first
from reweightkit.reweight.auto.likelihood import Likelihood, Moments
from reweightkit.reweight.auto.model import BIAS, CONSTANT, Model, Parameter, Slope, Term, Unit
from reweightkit.reweight.auto.predictor import WAVE

AMPLITUDE_PRECISION = 2.0
SMOOTHNESS = 1.0  # the prior of a unit's slopes is (1 + |slopes|^2) ^ (-SMOOTHNESS / 2)
_JITTER = 2e-6  # what single precision leaves uncertain in a Hessian
_DAMPING = 2.0
_STRIDE = 1.0  # how far a step may move a unit's argument, where the unit changes


def _steepness(model: Model) -> dict[Unit, float]:
    """1 + |slopes|^2 of each unit. A wave's frequency has no prior."""
    steepness: dict[Unit, float] = {}
    for p, value in model.items():
        if isinstance(p, Slope) and p.coordinate != BIAS and p.unit.shape != WAVE:
            steepness[p.unit] = steepness.get(p.unit, 1.0) + value**2
    return steepness


def penalty(model: Model, pooled) -> float:
    """Minus the logarithm of the prior."""
    squares = sum(
        pooled.get(p, AMPLITUDE_PRECISION) * v**2
        for p, v in model.items()
        if isinstance(p, Term) and p != CONSTANT
    )
    roughness = float(np.log(list(_steepness(model).values())).sum())
    return (squares + SMOOTHNESS * roughness) / 2


class Quadratic:
    """The penalised loss to second order around a model, in the given parameters."""

    def __init__(
        self, model: Model, parameters: Sequence[Parameter], moments: Moments, pooled
    ) -> None:
        steepness = _steepness(model)
        precision = np.zeros(len(parameters))
        blocks: dict[Unit, list[int]] = {}
        for i, p in enumerate(parameters):
            if isinstance(p, Term):
                precision[i] = pooled.get(p, AMPLITUDE_PRECISION) * (p != CONSTANT)
                continue
            blocks.setdefault(p.unit, []).insert(0 if p.coordinate == BIAS else i, i)
            if p.coordinate != BIAS:
                precision[i] = SMOOTHNESS / steepness.get(p.unit, np.inf)
        self.values = np.array([model.get(p, 0.0) for p in parameters])
        self.gradient = moments.gradient - precision * self.values
        diagonal = precision + _JITTER * moments.hessian.diagonal() + 1e-6
        self.hessian = moments.hessian + np.diag(diagonal)

        # step @ metric @ step, within a unit, is the mean square change of the unit's argument.
        self.unit_of = np.full(len(parameters), len(blocks))
        reach = np.zeros(len(parameters))
        self.information = np.zeros(len(parameters))
        for k, (unit, block) in enumerate(blocks.items()):
            self.unit_of[block] = k
            self.information[block] = self.hessian[block[0], block[0]] / (
                40 if unit.shape == WAVE else 1
            )
            reach[block] = (40 if unit.shape == WAVE else 1) / self.hessian[block[0], block[0]]
        self.metric = self.hessian * reach * (self.unit_of == self.unit_of[:, None])

    def system(self, damping: float | Floats = _DAMPING) -> Floats:
        """The damped Hessian with the gradient as a last column, ready to be swept."""
        return np.column_stack([self.hessian + damping * self.metric, self.gradient])

    def step(self) -> Floats:
        """Newton's step, with more damping for the units that it would move too far."""
        damping = np.full(len(self.values), _DAMPING)
        for _ in range(4):
            system = self.system(damping)
            sweep_first(system, len(system))
            step = system[:, -1]
            moves = np.bincount(self.unit_of, step * (self.metric * step).sum(axis=1))
            excess = moves[self.unit_of] / _STRIDE**2
            if excess.max() < 1.5:
                break
            damping *= np.where(excess > 1, 2 + 2 * excess, 1)
        return step


def refine(
    likelihood: Likelihood, model: Model, iterations: int, moments: Moments | None = None
) -> tuple[Model, float]:
    """Return the improved model and its penalised loss. `moments` saves the first pass."""
    parameters = list(model)
    for _ in range(iterations):
        moments = moments or likelihood.moments(model, parameters)
        before = objective = moments.loss + penalty(model, likelihood.precision)
        quadratic = Quadratic(model, parameters, moments, likelihood.precision)
        step = quadratic.step()
        for length in (1, 0.4, 0.1, 0.02):
            trial = dict(zip(parameters, (quadratic.values + length * step).tolist(), strict=True))
            if (value := likelihood.loss(trial) + penalty(trial, likelihood.precision)) < before:
                model, objective = trial, value
                break
        moments = None
        if before - objective < TOL:
            break
    return model, objective


TOL = 1.0
