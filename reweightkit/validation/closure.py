"""A new reweighter, judged on its own samples: each event by the fold that never saw it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from reweightkit.arrays import Array, Floats
from reweightkit.compare.distances import Distances
from reweightkit.compare.samples import Side
from reweightkit.models.events import Category, Stream, describe_category
from reweightkit.models.reweighter import Correction, ReweighterModel
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.report.reweighter import CategoryReport, FeatureClosure
from reweightkit.sample.profile.assume import Assume
from reweightkit.serving.tally import count_status
from reweightkit.stats.variance import influence_on_mean
from reweightkit.stats.weighted import effective_size
from reweightkit.training.plan import Trained
from reweightkit.validation.comparison import HeldOutComparison
from reweightkit.validation.folds import ModelFolds
from reweightkit.validation.rows import RowCollector, default_size

if TYPE_CHECKING:
    from reweightkit.report.plots.style import Plot

_CHANCE = 2.0  # a KS distance of so many 1 / sqrt(events) is rare between like samples
_JUDGED_ROWS = 100_000


@dataclass
class _WeightSums:
    """Over the whole original, with the weights that `apply` gives."""

    # The units of the weights and the corrections here, whose squares could otherwise overflow.
    total: float
    mean: float
    squares_before: np.longdouble = field(default_factory=np.longdouble)
    total_after: np.longdouble = field(default_factory=np.longdouble)
    squares_after: np.longdouble = field(default_factory=np.longdouble)
    largest: float = 0.0
    status: Counter[str] = field(default_factory=Counter)

    def add(self, weight: Floats, correction: Floats, status: Array) -> None:
        weight = weight / self.total
        self.squares_before += np.square(weight).sum(dtype=np.longdouble)
        weight *= correction / self.mean
        self.total_after += weight.sum(dtype=np.longdouble)
        self.squares_after += np.square(weight).sum(dtype=np.longdouble)
        self.largest = max(self.largest, float(correction.max()))
        self.status.update(count_status(status))


class Closure:
    """Making one reads both samples once more."""

    def __init__(
        self,
        model: ReweighterModel,
        trained: Mapping[Category, Trained],
        original: Stream,
        target: Stream,
        assume: Assume,
    ) -> None:
        self._model, self._trained, folds = model.without_replicas(), trained, ModelFolds(model)
        self._sums = {
            c: _WeightSums(t.original.weight, t.correction.mean) for c, t in trained.items()
        }
        size = partial(default_size, len(model.features) + len(folds) + 1)
        originals, targets = (
            RowCollector(s, model.categories, size) for s in ("original", "target")
        )
        for events in original:
            held_out, status = folds.weigh(events)
            originals.add(events, [held_out])
            correction, status = held_out.factors.mean(axis=0), np.bitwise_or.reduce(status)
            for category, rows in events.category_rows():
                self._sums[category].add(events.weight[rows], correction[rows], status[rows])
        for events in target:
            targets.add(events, [folds.assign(events)])
        first, second = originals.finish(), targets.finish()
        self._comparisons = {
            c: HeldOutComparison.of(model.features, first.pop(c), second.pop(c), assume)
            for c in trained
        }

    def reports(self) -> list[CategoryReport]:
        """The figures of each category."""
        return [self._report(category) for category in self._trained]

    def _report(self, category: Category) -> CategoryReport:
        trained, sums = self._trained[category], self._sums[category]
        comparison = self._comparisons[category]
        before = float(1 / sums.squares_before)
        after = float(sums.total_after**2 / sums.squares_after)
        distances = comparison.distances([0])
        return CategoryReport(
            category=describe_category(self._model.categories, category),
            original_events=trained.original.events,
            target_events=trained.target.events,
            original_weight=trained.original.weight,
            target_weight=trained.target.weight,
            normalization=trained.correction.mean,
            training_mean=trained.correction.mean * float(sums.total_after),
            effective_size_before=before,
            effective_size=after,
            effective_share=after / before,
            largest_weight=sums.largest,
            status=dict(sums.status),
            closure=[
                FeatureClosure(feature=name, ks_before=ks.before, ks_after=ks.after)
                for name, ks in zip(comparison.features, distances, strict=True)
            ],
            uncovered=comparison.uncovered([0])[0],
            cancelled=comparison.cancelled(),
            helped=_helped(
                self._model.parts[list(self._trained).index(category)], comparison, distances
            ),
        )

    def plots(self, settings: PlotSettings) -> Iterator["Plot"]:
        """All categories together, each with the share that it has in the target."""
        from reweightkit.report.plots.closure import closure_plots

        pairs = [(self._comparisons[c], trained) for c, trained in self._trained.items()]

        def pooled(sides: list[Side]) -> Side:
            totals = (trained.target.weight for _, trained in pairs)
            weights = [s.weight * (t / s.weight.sum()) for s, t in zip(sides, totals, strict=True)]
            fold = np.hstack([side.fold for side in sides])
            return Side(np.hstack([side.x for side in sides]), np.hstack(weights), fold)

        original = pooled([one.original.side for one, _ in pairs])
        target = pooled([one.target.side for one, _ in pairs])
        factors = [one.corrected([0])[1].held_out() / t.correction.mean for one, t in pairs]
        return closure_plots(original, target, self._model.features, np.hstack(factors), settings)


def _helped(
    correction: Correction, comparison: HeldOutComparison, distances: Sequence[Distances]
) -> bool:
    """Whether the largest KS distance fell or, if there was none to mend, the correlations did."""
    before, after = np.max(distances, axis=0)
    samples = comparison.original, comparison.target
    chance = _CHANCE * math.sqrt(sum(1 / effective_size(s.side.weight) for s in samples))
    # Between samples that share events, a distance far below that of chance may well be real.
    if after < before * (0.7 if before > chance else 0.25):
        return True
    if after > chance:
        return False

    # As odds, the weights must tell the samples apart better than a coin does, in the log loss.
    gain = variance = 0.0
    for sample, power in zip(samples, (1, -1), strict=True):
        rows = slice(None, None, 1 + len(sample.side) // _JUDGED_ROWS)
        x, weight = np.ascontiguousarray(sample.side.x[:, rows]), sample.side.weight[rows]
        fold = sample.models[0].fold[rows]
        odds = correction.evaluate(x, fold).values[0] / correction.mean
        gains = np.log(2 / (1 + odds.clip(1e-3, 1e3) ** power))
        gain += (gains * weight).sum() / weight.sum()
        variance += np.square(influence_on_mean(gains, weight)).sum()
    return bool(gain > 2 * math.sqrt(variance))
