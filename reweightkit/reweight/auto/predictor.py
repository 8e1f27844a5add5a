"""The fitted log weight: a sum of terms, each a product of up to three units.

    coordinate  u = a piecewise linear function of one feature, flat beyond its outer knots
    unit        s = shape(bias + sum of slope * u)
    term            amplitude * product of (s + offset)

Only the four basic operations and `floor` are used, so every machine gives the same bits.
"""

import math
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.jit import jit
from reweightkit.record import LinearPredictor, Record
from reweightkit.trees.simd import aligned_zeros

Shape = Literal["line", "step", "bump", "wave"]
SHAPES: tuple[Shape, ...] = get_args(Shape)
LINE, STEP, BUMP, WAVE = range(4)
MAX_FACTORS = 3
_BLOCK = 256  # events whose coordinates and units stay in the cache
_NUDGE = 2.0**-16


@jit(inline="always")
def step(t: float) -> float:
    """Close to tanh(t), and exactly -1 or 1 beyond |t| = 3."""
    t = min(max(t, -3.0), 3.0)
    return t * (27.0 + t * t) / (27.0 + 9.0 * t * t)


@jit(inline="always")
def wave(t: float) -> float:
    """Close to sin(2 pi t)."""
    x: float = 2.0 * (t - np.floor(t + 0.5))
    return x * (1.0 - x * x) * (3.1404 + x * x * (-1.9966 + x * x * 0.4396))


class Coordinate(Record):
    feature: int = Field(ge=0)
    knots: list[float] = Field(min_length=1)
    values: list[float]
    missing: float  # the value for NaN

    @model_validator(mode="after")
    def _check(self) -> Self:
        gaps = [high - low for low, high in pairwise(self.knots)]
        if len(self.values) != len(self.knots) or not all(0 < gap < math.inf for gap in gaps):
            raise ValueError("a coordinate needs rising knots, and a value for each")
        if not all(map(math.isfinite, self.gradients())):
            raise ValueError("a coordinate is too steep")
        return self

    def gradients(self) -> list[float]:
        """From each knot to the next; zero after the last."""
        points = zip(self.knots, self.values, strict=True)
        return [(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairwise(points)] + [0.0]


class Unit(Record):
    shape: Shape
    bias: float
    slopes: list[tuple[int, float]]  # (coordinate, slope)
    fitted: bool = True  # whether replicas vary its bias and slopes


class Term(Record):
    amplitude: float
    factors: list[tuple[int, float]] = Field(max_length=MAX_FACTORS)  # (unit, offset)
    precision: float | None = Field(None, gt=0)  # of the amplitude's prior, if that was learned


class _Layout(NamedTuple):
    """The structure as flat arrays; `*_start` says where each item's entries begin."""

    feature: Ints
    knot_start: Ints
    knots: Floats
    gradients: Floats
    first: Floats
    missing: Floats
    shape: Ints
    input_start: Ints
    inputs: Ints
    factors: Ints  # (terms, 3), padded with a row of ones that follows the units
    offsets: Floats


class Steps(LinearPredictor):
    kind: Literal["steps"] = "steps"
    coordinates: list[Coordinate]
    units: list[Unit]
    terms: list[Term]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, indices, count in (
            ("feature", [c.feature for c in self.coordinates], self.n_features),
            ("coordinate", [c for u in self.units for c, _ in u.slopes], len(self.coordinates)),
            ("unit", [u for term in self.terms for u, _ in term.factors], len(self.units)),
        ):
            if not all(0 <= index < count for index in indices):
                raise ValueError(f"refers to a {name} that does not exist")
        return self

    def coefficients(self) -> Floats:
        """The amplitudes, then the biases, then the slopes."""
        return np.array(
            [term.amplitude for term in self.terms]
            + [unit.bias for unit in self.units]
            + [slope for unit in self.units for _, slope in unit.slopes],
            np.float64,
        )

    def predict(self, x: Floats) -> Floats:
        return np.asarray(self._evaluate(x, self.coefficients()[None])[0])

    def predict_with(self, x: Floats, coefficients: Floats) -> Floats:
        """Follow the tangent: to first order in each row's departure from `coefficients()`.

        Replicas come from a linearised fit, so this is the function that they were fitted with.
        """
        own = self.coefficients()
        if coefficients.shape[1:] != own.shape:
            raise ValueError(f"expected rows of {len(own)} coefficients")
        values = self._evaluate(x, np.vstack([own, own + _NUDGE * (coefficients - own)]))
        replicas = values[1:]
        replicas -= values[0]
        replicas /= _NUDGE
        replicas += values[0]
        return replicas

    def _evaluate(self, x: Floats, coefficients: Floats) -> Floats:
        if len(x) != self.n_features:
            raise ValueError(f"expected {self.n_features} features, not {len(x)}")
        out = np.empty((len(coefficients), x.shape[1]))
        u = aligned_zeros(len(self.coordinates) + 1, _BLOCK)
        s = aligned_zeros(len(self.units) + 2, _BLOCK)
        s[-2] = 1
        _evaluate(np.ascontiguousarray(x, np.float64), coefficients, self._layout, u, s, out)
        return out

    @cached_property
    def _layout(self) -> _Layout:
        def ints(values: Any) -> Array:
            return np.array(list(values), np.int64)

        padding = [(len(self.units), 0.0)] * MAX_FACTORS
        factors = np.reshape(
            [(term.factors + padding)[:MAX_FACTORS] for term in self.terms], (-1, MAX_FACTORS, 2)
        )
        return _Layout(
            feature=ints(c.feature for c in self.coordinates),
            knot_start=ints(accumulate((len(c.knots) for c in self.coordinates), initial=0)),
            knots=np.array([knot for c in self.coordinates for knot in c.knots]),
            gradients=np.array([slope for c in self.coordinates for slope in c.gradients()]),
            first=np.array([c.values[0] for c in self.coordinates]),
            missing=np.array([c.missing for c in self.coordinates]),
            shape=ints(SHAPES.index(unit.shape) for unit in self.units),
            input_start=ints(accumulate((len(unit.slopes) for unit in self.units), initial=0)),
            inputs=ints(c for unit in self.units for c, _ in unit.slopes),
            factors=factors[..., 0].astype(np.int64),
            offsets=factors[..., 1].copy(),
        )


@jit()
def _evaluate(
    x: Floats, coefficients: Floats, model: _Layout, u: Floats, s: Floats, out: Floats
) -> None:
    """Every inner loop runs over a block of events without a branch, so it is vectorised.

    `u` holds the coordinates and then a feature's values; `s` the units, ones, and the total.
    """
    terms, units, raw, total = len(model.factors), len(model.shape), len(u) - 1, len(s) - 1
    for start in range(0, x.shape[1], _BLOCK):
        n = min(_BLOCK, x.shape[1] - start)
        for c in range(raw):
            feature, first, missing = model.feature[c], model.first[c], model.missing[c]
            for i in range(n):
                value = x[feature, np.uint64(start + i)]
                u[raw, i], u[c, i] = value, first if value == value else missing
            for k in range(model.knot_start[c], model.knot_start[c + 1] - 1):
                low, high, gradient = model.knots[k], model.knots[k + 1], model.gradients[k]
                for i in range(_BLOCK):
                    above = u[raw, i] if u[raw, i] > low else low  # NaN adds nothing
                    u[c, i] += gradient * ((above if above < high else high) - low)
        for row in range(len(out)):
            for k in range(units):
                bias = coefficients[row, terms + k]
                for i in range(_BLOCK):
                    s[k, i] = bias
                for j in range(model.input_start[k], model.input_start[k + 1]):
                    slope, c = coefficients[row, terms + units + j], model.inputs[j]
                    for i in range(_BLOCK):
                        s[k, i] += slope * u[c, i]
                if model.shape[k] == WAVE:
                    for i in range(_BLOCK):
                        s[k, i] = wave(s[k, i])
                elif model.shape[k] != LINE:
                    is_bump = model.shape[k] == BUMP
                    for i in range(_BLOCK):
                        y = step(s[k, i])
                        s[k, i] = 1.0 - y * y if is_bump else y
            for i in range(_BLOCK):
                s[total, i] = 0.0
            for t in range(terms):
                k0, k1, k2 = model.factors[t, 0], model.factors[t, 1], model.factors[t, 2]
                o0, o1, o2 = model.offsets[t, 0], model.offsets[t, 1], model.offsets[t, 2]
                height = coefficients[row, t]
                for i in range(_BLOCK):
                    s[total, i] += height * (s[k0, i] + o0) * (s[k1, i] + o1) * (s[k2, i] + o2)
            for i in range(n):
                out[row, np.uint64(start + i)] = s[total, i]
