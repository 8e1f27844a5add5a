"""The plots of `check`: closure, ROC curves and the correlations' differences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from reweightkit.arrays import Floats
from reweightkit.compare.classifier import ClassifierTest
from reweightkit.compare.pairs import correlation_difference
from reweightkit.compare.samples import Side
from reweightkit.report.plots import style
from reweightkit.report.plots.closure import closure_plots
from reweightkit.report.plots.settings import PlotSettings

_MOST_FEATURES = 25  # in a matrix; beyond, those that differ most


def check_plots(
    original: Side,
    target: Side,
    names: Sequence[str],
    correction: Floats | None,
    tests: Mapping[str, ClassifierTest | None],
    settings: PlotSettings,
    yields: bool = False,
) -> Iterator[style.Plot]:
    yield from closure_plots(original, target, names, correction, settings, yields)
    if done := {stage: test for stage, test in tests.items() if test}:
        yield "roc", _roc_curves(done, settings)
    if len(names) > 1:
        matrices = {"": correlation_difference(original, target)}
        if correction is not None:
            corrected = replace(original, weight=original.weight * correction)
            matrices = {"Before": matrices[""], "After": correlation_difference(corrected, target)}
        yield "correlations", _correlations(matrices, names, settings)


@style.styled
def _roc_curves(tests: Mapping[str, ClassifierTest], settings: PlotSettings) -> Figure:
    figure, axes = style.single_panel()
    axes.plot([0, 1], [0, 1], color="black", linestyle=":", linewidth=1)
    colours = style.BLUE, style.RED, style.ORANGE, style.PURPLE, style.GREY, style.VIOLET
    lines = [axes.plot(*t.curve, color=c)[0] for t, c in zip(tests.values(), cycle(colours))]
    entries = [
        (f"{style.plain(stage)}: " if len(tests) > 1 else "") + f"AUC {t.auc:.3f} ± {t.error:.3f}"
        for stage, t in tests.items()
    ]
    axes.legend(lines, entries, loc="lower right")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_xlabel(f"{style.label(settings.original)} efficiency")
    axes.set_ylabel(f"{style.label(settings.target)} efficiency")
    return figure


@style.styled
def _correlations(
    matrices: Mapping[str, Floats], names: Sequence[str], settings: PlotSettings
) -> Figure:
    """The lower triangles, on one scale of colours."""
    off_diagonal = ~np.eye(len(names), dtype=bool)
    largest = np.max([np.abs(matrix) * off_diagonal for matrix in matrices.values()], axis=(0, 1))
    shown = np.sort(np.argsort(-largest, kind="stable")[:_MOST_FEATURES])
    titles = [style.axis_title(names[i], settings, unit=False) for i in shown]
    reach, cells = max(float(largest.max()), 0.05), len(shown) - 1
    side = max(3.2, 0.5 * cells)
    margin = 0.5 + 0.1 * min(max(map(len, titles)), 60)
    size = side * len(matrices) + margin + 1.3, side + 0.75 * margin + 0.4
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(matrices), sharey=True, squeeze=False)[0]
    for axes, (title, matrix) in zip(panels, matrices.items(), strict=True):
        values = np.where(np.tri(cells), matrix[np.ix_(shown[1:], shown[:-1])], np.nan)
        image = axes.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="none")
        for row, column in zip(*np.tril_indices(cells), strict=True):
            value = values[row, column]
            colour = "white" if abs(value) > 0.6 * reach else "black"
            text = f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")
            axes.text(column, row, text, ha="center", va="center", size=9, color=colour)
        axes.set_xticks(range(cells), titles[:-1], rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(cells), titles[1:])
        axes.tick_params(which="both", length=0)
        axes.set_title(title)
    samples = f"{style.label(settings.original)} \N{MINUS SIGN} {style.label(settings.target)}"
    bar = figure.colorbar(image, ax=panels)
    bar.set_label(f"Rank correlation,\n{samples}", loc="center", size="small")
    return figure
