"""Fitting a method to each fold of the encoded samples, and again to each bootstrap replica."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit import progress
from reweightkit.arrays import Floats
from reweightkit.errors import InputError
from reweightkit.models.events import Category
from reweightkit.models.reweighter import Fold
from reweightkit.reweight.method import Fit, Pair
from reweightkit.stats.resampling import Resampling
from reweightkit.threads import blocks, fold_map
from reweightkit.training.plan import SIDES, Plan
from reweightkit.training.survey import Encoded
from reweightkit.trees.binning import Binned, Binning

_FIT_BYTES = 24  # that a fit holds for each event, beside its codes


@dataclass(frozen=True)
class Learned:
    fit: Fit
    replicas: Floats | None


def replica_lean(plan: Plan) -> float:
    """The lean that adds the variance of the folds' mean, as their scatter estimates it."""
    folds, replicas = plan.options.folds, plan.options.replicas
    return float((folds - 1) ** -0.5) if plan.method.selects_terms and replicas and folds > 1 else 0


def replica_scales(
    plan: Plan, binning: Binning, pair: Sequence[Encoded], folds: Sequence[Fold]
) -> Floats:
    """The factors that give each replica of the reweighted original its due total."""
    if not (replicas := plan.options.replicas):
        return np.ones(0)
    original, weight = pair[0], pair[0].binned.weight
    reweighted, moved = np.empty(len(weight)), np.zeros(replicas)
    for k, fold in enumerate(folds):
        held_out = np.flatnonzero(original.fold == k)
        for block in blocks(len(held_out), 1024):
            rows = held_out[block]
            x = binning.decode(original.binned.codes[:, rows])
            reweighted[rows] = weight[rows] * fold.weigh(x)[0]
            moved += fold.weigh_with(x, fold.replicas) @ weight[rows]
    resampling = Resampling.bootstrap(replicas, [sample.identity for sample in pair])
    side = int(plan.options.normalize == "target")
    due = resampling.totals(side, pair[side].binned.weight) / pair[side].binned.weight.sum()
    scales = due * reweighted.sum() ** 2 / (resampling.totals(0, reweighted) * moved)
    return np.where(np.isfinite(scales) & (scales > 0), scales, 1.0)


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
        pair = Pair(
            binnings[category],
            without_fold(category, 0, k),
            without_fold(category, 1, k),
            design_effects[category],
            tuple(s.identity[plan.rows(s, k)] for s in pairs[category]),
        )
        result, replicas = plan.method.fit(pair, plan.options.seed + k), None
        if plan.options.replicas:
            resampling = Resampling.bootstrap(plan.options.replicas, pair.identity)
            replicas = plan.method.refit(result.predictor, pair, resampling)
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
