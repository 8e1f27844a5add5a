"""From events to weights, by any method, with the reasons to distrust them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reweightkit.arrays import Floats
from reweightkit.errors import FailedError, InputError, JobError, suggest
from reweightkit.splot.density import Mixture
from reweightkit.splot.diagnosis import fit_notes, fit_problem, peak_problem
from reweightkit.splot.events import Events
from reweightkit.splot.fit import Estimate, Fit, fit, require_events
from reweightkit.splot.layout import Layout
from reweightkit.splot.settings import Cows, Settings, Sidebands
from reweightkit.splot.sidebands import (
    SidebandWeights,
    missed_by_width,
    scale_by_fit,
    scale_by_width,
)
from reweightkit.splot.simulation import learn
from reweightkit.splot.weights import FitWeights, cows, sweights

Weights = FitWeights | SidebandWeights
_STEP = 0.01  # of an error, for derivatives


@dataclass
class Result:
    fit: Fit | None = None
    weights: Weights | None = None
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


def _sums(weights: Weights, events: Events, shapes: Floats | float = 0.0) -> dict[str, Estimate]:
    """The yields; `shapes` is the variance that the weight function's own uncertainty adds."""

    def sums(x: Floats, weight: Floats) -> Floats:
        products = weights(x) * weight
        return np.array([products.sum(axis=1), np.square(products).sum(axis=1)])

    totals, squares = events.sum(sums)
    return {
        name: Estimate(value=total, error=np.sqrt(variance), state="free")
        for name, total, variance in zip(weights.species, totals, squares + shapes, strict=True)
    }


def _shape_variance(
    weigh: Callable[[Mixture], Weights], found: Fit, layout: Layout, events: Events
) -> Floats:
    """Of the sums of the weights, by small steps along the axes of the fit's covariance."""
    cells, errors = events.compressed[1], np.sqrt(np.maximum(found.covariance.diagonal(), 1e-300))
    sizes, axes = np.linalg.eigh(found.covariance / np.outer(errors, errors))
    steps = (axes * np.sqrt(np.maximum(sizes, 0))).T[sizes > 1e-9] * errors

    def totals(values: Floats) -> Floats:
        return np.asarray((weigh(layout.mixture(values))(cells.x) * cells.weight).sum(axis=1))

    centre = totals(found.values)
    rises = [(totals(found.values + _STEP * step) - centre) / _STEP for step in steps]
    return np.asarray(np.square(rises).sum(axis=0))


def _check_widths(result: Result, method: Sidebands, tolerance: float, events: Events) -> None:
    def certain_miss(degree: int) -> float:
        shift, error = missed_by_width(method, events, degree)
        harmless = max(3.3 * error, tolerance * abs(result.yields["signal"].value), events.unit)
        return shift if abs(shift) > harmless else 0

    if shift := certain_miss(1):
        raise FailedError(
            f"the background slopes and the sidebands are lopsided, so scaling by width misses it "
            f"by about {abs(shift):.5g} events: centre them, or add a background species"
        )
    if (shift := certain_miss(2)) < 0:
        raise FailedError(
            f"the background is curved, so scaling by width subtracts about {-shift:.5g} events "
            "too many: move the sidebands closer to the window, or add a background species"
        )
    if shift:  # the signal's tails do the same, and they distort no distribution
        result.notes.append(
            "the sidebands rise towards the window: unless the signal's tails do that, scaling by "
            f"width leaves about {shift:.5g} background events, and a background species is needed"
        )


def _subtract(
    result: Result, method: Sidebands, tolerance: float, layout: Layout, events: Events
) -> None:
    def weigh(mixture: Mixture | None) -> SidebandWeights:
        return SidebandWeights(
            signal=method.signal,
            sidebands=method.sidebands,
            scale=scale_by_fit(method, mixture) if mixture else scale_by_width(method),
            mixture=mixture if mixture and "signal" in mixture.species else None,
        )

    if not events.sum(lambda x, _: np.array(method.regions(x)[0].sum())):
        raise InputError("no event lies in the signal window")
    found = result.fit
    result.weights = weigh(found.mixture if found else None)
    shapes = _shape_variance(weigh, found, layout, events) if found and not result.problem else 0.0
    result.yields = _sums(result.weights, events, shapes)
    if not result.yields["background"].error:
        result.notes.append("the sidebands are empty, so nothing is subtracted")
    if not found:
        _check_widths(result, method, tolerance, events)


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
        yields = result.weights.mixture.yields

        def weigh(mixture: Mixture) -> FitWeights:
            return cows(mixture.with_yields(yields), orders)

        result.weights = weigh(found.mixture)
        result.yields = _sums(result.weights, events, _shape_variance(weigh, found, layout, events))


def analyse(settings: Settings, layout: Layout, events: Events) -> Result:
    """Fit and weigh the events of one category."""
    require_events(events, "the data")
    result = Result()
    if settings.species:
        result.fit = fit(layout, events.without(settings.gaps))
        result.problem = peak_problem(result.fit, layout, events)
        result.problem = result.problem or fit_problem(result.fit, settings.tolerance, events)
        result.notes = fit_notes(result.fit, layout)
    try:
        if isinstance(settings.method, Sidebands):
            _subtract(result, settings.method, settings.tolerance, layout, events)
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
        if name not in settings.species:
            raise JobError(f"no species '{name}'{suggest(name, settings.species)}")
        events = Events(ranges).add(_columns(values, len(ranges)))
        found = learn(layout, name, settings.species[name], events)
        if problem := fit_problem(found, settings.tolerance, events):
            return Result(problem=f"in the simulation of {name}, {problem}")
    columns = _columns(x, len(ranges))
    weights = None if weight is None else np.asarray(weight, np.float64)
    if weights is not None and weights.shape != columns.shape[1:]:
        raise InputError(f"there are {columns.shape[1]} events, but weights of {weights.shape}")
    return analyse(settings, layout, Events(ranges).add(columns, weights))
