"""Making a long text fit its place."""

import re
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.text import Text

NAME_SIZE = 11  # points, of a row's name
_SMALLEST = 8.5  # points


def fit(words: Text, room: float, lines: int = 2) -> None:
    """Shrink a text, then break it, then cut it, until it is no longer than `room` pixels."""

    def excess() -> float:
        box = words.get_window_extent()
        return (box.height if words.get_rotation() == 90 else box.width) / max(room, 1)

    if not words.get_text() or (over := excess()) <= 1:
        return
    size = float(words.get_fontsize())
    if size / over < 11 and lines > 1 and "\n" not in words.get_text():
        words.set(text=_broken(words.get_text()), size=min(size, 12))
    words.set_fontsize(max(float(words.get_fontsize()) / max(1.02 * excess(), 1), _SMALLEST))
    if (over := excess()) > 1.05:
        words.set_text("\n".join(_cut(line, 1 / over) for line in words.get_text().split("\n")))


def _pieces(line: str) -> list[str]:
    """The characters of a line; a formula and an escaped dollar count as one."""
    return re.findall(r"\\\$|\$(?:\\\$|[^$])*\$|.", line)


def _broken(line: str) -> str:
    """In two halves: at a space or an operator, if there is one near the middle."""
    pieces = _pieces(line)
    middle = len(pieces) / 2
    place = min(
        range(1, len(pieces)),
        key=lambda k: abs(k - middle) + (pieces[k - 1] not in " _/+*,") * middle / 2,
        default=1,
    )
    return "".join(pieces[:place]).rstrip() + "\n" + "".join(pieces[place:]).lstrip()


def _cut(line: str, share: float) -> str:
    """Without its middle, since names often differ only at their ends."""
    pieces = _pieces(line)
    kept = max(int(len(pieces) * share / 2) - 1, 1)
    return "".join([*pieces[:kept], "…", *pieces[-kept:]]) if 2 * kept < len(pieces) else line


def short_names(figure: Figure, names: Sequence[str]) -> tuple[list[str], float]:
    """Names of rows, cut to what a margin can hold; and the longest one's inches."""
    shortened, widest, most = [], 0.0, 3.0
    for name in names:
        words = figure.text(0, 0, name, size=NAME_SIZE)
        inches = words.get_window_extent().width / figure.dpi
        words.remove()
        shortened.append(_cut(name, most / inches) if inches > most else name)
        widest = max(widest, min(inches, most))
    return shortened, widest
