"""Features as one byte each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Bytes, Floats, Mask

MISSING = 255  # the code of NaN; values take the codes 0 to 254


@dataclass(frozen=True)
class Binning:
    """Rising edges for each feature. A value's code is the number of edges at or below it."""

    edges: Sequence[Floats]
    centres: Sequence[Floats]  # a typical value for each code but MISSING

    @classmethod
    def from_sample(cls, x: Floats) -> "Binning":
        """Quantile edges from a sample of shape (features, events)."""
        edges, centres = [], []
        for column in x:
            values = np.sort(column[np.isfinite(column)])
            values = values if len(values) else np.zeros(1)
            cuts = np.unique(values[np.arange(1, MISSING) * len(values) // MISSING])
            edges.append(cuts[cuts > values[0]])
            bounds = np.r_[0, np.searchsorted(values, edges[-1]), len(values)]
            centres.append(values[(bounds[:-1] + bounds[1:]) // 2])
        return cls(edges, centres)

    def encode(self, x: Floats) -> Bytes:
        """The codes of (features, events), in the same shape."""
        codes = np.empty(x.shape, np.uint8)
        for column, edges, out in zip(x, self.edges, codes, strict=True):
            out[:] = np.where(np.isnan(column), MISSING, np.searchsorted(edges, column, "right"))
        return codes


@dataclass(frozen=True)
class Binned:
    """A sample in training: codes of shape (features, events), and signed weights."""

    codes: Bytes
    weight: Floats

    def __len__(self) -> int:
        return len(self.weight)

    def select(self, rows: Mask) -> "Binned":
        return Binned(self.codes.compress(rows, axis=1), self.weight[rows])
