"""The plots of `splot`: the fit with its pulls, the weight functions, and weighted features."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reweightkit.arrays import Floats
from reweightkit.report.plots import style
from reweightkit.report.plots.histograms import Histogram, choose_edges
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.splot.density import Mixture, add
from reweightkit.splot.events import Events
from reweightkit.splot.fit import Fit
from reweightkit.splot.sidebands import SidebandWeights, Windows
from reweightkit.splot.weights import FitWeights
from reweightkit.stats.weighted import effective_size

_COLOURS = (style.RED, style.ORANGE, style.PURPLE, style.GREY, style.VIOLET, "teal", "olive")
_CURVE_POINTS = 2000


def spectrum(events: Events, axis: int, fit: Fit | None) -> Histogram:
    """In as many bins as the events fill, and in more where a peak is narrow."""
    effective = events.total / events.unit
    bins = 25 if effective < 400 else 50 if effective < 4000 else 100
    if fit and effective > 4000:
        edges = np.linspace(*events.ranges[axis], bins + 1)
        tallest = max(c.factors[axis].shares(edges).max() for c in fit.mixture.species.values())
        bins *= 4 if tallest > 0.5 else 2 if tallest > 0.25 else 1
    fine, (low, high) = events.spectra[axis], events.ranges[axis]
    if 0 < (step := events.rounding(axis)) < (high - low) / 3:  # equally many values in each bin
        start = low + (events.lowest[axis] + step / 2 - low + step / 100) % step - step / 100
        width = step * max(round((high - low) / bins / step), 1)
        edges = np.arange(start, high + step / 100, width)
        cuts = np.minimum(fine.edges[0].searchsorted(edges), len(fine.weight))
        weight, square = (np.diff(np.r_[0, c.cumsum()][cuts]) for c in (fine.weight, fine.square))
        return Histogram(edges, weight, np.sqrt(square))
    coarse = fine.rebinned(bins)
    return Histogram(coarse.edges[0], coarse.weight, np.sqrt(coarse.square))


def _legend(axes: Axes, height: Floats) -> None:
    """In the upper corner that is emptier."""
    third = max(len(height) // 3, 1)
    side = "left" if height[:third].max() < height[-third:].max() else "right"
    frame = {"frameon": bool(axes.patches), "edgecolor": "none"}  # over shaded windows
    axes.legend(loc=f"upper {side}", fontsize="small", **frame)  # type: ignore[call-overload]


def _titles(axes: Axes, left: str, right: str = "") -> None:
    axes.set_title(style.plain(left), loc="left", size="small")
    axes.set_title(right, loc="right", size="x-small")


def _draw_windows(axes: Axes, windows: Windows) -> None:
    shade = {"alpha": 0.13, "linewidth": 0, "zorder": 0}
    axes.axvspan(*windows.signal, color=style.RED, label="Signal window", **shade)
    for number, band in enumerate(windows.sidebands):
        axes.axvspan(*band, color=style.BLUE, label=None if number else "Sidebands", **shade)


def _draw_fit(main: Axes, lower: Axes, data: Histogram, mixture: Mixture, axis: int) -> Floats:
    """Returns the expected content of the bins."""
    x = np.linspace(data.edges[0], data.edges[-1], _CURVE_POINTS)
    width, components = data.edges[1] - data.edges[0], mixture.species.values()
    curves = np.array([c.events * width * c.factors[axis](x) for c in components])
    main.plot(x, curves.sum(axis=0), color=style.BLUE, label="Fit", zorder=3)
    for name, curve, colour in zip(mixture.species, curves, cycle(_COLOURS), strict=False):
        if len(curves) > 1:
            main.plot(x, curve, "--", color=colour, label=name.lstrip("_"))
    lower.axhspan(-2, 2, color="0.9", linewidth=0, zorder=0)
    lower.axhline(0, color="black", linewidth=0.8)
    lower.set_ylabel("Pull", loc="center")
    return add(c.events * c.factors[axis].shares(data.edges) for c in components)


@style.styled
def fit_plot(
    data: Histogram,
    fit: Fit | None,
    axis: int,
    name: str,
    title: str,
    settings: PlotSettings,
    windows: Windows | None = None,
    entry: str = "Data",
) -> Figure:
    figure, main, *rest = style.ratio_panels() if fit else style.single_panel()
    bottom, top, summary = rest[0] if rest else main, data.values + data.errors, ""
    main.errorbar(data.centres, data.values, data.errors, fmt="ko", ms=2.8, lw=0.9, label=entry)
    if fit:
        expected = _draw_fit(main, bottom, data, fit.mixture, axis)
        unit = np.square(data.errors).sum() / data.values.sum()
        pulls = (data.values - expected) / np.sqrt(np.maximum(expected, unit) * unit)
        if windows and "signal" not in fit.mixture.species:  # only the sidebands were fitted
            ends = (windows.regions(e[None])[1] for e in (data.edges[:-1], data.edges[1:]))
            pulls *= np.logical_and(*ends)
        bottom.stairs(pulls, data.edges, fill=True, color=style.BLUE, linewidth=0)
        reach = float(np.clip(1.1 * np.abs(pulls).max(), 4.5, 30))
        bottom.set_ylim(-reach, reach)
        top, good = np.maximum(top, expected), fit.goodness
        summary = rf"$\chi^2$/ndf = {good.chi2:.0f}/{good.ndf},  KS = {good.ks_distance:.3f}"
    if windows:
        _draw_windows(main, windows)
    unit_name = f" {style.label(settings.units[name])}" if name in settings.units else ""
    main.set_ylabel(f"Events / {data.edges[1] - data.edges[0]:.3g}{unit_name}")
    main.set_xlim(data.edges[0], data.edges[-1])
    is_crowded = min(part.max() for part in np.array_split(top, 3)[::2]) > 0.6 * top.max()
    main.set_ylim(min(0, 1.1 * data.values.min()), top.max() * (1.6 if is_crowded else 1.12))
    bottom.set_xlabel(style.axis_title(name, settings))
    _legend(main, top)
    _titles(main, title, summary)
    figure.align_ylabels()
    return figure


@style.styled
def weights_plot(
    weights: FitWeights | SidebandWeights, name: str, title: str, settings: PlotSettings
) -> Figure:
    """The weight functions of one variable."""
    figure, axes = style.single_panel()
    ends = np.ravel(weights.support)
    x = np.linspace(ends.min(), ends.max(), _CURVE_POINTS)
    curves = weights(x[None])
    axes.axhline(0, color="0.7", linewidth=0.8)
    for species, curve, colour in zip(weights.species, curves, cycle(_COLOURS), strict=False):
        axes.plot(x, curve, color=colour, label=species.lstrip("_"))
    axes.plot(x, curves.sum(axis=0), ":", color="black", label="Sum")
    low, high = min(curves.min(), 0), max(curves.max(), 1)
    rows = -(-(len(curves) + 1) // 3)
    axes.set_ylim(low - 0.05 * (high - low), high + (0.1 + 0.1 * rows) * (high - low))
    axes.set(xlim=x[[0, -1]], xlabel=style.axis_title(name, settings), ylabel="Weight")
    axes.legend(loc="upper center", ncols=3, fontsize="small")
    _titles(axes, title)
    return figure


@style.styled
def weight_map(
    weights: FitWeights, species: str, names: Sequence[str], title: str, settings: PlotSettings
) -> Figure:
    """One species' weight function of two variables."""
    figure, axes = style.single_panel()
    x, y = np.meshgrid(*(np.linspace(*limits, 200) for limits in weights.support))
    values = weights(np.array([x.ravel(), y.ravel()]))[weights.species.index(species)]
    reach = max(np.quantile(np.abs(values), 0.999), 1)
    image = axes.imshow(
        values.reshape(x.shape),
        extent=(x.min(), x.max(), y.min(), y.max()),
        origin="lower",
        aspect="auto",
        cmap="RdBu_r",
        clim=(-reach, reach),
    )
    figure.colorbar(image, label=f"Weight of {species}", pad=0.02, fraction=0.14)
    axes.set(
        xlabel=style.axis_title(names[0], settings), ylabel=style.axis_title(names[1], settings)
    )
    _titles(axes, title)
    return figure


@style.styled
def feature_plot(
    values: Floats, weights: Mapping[str, Floats], name: str, title: str, settings: PlotSettings
) -> Figure:
    """Each species' distribution of a feature, on its own scale: the signal may be small."""
    figure, panels = style.stacked_panels(len(weights))
    size = max(map(effective_size, weights.values()))
    edges = choose_edges(values, bins=int(np.clip(np.sqrt(size) / 2, 10, 50)))
    for axes, species, colour in zip(panels, weights, cycle(_COLOURS), strict=False):
        h, entry = Histogram.of(values, weights[species], edges), species.lstrip("_")
        axes.axhline(0, color="0.7", linewidth=0.8)
        axes.errorbar(h.centres, h.values, h.errors, fmt="o", ms=3.5, lw=1, c=colour, label=entry)
        axes.set_ylim(top=1.15 * axes.get_ylim()[1])
        _legend(axes, h.values)
    panels[-1].set(xlim=edges[[0, -1]], xlabel=style.axis_title(name, settings))
    style.whole_ticks(edges, *panels)
    figure.supylabel("Weighted events per bin", size="medium")
    _titles(panels[0], title)
    return figure
