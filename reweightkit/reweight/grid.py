"""A function that is constant in each cell of a grid."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from reweightkit.arrays import Floats, Ints
from reweightkit.record import FloatArray, LinearPredictor


class Grid(LinearPredictor):
    """Along each axis, `edges` divide the numbers into bins, and one more bin takes NaN.

    Only inner edges are kept, so a value beyond the outer ones falls into the nearest bin.
    """

    kind: Literal["grid"] = "grid"
    edges: list[FloatArray]
    missing: list[bool]  # whether the axis has the bin for NaN; if not, NaN goes to its last
    values: FloatArray  # flat, with the last axis running fastest

    @model_validator(mode="after")
    def _consistent_shapes(self) -> Self:
        if not len(self.edges) == len(self.missing) == self.n_features:
            raise ValueError("the grid does not have one axis for each feature")
        if any(edges.ndim != 1 or (np.diff(edges) <= 0).any() for edges in self.edges):
            raise ValueError("the edges do not rise")
        if self.values.shape != (math.prod(self.shape),):
            raise ValueError("the grid does not have one value for each cell")
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(e) + 1 + m for e, m in zip(self.edges, self.missing, strict=True))

    def cells(self, x: Floats) -> Ints:
        cell = np.zeros(x.shape[1], np.int64)
        for values, edges, missing, bins in zip(
            x, self.edges, self.missing, self.shape, strict=True
        ):
            cell *= bins
            cell += np.searchsorted(edges, values, "right")
            if missing:
                cell += np.isnan(values)
        return cell

    def predict(self, x: Floats) -> Floats:
        return self.values[self.cells(x)]

    def coefficients(self) -> Floats:
        return self.values

    def predict_with(self, x: Floats, coefficients: Floats) -> Floats:
        return coefficients.take(self.cells(x), axis=1)
