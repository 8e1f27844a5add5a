"""The plots of `train-classifier`."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reweightkit.arrays import Floats, Mask
from reweightkit.classify.cuts import Cut
from reweightkit.classify.performance import Scored
from reweightkit.report.classifier import ClassifierReport
from reweightkit.report.plots import style
from reweightkit.report.plots.histograms import Histogram, choose_edges
from reweightkit.report.plots.settings import PlotSettings


def classifier_plots(
    report: ClassifierReport,
    scored: Scored,
    held_out: Scored,
    trained_on: Scored,
    variables: Floats,
    settings: PlotSettings,
) -> Iterator[style.Plot]:
    """`held_out` and `trained_on` hold the same events, scored by different folds."""
    yield "roc", _roc(report)
    yield "calibration", _calibration(report)
    yield "overtraining", _overtraining(held_out, trained_on)
    yield "importance", _importance(report, settings)
    if report.best_cut:
        yield "significance", _scan(report, report.best_cut)
    # Without a best cut, one that keeps half of the signal shows any sculpting as well.
    shown = report.best_cut or min(
        report.scan, key=lambda c: abs(2 * c.signal - report.scan[0].signal)
    )
    weight, passed = scored.signal + scored.background, scored.score > shown.cut
    for name, stem, x in zip(
        report.variables, style.stems(report.variables), variables, strict=True
    ):
        title = style.axis_title(name, settings)
        yield f"spectrum_{stem}", _spectrum(x, weight, passed, shown.cut, title)


def efficiency_axes(axes: Axes) -> None:
    """For ROC curves."""
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Background efficiency", ylabel="Signal efficiency")
    axes.set(xlim=(-0.02, 1), ylim=(0, 1.04))


@style.styled
def _roc(report: ClassifierReport) -> Figure:
    figure, axes = style.single_panel()
    entry = f"Held out: AUC {report.auc:.3f} ± {report.auc_error:.3f}"
    axes.plot(*np.transpose(report.roc), color=style.BLUE, label=entry)
    best, whole = report.best_cut, report.scan[0]
    if best and whole.background > 0:
        point = best.background / whole.background, best.signal / whole.signal
        axes.plot(*point, "o", color=style.RED, label=f"score > {best.cut!r}")
    efficiency_axes(axes)
    axes.legend(loc="lower right")
    return figure


@style.styled
def _calibration(report: ClassifierReport) -> Figure:
    figure, axes = style.single_panel()
    score, share, error = np.transpose(
        [(b.score, b.signal_share, b.error) for b in report.calibration]
    )
    top = 1.1 * max(score.max(), share.max())
    axes.plot([0, top], [0, top], color="0.7", linewidth=0.8, linestyle="--")
    entry = f"Held out: mean error {report.calibration_error:.2g}"
    axes.errorbar(score, share, error, fmt="o", color=style.BLUE, ms=4, label=entry)
    axes.set(
        xlabel="Mean score", ylabel="Signal's share of the weight", xlim=(0, top), ylim=(0, top)
    )
    axes.legend(loc="upper left")
    return figure


@style.styled
def _overtraining(held_out: Scored, trained_on: Scored) -> Figure:
    figure, axes = style.single_panel()
    edges = np.linspace(0, np.nextafter(held_out.score.max(), 2), 26)
    for name, weight, colour in (
        ("Signal", held_out.signal, style.RED),
        ("Background", held_out.background, style.BLUE),
    ):
        seen, new = (
            Histogram.of(s.score, weight / weight.sum(), edges) for s in (trained_on, held_out)
        )
        axes.stairs(
            seen.values, edges, color=colour, fill=True, alpha=0.3, label=f"{name}, trained on"
        )
        axes.errorbar(
            new.centres,
            new.values,
            new.errors,
            fmt="o",
            ms=4,
            color=colour,
            label=f"{name}, held out",
        )
    axes.set(xlabel="Score", ylabel="Share of the class per bin", xlim=edges[[0, -1]])
    axes.set_ylim(top=1.25 * axes.get_ylim()[1])
    axes.legend(loc="upper center", ncols=2, fontsize="x-small")
    return figure


@style.styled
def _importance(report: ClassifierReport, settings: PlotSettings) -> Figure:
    figure = Figure(figsize=(6.4, 5.2), layout="tight")  # the names may be of any length
    axes = figure.subplots()
    shown, revealing = report.importance[:15], report.revealing_features()
    for reveals, colour in ((False, style.BLUE), (True, style.ORANGE)):
        places = [k for k, entry in enumerate(shown) if (entry.feature in revealing) == reveals]
        entry = "Reveals the mass" if reveals else None
        axes.barh(places, [100 * shown[k].share for k in places], color=colour, label=entry)
    names = (style.axis_title(entry.feature, settings, unit=False) for entry in shown)
    axes.set_yticks(range(len(shown)), names, size="small")
    axes.tick_params(axis="y", which="both", length=0)
    axes.set(xlabel="Share of the gain [%]", ylim=(len(shown) - 0.4, -0.6))
    if revealing:
        axes.legend(loc="lower right")
    return figure


@style.styled
def _scan(report: ClassifierReport, best: Cut) -> Figure:
    figure, axes = style.single_panel()
    merits = [cut.significance or 0 for cut in report.scan]
    axes.plot([cut.cut for cut in report.scan], merits, color=style.BLUE)
    entry = f"score > {best.cut!r}: {max(merits):.3g}, from {merits[0]:.3g}"
    axes.plot(best.cut, max(merits), "o", color=style.RED, label=entry)
    title = report.figure_of_merit.replace("sqrt", "√")
    axes.set(xlabel="Cut on the score", ylabel=title, ylim=(0, 1.25 * max(merits)))
    axes.set_xlim(left=0)
    axes.legend(loc="upper right")
    return figure


@style.styled
def _spectrum(x: Floats, weight: Floats, passed: Mask, cut: float, title: str) -> Figure:
    figure, axes = style.single_panel()
    edges = choose_edges(x, bins=int(np.clip(np.sqrt(len(x)) / 1.5, 20, 100)))
    for rows, colour, entry in (
        (slice(None), "black", "Before"),
        (passed, style.RED, f"score > {cut!r}"),
    ):
        counts = Histogram.of(x[rows], weight[rows], edges)
        axes.errorbar(
            counts.centres,
            counts.values,
            counts.errors,
            fmt="o",
            ms=2.5,
            lw=1,
            color=colour,
            label=entry,
        )
    axes.set(xlabel=title, ylabel="Events per bin", xlim=edges[[0, -1]])
    axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    axes.legend(loc="upper right")
    return figure
