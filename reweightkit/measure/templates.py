"""Histograms as a fit takes them: independent bin errors, and shapes that move bins together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from reweightkit.arrays import Floats
from reweightkit.measure.uncertainty import Results, errors_of, spread_of

_EXPLAINED = 0.99  # of the trainings' variance, by the eigenvectors that are kept
_CHANCE = 1e-4  # below which a histogram's events count as trained on


@dataclass(frozen=True)
class Templates:
    """A bin's error and its entries in the eigenvectors add in quadrature to its whole error."""

    bin_errors: Floats  # (results,)
    eigenvectors: Floats  # (vectors, results), each one standard deviation long


def templates(results: Results, histograms: Sequence[slice], most: int) -> Templates:
    """At most `most` eigenvectors for all the `histograms` together, which stay correlated so."""
    own = errors_of(results.own)
    if not results.retrained:
        return Templates(own, np.empty((0, len(own))))
    a, b = results.resampled, results.trainings
    independent, shapes = own.copy(), np.zeros_like(b)
    for bins in histograms:
        shapes[bins] = b[bins]
        if _are_correlated(a[bins], b[bins]):  # what follows the bin's own events is no shape
            slope = results.follows_own[bins]
            independent[bins] *= np.abs(slope)
            shapes[bins] += (1 - slope[:, None]) * a[bins]

    # In units of each bin's error, a tail counts as much as the peak.
    error = np.hypot(independent, spread_of(shapes))
    unit = np.where(error > 0, error, 1)[:, None]
    vectors, lengths, _ = np.linalg.svd(shapes / unit, full_matrices=False)
    needed = np.count_nonzero(np.cumsum(lengths**2) - lengths**2 < _EXPLAINED * (lengths**2).sum())
    kept = (vectors * lengths * unit).T[: min(needed, most)] / np.sqrt(b.shape[1] - 1)
    kept *= np.where((kept / unit.T).sum(axis=1, keepdims=True) < 0, -1, 1)  # up is mostly up
    return Templates(np.sqrt((error**2 - (kept**2).sum(axis=0)).clip(0)), kept)


def _are_correlated(a: Floats, b: Floats) -> bool:
    scale = spread_of(a) * spread_of(b)
    filled, degrees = scale > 0, a.shape[1] - 1
    correlation = (a * b).sum(axis=1)[filled] / degrees / scale[filled]
    return bool(filled.any() and chdtrc(filled.sum(), degrees * (correlation**2).sum()) < _CHANCE)
