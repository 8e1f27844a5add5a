"""Whether the weights of `splot` are fit for the job's `features`."""

from contextlib import suppress

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.config.splot import SplotJob
from reweightkit.errors import FailedError
from reweightkit.models.events import Events
from reweightkit.report.splot import CategoryReport, FeatureDependence, SidebandClassifier
from reweightkit.splot import dependence
from reweightkit.splot.analysis import Result
from reweightkit.splot.goodness import SIGNIFICANT
from reweightkit.splot.layout import Layout
from reweightkit.splot.settings import Cows
from reweightkit.splot.shapes import Gaps
from reweightkit.splot.sidebands import SidebandWeights, bent_weights
from reweightkit.splot.weights import FitWeights, cows

_MOST_EVENTS = 300_000
# A large sample exposes any dependence; smaller ones than these are not worth a word.
_SMALL_CORRELATION, _SMALL_AUC = 0.03, 0.52


def _weightings(
    job: SplotJob, layout: Layout, result: Result, gaps: Gaps, x: Floats
) -> list[tuple[Floats, Floats]]:
    """Each species' weights, beside those that allow the background, or all, more dependence."""
    weights, pairs = result.weights, list[tuple[Floats, Floats]]()
    if isinstance(weights, SidebandWeights):
        mixture = result.fit.mixture if result.fit else None
        pairs += [(weights(x)[0], bent_weights(weights, mixture, gaps, k, x)) for k in (1, 2)]
    elif weights:
        order = job.method.order + 1 if isinstance(job.method, Cows) else 2
        bending, used = dict.fromkeys(job.bending(layout), order), weights(x)
        for orders in (bending, dict.fromkeys(weights.species, 2) | bending):
            with suppress(FailedError):
                pairs += zip(used, cows(weights.mixture, orders)(x), strict=True)
    return pairs


def guard(
    job: SplotJob,
    layout: Layout,
    result: Result,
    gaps: Gaps,
    events: Events,
    report: CategoryReport,
) -> None:
    """Add the tests to the report; the events hold the variables, then the features."""
    if result.problem or not (weights := result.weights):
        return
    events = events[:: 1 + len(events) // _MOST_EVENTS]
    x, features = np.split(events.x, [len(job.variable)])
    share = dependence.shares(weights, x)
    if share.sum() < dependence.FEWEST_EVENTS:
        report.notes.append("there are too few events to test the features for dependence")
        return

    trend = dependence.Trend(x, events.weight, share)
    pairs = [
        (a * events.weight, b * events.weight) for a, b in _weightings(job, layout, result, gaps, x)
    ]
    pairs = [pair for pair in pairs if all(w.sum() > 5 * np.linalg.norm(w) for w in pair)]
    for name, values in zip(job.features, features, strict=True):
        correlation, p = trend.test(values)
        is_dependent = p < SIGNIFICANT / len(features) and correlation > _SMALL_CORRELATION
        biases = [dependence.bias(values, *pair) for pair in pairs if is_dependent]
        report.dependence.append(
            FeatureDependence(
                feature=name,
                correlation=correlation,
                p_value=p,
                dependent=is_dependent,
                bias=max(biases, default=None),
            )
        )

    background = [0]
    if isinstance(weights, FitWeights):
        background = [weights.species.index(name) for name in layout.smooth_species()]
    for variable, values in zip(job.variable, x, strict=True):
        if test := dependence.sideband_test(values, features, events.weight, share, background):
            ranked = sorted(zip(test.importance, job.features, strict=False), reverse=True)
            report.classifiers.append(
                SidebandClassifier(
                    variable=variable,
                    auc=test.auc,
                    error=test.error,
                    p_value=test.p,
                    dependent=test.p < SIGNIFICANT and test.auc > _SMALL_AUC,
                    leading=[name for loss, name in ranked[:3] if loss >= ranked[0][0] / 5],
                )
            )
    _conclude(job, report)


def _conclude(job: SplotJob, report: CategoryReport) -> None:
    variables = " and ".join(job.variable)
    dependent = [d for d in report.dependence if d.dependent]
    if biased := [d for d in dependent if (d.bias or 0) > job.tolerance]:
        cure = "raise the COWs' `order`" if isinstance(job.method, Cows) else "use `method: cows`"
        names, worst = ", ".join(d.feature for d in biased), max(d.bias or 0 for d in biased)
        report.problem = (
            f"the weights would give a wrong distribution of {names} (KS distance {worst:.3f}), "
            f"which within a species depends on {variables}: {cure} (and name the signal among "
            "its `species`, if that is what depends), "
            "narrow the range or the sidebands, or do without that feature"
        )
    elif dependent and not isinstance(job.method, Cows):
        names = ", ".join(d.feature for d in dependent)
        report.notes.append(
            f"dependent on {variables} within a species: {names}; a classifier can learn the "
            "variable from such features, and `method: cows` allows for the background's part"
        )
