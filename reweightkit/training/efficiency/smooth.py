"""An efficiency without bins: the density ratio of passing to failing probes gives their odds."""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.models.efficiency import Efficiency, Odds, logistic
from reweightkit.models.events import Category
from reweightkit.reweight.auto import Auto
from reweightkit.training.efficiency.probes import Probes
from reweightkit.training.efficiency.thresholds import around_thresholds
from reweightkit.training.path import FoldData, Options, Training
from reweightkit.training.ratio import Ratio, RatioFitter
from reweightkit.training.table import bootstrap
from reweightkit.trees.binning import Binning

_REPLICA_VALUES = 4_000_000  # rows times replicas that show how a replica moves the mean
_MOST_STEPS = 50


class EfficiencyAuto(Auto):
    """Soft steps: smooth in a turn-on, sharp at a threshold, and nothing to tune."""

    def binning(self, original: Floats, target: Floats) -> Binning:
        """With finer bins around the thresholds of the failing (first) and passing probes."""
        x = np.hstack([original, target])
        passed = np.arange(x.shape[1]) >= original.shape[1]
        return Binning.from_sample(x, [around_thresholds(values, passed) for values in x])


def fit_smooth(
    probes: Probes,
    method: EfficiencyAuto,
    options: Options,
    features: Sequence[str],
    categories: Sequence[str],
) -> dict[Category, Efficiency]:
    """The efficiency of one sample in each category.

    Unlike a weight it needs no cap, and it learns also from probes beyond the other class's range:
    that is where it is 0 or 1.
    """
    training = Training(probes.by_outcome(), options, features, categories)
    fitter = RatioFitter(training, method)

    def fit(fold: FoldData) -> Odds:
        return _odds(fitter.fit(fold)[0], fold, fitter.binnings[fold.category])

    return {c: Efficiency(folds=folds) for c, folds in training.fit_folds(fit).items()}


def _odds(ratio: Ratio, fold: FoldData, binning: Binning) -> Odds:
    """With the offsets for which as much weight is expected to pass as does, in each replica."""
    predictor, replicas = ratio.fit.predictor, fold.training.options.replicas
    tables = fold.tables()  # of a sample beyond the memory, a fair part
    parts = [sample.parts for sample in fold.training.samples[fold.category]]
    weights = [table.weight * count for table, count in zip(tables, parts, strict=True)]
    log_ratios = [binning.evaluate(predictor.predict, table["codes"]) for table in tables]
    passing = weights[1].sum(keepdims=True)
    start = np.log(passing / weights[0].sum())
    offset = _offsets(np.hstack(log_ratios)[None], np.hstack(weights), passing, start).item()
    if ratio.replicas is None:
        return Odds(predictor=predictor, offset=offset, replica_offsets=np.empty(0))

    # What passes in a replica beyond the nominal expectation, its own curve must add.
    surplus = np.zeros(replicas)
    for part in range(fold.parts):
        both = fold.tables(part)
        resampling = bootstrap(replicas, both)
        for outcome in (side for side in (0, 1) if part < parts[side]):
            table = both[outcome]
            log_odds = binning.evaluate(predictor.predict, table["codes"]) + offset
            residual = table.weight * (outcome - logistic(log_odds))
            surplus += resampling.totals(outcome, residual) - residual.sum()
    share = min(_REPLICA_VALUES / replicas / sum(map(len, tables)), 1)
    ends = [int(np.ceil(share * len(table))) for table in tables]
    x = np.hstack([binning.decode(t["codes"][:, :n]) for t, n in zip(tables, ends, strict=True)])
    weight = np.hstack([w[:n] * (len(w) / n) for w, n in zip(weights, ends, strict=True)])
    expected = (weight * logistic(predictor.predict(x) + offset)).sum() + surplus
    varied = predictor.predict_with(x, ratio.replicas)
    offsets = _offsets(varied, weight, expected, np.full(replicas, offset))
    return Odds(
        predictor=predictor, offset=offset, replicas=ratio.replicas, replica_offsets=offsets
    )


def _offsets(log_ratio: Floats, weight: Floats, passing: Floats, start: Floats) -> Floats:
    """For each row of `log_ratio`, the c with sum(weight * logistic(log_ratio + c)) = passing.

    Newton's steps are kept short, since a sharp threshold or negative weights can flatten the sum.
    """
    offsets = start.copy()
    for step in range(_MOST_STEPS):
        chance = logistic(log_ratio + offsets[:, None])
        lacking = passing - np.einsum("ri,i->r", chance, weight)
        slope = np.einsum("ri,ri,i->r", chance, 1 - chance, weight)
        longest = 0.8**step
        change = np.clip(lacking / np.maximum(slope, 1e-200), -longest, longest)
        offsets += change
        if np.abs(change).max() < 1e-7:
            break
    return offsets.round(10)
