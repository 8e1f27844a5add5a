"""What the plots of an efficiency show: its closure once more, in the plots' own bins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.models.efficiency import Efficiency, EfficiencyModel
from reweightkit.models.events import Category, Events, describe_category
from reweightkit.report.base import Note
from reweightkit.report.plots import categories
from reweightkit.report.plots.efficiency import EfficiencyCurve, efficiency_plots
from reweightkit.report.plots.histograms import Axis, BinContents
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.report.plots.style import Plot
from reweightkit.splot.gaps import Selection
from reweightkit.training.efficiency.probes import Probes
from reweightkit.validation.efficiency import chunks_by_category, closure_terms, compared

_PROBES_A_BIN = 100  # effective ones, at least


def closure_plots(
    model: EfficiencyModel,
    samples: Sequence[Probes],
    names: Sequence[str],
    cuts: Sequence[Selection],
    settings: PlotSettings,
) -> Iterator[Plot | Note]:
    """Read the data and any simulation again. `names` are the features, then the condition."""
    data, known = samples[0], list(samples[0].surveys)
    sizes = [found.events for found in data.surveys.values()]
    shown = categories.largest(sizes, settings)[0]
    bins = {known[k]: _bins(data, known[k], names[:-1], cuts, settings) for k in shown}
    sums = [_sums(model, side, probes, bins) for side, probes in enumerate(samples)]
    titles = [describe_category(model.categories, category) for category in known]

    def draw(k: int) -> Iterator[Plot]:
        category, curves = known[k], []
        for side, probes in enumerate(samples):
            some = probes.surveys[category].subsample.events()
            shifts = _replica_shifts(model.parts[k].efficiencies[side], some, bins[category])
            filled = [b.fill(x, some.weight) for b, x in zip(bins[category], some.x, strict=False)]
            own = zip(sums[side][category], shifts, filled, strict=True)
            curves.append([_curve(probes.name, *feature) for feature in own])
        features = list(zip(bins[category], zip(*curves, strict=True), strict=True))
        is_held_out = len(model.parts[k].data.folds) > 1
        return efficiency_plots(features, names[-1], is_held_out, titles[k], settings)

    yield from categories.by_category(titles, sizes, draw, settings)


def _bins(
    probes: Probes,
    category: Category,
    features: Sequence[str],
    cuts: Sequence[Selection],
    settings: PlotSettings,
) -> list[Axis]:
    some = probes.surveys[category].subsample.events()
    least = _PROBES_A_BIN * len(some) / probes.surveys[category].events
    return [
        Axis.choose(name, settings, (x, some.weight), count=30, cuts=cuts, least=max(least, 10))
        for name, x in zip(features, some.x, strict=False)
    ]


def _sums(
    model: EfficiencyModel, side: int, probes: Probes, bins: dict[Category, list[Axis]]
) -> dict[Category, list[Floats]]:
    """For each feature, the sums of `closure_terms` in its bins."""
    parts = dict(zip(probes.surveys, model.without_replicas().parts, strict=True))
    sums = {category: [np.zeros(1) for _ in own] for category, own in bins.items()}
    for category, events in chunks_by_category(probes):
        if category in bins:
            x, fold = events.x[:-1], model.fold_of(events.key)
            chance = parts[category].efficiencies[side].chances(x, np.ones(len(events)), fold)[0]
            terms = closure_terms(events.weight / probes.weight(category), events.x[-1], chance)
            for j, own in enumerate(bins[category]):
                index = own.index(x[j])
                sums[category][j] = sums[category][j] + [own.sums(index, term) for term in terms]
    return sums


def _replica_shifts(learned: Efficiency, some: Events, bins: Sequence[Axis]) -> list[Floats]:
    """For each feature, by how much each replica moves the mean efficiency of each bin."""
    nominal, replicas, _ = learned.chances(some.x[:-1], np.ones(len(some)), None)
    # These few probes are not enough for negative weights to cancel.
    weight, shifts = np.abs(some.weight), []
    for own, x in zip(bins, some.x, strict=False):
        index = own.index(x)
        total = own.sums(index, weight)
        moved = [own.sums(index, weight * (replica - nominal)) for replica in replicas]
        shifts.append(np.reshape(moved, (-1, len(own))) / np.where(total > 0, total, np.nan))
    return shifts


def _curve(sample: str, sums: Floats, shifts: Floats, filled: BinContents) -> EfficiencyCurve:
    """`filled` tells what share of the probes lies in no bin."""
    sums = np.where(sums[0] > 0, sums, np.nan)
    counted, error, held_out, pulls = compared(sums)
    learned = BinContents(held_out, np.zeros(len(held_out)))
    if len(shifts) > 1:
        learned = replace(learned, replicas=held_out + shifts)
    effective = sums[0] ** 2 / sums[3]
    points = BinContents(counted, error, omitted=filled.omitted, overflow=filled.overflow)
    return EfficiencyCurve(sample, points.as_efficiency(effective), learned, pulls)
