"""Symmetric matrices, as coloured triangles with their numbers."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from reweightkit.arrays import Floats
from reweightkit.report.plots import layout, style
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.report.plots.shortening import NAME_SIZE, short_names


def triangles(
    matrices: Mapping[str, Floats],
    names: Sequence[str],
    quantity: str,
    reach: float,
    settings: PlotSettings,
    title: str = "",
) -> Figure:
    """The cells below each diagonal, side by side, coloured from -`reach` to `reach`."""
    cells = len(names) - 1
    side, figure = max(3.8, 0.48 * cells), style.new_figure(1, 1)
    names, margin = short_names(figure, names)
    left, bottom = 0.3 + margin, 0.45 + 0.72 * margin
    width, height = left + (side + 0.15) * len(matrices) + 1.25, bottom + side + 0.4
    figure.set_size_inches(width, height)

    def place(start: float, length: float) -> tuple[float, float, float, float]:
        return start / width, bottom / height, length / width, side / height

    for k, (entry, matrix) in enumerate(matrices.items()):
        axes = figure.add_axes(place(left + k * (side + 0.15), side))
        values = np.where(np.tri(cells), matrix[1:, :-1], np.nan)
        image = axes.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="none")
        for row, column in np.transpose(np.tril_indices(cells)).tolist():
            value = values[row, column]
            colour = "white" if abs(value) > 0.6 * reach else "black"
            number = f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")
            size = 9.5 if cells > 5 else 12
            axes.text(column, row, number, ha="center", va="center", size=size, color=colour)
        axes.set_xticks(range(cells), names[:-1], rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(cells), [""] * cells if k else names[1:])
        axes.minorticks_off()
        axes.tick_params(length=0, labelsize=NAME_SIZE)
        white = {"facecolor": "white", "linewidth": 0, "pad": 2}
        axes.text(0.96, 0.96, entry, ha="right", va="top", transform=axes.transAxes, bbox=white)
    bar = figure.colorbar(image, cax=figure.add_axes(place(width - 1.25, 0.2)))
    bar.set_label(quantity, size="small")
    layout.annotate(figure.axes[0], settings, title)
    return figure
