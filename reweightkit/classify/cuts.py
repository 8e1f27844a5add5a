"""What cuts on a score keep, and their figure of merit."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from reweightkit.classify.performance import Scored
from reweightkit.record import Record
from reweightkit.stats.ranks import quantiles


class FigureOfMerit(Record):
    figure: Literal["significance", "punzi"] = Field(
        "significance",
        description="`significance` is S/sqrt(S+B). `punzi` is efficiency/(sigmas/2 + sqrt(B)), "
        "which needs no signal yield.",
    )
    sigmas: float = Field(3, gt=0, le=100, description="The significance that `punzi` aims at.")

    @property
    def formula(self) -> str:
        return f"eff/({self.sigmas / 2:g}+sqrt(B))" if self.figure == "punzi" else "S/sqrt(S+B)"

    def __call__(self, signal: float, background: float, efficiency: float) -> float:
        if signal <= 0:
            return 0.0
        if self.figure == "punzi":
            return efficiency / (self.sigmas / 2 + math.sqrt(max(background, 0)))
        return signal / math.sqrt(signal + max(background, 0))


@dataclass(frozen=True)
class Cut:
    """What `score > cut` keeps."""

    cut: float
    signal: float
    background: float
    significance: float | None  # the figure of merit, if the yields are known


def scan(scored: Scored, counted: Scored, merit: FigureOfMerit | None) -> list[Cut]:
    """Rising cuts of three digits, from none at all to one that keeps 2% of the signal.

    `counted` has the same events as `scored`, with what each adds to the yields that matter.
    """
    expected = np.abs(scored.signal + scored.background) * scored.score
    places = quantiles(scored.score, expected, np.r_[0.001, 0.003, np.arange(1, 99) / 100])
    # The digits that matter are those of the distance to the nearer end.
    rounded = [
        float(f"{p:.3g}") if p < 0.9 else round(1 - float(f"{1 - p:.2g}"), 15) for p in places
    ]
    cuts = np.unique([0.0, *rounded])
    index = np.searchsorted(cuts, scored.score)
    signal, background = (
        np.cumsum(np.bincount(index, w, len(cuts) + 1)[::-1])[-2::-1].tolist()
        for w in (counted.signal, counted.background)
    )
    return [
        Cut(cut, s, b, merit(s, b, s / signal[0]) if merit and signal[0] > 0 else None)
        for cut, s, b in zip(cuts.tolist(), signal, background, strict=True)
    ]
