"""Where a spectrum stands out from a smooth one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.splot.density import FLOOR
from reweightkit.splot.events import MassEvents

_BINS = 3200
_MOST_BUMPS = 6
_HALF_WINDOW = 1.5  # in sigmas: about where a box finds a Gaussian best


@dataclass(frozen=True)
class Bump:
    position: float
    sigma: float
    gain: float
    """The rise of the log likelihood that a box of extra events there would bring."""


def find_bumps(
    events: MassEvents, axis: int, smooth: Callable[[Floats], Floats], at: float | None = None
) -> list[Bump]:
    """Distinct windows above the `smooth` curve, the likeliest first; around `at`, if given."""
    spectrum = events.spectra[axis].rebinned(_BINS)
    edges, step = spectrum.edges[0], np.ptp(events.ranges[axis]) / _BINS
    count = np.r_[0, np.cumsum(spectrum.weight / events.unit)]
    expected = np.r_[0, np.cumsum(np.maximum(smooth(edges[1:] - step / 2), FLOOR))]
    expected *= count[-1] / expected[-1]
    narrowest = max(1, 3 * events.rounding(axis) / step)
    halves = np.unique(np.geomspace(narrowest, _BINS / 2.5, 22).astype(int))
    if at is None:
        centres = [np.arange(0, _BINS + 1, max(1, half // 4)) for half in halves]
    else:
        centres = [np.array([np.clip(round((at - edges[0]) / step), 0, _BINS)])] * len(halves)
    centre, half = np.concatenate(centres), np.repeat(halves, [len(c) for c in centres])
    left, right = np.maximum(centre - half, 0), np.minimum(centre + half, _BINS)
    inside, due = count[right] - count[left], np.maximum(expected[right] - expected[left], 0.1)
    outside, rest = np.maximum(count[-1] - inside, 1e-9), np.maximum(count[-1] - due, 1e-9)
    gain = inside * np.log(np.maximum(inside / due, 1)) + outside * np.log(outside / rest)
    gain[inside <= due] = 0
    # Narrow windows are many, so chance gives them larger gains.
    merit = np.where(gain > 0, gain + np.log(half), 0)
    bumps: list[Bump] = []
    while len(bumps) < _MOST_BUMPS and merit.max() > 0:
        i = merit.argmax()
        bumps.append(Bump(edges[centre[i]], half[i] * step / _HALF_WINDOW, gain[i]))
        alike = (half < 3 * half[i]) & (3 * half > half[i])
        merit[alike & (np.abs(centre - centre[i]) < half + half[i])] = 0
        merit[(left >= left[i]) & (right <= right[i]) & (gain < gain[i] / 4)] = 0
    return bumps or [Bump(edges[_BINS // 2], _BINS * step / 20, 0)]
