"""Figures as the contents of files."""

import io
from collections.abc import Iterable, Iterator

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from reweightkit.report.base import Note
from reweightkit.report.plots import style, ticks
from reweightkit.report.plots.page import Picture
from reweightkit.report.plots.settings import PlotSettings


def rendered(
    plots: Iterable[style.Plot | Note], settings: PlotSettings
) -> Iterator[tuple[Picture, bytes] | Note]:
    """Draw each plot in the job's style: its entry for the index, and its file's content.

    Notes pass through. Nothing holds a date, so the same job gives the same bytes.
    """
    with style.look(settings):
        for plot in plots:
            if isinstance(plot, Note):
                yield plot
                continue
            ticks.tidy(plot.figure)
            pixels, content = _pixels(plot.figure), io.BytesIO()
            if settings.format == "png":
                pixels.save(content, "png", compress_level=3)
            else:
                plot.figure.savefig(content, format="pdf", metadata={"CreationDate": None})
            small = pixels.quantize(64, Image.Quantize.FASTOCTREE)  # a quarter of the size
            small.save(preview := io.BytesIO(), "png")
            file = f"{plot.stem}.{settings.format}"
            is_wide = plot.figure.get_figwidth() > 10
            picture = Picture(file, preview.getvalue(), plot.caption, plot.section, is_wide)
            yield picture, content.getvalue()


def _pixels(figure: Figure) -> Image.Image:
    figure.canvas.draw()
    return Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")  # type: ignore[attr-defined]
