"""Where a spectrum stands out from a smooth one."""

from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Floats

_MOST_BUMPS = 6
_HALF_WINDOW = 1.5  # in sigmas: about where a box finds a Gaussian best


@dataclass(frozen=True)
class Bump:
    position: float
    sigma: float
    gain: float
    """The rise of the log likelihood that a box of extra events there would bring."""


def find_bumps(edges: Floats, seen: Floats, smooth: Floats, at: float | None = None) -> list[Bump]:
    """Distinct windows, the likeliest first; around `at` alone, if that is given."""
    count, expected = np.r_[0, np.cumsum(seen)], np.r_[0, np.cumsum(smooth)]
    expected *= count[-1] / expected[-1]
    bins, step = len(seen), edges[1] - edges[0]
    halves = np.unique(np.geomspace(1, bins / 2.5, 22).astype(int))
    if at is None:
        centres = [np.arange(0, bins + 1, max(1, half // 4)) for half in halves]
    else:
        centres = [np.array([np.clip(round((at - edges[0]) / step), 0, bins)])] * len(halves)
    centre, half = np.concatenate(centres), np.repeat(halves, [len(c) for c in centres])
    left, right = np.maximum(centre - half, 0), np.minimum(centre + half, bins)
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
    return bumps or [Bump(edges[bins // 2], bins * step / 20, 0)]
