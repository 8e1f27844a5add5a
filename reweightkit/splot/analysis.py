"""From events to weights, by any method, with the reasons to distrust them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reweightkit.arrays import Floats
from reweightkit.errors import FailedError, InputError, JobError, suggest
from reweightkit.splot.backgrounds import simplest_curve
from reweightkit.splot.density import Mixture
from reweightkit.splot.diagnosis import fit_notes, fit_problem, peak_problem
from reweightkit.splot.events import Events
from reweightkit.splot.fit import Estimate, Fit, fit, require_events
from reweightkit.splot.layout import Layout
from reweightkit.splot.rounding import FIRST_ROWS
from reweightkit.splot.settings import Cows, Settings, Sidebands
from reweightkit.splot.sidebands import SidebandWeights, scale_by_fit, scale_by_width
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

    def sums(x: Floats, weight: Floats, square: Floats) -> Floats:
        w = weights(x)
        return np.array([(w * weight).sum(axis=1), (w * w * square).sum(axis=1)])

    totals, squares = events.sum_with_squares(sums)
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


def _subtract(result: Result, method: Sidebands, layout: Layout, events: Events) -> None:
    gaps = events.gaps[0]

    def weigh(mixture: Mixture | None) -> SidebandWeights:
        return SidebandWeights(
            signal=method.signal,
            sidebands=method.sidebands,
            scale=scale_by_fit(method, mixture, gaps) if mixture else scale_by_width(method, gaps),
            mixture=mixture if mixture and "signal" in mixture.species else None,
        )

    if not events.sum(lambda x, _: np.array(method.regions(x)[0].sum())):
        raise InputError("no event lies in the signal window")
    found = result.fit
    result.weights = weigh(found.mixture if found else None)
    shapes = _shape_variance(weigh, found, layout, events) if found and not result.problem else 0.0
    result.yields = _sums(result.weights, events, shapes)


def _subtract_unaided(
    settings: Settings, method: Sidebands, layout: Layout, events: Events
) -> Result:
    """Sidebands of a job that names no background."""
    bands, by_width = events.without(method.between_sidebands(events.ranges[0])), Result()
    if events.gaps[0]:  # the cut may have taken them whole
        require_events(bands, "the sidebands")
    _subtract(by_width, method, layout, events)
    if not bands.count:
        by_width.notes.append("the sidebands are empty, so nothing is subtracted")
    if not (found := simplest_curve(method, bands)):
        return by_width
    curve, background = found
    by_fit = _fit_and_weigh(
        settings, Layout({"background": background}, events.ranges), events, bands
    )
    plain, fitted = by_width.yields["signal"].value, by_fit.yields["signal"].value
    matters = abs(plain - fitted) > settings.tolerance * abs(plain)
    # The signal's tails bend the sidebands too, by about what is tolerated.
    is_doubtful = by_fit.problem or background.degree > 1
    if method.scale == "width" or (is_doubtful and not matters):
        if matters or by_fit.problem:
            by_width.notes.append(
                f"the sidebands are scaled by width but are not flat: {curve} through them gives "
                f"{fitted:.6g} signal events"
            )
        return by_width
    by_fit.notes.append(f"the background is taken for {curve} through the sidebands")
    by_fit.problem = by_fit.problem and (
        "no simple curve describes the sidebands: see the plot; move them off any peak and off "
        "the signal's tails, add a background species, or say `scale: width`"
    )
    return by_fit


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
    if isinstance(settings.method, Sidebands) and not settings.species:
        result = _subtract_unaided(settings, settings.method, layout, events.binned())
        for name, exact in (_sums(result.weights, events) if result.weights else {}).items():
            result.yields[name] = result.yields[name].model_copy(update={"value": exact.value})
        return result
    return _fit_and_weigh(settings, layout, events, events.without(settings.gaps))


def _fit_and_weigh(settings: Settings, layout: Layout, events: Events, fitted: Events) -> Result:
    """Of the events, only the sidebands may be `fitted`."""
    require_events(fitted, "the sidebands")
    layout = layout.without(fitted.gaps)
    found = fit(layout, fitted)
    problem = peak_problem(found, layout, fitted) or fit_problem(found, settings.tolerance, events)
    result = Result(found, problem=problem, notes=fit_notes(found, layout))
    try:
        if isinstance(settings.method, Sidebands):
            _subtract(result, settings.method, layout, events)
        elif not result.problem:
            _unfold(result, found, settings, layout, events)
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
    settings.layout(simulation)  # the job's faults come first
    columns = _columns(x, len(settings.ranges))
    settings = settings.aligned(columns[:, :FIRST_ROWS])
    layout, ranges = settings.layout(simulation), settings.ranges
    for name, values in simulation.items():
        if name not in settings.species:
            raise JobError(f"no species '{name}'{suggest(name, settings.species)}")
        events = Events(ranges).add(_columns(values, len(ranges)))
        found = learn(layout, name, settings.species[name], events)
        if problem := fit_problem(found, settings.tolerance, events):
            return Result(problem=f"in the simulation of {name}, {problem}")
    weights = None if weight is None else np.asarray(weight, np.float64)
    if weights is not None and weights.shape != columns.shape[1:]:
        raise InputError(f"there are {columns.shape[1]} events, but weights of {weights.shape}")
    return analyse(settings, layout, Events(ranges).add(columns, weights))
