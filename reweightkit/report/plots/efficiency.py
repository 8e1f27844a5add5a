"""The plots of `train-efficiency`: the counted and the held-out efficiency against each feature."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from reweightkit.report.efficiency import EfficiencyReport, ProbeFigures
from reweightkit.report.plots import layout, style, text
from reweightkit.report.plots.settings import PlotSettings


def efficiency_plots(report: EfficiencyReport, settings: PlotSettings) -> Iterator[style.Plot]:
    """One for each feature and category, with the data and any simulation together."""
    panels = [
        ([e for e in report.efficiencies if e.category == first.category], j)
        for first in report.efficiencies
        if first.sample == "data"
        for j, projection in enumerate(first.projections)
        if projection.counted
    ]
    names = (f"{own[0].projections[j].feature} {own[0].category}" for own, j in panels)
    for stem, (samples, j) in zip(text.stems(names), panels, strict=True):
        yield style.Plot(f"efficiency_{stem}", _against(samples, j, report, settings))


def _against(
    samples: Sequence[ProbeFigures], j: int, report: EfficiencyReport, settings: PlotSettings
) -> Figure:
    figure, main, lower = style.ratio_panels()
    fitted = "held out" if report.folds > 1 else "fitted"
    looks = ("black", style.BLUE, "o"), (style.RED, style.ORANGE, "s")
    for sample, (dark, light, marker) in zip(samples, looks, strict=False):
        own, name = sample.projections[j], sample.sample.capitalize()
        points = {"color": dark, "marker": marker, "markersize": 3.5, "linestyle": ""}
        main.plot(own.centre, own.held_out, color=light, label=f"{name}, {fitted}")
        main.errorbar(own.centre, own.counted, own.error, label=f"{name}, counted", **points)
        lower.plot(own.centre, np.clip(own.pull, -4.7, 4.7), **points)
    first = samples[0].projections[j]
    centres = np.array(first.centre)
    if centres[0] > 0 and centres[-1] - np.median(centres) > 4 * (np.median(centres) - centres[0]):
        main.set_xscale("log")  # a spectrum's tail would squeeze its turn-on
    main.set(ylabel=f"Efficiency of {text.axis_title(report.condition, settings)}")
    lower.axhspan(-2, 2, color="0.9", linewidth=0, zorder=0)
    lower.set_ylim(-5, 5)
    lower.set_ylabel("Pull", loc="center")
    lower.set_xlabel(text.axis_title(first.feature, settings))
    layout.annotate(main, settings, samples[0].category)
    return figure
