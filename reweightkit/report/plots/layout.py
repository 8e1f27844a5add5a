"""Placing the legend, the experiment's label and the titles so that nothing overprints."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from reweightkit.arrays import Floats
from reweightkit.report.plots import style, text
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.report.plots.shortening import NAME_SIZE, fit, short_names

# How each experiment sets its name and the word after it, and whether inside the frame.
_BOLD: dict[str, Any] = {"weight": "bold"}
_LABELS: dict[str | None, tuple[dict[str, Any], dict[str, Any], bool]] = {
    "ALICE": ({}, {}, True),
    "ATLAS": (_BOLD | {"style": "italic"}, {}, True),
    "CMS": (_BOLD, {"style": "italic"}, False),
    "DUNE": (_BOLD, {}, False),
    "LHCb": ({}, {}, True),
    None: ({}, _BOLD, False),
}
_IN_POINTS: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}


def annotate(
    axes: Axes,
    settings: PlotSettings,
    title: str = "",
    notes: Sequence[str] = (),
    corner: Literal["lower right"] | None = None,
) -> None:
    """Finish a figure's top panel, once it is drawn and has its limits.

    It gets the experiment's label, the `title` (a category, as plain text), `notes` (lines that
    are safe to draw) and the legend of its labelled artists. Its top rises to make room for them.
    The legend takes an upper corner, unless another is named.
    """
    is_map = bool(axes.images)  # nothing can stand inside its frame
    is_inside = _LABELS[settings.experiment][2] and not is_map
    label = _experiment_label(axes, settings, is_inside)
    lines, right = list(notes), _conditions(settings)
    above = [] if is_inside else label
    if title and is_map and above:
        right = ", ".join(filter(None, [text.plain(title), right]))
    elif title and above:
        lines.insert(0, text.plain(title))
    elif title:
        above = [_above(axes, text.plain(title), 0)]
        fit(above[0], (0.55 if right else 1) * axes.bbox.width, lines=1)
    if right:
        start = above[-1].get_window_extent().x1 + 10 if above else axes.bbox.x0
        fit(_above(axes, right, 1), axes.bbox.x1 - start, lines=1)
    if corner:
        for entry in axes.legend(loc=corner).get_texts():
            fit(entry, 0.75 * axes.bbox.width)
    if not is_map:
        legend(axes, lines, label if is_inside else ())


def _experiment_label(axes: Axes, settings: PlotSettings, is_inside: bool) -> list[Text]:
    """The experiment's name and the status, as far as the job gives them."""
    name_font, status_font, _ = _LABELS[settings.experiment]
    indent, height = (12, -26) if is_inside else (0, 6)
    place = dict[str, Any](_IN_POINTS, xy=(0, 1), xytext=(indent, height), va="baseline")
    label: list[Text] = []
    if settings.experiment:
        label.append(axes.annotate(settings.experiment, size=17, **place, **name_font))
        place |= {"xycoords": (label[0], "axes fraction"), "xy": (1, 1), "xytext": (5, height)}
    if settings.status:
        label.append(axes.annotate(text.label(settings.status), **place, **status_font))
        fit(label[-1], (0.7 if is_inside else 0.45) * axes.bbox.width, lines=1)
    return label


def _above(axes: Axes, words: str, side: int) -> Text:
    """Over the frame's left corner (0) or its right one (1)."""
    align = ("left", "right")[side]
    return axes.annotate(words, (side, 1), (0, 6), ha=align, size="small", **_IN_POINTS)


def _conditions(settings: PlotSettings) -> str:
    """The luminosity and the energy, as `138 fb^-1 (13 TeV)`."""

    def with_unit(stated: str | None, unit: str) -> str:
        if stated and re.fullmatch(r"[\d.]+", stated):
            return f"{stated} {unit}"
        return text.label(stated or "")

    luminosity = with_unit(settings.luminosity, r"$\mathrm{fb}^{-1}$")
    energy = with_unit(settings.energy, "TeV")
    return f"{luminosity} ({energy})" if luminosity and energy else luminosity or energy


def legend(axes: Axes, notes: Sequence[str] = (), label: Sequence[Text] = ()) -> None:
    """Put the legend and the notes in the upper corners, and raise the top until they are clear.

    A legend that the panel already has stays where it is.
    """
    frame, boxes = axes.bbox, [words.get_window_extent() for words in label]
    depth = 34 if label else 11
    for note in notes:
        line = axes.annotate(note, (0, 1), (12, -depth), va="top", size=10.5, **_IN_POINTS)
        fit(line, 0.92 * frame.width)
        boxes.append(line.get_window_extent())
        depth += 14 * (1 + line.get_text().count("\n"))
    drawn = _drawn_points(axes)
    handles, entries = axes.get_legend_handles_labels()
    if handles and not axes.get_legend():
        # Measured points come first, as is the custom.
        order = sorted(range(len(handles)), key=lambda k: not isinstance(handles[k], tuple))
        columns = 1 + (len(order) > 6)
        key = axes.legend(
            [handles[k] for k in order],
            [entries[k] for k in order],
            loc="upper right",
            ncols=columns,
            fontsize="small" if len(order) < 6 else 10.5,
        )
        for words in key.get_texts():
            fit(words, (0.75 if columns == 1 else 0.35) * frame.width)
        box = key.get_window_extent()
        mirrored = box.translated(frame.x0 + frame.x1 - box.x0 - box.x1, 0)
        if not boxes and _stretch(frame, mirrored, drawn) < _stretch(frame, box, drawn):
            key.set_loc("upper left")
        elif in_the_way := [other.y0 for other in boxes if other.x1 + 8 > box.x0]:
            key.set_bbox_to_anchor((1, (min(in_the_way) + 8 - frame.y0) / frame.height))
        boxes.append(key.get_window_extent())
    stretch = max((_stretch(frame, box, drawn) for box in boxes), default=1)
    top = axes.transData.inverted().transform((frame.x0, frame.y0 + stretch * frame.height))[1]
    axes.set_ylim(axes.get_ylim()[0], top)
    # Shaded ranges span the panel's height; all of them end below the words.
    shades = [p for p in axes.patches if p.get_data_transform() is not axes.transData]
    spans = [shade.get_window_extent() for shade in shades]
    lowest = min((box.y0 - 6 for box in boxes if box.count_overlaps(spans)), default=frame.y1)
    for shade in shades:
        shade.set(height=(lowest - frame.y0) / frame.height)


def _drawn_points(axes: Axes) -> Floats:
    """Points along all that is drawn from data, in pixels."""

    def paths() -> Iterator[Any]:
        yield from (a.get_path() for a in axes.lines if a.get_transform() is axes.transData)
        for patch in (a for a in axes.patches if a.get_data_transform() is axes.transData):
            yield patch.get_patch_transform().transform_path(patch.get_path())
        for bars in (a for a in axes.collections if isinstance(a, LineCollection)):
            yield from bars.get_paths()

    axes.get_ylim()  # settles automatic limits
    ends = [path.vertices for path in paths() if len(path.vertices)]
    starts, stops = (
        np.vstack([np.empty((0, 2)), *(v[k] for v in ends)]) for k in (np.s_[:-1], np.s_[1:])
    )
    points = np.vstack([*ends, np.linspace(starts, stops, 8).reshape(-1, 2)])
    return axes.transData.transform(points[np.isfinite(points).all(axis=1)])


def _stretch(frame: Bbox, box: Bbox, drawn: Floats) -> float:
    """By how much the vertical range must grow for the points to stay below a box."""
    below = drawn[(drawn[:, 0] > box.x0 - 22) & (drawn[:, 0] < box.x1 + 22), 1]
    highest = min(below.max(initial=frame.y0), frame.y1)
    return float(max((highest - frame.y0) / max(box.y0 - 8 - frame.y0, frame.height / 4), 1))


def row_panel(names: Sequence[str], rows: int) -> tuple[Figure, Axes]:
    """A panel as high as so many rows need, with any names at the heights 1, 2, ..."""
    figure = style.new_figure(6.4, max(2 + 0.24 * rows, 3.6))
    names, margin = short_names(figure, names)
    figure.set_figwidth(5.7 + max(margin, 0.7))
    axes = figure.subplots(gridspec_kw=style.margins(figure, left=0.3 + max(margin, 0.7)))
    if names:
        axes.set_yticks(range(1, len(names) + 1), names, size=NAME_SIZE)
        axes.yaxis.minorticks_off()
        axes.tick_params(axis="y", length=0)
    return figure, axes
