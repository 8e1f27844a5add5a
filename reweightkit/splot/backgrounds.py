"""The simplest curve through sidebands, for a job that names no background."""

import numpy as np

from reweightkit.splot.events import Events
from reweightkit.splot.layout import Layout
from reweightkit.splot.likelihood import Likelihood
from reweightkit.splot.species import Species
from reweightkit.splot.starts import Search

_FEWEST_EVENTS = 20  # for anything but a constant

# Each with the gain in log likelihood that it must bring: 2 standard deviations for a slope, and
# about 3 for each bend, which reaches into the signal window with a long lever.
_CURVES = {
    "a constant": ("chebyshev", 0, 0.0),
    "an exponential": ("exponential", None, 2.0),
    "a straight line": ("chebyshev", 1, 2.0),
    "a parabola": ("chebyshev", 2, 6.5),
    "a quartic": ("chebyshev", 4, 13.0),
}


def simplest_curve(bands: Events) -> tuple[str, Species] | None:
    """Its name and its shape; None if the events are flat."""
    shapes = {
        name: Species(shape=shape, order=order) for name, (shape, order, _) in _CURVES.items()
    }

    def demerit(name: str) -> float:
        layout = Layout({"background": shapes[name]}, bands.ranges).without(bands.gaps)
        likelihood = Likelihood(layout, bands)
        values = Search(likelihood, list(range(len(layout.slots)))).run()
        return likelihood(values) + _CURVES[name][2]

    is_spread = bands.total > 0 and bands.lowest < bands.highest
    if not is_spread or bands.total < _FEWEST_EVENTS * bands.unit:
        return None
    with np.errstate(all="ignore"):
        best = min(shapes, key=demerit)
    return None if best == "a constant" else (best, shapes[best])
