"""From streams of events to the two classes that a selection is learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Array, Floats
from reweightkit.classify.classes import Classes
from reweightkit.classify.stopping import GROUPS
from reweightkit.models.domain import Domain
from reweightkit.models.events import Category, Events, Stream
from reweightkit.models.score import draw_of
from reweightkit.training.path import Options, Training
from reweightkit.training.table import Columns
from reweightkit.trees.binning import Binning

FIT_BYTES = 100  # that a selection takes for each row, beside its columns


@dataclass(frozen=True)
class Loaded:
    """The rows of all streams together. Of a sample too large for the memory, a random share."""

    events: Classes
    columns: Columns  # `draw`, each event's `draw_of`, and those that were asked for
    domain: Domain  # of the features, and then of the controls
    subsample: Events  # of each stream, a few tens of thousands
    rows: int  # in the streams

    @property
    def draw(self) -> Floats:
        return self.columns["draw"]

    def domain_of(self, inputs: Sequence[int]) -> Domain:
        """Of a score with these inputs."""
        low, high, missing = self.domain.low, self.domain.high, self.domain.missing
        return Domain(
            low=low[[*inputs]], high=high[[*inputs]], missing=[missing[j] for j in inputs]
        )


def load(
    streams: Mapping[str, Stream],
    features: Sequence[str],
    options: Options,
    keep: Sequence[str] = (),
    bytes_a_row: int = FIT_BYTES,
) -> Loaded:
    """Encode events that have a column `share`, the signal's part of each one's weight.

    Their `x` holds the features, and then any controls. `keep` names what is needed exactly:
    `features`, `controls`, or columns of the events.
    """
    training = Training(streams, options, features)
    surveys = training.surveys[()]
    subsample = Events.join([found.subsample.events() for found in surveys])
    profile, count = training.profile(()), len(features)
    binning = profile.marked(Binning.from_sample(profile.for_edges(subsample.x)))

    def columns(category: Category, side: int, events: Events) -> Columns:
        known: Columns = {
            "features": events.x[:count],
            "controls": events.x[count:],
            **events.columns,
        }
        own: dict[str, Array] = {
            "codes": binning.encode(known["features"]),
            "draw": draw_of(events.key, options.seed),
        }
        return own | {name: known[name] for name in ("share", *keep)}

    training.encode(columns, bytes_a_row, drop_excess=True)
    samples = training.samples.pop(())
    shares, tables = [s.share for s in samples], [dict(s.table().columns) for s in samples]
    del samples

    def joined(name: str) -> Array:
        pieces = [table.pop(name) for table in tables]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)

    for table, kept in zip(tables, shares, strict=True):
        table["weight"] /= kept
    weight, share = joined("weight"), joined("share")
    signal, background = weight * share, weight * (1 - share)
    del weight, share
    exact = {name: joined(name) for name in ("draw", *keep)}
    labelled, group = not np.logical_and(signal, background).any(), exact["draw"] * GROUPS
    codes, fold = joined("codes"), joined("fold")
    events = Classes(
        binning,
        codes,
        signal,
        background,
        fold,
        group.astype(np.uint8),
        options.folds,
        labelled,
        profile.evened,
    )
    domain, rows = surveys[0].domain | surveys[-1].domain, sum(found.events for found in surveys)
    return Loaded(events, exact, domain, subsample, rows)
