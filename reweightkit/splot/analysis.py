"""From events to weights, by any method, with the reasons to distrust them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reweightkit.arrays import Floats
from reweightkit.errors import FailedError, InputError
from reweightkit.splot.events import Events
from reweightkit.splot.fit import Estimate, Fit, fit, require_events
from reweightkit.splot.layout import Layout
from reweightkit.splot.settings import Cows, Settings, Sidebands
from reweightkit.splot.sidebands import SidebandWeights, scale_by_fit, scale_by_width, slope_effect
from reweightkit.splot.simulation import learn
from reweightkit.splot.weights import FitWeights, cows, sweights

_FIX_THE_SHAPE = "fix the shape of a weak peak (`fixed: true`, or from `simulation`)"


@dataclass
class Result:
    fit: Fit | None = None
    weights: FitWeights | SidebandWeights | None = None
    yields: dict[str, Estimate] = field(default_factory=dict)
    """The sums of the weights."""

    problem: str | None = None
    """Why the weights must not be used, and what to do."""

    notes: list[str] = field(default_factory=list)

    def predict_weights(self, x: ArrayLike) -> dict[str, Floats]:
        """Each species' weights for (events,) or (events, 2); 0 outside the range."""
        if self.problem or not self.weights:
            raise FailedError(self.problem)
        weights = self.weights(_columns(x, self.weights.variables))
        return dict(zip(self.weights.species, weights, strict=True))


def _empty_ends(events: Events) -> str:
    """A range that reaches past the events is the commonest cause of a bad fit."""
    for (low, high), first, last in zip(events.ranges, events.lowest, events.highest, strict=True):
        if max(first - low, high - last) > (high - low) * max(0.01, 20 / events.count):
            return f" (the events span only {first:.6g} to {last:.6g})"
    return ""


def fit_problem(found: Fit, tolerance: float, events: Events) -> str | None:
    goodness = found.goodness
    if goodness.is_bad(tolerance):
        return (
            f"the fit describes the events badly (p = {goodness.p_value:.2g}, KS distance "
            f"{goodness.ks_distance:.3f} above the tolerance {tolerance:g}): see its plot; add a "
            "missing species, choose a shape with tails or a more flexible background, narrow the "
            f"range{_empty_ends(events)}, or {_FIX_THE_SHAPE}"
        )
    if not found.converged:
        return (
            "the fit did not converge: give start values, use fewer parameters or species of less "
            f"alike shapes, or {_FIX_THE_SHAPE}"
        )
    return None


def _stray_peak(found: Fit, layout: Layout) -> str | None:
    """A peak that has left for another species' place takes that species' events."""
    for axis in range(len(layout.ranges)):
        means = [layout.slots[leaf.slots[0]] for leaf in layout.peaks(axis)]
        for leaf, mine in zip(layout.peaks(axis), means, strict=True):
            if not mine.free or mine.open:
                continue
            end = found.parameters[mine.name].value
            widths = (layout.slots[i].name for i in layout.with_role(leaf, "width"))
            moved = abs(end - mine.start)
            if moved < 2 * min(found.parameters[name].value for name in widths):
                continue
            for other in (slot for slot in means if slot.species != mine.species):
                is_placed = not other.open and not other.given.formula
                place = other.start if is_placed else found.parameters[other.name].value
                if abs(end - place) < moved / 4 and _is_significant(found, mine.species):
                    return (
                        f"the peak of {mine.species} has moved to that of {other.species}: give "
                        f"{mine.name} a `min` and a `max`, or {_FIX_THE_SHAPE}"
                    )
    return None


def _is_significant(found: Fit, species: str) -> bool:
    events = found.parameters[f"{species}.yield"]
    return events.value > 3.5 * (events.error or 0)


def _fit_notes(found: Fit, layout: Layout) -> list[str]:
    notes = []
    for name, estimate in found.parameters.items():
        if estimate.state == "at bound":
            notes.append(
                f"{name} is at its bound {estimate.value:.6g}, and held there for the errors"
            )
        elif estimate.state == "undetermined":
            notes.append(f"the events do not determine {name}, which is held for the errors")
    for name in layout.factors:
        floats = any(s.species == name and s.role == "position" and s.free for s in layout.slots)
        if floats and not _is_significant(found, name):
            notes.append(f"the peak of {name} may be a fluctuation: {_FIX_THE_SHAPE}")
    return notes


def _sums(weights: FitWeights | SidebandWeights, events: Events) -> dict[str, Estimate]:
    def sums(x: Floats, weight: Floats) -> Floats:
        products = weights(x) * weight
        return np.array([products.sum(axis=1), np.square(products).sum(axis=1)])

    return {
        name: Estimate(value=total, error=np.sqrt(squares), state="free")
        for name, (total, squares) in zip(weights.species, events.sum(sums).T, strict=True)
    }


def _subtract(result: Result, method: Sidebands, tolerance: float, events: Events) -> None:
    mixture = result.fit.mixture if result.fit else None
    result.weights = SidebandWeights(
        signal=method.signal,
        sidebands=method.sidebands,
        scale=scale_by_fit(method, mixture) if mixture else scale_by_width(method),
        mixture=mixture if mixture and "signal" in mixture.species else None,
    )
    result.yields = _sums(result.weights, events)
    if not events.sum(lambda x, _: np.array(method.regions(x)[0].sum())):
        raise InputError("no event lies in the signal window")
    if not result.yields["background"].error:
        result.notes.append("the sidebands are empty, so nothing is subtracted")
    shift, error = slope_effect(method, events)
    if not mixture and abs(shift) > max(3.3 * error, tolerance * result.yields["signal"].value):
        raise FailedError(
            f"the background slopes and the sidebands are lopsided, so scaling by width misses it "
            f"by about {shift:.0f} events: centre them on the window, or add a background species"
        )


def _unfold(result: Result, found: Fit, settings: Settings, layout: Layout, events: Events) -> None:
    result.weights = sweights(found.mixture, events)
    for name, component in result.weights.mixture.species.items():
        fitted = found.parameters[f"{name}.yield"]
        result.yields[name] = fitted.model_copy(update={"value": component.events})
        if not component.events:
            result.notes.append(f"{name} is empty, and its weights are 0")
        elif abs(component.events - fitted.value) > 0.2 * (fitted.error or 0) + events.unit:
            result.notes.append(
                f"sWeights need every yield free, which takes {name} from {fitted.value:.6g} to "
                f"{component.events:.6g}"
            )
    if isinstance(settings.method, Cows):
        orders = dict.fromkeys(settings.bending(layout), settings.method.order)
        result.weights = cows(result.weights.mixture, orders)
        result.yields = _sums(result.weights, events)


def analyse(settings: Settings, layout: Layout, events: Events) -> Result:
    """Fit and weigh the events of one category."""
    require_events(events, "the data")
    result = Result()
    if settings.species:
        result.fit = fit(layout, events.without(settings.gaps))
        result.problem = fit_problem(result.fit, settings.tolerance, events)
        result.problem = result.problem or _stray_peak(result.fit, layout)
        result.notes = _fit_notes(result.fit, layout)
    try:
        if isinstance(settings.method, Sidebands):
            _subtract(result, settings.method, settings.tolerance, events)
        elif result.fit and not result.problem:
            _unfold(result, result.fit, settings, layout, events)
    except FailedError as error:
        result.problem = str(error)
    return result


def _columns(x: ArrayLike, variables: int) -> Floats:
    table = np.asarray(x, np.float64)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.shape[1] != variables:
        raise InputError(f"expected {variables} value(s) an event, not an array of {table.shape}")
    return np.ascontiguousarray(table.T)


def splot(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    simulation: Mapping[str, ArrayLike] | None = None,
    **job: Any,
) -> Result:
    """The command for arrays: keywords are a job's keys, and `simulation` is by species."""
    settings, simulation = Settings.model_validate(job), simulation or {}
    layout, ranges = settings.layout(simulation), settings.ranges
    for name, values in simulation.items():
        events = Events(ranges).add(_columns(values, len(ranges)))
        found = learn(layout, name, settings.species[name], events)
        if problem := fit_problem(found, settings.tolerance, events):
            return Result(problem=f"in the simulation of {name}, {problem}")
    columns = _columns(x, len(ranges))
    weights = None if weight is None else np.asarray(weight, np.float64)
    if weights is not None and weights.shape != columns.shape[1:]:
        raise InputError(f"there are {columns.shape[1]} events, but weights of {weights.shape}")
    return analyse(settings, layout, Events(ranges).add(columns, weights))
