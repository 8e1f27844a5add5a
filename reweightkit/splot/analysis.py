"""From events to weights, by any method, with the reasons to distrust them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reweightkit.arrays import Floats
from reweightkit.errors import FailedError, InputError, JobError, suggest
from reweightkit.splot.diagnosis import fit_notes, fit_problem, peak_problem
from reweightkit.splot.events import Events
from reweightkit.splot.fit import Estimate, Fit, fit, require_events
from reweightkit.splot.layout import Layout
from reweightkit.splot.settings import Cows, Settings, Sidebands
from reweightkit.splot.sidebands import SidebandWeights, scale_by_fit, scale_by_width, slope_effect
from reweightkit.splot.simulation import learn
from reweightkit.splot.weights import FitWeights, cows, sweights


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
        result.problem = peak_problem(result.fit, layout, events)
        result.problem = result.problem or fit_problem(result.fit, settings.tolerance, events)
        result.notes = fit_notes(result.fit, layout)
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
