"""Closure plots: each feature before and after a correction, and the correction itself."""

from collections.abc import Iterator, Sequence

import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reweightkit.arrays import Floats
from reweightkit.compare.samples import Side
from reweightkit.report.plots import style
from reweightkit.report.plots.histograms import Histogram, choose_edges
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.stats.ranks import quantiles
from reweightkit.stats.weighted import effective_size


def closure_plots(
    original: Side,
    target: Side,
    names: Sequence[str],
    correction: Floats | None,
    settings: PlotSettings,
    yields: bool = False,
) -> Iterator[style.Plot]:
    """An overlay for each feature, then the weights; with `yields`, nothing is normalised.

    `correction` is each original event's factor from the fold that never saw it.
    """
    weights = {"before": original.weight}
    if correction is not None:
        weights["after"] = original.weight * correction
    target_weight = target.weight
    if not yields:
        weights = {stage: weight / weight.sum() for stage, weight in weights.items()}
        target_weight = target_weight / target_weight.sum()
    size = min(effective_size(original.weight), effective_size(target.weight))
    bins = int(np.clip(np.sqrt(size) / 3, 10, 40))
    for name, stem, x, y in zip(names, style.stems(names), original.x, target.x, strict=True):
        edges = choose_edges(_bulk(x, original.weight), _bulk(y, target.weight), bins=bins)
        stages = {stage: Histogram.of(x, weight, edges) for stage, weight in weights.items()}
        data = Histogram.of(y, target_weight, edges)
        outside = 1 - data.values.sum() / target_weight.sum()
        yield f"feature_{stem}", _overlay(stages, data, outside, name, settings, yields)
    if correction is not None:
        yield "weights", _corrections(correction, original.weight)


def _bulk(values: Floats, weight: Floats) -> Floats:
    """The values where the weight lies: a background that sWeights remove may reach further."""
    values, weight = (a[:: 1 + len(a) // 100_000] for a in (values, weight))
    finite = np.isfinite(values)
    if not weight[finite].sum() > 0:
        return values
    low, high = quantiles(values[finite], weight[finite], [0.0005, 0.9995])
    return values.compress((values >= low) & (values <= high))


@style.styled
def _overlay(
    stages: dict[str, Histogram],
    data: Histogram,
    outside: float,
    name: str,
    settings: PlotSettings,
    yields: bool,
) -> Figure:
    figure, main, lower = style.ratio_panels()
    original, target = style.label(settings.original), style.label(settings.target)
    with np.errstate(divide="ignore"):
        per_target = np.where(data.values > data.errors, 1 / data.values, np.nan)
    band = data.errors * per_target
    lower.stairs(1 + band, data.edges, baseline=1 - band, fill=True, color="0.85", linewidth=0)
    lower.axhline(1, color="black", linewidth=0.8)
    for stage, histogram in stages.items():
        colour = style.BLUE if stage == "before" else style.RED
        entry = f"{original}, {stage}" if len(stages) > 1 else original
        _steps(main, data.edges, histogram.values, histogram.errors, colour, entry)
        ratio, error = histogram.values * per_target, histogram.errors * per_target
        lower.errorbar(data.centres, ratio, error, fmt="o", color=colour, ms=3, elinewidth=1)
    main.errorbar(data.centres, data.values, data.errors, fmt="ko", ms=3.5, lw=1, label=target)

    shown = np.concatenate([h.values for h in (*stages.values(), data)])
    main.set_ylim(min(0, 1.1 * shown.min()), 1.35 * shown.max() if shown.max() > 0 else 1)
    main.set_xlim(data.edges[0], data.edges[-1])
    main.set_ylabel("Weighted events per bin" if yields else "Share of events per bin")
    main.legend(loc="upper right")
    if outside >= 0.01:
        main.set_title(f"{outside:.0%} of the target is not shown", loc="right", size="x-small")
    ratios = np.nan_to_num([stage.values * per_target for stage in stages.values()], nan=1)
    reach = np.quantile(np.abs(ratios - 1).max(axis=0), 0.9)
    reach = float(np.clip(1.3 * reach, 0.12, 0.95))
    lower.set_ylim(1 - reach, 1 + reach)
    for ratio, colour in zip(ratios, (style.BLUE, style.RED), strict=False):
        for side, marker in ((1, "^"), (-1, "v")):  # or the worst bins would look empty
            beyond = data.centres[side * (ratio - 1) > reach]
            lower.plot(beyond, np.full(len(beyond), 1 + 0.9 * side * reach), marker, c=colour, ms=4)
    lower.set_ylabel("Ratio", loc="center")
    lower.set_xlabel(style.axis_title(name, settings))
    style.whole_ticks(data.edges, main, lower)
    figure.align_ylabels()
    return figure


def _steps(
    axes: Axes, edges: Floats, values: Floats, errors: Floats, colour: str, entry: str | None
) -> None:
    """A line with its error as a band."""
    low, high = values - errors, values + errors
    axes.stairs(high, edges, baseline=low, fill=True, color=colour, alpha=0.25, linewidth=0)
    mplhep.histplot(values, edges, ax=axes, yerr=False, color=colour, label=entry, flow="none")


@style.styled
def _corrections(correction: Floats, weight: Floats) -> Figure:
    """Every correction above 0, on logarithmic axes: here the outliers are the point."""
    figure, axes = style.single_panel()
    logarithm = np.log10(correction[correction > 0])
    low, high = (logarithm.min(), logarithm.max()) if len(logarithm) else (0, 0)
    edges = np.linspace(max(low, high - 8) - 0.05, high + 0.05, 61)
    counts = Histogram.of(logarithm, np.ones(len(logarithm)), edges)
    _steps(axes, 10**edges, counts.values, counts.errors, style.RED, None)
    axes.set_ylim(0.5, 8 * max(counts.values.max(), 1))
    axes.set(xscale="log", yscale="log", xlim=10 ** edges[[0, -1]])
    axes.xaxis.set_major_formatter("{x:g}")
    if high - low < 2:
        axes.xaxis.set_minor_formatter(lambda x, _: _minor_tick(x, every=high - low < 0.6))
    axes.set(xlabel="Correction", ylabel="Events per bin")
    kept = effective_size(weight * correction) / effective_size(weight)
    note = f"largest {correction.max():.3g}\neffective size {kept:.0%} of before"
    axes.text(0.96, 0.96, note, transform=axes.transAxes, ha="right", va="top", size="small")
    return figure


def _minor_tick(value: float, every: bool) -> str:
    return f"{value:g}" if every or f"{value:e}"[0] in "25" else ""
