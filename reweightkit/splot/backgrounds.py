"""The simplest curve through sidebands, for a job that names no background."""

import numpy as np

from reweightkit.splot.events import Events
from reweightkit.splot.layout import Layout
from reweightkit.splot.likelihood import Likelihood
from reweightkit.splot.sidebands import Windows
from reweightkit.splot.species import Species
from reweightkit.splot.starts import Search

_FEWEST_EVENTS = 20  # for anything but a constant
_END = 0.15  # of a sideband's width

# Each with the gain in log likelihood that it must bring: 2 standard deviations for a slope, and
# about 3 for each bend, which reaches into the signal window with a long lever. Where the
# events cannot tell an exponential from a line, it is more often the first.
_CURVES = {
    "a constant": ("chebyshev", 0, 0.0),
    "an exponential": ("exponential", None, 2.0),
    "a straight line": ("chebyshev", 1, 3.0),
    "a parabola": ("chebyshev", 2, 6.5),
    "a quartic": ("chebyshev", 4, 13.0),
}


def simplest_curve(windows: Windows, bands: Events) -> tuple[str, Species] | None:
    """Its name and its shape; None if the events are flat.

    The sidebands' ends have no say. A preselection often thins the outer ones, and the inner ones
    hold the signal's tails: a polynomial would carry either into the window, much enlarged.
    """
    step, ends = bands.rounding(0), []
    for low, high in windows.sidebands:
        end = _END * (high - low)
        end = step * round(end / step) if step else end
        ends += [(low, low + end), (high - end, high)]
    bands = bands.without(tuple(ends))
    is_spread = bands.total > 0 and bands.lowest < bands.highest
    if not is_spread or bands.total < _FEWEST_EVENTS * bands.unit:
        return None
    shapes = {
        name: Species(shape=shape, order=order) for name, (shape, order, _) in _CURVES.items()
    }
    if not bands.lowest[0] < windows.signal[0] < bands.highest[0]:
        shapes = {name: s for name, s in shapes.items() if s.degree < 2}  # one side holds no bend

    def demerit(name: str) -> float:
        layout = Layout({"background": shapes[name]}, bands.ranges).without(bands.gaps)
        likelihood = Likelihood(layout, bands)
        values = Search(likelihood, list(range(len(layout.slots)))).run()
        return likelihood(values) + _CURVES[name][2]

    with np.errstate(all="ignore"):
        best = min(shapes, key=demerit)
    return None if best == "a constant" else (best, shapes[best])
