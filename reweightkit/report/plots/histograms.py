"""The histograms behind the plots."""

import math
from dataclasses import dataclass

import boost_histogram as bh
import numpy as np

from reweightkit.arrays import Floats
from reweightkit.stats.special_values import counted, distant_values

_LOOKED_AT = 50_000  # values of each sample that choose the range


def choose_edges(*samples: Floats, bins: int = 40) -> Floats:
    """Equal bins over the bulk, without outliers and sentinels; whole ones for integers."""
    values = np.concatenate([sample[:: 1 + len(sample) // _LOOKED_AT] for sample in samples])
    values = values[np.abs(values) < 1e300]
    values = values[~np.isin(values, distant_values(*counted(values)))]
    if not len(values):
        return np.array([-0.5, 0.5])
    low, left, right, high = np.quantile(values, [0.002, 0.05, 0.95, 0.998], method="nearest")
    if right > left:  # a long tail would squeeze the rest into a few bins
        low, high = max(low, left - (right - left)), min(high, right + (right - left))
    if (values == np.round(values)).all() and max(-low, high) < 2**50:
        width = math.ceil((high - low + 1) / (1.25 * bins))
        return np.asarray(low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1))
    if high - low <= 1e-12 * abs(high):
        return np.asarray(low + max(abs(low), 1) * np.array([-0.5, 0.5]))
    return np.linspace(low, np.nextafter(high, np.inf), bins + 1)


@dataclass(frozen=True)
class Histogram:
    edges: Floats
    values: Floats
    errors: Floats  # from the squared weights

    @classmethod
    def of(cls, x: Floats, weight: Floats, edges: Floats) -> "Histogram":
        """Fill equal bins."""
        axis = bh.axis.Regular(len(edges) - 1, edges[0], edges[-1])
        sums = bh.Histogram(axis, storage=bh.storage.Weight()).fill(x, weight=weight)
        return cls(edges, sums.values(), np.sqrt(np.asarray(sums.variances())))

    @property
    def centres(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2
