"""What cuts on a score keep along a variable, for `train-classifier` and `decorrelate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from reweightkit.arrays import Floats, Mask
from reweightkit.classify.performance import Scored
from reweightkit.report.plots import layout, panels, style, text
from reweightkit.report.plots.histograms import Bins, Histogram
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.splot.gaps import Selection


def efficiency(bins: Bins, x: Floats, passed: Mask, weight: Floats) -> Histogram:
    """The share of the weight that passes in each bin, with Wilson's error at 0 and at 1."""
    share, everything = bins.mean(x, passed.astype(float), weight), bins.fill(x, weight)
    least = np.square(everything.errors * panels.inverse(everything))
    errors = np.where(share.errors > 1e-9, share.errors, least / (1 + least))
    return replace(share, errors=errors).times(np.where(bins.is_blind, np.nan, 1))


def efficiency_plot(
    name: str,
    x: Floats,
    scored: Scored,
    cuts: Mapping[str, float],
    settings: PlotSettings,
    *,
    of: str = "background",
    selections: Sequence[Selection] = (),
) -> Figure:
    """A class's efficiency against `x` for cuts on the score, by their legend entries.

    Subtracting weights cannot tell the classes apart at a fixed mass. If `x` is that mass, pass
    `of="all"`: all events count, and the bins in which they are not nearly all background are open.
    """
    figure, axes = style.single_panel()
    everything = scored.signal + scored.background
    weight = {"signal": scored.signal, "background": scored.background, "all": everything}[of]
    rows = np.flatnonzero(weight)
    x, weight, score = x[rows], weight[rows], scored.score[rows]
    bins = Bins.choose(name, settings, (x, weight), count=20, cuts=selections)
    is_pure = np.ones(len(bins), bool)
    if of == "all":  # an event's signal weight rises in proportion to the signal's share
        share = np.nan_to_num(bins.mean(x, scored.signal[rows] / weight, weight).values, nan=1)
        is_pure = share <= share.min() + 0.1 * np.ptp(share)
    counted, shown = np.append(is_pure, False)[bins.index(x)], []
    for k, (entry, cut) in enumerate(cuts.items()):
        look: dict[str, Any] = {"color": style.COLOURS[k], "fmt": style.MARKERS[k], "ms": 4.5}
        shown.append(kept := efficiency(bins, x, score > cut, weight))
        panels.points(axes, bins, kept.times(np.where(is_pure, 1, np.nan)), label=entry, **look)
        panels.points(axes, bins, kept.times(np.where(is_pure, np.nan, 1)), mfc="white", **look)
        if weight[counted].sum() > 0:
            mean = np.average(score[counted] > cut, weights=weight[counted])
            axes.axhline(mean, color=style.COLOURS[k], linewidth=1, linestyle="--")
    bins.set_axis(settings, axes)
    values = np.hstack([np.empty(0), *(h.values for h in shown)])
    log_y = len(cuts) > 1 and np.nanmax(values, initial=0) > 8 * np.nanmin(values, initial=1)
    panels.set_range(axes, shown or [Histogram(np.ones(1), np.zeros(1))], bool(log_y))
    whose = "background" if of == "all" else of
    axes.set_ylabel(f"{text.entry(whose, settings, whose.title())} efficiency")
    notes = ["Dashed: the mean"] + ["Open: with signal in the bin"] * (not is_pure.all())
    layout.annotate(axes, settings, notes=notes)
    return figure
