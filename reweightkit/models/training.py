"""Training a reweighter by any method: categories, folds, replicas, caps and normalisation."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field

from reweightkit import progress
from reweightkit.arrays import Bytes, Floats, Mask
from reweightkit.compare.alike import SINGLE_PRECISION, unify_precision
from reweightkit.errors import InputError
from reweightkit.models.events import Category, Events, Stream, describe_category
from reweightkit.models.reweighter import MAX_FOLDS, MAX_REPLICAS, Correction, Fold
from reweightkit.models.survey import Encoded, Survey, encode, survey
from reweightkit.record import Record
from reweightkit.reweight.cap import choose_cap
from reweightkit.reweight.method import Fit, Method, Pair
from reweightkit.stats.keys import bootstrap_counts
from reweightkit.threads import blocks, fold_map, parallel_map
from reweightkit.trees.binning import Binned, Binning

SIDES = ("original", "target")
_FIT_BYTES = 24  # that a fit holds for each event, beside its codes


class Options(Record):
    """What is asked of every method."""

    normalize: Literal["original", "target"] = Field(
        "original", description="Whose total weight the reweighted original has, in each category."
    )
    folds: int = Field(
        3, ge=1, le=MAX_FOLDS, description="Models to train, each without one share of the events."
    )
    replicas: int = Field(
        0, ge=0, le=MAX_REPLICAS, description="Bootstrap replicas, for statistical uncertainties."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Decides the folds and the replicas.")


@dataclass(frozen=True)
class Totals:
    events: int
    weight: float


@dataclass(frozen=True)
class Trained:
    """The outcome for one category."""

    correction: Correction
    original: Totals
    target: Totals
    drivers: dict[tuple[int, ...], float]


@dataclass(frozen=True)
class Plan:
    method: Method
    options: Options
    categories: Sequence[str] = ()
    keys_mark_events: tuple[bool, bool] = (False, False)  # if not, each row is an event
    features: Sequence[str] = ()  # for messages

    def where(self, category: Category) -> str:
        return f" where {describe_category(self.categories, category)}" if category else ""

    def rows(self, sample: Encoded, k: int) -> Mask:
        """What fold `k` trains on."""
        return sample.usable & (sample.fold != k) if self.options.folds > 1 else sample.usable

    def model_fields(self, trained: Mapping[Category, Trained]) -> dict[str, Any]:
        """The fields of a `ReweighterModel` that training decides."""
        return {
            "categories": self.categories,
            "category_values": list(trained),
            "settings": {"method": self.method.model_dump(mode="json")},
            "normalize": self.options.normalize,
            "seed": self.options.seed,
            "parts": [outcome.correction for outcome in trained.values()],
        }


@dataclass(frozen=True)
class _Learned:
    fit: Fit
    replicas: Floats | None


def train(plan: Plan, original: Stream, target: Stream) -> dict[Category, Trained]:
    """Learn the weights that turn `original` into `target`, in each category."""
    surveys = survey(original), survey(target)
    for side, mine in zip(SIDES, surveys, strict=True):
        if not mine:
            raise InputError(f"the {side} has no events")
        for category in sorted((surveys[0] | surveys[1]).keys() - mine.keys()):
            raise InputError(f"the {side} has no events{plan.where(category)}")
    binnings = {c: _binning(plan.method, surveys[0][c], surveys[1][c]) for c in surveys[0]}
    # Target events beyond the original's range would pile their weight onto its last few events.
    ranges = {c: found.domain.widened(SINGLE_PRECISION) for c, found in surveys[0].items()}
    limits = None, None if plan.method.piles_up_at_edges else ranges
    folds, seed, replicas = plan.options.folds, plan.options.seed, plan.options.replicas
    keyed = [
        marked or any(found.has_copies() for found in side.values())
        for marked, side in zip(plan.keys_mark_events, surveys, strict=True)
    ]
    sides = [
        encode(stream, found, binnings, folds, seed, within, by_key=by_key, keep_keys=replicas > 0)
        for stream, found, by_key, within in zip(
            (original, target), surveys, keyed, limits, strict=True
        )
    ]
    pairs = {category: (sides[0][category], sides[1][category]) for category in binnings}
    totals = {category: _totals(plan, category, pair) for category, pair in pairs.items()}
    for category, (_, sample) in pairs.items():
        if not sample.usable.any():
            raise _no_overlap(plan, category, surveys[0][category], surveys[1][category])
    learned = _fit_folds(plan, binnings, pairs)
    scales = {category: _replica_scales(plan, pair) for category, pair in pairs.items()}
    weights = {c: (pair[0].binned.weight, pair[0].fold) for c, pair in pairs.items()}
    del sides, pairs  # the codes make room for the predictions

    log_ratios = _predict(original, learned, {c: totals[c][0].events for c in totals})
    trained = {}
    for category, (of_original, of_target) in totals.items():
        mean = of_target.weight / of_original.weight if plan.options.normalize == "target" else 1.0
        settled = [
            _settle(plan, category, k, result, log_ratios[category][k], *weights[category], mean)
            for k, result in enumerate(learned[category])
        ]
        domain = surveys[0][category].domain
        correction = Correction(
            domain=domain,
            mean=mean,
            replica_scales=scales[category],
            replica_lean=_replica_lean(plan),
            folds=settled,
        )
        drivers: Counter[tuple[int, ...]] = Counter()
        for result in learned[category]:
            drivers.update(result.fit.drivers)
        trained[category] = Trained(correction, of_original, of_target, dict(drivers))
    return trained


def _binning(method: Method, original: Survey, target: Survey) -> Binning:
    samples = [found.subsample.events().x.copy() for found in (original, target)]
    unify_precision(*samples)
    return method.binning(*samples)


def _totals(plan: Plan, category: Category, pair: Sequence[Encoded]) -> list[Totals]:
    totals = []
    for side, sample in zip(SIDES, pair, strict=True):
        total = float(sample.binned.weight.sum())
        if not 0 < total < np.inf:
            where = plan.where(category)
            raise InputError(f"the total weight of the {side}{where} is {total:g}, not positive")
        totals.append(Totals(len(sample.binned), total))
    return totals


def _no_overlap(plan: Plan, category: Category, original: Survey, target: Survey) -> InputError:
    x, domain = target.subsample.events().x, original.domain
    inside = (x >= domain.low[:, None]) & (x <= domain.high[:, None])
    j = int((inside | (np.isnan(x) & np.c_[domain.missing])).sum(axis=1).argmin())
    return InputError(
        f"all of the target{plan.where(category)} lies beyond the original: "
        f"{plan.features[j] if plan.features else f'feature {j}'} runs from "
        f"{target.domain.low[j]:.6g} to {target.domain.high[j]:.6g} in the target, and from "
        f"{domain.low[j]:.6g} to {domain.high[j]:.6g} in the original. Do their units differ?"
    )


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


def _replica_lean(plan: Plan) -> float:
    """The lean that adds the variance of the folds' mean, as their scatter estimates it."""
    folds, replicas = plan.options.folds, plan.options.replicas
    return float((folds - 1) ** -0.5) if plan.method.selects_terms and replicas and folds > 1 else 0


def _replica_scales(plan: Plan, pair: Sequence[Encoded]) -> Floats:
    """A transfer factor is as uncertain as the two totals; a shape correction is not."""
    if plan.options.normalize == "original" or not plan.options.replicas:
        return np.ones(plan.options.replicas)
    original, target = (sample.binned.weight for sample in pair)
    nominal = target.sum() / original.sum()
    ratios = [(target * t).sum() / (original * o).sum() for o, t in _counts(plan, pair, None)]
    if not np.isfinite(ratios).all():
        raise InputError("there are too few events for replicas")
    return np.asarray(np.array(ratios) / nominal)


def _fit_folds(
    plan: Plan, binnings: Mapping[Category, Binning], pairs: Mapping[Category, Sequence[Encoded]]
) -> dict[Category, list[_Learned]]:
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

    def fit(task: tuple[Category, int]) -> _Learned:
        category, k = task
        original, target = pairs[category]
        pair = Pair(
            binnings[category],
            without_fold(category, 0, k),
            without_fold(category, 1, k),
            (original.design_effects, target.design_effects),
        )
        result, replicas = plan.method.fit(pair, plan.options.seed + k), None
        if plan.options.replicas:
            replicas = plan.method.refit(result.predictor, pair, _counts(plan, pairs[category], k))
            if lean := _replica_lean(plan):  # the folds' scatter repeats lean^4 of this variance
                own = result.predictor.coefficients()
                replicas = own + np.sqrt(1 - lean**4) * (replicas - own)
        advance(1)
        return _Learned(result, replicas)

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


def _predict(
    original: Stream, learned: Mapping[Category, Sequence[_Learned]], sizes: Mapping[Category, int]
) -> dict[Category, Floats]:
    """Every fold's log ratio for every original event, from raw values as `apply` will see them."""
    log_ratios = {c: np.empty((len(learned[c]), sizes[c])) for c in learned}

    def fill(task: tuple[Category, Events, slice, int]) -> None:
        category, events, block, offset = task
        x = np.ascontiguousarray(events.x[:, block])
        start = offset + block.start
        for result, out in zip(learned[category], log_ratios[category], strict=True):
            out[start : start + x.shape[1]] = result.fit.predictor.predict(x)

    filled: dict[Category, int] = defaultdict(int)
    for chunk in original:
        tasks = []
        for category, events in chunk.by_category():
            tasks += [(category, events, block, filled[category]) for block in blocks(len(events))]
            filled[category] += len(events)
        parallel_map(fill, tasks)
    return log_ratios


def _settle(
    plan: Plan,
    category: Category,
    k: int,
    learned: _Learned,
    log_ratio: Floats,
    weight: Floats,
    fold: Bytes,
    mean: float,
) -> Fold:
    """Choose the cap on the fold's training events, then give the whole original its mean."""
    top = float(log_ratio.max())
    log_ratio -= top
    correction = np.exp(log_ratio, out=log_ratio)
    seen = slice(None) if plan.options.folds == 1 else fold != k
    cap = choose_cap(correction[seen], weight[seen])
    total = (np.minimum(correction, cap, out=correction) * weight).sum()
    if not total > 0:
        raise InputError(
            f"the reweighted original has no positive total{plan.where(category)}: "
            "its negative weights dominate where the target lives"
        )
    scale = mean * float(weight.sum() / total)
    return Fold(
        predictor=learned.fit.predictor,
        offset=float(np.log(scale)) - top,
        cap=cap * scale,
        replicas=learned.replicas,
    )
