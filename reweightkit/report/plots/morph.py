"""A morph's variables before and after: as a whole, and in slices of each given feature."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from reweightkit.arrays import Floats, Mask
from reweightkit.report.plots import layout, panels, style, text
from reweightkit.report.plots.check import correlations
from reweightkit.report.plots.closure import Compared, closure_plots
from reweightkit.report.plots.histograms import Bins
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.stats.ranks import quantiles

_SLICES = 3


def morph_plots(compared: Compared, variables: int, settings: PlotSettings) -> Iterator[style.Plot]:
    """The first features of `compared` are the `variables`, and the others are given."""
    names, stems = compared.names, text.stems(compared.names)
    alike = " Both are weighted to the same given features." * (variables < len(names))
    for plot in closure_plots(replace(compared, names=names[:variables]), settings):
        yield plot._replace(caption=plot.caption + alike)
    for j, k in np.ndindex(variables, len(names)):
        if k >= variables and (slices := _slices(compared, k, settings)):
            caption = f"{names[j]} before and after, in slices of {names[k]}."
            figure = _in_slices(compared, j, slices, settings)
            yield style.Plot(f"slices_{stems[j]}_by_{stems[k]}", figure, caption)
    if len(names) > 1:
        caption = "The original's rank correlations less the target's."
        yield style.Plot("correlations", correlations(compared, settings), caption)


def _slices(compared: Compared, k: int, settings: PlotSettings) -> dict[str, tuple[Mask, Mask]]:
    """By its title, each slice's rows of the original and of the target."""
    original, target = compared.original, compared.target
    known = np.isfinite(original.x[k])
    if not original.weight[known].any():
        return {}
    levels = np.arange(1, _SLICES) / _SLICES
    inner = quantiles(original.x[k][known], np.abs(original.weight[known]), levels)
    name, found = text.axis_title(compared.names[k], settings), {}

    def within(x: Floats, low: float, high: float) -> Mask:
        return (x > low) & (x <= high)

    for low, high in pairwise([-np.inf, *np.unique(inner), np.inf]):
        own, other = within(original.x[k], low, high), within(target.x[k], low, high)
        if min(original.weight[own].sum(), target.weight[other].sum()) > 0:
            start = f"{text.number(low)} < " if low > -np.inf else ""
            end = f" \u2264 {text.number(high)}" if high < np.inf else ""
            found[start + name + end] = own, other
    return found


def _in_slices(
    compared: Compared, j: int, slices: dict[str, tuple[Mask, Mask]], settings: PlotSettings
) -> Figure:
    figure, axes = style.stacked_panels(len(slices))
    stages, target = compared.stages(j), (compared.target.x[j], compared.target.weight)
    bins = Bins.choose(compared.names[j], settings, stages["after"], target, count=30)
    quantity, factor = bins.per_bin("Share", settings)
    original_entry, target_entry = text.sample_entries(settings)
    bins.set_axis(settings, *axes)
    for panel, (title, (own, other)) in zip(axes, slices.items(), strict=True):
        is_first, shown = panel is axes[0], []
        for (stage, (x, weight)), colour in zip(
            stages.items(), (style.BLUE, style.RED), strict=True
        ):
            shown.append(bins.fill(x[own], weight[own] / weight[own].sum()).times(factor))
            entry = text.entry(stage, settings, "") or f"{original_entry}, {stage}"
            panels.steps(panel, bins, shown[-1].values, color=colour, label=entry * is_first)
        x, weight = (column[other] for column in target)
        shown.append(bins.fill(x, weight / weight.sum()).times(factor))
        panels.points(panel, bins, shown[-1], label=target_entry * is_first)
        panels.set_range(panel, shown, settings.of_axis(compared.names[j]).log_y)
        panel.set_ylabel(quantity)
        header = (settings, compared.category) if is_first else (PlotSettings(), "")
        layout.annotate(panel, *header, notes=[title])
    return figure
