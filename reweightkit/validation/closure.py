"""A new reweighter, judged on its own samples: each event by the fold that never saw it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.compare.closure import closure
from reweightkit.compare.coverage import cancellation, uncovered
from reweightkit.compare.samples import Side, held_out
from reweightkit.models.events import Category, Events, Stream, Subsample, describe_category
from reweightkit.models.reweighter import Correction, ReweighterModel
from reweightkit.report.coverage import Cancelled, Uncovered
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.report.reweighter import CategoryReport, FeatureClosure
from reweightkit.sample.profile.values import Profile
from reweightkit.serving.tally import count_status
from reweightkit.threads import blocks, parallel_map
from reweightkit.training.plan import Trained

if TYPE_CHECKING:
    from reweightkit.report.plots.style import Plot

# Distances come from at most this many events of each sample, and of feature values.
MOST_EVENTS = 2_000_000
MOST_VALUES = 24_000_000


@dataclass
class _Health:
    """Sums over the whole original, with the weights that `apply` gives."""

    # The units of the weights and the corrections here, whose squares could otherwise overflow.
    total: float
    mean: float
    squares_before: np.longdouble = field(default_factory=np.longdouble)
    squares_after: np.longdouble = field(default_factory=np.longdouble)
    largest: float = 0.0
    status: Counter[str] = field(default_factory=Counter)

    def add(self, model: ReweighterModel, events: Events) -> None:
        result = model.evaluate(events)
        correction, weight = result.values[0], events.weight / self.total
        self.squares_before += np.square(weight).sum(dtype=np.longdouble)
        self.squares_after += np.square(weight * (correction / self.mean)).sum(dtype=np.longdouble)
        self.largest = max(self.largest, float(correction.max()))
        self.status.update(count_status(result.status))


class Closing:
    def __init__(
        self,
        model: ReweighterModel,
        trained: Mapping[Category, Trained],
        original: Stream,
        target: Stream,
    ) -> None:
        self._model, self._trained = model.without_replicas(), trained
        self._health = {
            c: _Health(t.original.weight, t.correction.mean) for c, t in trained.items()
        }
        most = max(10_000, min(MOST_EVENTS, MOST_VALUES // len(model.features)) // len(trained))
        self._sides: dict[Category, list[Side]] = {category: [] for category in trained}
        for stream in (original, target):
            subsamples = {category: Subsample(most) for category in trained}
            for category, events in (pair for chunk in stream for pair in chunk.by_category()):
                subsamples[category].add(events)
                if stream is original:
                    self._health[category].add(self._model, events)
            for category, sides in self._sides.items():
                events = subsamples.pop(category).events()
                key = events.identity
                sides.append(Side(events.x, events.weight, model.fold_of(events.key), key))
        self._corrections = {
            category: _by_every_fold(trained[category].correction, sides[0].x)
            for category, sides in self._sides.items()
        }
        for of_original, of_target in self._sides.values():
            x = {"original": of_original.x, "target": of_target.x}
            Profile(model.features, x).coarsen(*x.values())

    def reports(self) -> list[CategoryReport]:
        return [self._report(category) for category in self._trained]

    def _report(self, category: Category) -> CategoryReport:
        trained, health, names = (
            self._trained[category],
            self._health[category],
            self._model.features,
        )
        original, target = self._sides[category]
        distances = closure(original, target, self._corrections[category])
        total, mean = trained.original.weight, trained.correction.mean
        before, after = float(1 / health.squares_before), float(1 / health.squares_after)
        return CategoryReport(
            category=describe_category(self._model.categories, category),
            original_events=trained.original.events,
            target_events=trained.target.events,
            original_weight=total,
            target_weight=trained.target.weight,
            normalization=mean,
            effective_size_before=before,
            effective_size=after,
            effective_share=after / before,
            largest_weight=health.largest,
            status=dict(health.status),
            closure=[
                FeatureClosure(feature=name, ks_before=ks.before, ks_after=ks.after)
                for name, ks in zip(names, distances, strict=True)
            ],
            uncovered=[Uncovered.of(gap, names) for gap in uncovered(original, target)],
            cancelled=Cancelled.of(cancellation(original, target), names),
        )

    def plots(self, settings: PlotSettings) -> Iterator["Plot"]:
        """All categories together, each with the share that it has in the target."""
        from reweightkit.report.plots.closure import closure_plots

        def pooled(side: int) -> Side:
            parts = [
                (sides[side], self._trained[c].target.weight) for c, sides in self._sides.items()
            ]
            return Side(
                np.hstack([part.x for part, _ in parts]),
                np.hstack([part.weight * (total / part.weight.sum()) for part, total in parts]),
                np.hstack([part.fold for part, _ in parts]),
            )

        correction = np.hstack(
            [
                held_out(self._corrections[c], sides[0].fold) / self._trained[c].correction.mean
                for c, sides in self._sides.items()
            ]
        )
        return closure_plots(pooled(0), pooled(1), self._model.features, correction, settings)


def _by_every_fold(correction: Correction, x: Floats) -> Floats:
    def weigh(block: slice) -> Floats:
        events = np.ascontiguousarray(x[:, block])
        return np.array([fold.weigh(events)[0] for fold in correction.folds])

    return np.hstack(parallel_map(weigh, blocks(x.shape[1])))
