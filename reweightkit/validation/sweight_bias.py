"""Whether the weights of `splot` are fit for the job's `features`."""

from collections.abc import Sequence

import numpy as np

from reweightkit.models.events import Events
from reweightkit.report.splot import CategoryFit
from reweightkit.splot.analysis import Result
from reweightkit.splot.bias import Biases
from reweightkit.splot.dependence import shares
from reweightkit.splot.settings import Cows, Settings, Sidebands
from reweightkit.splot.shapes import Gaps
from reweightkit.validation.mass_dependence import MassDependence

_MOST_EVENTS = 300_000


def judge_features(
    settings: Settings,
    variables: Sequence[str],
    features: Sequence[str],
    result: Result,
    gaps: Gaps,
    events: Events,
    report: CategoryFit,
) -> None:
    """Add the tests and their outcome to the report, for the species that it has `in_use`.

    The events hold the variables, then the features.
    """
    if result.problem or not result.weights:
        return
    events = events[:: 1 + len(events) // _MOST_EVENTS]
    masses, x = np.split(events.x, [len(variables)])
    share = shares(result.weights, masses)
    test = MassDependence(variables, masses, events.weight, events.identity, share)
    if not test:
        report.notes.append("there are too few events to test the features for dependence")
        return
    report.dependence, report.classifiers = test.one_by_one(features, x), test.together(features, x)
    biases = Biases(settings, result, gaps, masses, events.weight)
    for feature, values in zip(report.dependence, x, strict=True):
        if feature.dependent:
            feature.biases = biases.of(values)
            judged = (bias for name, bias in feature.biases.items() if name in report.in_use)
            feature.bias = max(judged, default=None)

    mass, biased = " and ".join(variables), report.biased(settings.tolerance.bias)
    dependent = [feature.dependent for feature in report.dependence]
    for species, wrong in biased.items():
        fault = (
            f"the weights of {species} would give a wrong distribution of {', '.join(wrong)} "
            f"(KS distance {max(wrong.values()):.3f})"
        )
        if species not in report.in_use:
            report.notes.append(f"{fault}, so later jobs will refuse them for that")
        elif not report.problem:
            advice = _advice(settings, biases.remedy(report.in_use, x[dependent]))
            report.problem = f"{fault}, which within a species depends on {mass}: {advice}"
    if any(dependent) and not report.problem and not isinstance(settings.method, Cows):
        names = ", ".join(np.array(features)[dependent])
        report.notes.append(
            f"dependent on {mass} within a species: {names}; a classifier can learn the variable "
            "from such features"
        )


def _advice(settings: Settings, remedy: Cows | None) -> str:
    if remedy:
        names = ", ".join(remedy.species or ())
        return f"`method: {{name: cows, order: {remedy.order}, species: [{names}]}}` mends that"
    if isinstance(settings.method, Sidebands):
        cure = "move the sidebands closer, fit the `species` with `method: cows`"
    else:
        cure = "COWs do not mend that; fit in `categories` of that feature, narrow the range"
    return f"{cure}, do without the feature, or accept the bias in `tolerance.bias`"
