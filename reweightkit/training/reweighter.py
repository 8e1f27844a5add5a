"""Training a reweighter by any method: encode the streams, fit, then cap and normalise."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.compare.resolution import SINGLE_PRECISION
from reweightkit.errors import InputError
from reweightkit.models.events import Category, Events, Stream
from reweightkit.models.reweighter import Correction, Fold
from reweightkit.reweight.cap import choose_cap
from reweightkit.threads import blocks, parallel_map
from reweightkit.training.fitting import Learned, fit_folds, replica_lean, replica_scales
from reweightkit.training.pairing import Pairing
from reweightkit.training.plan import SIDES, Plan, Totals, Trained
from reweightkit.training.survey import Encoded, Survey, encode, survey


def train(plan: Plan, original: Stream, target: Stream) -> dict[Category, Trained]:
    """Learn the weights that turn `original` into `target`, in each category."""
    surveys = survey(original), survey(target)
    for side, mine in zip(SIDES, surveys, strict=True):
        if not mine:
            raise InputError(f"the {side} has no events")
        for category in sorted((surveys[0] | surveys[1]).keys() - mine.keys()):
            raise InputError(f"the {side} has no events{plan.where(category)}")
    pairings = {c: Pairing.of(plan.method, surveys[0][c], surveys[1][c]) for c in surveys[0]}
    binnings = {category: pairing.binning for category, pairing in pairings.items()}
    # Target events beyond the original's range would pile their weight onto its last few events.
    ranges = {c: found.domain.widened(SINGLE_PRECISION) for c, found in surveys[0].items()}
    limits = None, None if plan.method.piles_up_at_edges else ranges
    folds, seed = plan.options.folds, plan.options.seed
    keyed = [
        marked or any(found.has_copies() for found in side.values())
        for marked, side in zip(plan.keys_mark_events, surveys, strict=True)
    ]
    sides = [
        encode(stream, found, binnings, folds, seed, within)
        for stream, found, within in zip((original, target), surveys, limits, strict=True)
    ]
    weights = {c: (sample.binned.weight, sample.fold) for c, sample in sides[0].items()}
    sides = [{c: s[np.argsort(s.identity)] for c, s in side.items()} for side in sides]
    pairs = {category: (sides[0][category], sides[1][category]) for category in binnings}
    totals = {category: _totals(plan, category, pair) for category, pair in pairs.items()}
    for category, (_, sample) in pairs.items():
        if not sample.usable.any():
            raise _no_overlap(plan, category, surveys[0][category], surveys[1][category])
    effects = {
        category: (pairing.design_effects(0, keyed[0]), pairing.design_effects(1, keyed[1]))
        for category, pairing in pairings.items()
    }
    learned = fit_folds(plan, binnings, pairs, effects)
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
            replica_scales=replica_scales(plan, binnings[category], pairs[category], settled),
            replica_lean=replica_lean(plan),
            folds=settled,
        )
        drivers: Counter[tuple[int, ...]] = Counter()
        for result in learned[category]:
            drivers.update(result.fit.drivers)
        trained[category] = Trained(correction, of_original, of_target, dict(drivers))
    return trained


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


def _predict(
    original: Stream, learned: Mapping[Category, Sequence[Learned]], sizes: Mapping[Category, int]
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
    learned: Learned,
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
