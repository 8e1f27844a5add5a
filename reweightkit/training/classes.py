"""From streams of events to the two classes that a selection is learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.classify.classes import Classes
from reweightkit.classify.stopping import LOTS
from reweightkit.compare.resolution import unify_precision
from reweightkit.errors import InputError
from reweightkit.models.domain import Domain
from reweightkit.models.events import Events, Stream
from reweightkit.models.score import draw_of
from reweightkit.stats.keys import fold_of
from reweightkit.training.survey import survey
from reweightkit.trees.binning import Binning


@dataclass(frozen=True)
class Loaded:
    events: Classes
    exact: Floats  # the rows of `x` that were asked for as they are
    draw: Floats  # each event's `draw_of`
    domain: Domain  # of every row of `x`
    subsample: Events  # of each stream, a few tens of thousands

    def domain_of(self, rows: Sequence[int]) -> Domain:
        low, high, missing = self.domain.low, self.domain.high, self.domain.missing
        return Domain(low=low[[*rows]], high=high[[*rows]], missing=[missing[j] for j in rows])


def load(
    streams: Mapping[str, Stream], features: int, exact: Sequence[int], folds: int, seed: int
) -> Loaded:
    """In the streams' `x`, the features come first and the signal's share of the weight last."""
    surveys = []
    for name, stream in streams.items():
        if not (found := survey(stream)):
            raise InputError(f"the {name} has no events with a weight and all their values")
        surveys.append(found[()])
    subsample = Events.join([found.subsample.events() for found in surveys])
    x = subsample.x[:features].copy()
    if len(surveys) == 2:  # or the trees would tell the samples apart by their rounding
        unify_precision(*np.hsplit(x, [len(surveys[0].subsample.events())]))
    binning = Binning.from_sample(x)

    n = sum(found.events for found in surveys)
    codes, fold, draw = np.empty((features, n), np.uint8), np.empty(n, np.uint8), np.empty(n)
    signal, background, values = np.empty(n), np.empty(n), np.empty((len(exact), n))
    rows = slice(0, 0)
    for chunk in (chunk for stream in streams.values() for chunk in stream):
        rows = slice(rows.stop, rows.stop + len(chunk))
        if rows.stop > n:
            break
        codes[:, rows], values[:, rows] = binning.encode(chunk.x[:features]), chunk.x[[*exact]]
        signal[rows], background[rows] = (
            chunk.weight * chunk.x[-1],
            chunk.weight * (1 - chunk.x[-1]),
        )
        fold[rows], draw[rows] = fold_of(chunk.key, folds, seed), draw_of(chunk.key, seed)
    if rows.stop != n:
        raise InputError("the input changed while it was being read")

    labelled, lot = not np.logical_and(signal, background).any(), (draw * LOTS).astype(np.uint8)
    events = Classes(binning, codes, signal, background, fold, lot, folds, labelled)
    return Loaded(events, values, draw, surveys[0].domain | surveys[-1].domain, subsample)
