"""The plots of `measure`: each histogram with its band, and the correlations."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure

from reweightkit.report.measure import MeasureReport, QuantityResult
from reweightkit.report.plots import style
from reweightkit.report.plots.settings import PlotSettings

_MOST_LINES = 4  # variations that are drawn: the largest
_LARGEST_MATRIX = 30


def measure_plots(
    report: MeasureReport, axes: Mapping[str, str], settings: PlotSettings
) -> Iterator[style.Plot]:
    """`axes` has the expression on each histogram's axis."""
    names = list(report.quantities) * (1 + len(report.categories))
    labels, results = zip(*report.labelled(), strict=True)
    for name, title, stem, result in zip(names, labels, style.stems(labels), results, strict=True):
        if result.edges:
            yield f"histogram_{stem}", _band(result, title, axes[name], settings)
    if 1 < len(report.correlation.names) <= _LARGEST_MATRIX:
        yield "correlations", _matrix(report.correlation.names, report.correlation.total)


@style.styled
def _band(result: QuantityResult, title: str, expression: str, settings: PlotSettings) -> Figure:
    figure, main, lower = style.ratio_panels()
    edges, value = np.array(result.edges), np.array(result.value)
    unit = np.where(value != 0, value, np.nan)
    bands = [("Total", result.total, "0.85")] if np.any(result.systematic) else []
    for entry, error, colour in [*bands, ("Statistical", result.statistical, "#a9c8f0")]:
        look = {"fill": True, "color": colour, "linewidth": 0}
        main.stairs(value + error, edges, baseline=value - error, label=entry, **look)
        lower.stairs(1 + error / unit, edges, baseline=1 - error / unit, **look)
    main.stairs(value, edges, baseline=None, color="black", linewidth=1.4)
    lower.axhline(1, color="black", linewidth=0.8)

    variations = [source for source in result.sources if source.kind == "variation"]
    variations.sort(key=lambda source: -np.nansum(source.share))
    for source, colour in zip(variations[:_MOST_LINES], style.COLOURS[1:], strict=False):
        for shift, dashes in ((source.up, "-"), (source.down, ":")):
            ratio = 1 + np.array(shift) / unit
            lower.stairs(ratio, edges, baseline=None, color=colour, linestyle=dashes, linewidth=1.3)
        main.plot([], [], color=colour, label=style.plain(source.name))

    filled = np.append(np.nan_to_num(value - result.total), np.nan_to_num(value + result.total))
    main.set_ylim(min(0, 1.1 * filled.min()), 1.35 * filled.max() if filled.max() > 0 else 1)
    main.set(xlim=edges[[0, -1]], ylabel=f"{style.plain(title)} per bin")
    main.legend(loc="upper right")
    reach = float(np.clip(1.3 * np.nan_to_num(np.abs(result.total / unit)).max(), 1e-3, 0.95))
    lower.set_ylim(1 - reach, 1 + reach)
    lower.set_ylabel("/ nominal", loc="center")
    lower.set_xlabel(style.axis_title(expression, settings))
    figure.align_ylabels()
    return figure


@style.styled
def _matrix(names: list[str], correlation: list[list[float]]) -> Figure:
    side = 4 + 0.45 * len(names)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1)
    for (i, j), value in np.ndenumerate(np.array(correlation)):
        colour = "white" if abs(value) > 0.6 else "black"
        axes.text(j, i, f"{value:z.2f}", ha="center", va="center", size="x-small", color=colour)
    labels = [style.plain(name) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", size="small")
    axes.set_yticks(range(len(names)), labels, size="small")
    axes.tick_params(which="both", length=0)
    figure.colorbar(image, label="Correlation", shrink=0.8)
    return figure
