"""Smooth functions of the conditions: sums of terms, each a product of up to three units.

    coordinate  z = a broken line in one condition, flat beyond the training's range
    unit            v = slope * (z - centre) or, for a degree n > 0, T_n(v / sqrt(1 + v^2))

T_n is Chebyshev's polynomial, so these are the rational Chebyshev functions of the real line.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.jit import jit
from reweightkit.record import FloatArray, IntArray, Record

MAX_DEGREE = 16
MAX_FACTORS = 3
_BLOCK = 128  # events whose units stay in the cache


class Unit(NamedTuple):
    coordinate: int
    degree: int = 0
    centre: float = 0.0
    slope: float = 1.0


Term = tuple[Unit, ...]  # in rising order; the constant has none


class Expansion(Record):
    """Term m adds `amplitudes[m]` times its units `factors[m]` to the function `function[m]`.

    Units count from 1, and unit 0 is the constant.
    """

    functions: int = Field(ge=1, le=10_000)
    units: list[Unit]
    factors: IntArray
    function: IntArray
    amplitudes: FloatArray

    @model_validator(mode="after")
    def _indices_in_range(self) -> Self:
        terms = len(self.amplitudes)
        shapes = self.amplitudes.shape, self.function.shape, self.factors.shape
        if shapes != ((terms,), (terms,), (terms, MAX_FACTORS)) or not terms:
            raise ValueError("each term needs an amplitude, a function and three factors")
        for index, stop in ((self.factors, len(self.units) + 1), (self.function, self.functions)):
            if index.min() < 0 or index.max() >= stop:
                raise ValueError("a term names a unit or a function that does not exist")
        if not all(0 <= u.degree <= MAX_DEGREE and u.coordinate >= 0 for u in self.units):
            raise ValueError("a unit has an impossible degree or coordinate")
        return self

    @classmethod
    def of(cls, terms: Sequence[Term], amplitudes: Floats, kept: Array | None = None) -> Self:
        """From (functions, terms) amplitudes: those that are `kept`, or else are not zero."""
        kept = amplitudes != 0 if kept is None else kept
        function, chosen = np.nonzero(kept) if kept.any() else np.zeros((2, 1), np.int64)
        units = sorted({unit for m in chosen for unit in terms[m]})
        place = {unit: k for k, unit in enumerate(units, 1)}
        factors = [[*map(place.get, terms[m]), 0, 0, 0][:MAX_FACTORS] for m in chosen]
        return cls.model_construct(
            functions=len(amplitudes),
            units=units,
            factors=np.array(factors),
            function=np.ascontiguousarray(function),
            amplitudes=amplitudes[function, chosen],
        )

    @classmethod
    def each_of(cls, terms: Sequence[Term]) -> Self:
        """With each of these terms as a function of its own."""
        return cls.of(terms, np.eye(len(terms)))

    def terms(self) -> list[Term]:
        return [tuple(self.units[k - 1] for k in row if k) for row in self.factors.tolist()]

    def __call__(self, coordinates: Floats) -> Floats:
        """From (coordinates, events), the functions' values: (functions, events)."""
        units = np.array(self.units, np.float64).reshape(-1, 4)
        if len(units) and units[:, 0].max() >= len(coordinates):
            raise ValueError("a unit's coordinate does not exist")
        out = np.zeros((self.functions, coordinates.shape[1]))
        coordinates = np.ascontiguousarray(coordinates)
        _add_terms(coordinates, units, self.factors, self.function, self.amplitudes, out)
        return out


@jit()
def _add_terms(
    z: Floats, units: Floats, factors: Ints, function: Ints, amplitudes: Floats, out: Floats
) -> None:
    values = np.ones((len(units) + 1, _BLOCK))
    x, lower, upper = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, z.shape[1], _BLOCK):
        n, reached = min(_BLOCK, z.shape[1] - start), 0
        for k in range(len(units)):
            source, value = z[int(units[k, 0]), start : start + n], values[k + 1]
            degree, centre, slope = int(units[k, 1]), units[k, 2], units[k, 3]
            goes_on = 0 < reached <= degree  # with the recurrence of the unit before
            for field in (0, 2, 3):
                goes_on = goes_on and units[k, field] == units[k - 1, field]
            if not goes_on:
                reached = min(degree, 1)
                for i in range(n):
                    upper[i] = slope * (source[i] - centre)
                for i in range(n * reached):
                    x[i] = upper[i] / np.sqrt(1 + upper[i] * upper[i])
                    lower[i], upper[i] = 1.0, x[i]
            while reached < degree:
                reached += 1
                for i in range(n):
                    lower[i], upper[i] = upper[i], 2 * x[i] * upper[i] - lower[i]
            for i in range(n):
                value[i] = upper[i]
        for m in range(len(factors)):
            a, b, c = values[factors[m, 0]], values[factors[m, 1]], values[factors[m, 2]]
            total, amplitude = out[function[m], start : start + n], amplitudes[m]
            for i in range(n):
                total[i] += amplitude * a[i] * b[i] * c[i]
