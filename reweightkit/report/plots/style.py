"""The look of every plot. Figures are made without pyplot, so they need no closing.

Decorate a function that draws with `@styled`, pass users' text through `plain` or `axis_title`,
and let `save` write the figure.
"""

import re
from collections.abc import Callable, Iterable
from functools import wraps
from typing import IO, Any, ParamSpec, TypeVar

import matplotlib
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser

from reweightkit.arrays import Floats
from reweightkit.report.plots.settings import PlotSettings

Plot = tuple[str, Figure]  # the file's stem, and the figure
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Petroff's sequence for colour-blind readers, as in mplhep.
BLUE, ORANGE, RED, PURPLE, GREY, VIOLET = COLOURS = tuple(
    mplhep.style.ROOT["axes.prop_cycle"].by_key()["color"]
)

_STYLE: Any = mplhep.style.ROOT | {
    "font.sans-serif": ["TeX Gyre Heros"],
    "font.family": ["sans-serif", "DejaVu Sans"],  # the second fills in missing glyphs
    "font.size": 14,
    "axes.linewidth": 1.1,
    "axes.titlesize": "medium",
    "axes.unicode_minus": True,
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.use_mathtext": True,
    "lines.linewidth": 1.6,
    "legend.borderpad": 0.3,
    "xtick.major.size": 7,
    "ytick.major.size": 7,
    "xtick.minor.size": 3.5,
    "ytick.minor.size": 3.5,
    "text.usetex": False,  # whatever the user's matplotlibrc says: TeX runs code
    "savefig.dpi": 120,
}


def styled(draw: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a function (not a generator) in the project's style."""

    @wraps(draw)
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with matplotlib.rc_context(_STYLE):
            return draw(*arguments, **keywords)

    return wrapper


def single_panel() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, 5.2))
    return figure, figure.subplots(gridspec_kw=_margins(bottom=0.13))


def ratio_panels() -> tuple[Figure, Axes, Axes]:
    """A main panel above a small one, for ratios or pulls."""
    figure = Figure(figsize=(6.4, 6.0))
    layout = _margins(bottom=0.115) | {"height_ratios": (3, 1), "hspace": 0.06}
    main, lower = figure.subplots(2, sharex=True, gridspec_kw=layout)
    return figure, main, lower


def stacked_panels(count: int) -> tuple[Figure, list[Axes]]:
    """Panels of one size above each other."""
    height = 1.2 + 2.4 * count
    figure = Figure(figsize=(6.4, height))
    layout = _margins(bottom=0.7 / height) | {"top": 1 - 0.36 / height, "hspace": 0.08}
    panels = figure.subplots(count, sharex=True, squeeze=False, gridspec_kw=layout)
    return figure, list(panels[:, 0])


def whole_ticks(edges: Floats, *panels: Axes) -> None:
    """Where each bin is one integer, mark nothing between them."""
    for axes in panels if (np.diff(edges) == 1).all() else ():
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
        axes.tick_params(axis="x", which="minor", length=0)


def _margins(bottom: float) -> dict[str, Any]:
    # Fixed, since an automatic layout draws every figure twice.
    return {"left": 0.16, "right": 0.96, "top": 0.94, "bottom": bottom}


@styled
def save(figure: Figure, stream: IO[bytes], settings: PlotSettings) -> None:
    """Write without a date, so that the same job gives the same bytes."""
    metadata = {"CreationDate": None} if settings.format == "pdf" else None
    figure.savefig(stream, format=settings.format, metadata=metadata)


def plain(text: str) -> str:
    """Text that is drawn as it is: `Sum$(x) / Length$(x)` holds no mathematics."""
    return text.replace("$", r"\$")


def label(text: str) -> str:
    """A title from the job: mathematics between dollars where that parses, else plain."""
    if re.search(r"\w\$\(", text):  # ROOT's Sum$(x)
        return plain(text)
    try:
        MathTextParser("path").parse(text, prop=FontProperties())
    except (ValueError, RecursionError):
        return plain(text)
    return text


def axis_title(expression: str, settings: PlotSettings, unit: bool = True) -> str:
    title = settings.labels.get(expression)
    title = plain(expression) if title is None else label(title)
    if unit and expression in settings.units:
        return f"{title} [{label(settings.units[expression])}]"
    return title


def stems(names: Iterable[str]) -> list[str]:
    """File names for expressions: harmless, and distinct even where case is ignored."""
    taken: dict[str, str] = {}
    for name in names:
        base = stem = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")[:80] or "x"
        copy = 1
        while stem.lower() in taken:
            copy += 1
            stem = f"{base}_{copy}"
        taken[stem.lower()] = stem
    return list(taken.values())
