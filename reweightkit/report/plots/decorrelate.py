"""The plots of `decorrelate`. `comparison` is figure 10 of Martschei et al."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from reweightkit.arrays import Floats
from reweightkit.decorrelate.method import Learned, Problem
from reweightkit.report.decorrelate import DecorrelateReport
from reweightkit.report.plots import style
from reweightkit.report.plots.classifier import efficiency_axes
from reweightkit.report.plots.histograms import Histogram, choose_edges
from reweightkit.report.plots.settings import PlotSettings

_COLOURS = (*style.COLOURS, "black", "#2a9d8f")
_MARKERS = "osD^v<>P"


def decorrelate_plots(
    report: DecorrelateReport, problem: Problem, learned: Learned, settings: PlotSettings
) -> Iterator[style.Plot]:
    flat = problem.sides(problem.events)[0]
    rows = np.flatnonzero(flat)
    for axis, stem in enumerate(style.stems(report.controls)):
        title = style.axis_title(report.controls[axis], settings)
        values = problem.control[axis, rows]
        yield (
            f"spectra_{stem}",
            _spectra(report, axis, values, flat[rows], learned.score[rows], title),
        )
        kind = "comparison" if len(report.methods) > 1 else "performance"
        yield f"{kind}_{stem}", _comparison(report, axis, settings)


@style.styled
def _spectra(
    report: DecorrelateReport, axis: int, x: Floats, weight: Floats, score: Floats, title: str
) -> Figure:
    """The flat class's shape after cuts, and below it its ratio to the shape before."""
    figure, main, lower = style.ratio_panels()
    edges = choose_edges(x, bins=20)
    before = Histogram.of(x, weight / weight.sum(), edges)
    main.stairs(before.values, edges, color="0.85", fill=True, label="No cut")
    per_before = 1 / np.where(before.values > before.errors, before.values, np.nan)
    cuts = [cut for cut in report.methods[0].cuts if cut.kept > 0][::-1]
    shown = [*cuts[:2], *cuts[3:4]][::-1]  # the hardest cuts sculpt most
    for k, cut in enumerate(shown):
        passed = score > cut.cut
        after = Histogram.of(x[passed], weight[passed] / weight[passed].sum(), edges)
        places = after.centres + (k - (len(shown) - 1) / 2) * 0.22 * np.diff(edges)
        entry = f"Keeps {100 * cut.efficiency:.4g}%"
        for axes, scale in ((main, 1.0), (lower, per_before)):
            values, errors = after.values * scale, after.errors * scale
            axes.errorbar(
                places,
                values,
                errors,
                fmt=_MARKERS[k],
                ms=3.5,
                lw=1,
                color=_COLOURS[k],
                label=entry,
            )
    if report.peaks:
        lower.axvspan(*report.peaks[axis], color="0.93", zorder=0)
    lower.axhline(1, color="black", linewidth=0.8)
    lower.set(xlabel=title, xlim=edges[[0, -1]], ylim=np.clip(lower.get_ylim(), 0, 3))
    lower.set_ylabel("Ratio", loc="center")
    main.set_ylabel(f"Share of the {report.flat_for} per bin")
    main.set_ylim(0, 1.3 * main.get_ylim()[1])
    main.legend(loc="upper right", ncols=2, fontsize="small")
    figure.align_ylabels()
    return figure


@style.styled
def _comparison(report: DecorrelateReport, axis: int, settings: PlotSettings) -> Figure:
    """The ROC curves, if there are two classes, beside the slopes."""
    if report.methods[0].roc:
        figure = Figure(figsize=(12.8, 5.2))
        margins = {"left": 0.07, "right": 0.98, "top": 0.94, "bottom": 0.13, "wspace": 0.22}
        curves, slopes = figure.subplots(1, 2, gridspec_kw=margins)
        for k, method in enumerate(report.methods):
            entry = f"{method.method} ({method.auc:.3f})"
            curves.plot(*np.transpose(method.roc), markevery=(k, 12), label=entry, **_look(k))
        efficiency_axes(curves)
        curves.legend(loc="lower right", fontsize="small", title="Method (AUC)")
    else:
        figure, slopes = style.single_panel()
    for k, method in enumerate(report.methods):
        points = [
            (c.efficiency, c.shapes[axis].slope, c.shapes[axis].slope_error) for c in method.cuts
        ]
        efficiency, slope, error = np.reshape(sorted(points), (-1, 3)).T
        slopes.errorbar(efficiency, 100 * slope, 100 * error, lw=1, label=method.method, **_look(k))
    slopes.axhline(0, color="black", linewidth=0.8)
    slopes.set(xlabel=f"{report.flat_for.title()} efficiency of the cut", xlim=(1, -0.02))
    slopes.set_ylabel(f"Slope in {style.axis_title(report.controls[axis], settings)} [% per unit]")
    if not report.methods[0].roc:
        slopes.legend(loc="upper left")
    return figure


def _look(k: int) -> dict[str, Any]:
    return {"color": _COLOURS[k], "marker": _MARKERS[k], "ms": 4.5, "zorder": 10 - k / 10}
