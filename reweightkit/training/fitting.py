"""Fitting a method to each fold of the encoded samples, and again to each bootstrap replica."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit import progress
from reweightkit.arrays import Bytes, Floats
from reweightkit.errors import InputError
from reweightkit.models.events import Category
from reweightkit.reweight.method import Fit, Pair
from reweightkit.stats.keys import bootstrap_counts
from reweightkit.threads import fold_map
from reweightkit.training.plan import SIDES, Plan
from reweightkit.training.survey import Encoded
from reweightkit.trees.binning import Binned, Binning

_FIT_BYTES = 24  # that a fit holds for each event, beside its codes


@dataclass(frozen=True)
class Learned:
    fit: Fit
    replicas: Floats | None


def _counts(plan: Plan, pair: Sequence[Encoded], k: int | None) -> Iterator[tuple[Bytes, Bytes]]:
    """Each replica's bootstrap counts of the events that fold `k` trains on, or of all."""
    keys = [sample.bootstrap_keys() for sample in pair]
    if k is not None:
        keys = [key[plan.rows(sample, k)] for key, sample in zip(keys, pair, strict=True)]
    for r in range(plan.options.replicas):
        yield (
            bootstrap_counts(keys[0], plan.options.seed, 0, r),
            bootstrap_counts(keys[1], plan.options.seed, 1, r),
        )


def replica_lean(plan: Plan) -> float:
    """The lean that adds the variance of the folds' mean, as their scatter estimates it."""
    folds, replicas = plan.options.folds, plan.options.replicas
    return float((folds - 1) ** -0.5) if plan.method.selects_terms and replicas and folds > 1 else 0


def replica_scales(plan: Plan, pair: Sequence[Encoded]) -> Floats:
    """A transfer factor is as uncertain as the two totals; a shape correction is not."""
    if plan.options.normalize == "original" or not plan.options.replicas:
        return np.ones(plan.options.replicas)
    original, target = (sample.binned.weight for sample in pair)
    nominal = target.sum() / original.sum()
    ratios = [(target * t).sum() / (original * o).sum() for o, t in _counts(plan, pair, None)]
    if not np.isfinite(ratios).all():
        raise InputError("there are too few events for replicas")
    return np.asarray(np.array(ratios) / nominal)


def fit_folds(
    plan: Plan,
    binnings: Mapping[Category, Binning],
    pairs: Mapping[Category, Sequence[Encoded]],
    design_effects: Mapping[Category, tuple[Floats | None, Floats | None]],
) -> dict[Category, list[Learned]]:
    def without_fold(category: Category, side: int, k: int) -> Binned:
        sample = pairs[category][side]
        rows = plan.rows(sample, k)
        kept = sample.binned if rows.all() else sample.binned.select(rows)
        if not kept.weight.sum() > 0:
            raise InputError(
                f"the {SIDES[side]} has too few distinct events{plan.where(category)} "
                f"for {plan.options.folds} folds"
            )
        return kept

    def fit(task: tuple[Category, int]) -> Learned:
        category, k = task
        lots = [None if s.lot is None else s.lot[plan.rows(s, k)] for s in pairs[category]]
        pair = Pair(
            binnings[category],
            without_fold(category, 0, k),
            without_fold(category, 1, k),
            design_effects[category],
            (lots[0], lots[1]),
        )
        result, replicas = plan.method.fit(pair, plan.options.seed + k), None
        if plan.options.replicas:
            replicas = plan.method.refit(result.predictor, pair, _counts(plan, pairs[category], k))
            if lean := replica_lean(plan):  # the folds' scatter repeats lean^4 of this variance
                own = result.predictor.coefficients()
                replicas = own + np.sqrt(1 - lean**4) * (replicas - own)
        advance(1)
        return Learned(result, replicas)

    tasks = [(category, k) for category in pairs for k in range(plan.options.folds)]
    largest = max(
        sum(sample.binned.codes.size + _FIT_BYTES * len(sample.binned) for sample in pair)
        for pair in pairs.values()
    )
    with progress.task("fitting", len(tasks)) as advance:
        results = fold_map(fit, tasks, largest)
    return {
        c: results[i * plan.options.folds : (i + 1) * plan.options.folds]
        for i, c in enumerate(pairs)
    }
