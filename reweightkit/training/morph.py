"""Training a morph: a scale for each variable, then the chain of its maps in each fold."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from reweightkit.errors import InputError
from reweightkit.expr import Formula
from reweightkit.models.domain import Domain
from reweightkit.models.events import Category, Events, Stream
from reweightkit.models.morph import Morph, draws_of
from reweightkit.morph.chain import FEWEST_EVENTS, MorphSample, bytes_a_row, fit_chain
from reweightkit.morph.scale import Scale
from reweightkit.morph.transport import Transport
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
        tables, own, samples = fold.tables(), scales[fold.category], []
        for name, table in zip(streams, tables, strict=True):
            if effective_size(table.weight) < FEWEST_EVENTS:
                raise InputError(
                    f"the {name} has too few events{training.where(fold.category)}: each fold "
                    f"needs {FEWEST_EVENTS} effective ones to learn from"
                )
            values, conditions = np.split(table["x"], [count])
            draws = draws_of(table["key"], conditions, own, options.seed)
            samples.append(MorphSample(conditions, values, draws, table.weight))
        resampling = fold.resampling(tables) if options.replicas else None
        return fit_chain(samples[0], samples[1], own, sentinels[fold.category], resampling)

    training.check_size(lambda _: count * (_NUMBERS + _AMPLITUDES * options.replicas))
    training.encode(columns, bytes_a_row(count, len(given)), drop_excess=True)
    return {
        category: Morph(domain=domains[category], scales=scales[category], folds=folds)
        for category, folds in training.fit_folds(fit).items()
    }


def _scales(
    training: Training, category: Category, variables: Sequence[str], options: MorphOptions
) -> list[Scale]:
    original, target = surveys = training.surveys[category]
    both, scales = original.domain | target.domain, []
    for j, name in enumerate(variables):
        samples = [found.subsample.events().x[j] for found in surveys]
        extremes, bounds = (both.low[j], both.high[j]), options.bounds.get(name)
        support = support_of(name, samples, extremes, bounds, options.assume, training.accounts[0])
        scales.append(Scale.of(samples[0], samples[1], support))
    return scales


def _shared_domain(training: Training, category: Category, variables: int) -> Domain:
    """The original's, with each given feature only as far as the target has it too."""
    own, other = (found.domain for found in training.surveys[category])
    is_given = np.arange(len(own.low)) >= variables
    low = np.where(is_given, np.maximum(own.low, other.low), own.low)
    high = np.where(is_given, np.minimum(own.high, other.high), own.high)
    share_gaps = np.logical_and(own.missing, other.missing)
    for j in np.flatnonzero(is_given & (low > high) & ~share_gaps):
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
