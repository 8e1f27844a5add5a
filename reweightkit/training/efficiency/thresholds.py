"""Where an efficiency jumps, so that the fit can see the place more finely than a bin."""

import numpy as np

from reweightkit.arrays import Floats, Mask

_MOST = 8  # in one feature
_WINDOWS, _FEWEST_ROWS = 100, 50  # a window is a hundredth of the probes
_SIGNIFICANT = 5.0  # standard errors between two windows that touch
_STEPS = np.array([-1 / 8, -1 / 32, -1 / 128, 0, 1 / 128, 1 / 32, 1 / 8])  # in windows


def around_thresholds(values: Floats, passed: Mask) -> Floats:
    """Values of one feature at its sharp changes of the passing share, and ever closer to them."""
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    values, passing = values[order], np.r_[0, np.cumsum(passed[order])]
    window = max(len(values) // _WINDOWS, _FEWEST_ROWS)
    places = np.flatnonzero(values[1:] != values[:-1]) + 1
    places = places[(places >= window) & (places <= len(values) - window)]
    below, above = (np.abs(passing[places + k] - passing[places]) for k in (-window, window))
    share = (below + above + 1) / (2 * window + 2)
    jump = np.abs(above - below) / np.sqrt(2 * window * share * (1 - share))
    found: list[int] = []
    while len(found) < _MOST and jump.max(initial=0) > _SIGNIFICANT:
        found.append(place := places[jump.argmax()])
        jump[np.abs(places - place) <= window] = 0
    rows = np.add.outer(found, window * _STEPS).round().astype(int).ravel()
    return np.asarray(values[rows])
