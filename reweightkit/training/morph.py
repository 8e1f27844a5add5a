"""Training a morph: a scale for each variable, then the chain of its maps in each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from operator import or_

import numpy as np
from pydantic import Field

from reweightkit.arrays import Floats
from reweightkit.errors import InputError
from reweightkit.expr import Formula
from reweightkit.models.domain import Domain
from reweightkit.models.events import Category, Events, Stream
from reweightkit.models.morph import Morph, draws_of
from reweightkit.morph.chain import (
    FEWEST_EVENTS,
    MorphSample,
    bytes_a_row,
    fit_chain,
    overlap_factors,
)
from reweightkit.morph.scale import Scale, Support, differ_grossly
from reweightkit.morph.transport import Transport
from reweightkit.sample.account import Account
from reweightkit.sample.profile.support import Bounds, given_sentinels, support_of
from reweightkit.stats.weighted import effective_size
from reweightkit.training.path import FoldData, Options, Training
from reweightkit.training.table import Columns

_NUMBERS, _AMPLITUDES = 1500, 120  # that a map saves as a rule, and how many a replica varies


class MorphOptions(Options):
    """What is asked of a morph's training."""

    bounds: dict[Formula, Bounds] = Field(
        {}, description="A variable's `[low, high]`, with `null` for none; inferred if omitted."
    )


def train(
    streams: Mapping[str, Stream],
    options: MorphOptions,
    variables: Sequence[str],
    given: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> dict[Category, Morph]:
    """Learn the maps from the first stream to the second; both read `variables`, then `given`."""
    training, count = Training(streams, options, [*variables, *given], categories), len(variables)
    domains = {c: _shared_domain(training, c, count) for c in training.surveys}
    scales = {c: _scales(training, c, variables, options) for c in training.surveys}
    sentinels = {
        category: [
            given_sentinels(
                name,
                [found.subsample.events().x[j] for found in surveys],
                options.assume,
                training.accounts[0],
            )
            for j, name in enumerate(given, count)
        ]
        for category, surveys in training.surveys.items()
    }

    def columns(category: Category, side: int, events: Events) -> Columns:
        return {"x": events.x, "key": events.key}

    def fit(fold: FoldData) -> list[Transport]:
        tables, samples = fold.tables(), []
        for name, table, own in zip(streams, tables, scales[fold.category], strict=True):
            if effective_size(table.weight) < FEWEST_EVENTS:
                raise InputError(
                    f"the {name} has too few events{training.where(fold.category)}: each fold "
                    f"needs {FEWEST_EVENTS} effective ones to learn from"
                )
            values, conditions = np.split(table["x"], [count])
            draws = draws_of(table["key"], conditions, own, options.seed)
            samples.append(MorphSample(conditions, values, draws, table.weight, own))
        resampling = fold.resampling(tables) if options.replicas else None
        return fit_chain(samples[0], samples[1], sentinels[fold.category], resampling)

    training.check_size(lambda _: count * (_NUMBERS + _AMPLITUDES * options.replicas))
    training.encode(columns, bytes_a_row(count, len(given)), drop_excess=True)
    morphs = {}
    for category, folds in training.fit_folds(fit).items():
        first, second = scales[category]
        others = [None if b is a else b for a, b in zip(first, second, strict=True)]
        morphs[category] = Morph(
            domain=domains[category], scales=first, target_scales=others, folds=folds
        )
    return morphs


def _scales(
    training: Training, category: Category, variables: Sequence[str], options: MorphOptions
) -> tuple[list[Scale], list[Scale]]:
    """Each sample's scale for each variable. As a rule they share it, which adds no noise."""
    surveys, count = training.surveys[category], len(variables)
    events = [found.subsample.events() for found in surveys]

    @cache
    def at_like_given() -> list[Floats]:
        first, second = events
        factors = overlap_factors(first.x[count:], first.weight, second.x[count:], second.weight)
        return [own.weight * factor for own, factor in zip(events, factors, strict=True)]

    def support_in(j: int, sides: Sequence[int], account: Account) -> Support:
        domain = reduce(or_, (surveys[side].domain for side in sides))
        samples, extremes = [events[side].x[j] for side in sides], (domain.low[j], domain.high[j])
        bounds = options.bounds.get(variables[j])
        return support_of(variables[j], samples, extremes, bounds, options.assume, account)

    def of_variable(j: int) -> list[Scale]:
        samples, concluded = [own.x[j] for own in events], Account()
        support = support_in(j, (0, 1), concluded)
        _refuse_unmeasured(training, category, variables[j], support, samples)
        shared = Scale.of(samples[0], samples[1], support)

        def are_unlike(weights: Sequence[Floats]) -> bool:
            return differ_grossly(shared, support, [*zip(samples, weights, strict=True)])

        if not (are_unlike([own.weight for own in events]) and are_unlike(at_like_given())):
            training.accounts[0].assumptions += concluded.assumptions
            return [shared, shared]
        training.accounts[0].assumptions.append(
            f"{variables[j]} differs so much between the samples{training.where(category)} that "
            "the fit starts from matching its two distributions as a whole."
        )
        supports = [support_in(j, [side], training.accounts[0]) for side in (0, 1)]
        # The original is not held to bounds that only its own events show.
        supports[0] = replace(supports[0], low=support.low, high=support.high)
        supports = [replace(own, sentinels=support.sentinels) for own in supports]
        return [*map(Scale.of_one, samples, at_like_given(), supports)]

    first, second = map(list, zip(*map(of_variable, range(count)), strict=True))
    return first, second


def _refuse_unmeasured(
    training: Training, category: Category, name: str, support: Support, samples: list[Floats]
) -> None:
    """A variable that would silently stay as it is, in all events or in most."""
    for side, values in zip(training.streams, samples, strict=True):
        whose = f"the {side}{training.where(category)}"
        measured = len(replace(support, low=-np.inf, high=np.inf).measured(values))
        if 2 * len(support.measured(values)) < measured:
            raise InputError(f"most values of {name} in {whose} lie beyond its `bounds`")
        if not measured and len(support.measured(samples[0])):
            raise InputError(f"{name} is missing, or a sentinel, in all of {whose}")


def _shared_domain(training: Training, category: Category, variables: int) -> Domain:
    """The original's, with each given feature only as far as the target has it too."""
    own, other = (found.domain for found in training.surveys[category])
    is_given = np.arange(len(own.low)) >= variables
    low = np.where(is_given, np.maximum(own.low, other.low), own.low)
    high = np.where(is_given, np.minimum(own.high, other.high), own.high)
    share_gaps = np.logical_and(own.missing, other.missing)
    for j in np.flatnonzero(is_given & (low > high) & ~share_gaps).tolist():
        first, second = training.streams
        raise InputError(
            f"the {second}{training.where(category)} lacks the {first}'s range of the given "
            f"feature {training.features[j]}: it runs from {_range(own, j)} in the {first}, and "
            f"from {_range(other, j)} in the {second}. Do their units differ?"
        )
    return Domain(low=low, high=high, missing=own.missing)


def _range(domain: Domain, j: int) -> str:
    low, high = domain.low[j], domain.high[j]
    return f"{low:.6g} to {high:.6g}" if low <= high else "NaN to NaN"
