"""How a fit's parameters answer small changes of its events and of what it holds fixed."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.splot.density import Mixture, confined, outside_gaps
from reweightkit.splot.events import Points
from reweightkit.splot.layout import Layout
from reweightkit.splot.likelihood import Evaluator


def normal_draws(name: str, replicas: int) -> Floats:
    """A unit normal number for each replica: the same wherever the same `name` is drawn."""
    return np.random.default_rng(crc32(name.encode())).normal(size=replicas)


@dataclass(frozen=True)
class Response:
    """The linear response at the minimum: d(parameters) = inverse Hessian times d(score)."""

    layout: Layout
    values: Floats  # of all slots
    floating: list[int]  # the slots that answer; the others are fixed, tied or at a bound
    steps: Floats  # of all slots, for derivatives
    inverse: Floats  # of the Hessian in the floating slots
    points: Points  # the fitted events, or cells that stand for them
    unit: float  # the weight of one effective event

    def influence(self, x: Floats) -> Floats:
        """What one more event of unit weight would add to each parameter: (floating, events)."""
        inside, x = confined(x, self.layout.ranges)
        with np.errstate(all="ignore"):
            scores = Evaluator(self.layout, x).scores(self.values, self.floating, self.steps)
        is_fitted = inside & outside_gaps(x, self.layout.gaps)
        return self.inverse @ np.where(is_fitted, scores, 0) / self.unit

    def constraints(self) -> dict[str, Floats]:
        """What each constraint's mean, one sigma higher, would add to each parameter."""
        slots = (self.layout.slots[i] for i in self.floating)
        return {
            f"{slot.name} = {known.mean} ± {known.sigma}": column / known.sigma
            for slot, column in zip(slots, self.inverse.T, strict=True)
            if (known := slot.given.constraint)
        }

    def nudged(self, slot: int) -> tuple[float, Floats]:
        """A step in one slot that is small enough to be linear, and the values after it."""
        step, values = float(self.steps[slot]) / 10, self.values.copy()
        values[slot] += step
        return step, values

    def mixtures(self) -> list[tuple[float, Mixture]]:
        """For each floating slot, a small step and the mixture after it."""
        return [(step, self.layout.mixture(v)) for step, v in map(self.nudged, self.floating)]

    def newton_step(self, layout: Layout, values: Floats) -> Floats:
        """How far the floating parameters are from the minimum, for other templates or values."""
        scores = Evaluator(layout, self.points.x).scores(values, self.floating, self.steps)

        def expected(at: Floats) -> float:
            return sum(layout.resolve(at)[: len(layout.yields)])

        shifts = (np.eye(len(values)) * self.steps)[self.floating]
        rises = np.array([expected(values + s) - expected(values - s) for s in shifts])
        gradient = scores @ self.points.weight - rises / (2 * self.steps[self.floating])
        return np.asarray(self.inverse @ gradient / self.unit)
