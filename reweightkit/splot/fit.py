"""The extended unbinned fit: MIGRAD on fine cells, then Newton steps on the events."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.errors import InputError
from reweightkit.record import Record
from reweightkit.splot.density import Mixture
from reweightkit.splot.events import MassEvents
from reweightkit.splot.goodness import Goodness, judge
from reweightkit.splot.layout import Layout
from reweightkit.splot.likelihood import Evaluator, MassLikelihood
from reweightkit.splot.minimise import minimise
from reweightkit.splot.response import Response
from reweightkit.splot.starts import StartSearch, anchor_polynomials

State = Literal["free", "constrained", "fixed", "formula", "at bound", "undetermined"]

_STEP = 0.01  # of a parameter's error, for derivatives
_ON_BOUND = 0.03  # likewise
_DEEPEST_DIP = 0.8  # a negative yield may take this share of the others' density


class Estimate(Record):
    value: float
    error: float | None
    state: State


@dataclass(frozen=True)
class MassFit:
    mixture: Mixture
    parameters: dict[str, Estimate]
    covariance: Floats
    """Of the parameters, in their order."""

    goodness: Goodness
    converged: bool
    response: Response

    @property
    def values(self) -> Floats:
        return np.array([estimate.value for estimate in self.parameters.values()])


class _Fitter:
    def __init__(self, layout: Layout, events: MassEvents) -> None:
        self.layout, self.likelihood = layout, MassLikelihood(layout, events)
        self.held: dict[int, State] = {
            i: "formula" if slot.given.formula else "fixed"
            for i, slot in enumerate(layout.slots)
            if not slot.free
        }
        self.held |= dict.fromkeys(anchor_polynomials(layout, self.likelihood), "fixed")
        self.floating = self.free
        self.values = StartSearch(self.likelihood, self.free).run()

    @property
    def free(self) -> list[int]:
        return [i for i in range(len(self.layout.slots)) if i not in self.held]

    def _steps(self) -> Floats:
        return _STEP * self.likelihood.errors(self.values, self.floating)

    def _hold_at_bounds(self) -> None:
        margin = self._steps() * (_ON_BOUND / _STEP)
        for i in self.free:
            for bound in (self.likelihood.low[i], self.likelihood.high[i]):
                if abs(self.values[i] - bound) < margin[i]:
                    self.values[i], self.held[i] = bound, "at bound"

    def descend(self) -> None:
        self.values = minimise(self.likelihood, self.values, self.free)
        self._hold_at_bounds()
        slots = self.layout.slots
        empty = [
            i
            for i in self.layout.yields
            if self.held.get(i) == "at bound" and slots[i].given.min is None and not self.values[i]
        ]
        for i in empty:
            self._allow_deficit(i)

    def _allow_deficit(self, i: int) -> None:
        """Let an empty species' yield go below zero, where stopping there would bias it."""
        likelihood, free = self.likelihood, self.free
        idle = likelihood.information(self.values, free, self._steps()).diagonal() == 0
        if idle.any():  # nothing says what its shape is
            return
        model = Evaluator(self.layout, likelihood.events.probes)
        resolved = self.layout.resolve(self.values)
        room = np.nanmin(model.total(resolved) / model.densities(resolved)[i])
        likelihood.low[i] = -_DEEPEST_DIP * room
        values = minimise(likelihood, self.values, [i, *free])
        is_clear = values[i] > likelihood.low[i] + self._steps()[i] * 10
        if is_clear and model.total(self.layout.resolve(values)).min() > 0:
            self.values = values
            del self.held[i]
            self._hold_at_bounds()

    def inverse_hessian(self) -> Floats:
        """Invert it, after holding each parameter that adds nothing to those before it."""
        free, steps, kept = self.free, self._steps(), list[int]()
        scale = steps[free] / _STEP
        hessian = np.nan_to_num(self.likelihood.hessian(self.values, free, steps))
        hessian *= np.outer(scale, scale)
        reach = (self.likelihood.high - self.likelihood.low)[free] / scale
        for k, i in enumerate(free):
            shared = hessian[k, kept] @ np.linalg.solve(
                hessian[np.ix_(kept, kept)], hessian[kept, k]
            )
            least = 0 if self.layout.slots[i].given.constraint else min(reach[k] ** -2, 0.01)
            if hessian[k, k] - shared > max(1e-7, least):
                kept.append(k)
            else:
                self.held[i] = "undetermined"
        inverse = np.linalg.inv(hessian[np.ix_(kept, kept)])
        return np.asarray(inverse * np.outer(scale[kept], scale[kept]))

    def finish(self) -> tuple[Floats, bool]:
        """Step to the events' own minimum; return the inverse Hessian, and whether that worked."""
        likelihood, inverse = self.likelihood, self.inverse_hessian()
        steps = self._steps()
        level, gradient = likelihood.gradient(self.values, self.free, steps, exact=True)
        for _ in range(25):
            free, step = self.free, -inverse @ gradient
            distance = -float(gradient @ step) / 2  # what the likelihood has left to gain
            if not np.isfinite(distance):
                return inverse, False
            for shrink in (1, 0.3, 0.1, 0.01):
                trial = self.values.copy()
                trial[free] += shrink * step
                trial[free] = np.clip(trial[free], likelihood.low[free], likelihood.high[free])
                if distance < 2e-3 and likelihood(trial) < likelihood(self.values) + 0.1:
                    self.values = trial
                    return inverse, True
                lower, slopes = likelihood.gradient(trial, free, steps, exact=True)
                if lower < level:
                    break
            else:  # a kink, as at the end of a shape, or a flat valley
                return inverse, distance < 0.5
            self.values, level = trial, lower
            self._hold_at_bounds()
            inverse, steps = self.inverse_hessian(), self._steps()
            gradient = slopes[np.isin(free, self.free)]
        return inverse, distance < 0.1

    def is_stuck(self) -> bool:
        """Whether an undetermined parameter is a yield, or sits on a slope after all."""
        loose = [i for i, state in self.held.items() if state == "undetermined"]
        steps = self._steps()
        slopes = self.likelihood.gradient(self.values, loose, steps)[1] * steps[loose] / _STEP
        return any(i in self.layout.yields for i in loose) or not (np.abs(slopes) < 0.5).all()

    def covariance(self, inverse: Floats) -> Floats:
        """Of all slots, formulas included; for weighted events, the sandwich estimate."""
        free, steps, resolve = self.free, self._steps(), self.layout.resolve
        if self.likelihood.events.weighted:
            inverse = inverse @ self.likelihood.information(self.values, free, steps) @ inverse
        shifts = (np.eye(len(steps)) * steps)[free]
        rises = [np.subtract(resolve(self.values + s), resolve(self.values - s)) for s in shifts]
        jacobian = np.array(rises).reshape(shifts.shape) / (2 * steps[free, None])
        return np.asarray(np.nan_to_num(jacobian.T @ inverse @ jacobian))

    def response(self, inverse: Floats) -> Response:
        points, unit = self.likelihood.points, self.likelihood.events.unit
        return Response(self.layout, self.values, self.free, self._steps(), inverse, points, unit)


def require_events(events: MassEvents, whose: str) -> None:
    if not events.count:
        raise InputError(f"no event of {whose} lies in the range; check its units, and the cut")
    if not events.total > 0:
        raise InputError(f"the total weight of {whose} in the range is not positive")


def fit(layout: Layout, events: MassEvents) -> MassFit:
    """The layout must have the events' gaps."""
    if events.count > 1 and (events.lowest == events.highest).any():
        raise InputError("the discriminating variable has the same value in every event")
    with np.errstate(all="ignore"):
        fitter = _Fitter(layout, events)
        held = dict(fitter.held)
        for _ in range(2):
            fitter.held = dict(held)
            fitter.descend()
            inverse, converged = fitter.finish()
            if converged := converged and not fitter.is_stuck():
                break
        covariance = fitter.covariance(inverse)
        parameters = {
            slot.name: Estimate(
                value=value,
                error=np.sqrt(variance) if variance > 0 else None,
                state=fitter.held.get(i, "constrained" if slot.given.constraint else "free"),
            )
            for i, (slot, value, variance) in enumerate(
                zip(layout.slots, layout.resolve(fitter.values), covariance.diagonal(), strict=True)
            )
        }
        mixture = layout.mixture(fitter.values)
        response = fitter.response(inverse)
        return MassFit(mixture, parameters, covariance, judge(mixture, events), converged, response)
