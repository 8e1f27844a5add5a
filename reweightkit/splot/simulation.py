"""What a species takes from its simulation: templates, and the parameters of a fit."""

from dataclasses import replace

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.errors import JobError, suggest
from reweightkit.expr import CONSTANTS, parse
from reweightkit.splot.events import MassEvents
from reweightkit.splot.fit import MassFit, fit, require_events
from reweightkit.splot.layout import Layout
from reweightkit.splot.shapes import outside
from reweightkit.splot.species import Form, Species

TEMPLATE_BINS = 1024


def _blur(content: Floats, width: float) -> Floats:
    """Convolve with a Gaussian of this many bins, mirrored at the ends."""
    reach = min(int(5 * width) + 1, len(content))
    kernel = np.exp(-0.5 * np.square(np.arange(-reach, reach + 1) / width))
    return np.convolve(np.pad(content, reach, "symmetric"), kernel / kernel.sum(), "valid")


class TemplateSmoother:
    """A kernel estimate, times the smoothed ratio to it, which undoes the broadening of peaks."""

    def __init__(self, events: MassEvents, axis: int, smoothing: float | None = None) -> None:
        spectrum, smoothing = events.spectra[axis], smoothing or 1
        self.content = spectrum.rebinned(TEMPLATE_BINS).weight
        cdf = np.maximum.accumulate(np.cumsum(self.content / events.total))
        # A peak's width sets the scale even where long tails hold most of the events.
        starts = np.arange(0.01, 0.74, 0.01)
        narrowest_quarter = (cdf.searchsorted(starts + 0.25) - cdf.searchsorted(starts)).min()
        sigma = (narrowest_quarter + 1) / 0.637
        self._width = max(smoothing * sigma * (events.total / events.unit) ** -0.2, 0.5)
        fine = spectrum.edges[0]
        live = outside((fine[1:] + fine[:-1]) / 2, events.gaps[axis])
        live_share = live.reshape(TEMPLATE_BINS, -1).mean(axis=1)
        self._seen = np.maximum(_blur(live_share, self._width), 1e-9)  # or a gap drains its edges

    def heights(self, content: Floats) -> Floats:
        """The template at the bins' edges, for the events' `content` or one like it."""
        content = content / content.sum()
        pilot = np.maximum(_blur(content, self._width), 0) / self._seen
        ratio = np.divide(content, pilot, out=np.zeros_like(pilot), where=pilot > 1e-12)
        heights = np.pad(np.maximum(pilot * _blur(ratio, self._width) / self._seen, 0), 1, "edge")
        return np.asarray((heights[:-1] + heights[1:]) * (TEMPLATE_BINS / 2))


def _alone(form: Form, name: str) -> Form:
    """The form without its yield, and with the ties to other species cut."""

    def is_own(formula: str | None) -> bool:
        names = parse(formula).names if formula else ()
        return all(n.startswith(f"{name}.") or n in CONSTANTS for n in names)

    given = {k: p for k, p in form.given.items() if k != "yield" and is_own(p.formula)}
    parts = {label: _alone(part, name) for label, part in form.parts.items()}
    plain = {"shape": form.shape, "order": form.order, "smoothing": form.smoothing}
    return Form.model_validate(plain | {"parts": parts} | given)


def taken(layout: Layout, name: str, species: Species) -> list[str]:
    """The parameters to fix: by default, all but the yield and a peak's position and widths."""
    own = {s.name.removeprefix(f"{name}."): s for s in layout.slots if s.species == name and s.free}
    own = {
        short: slot for short, slot in own.items() if slot.role != "yield" and short != slot.name
    }
    if species.from_simulation is None:
        return [slot.name for slot in own.values() if slot.role not in ("position", "width")]
    for short in species.from_simulation:
        if short not in own:
            key = f"species.{name}.from_simulation"
            raise JobError(f"{name} has no free parameter '{short}'{suggest(short, own)}", key=key)
    return [own[short].name for short in species.from_simulation]


def learn(layout: Layout, name: str, species: Species, events: MassEvents) -> MassFit:
    """Fit the species' simulation, and put what it yields into the layout."""
    require_events(events, f"the simulation of {name}")
    alone = Layout({name: _alone(species, name)}, layout.ranges, variables=layout.variables)
    for leaf in alone.leaves():
        if leaf.form.shape == "template":
            smoother = TemplateSmoother(events, leaf.axis, leaf.form.smoothing)
            alone = alone.with_template(leaf.name, smoother.heights(smoother.content))
    layout.templates |= alone.templates
    result, fixed = fit(alone.without(events.gaps), events), taken(layout, name, species)
    for parameter, estimate in list(result.parameters.items())[1:]:
        i = layout.index[parameter]
        if parameter in fixed:
            layout.slots[i] = replace(layout.slots[i], start=estimate.value, fixed=True)
        elif layout.slots[i].open:
            given = layout.slots[i].given.model_copy(update={"value": estimate.value})
            layout.slots[i] = replace(layout.slots[i], start=estimate.value, given=given)
    return result
