"""Fitting the maps of all variables, each given those before it, and their replicas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reweightkit.arrays import Array, Floats
from reweightkit.morph.equations import moved_back
from reweightkit.morph.matching import Solved, balancing_weights, fit_transport, identity
from reweightkit.morph.rows import Rows, fit_law, fit_propensity
from reweightkit.morph.scale import Scale
from reweightkit.morph.terms import Dictionary
from reweightkit.morph.transport import Conditions, Law, Transport, both_ends, break_ties
from reweightkit.stats.resampling import Resampling
from reweightkit.stats.special_values import counted, distant_values
from reweightkit.stats.weighted import effective_size
from reweightkit.threads import one_blas_thread
from reweightkit.trees.losses import sigmoid

FEWEST_EVENTS = 10  # effective events of each sample, below which a variable is left as it is
_DITHER = 0.005  # gives a width to the scores of a variable that its conditions fix exactly
_PURE = 0.4, 0.9  # purities over the whole sample's, from which rows count in part, and in full
_FOR_COORDINATES = 30_000  # rows of each sample
_FOR_PROPENSITY = 200_000
_FOR_LINKS = 8_000  # rows of the target that show how a map follows the maps before it


@dataclass(frozen=True)
class MorphSample:
    """Rows in a random order. The last axis of each array runs over them."""

    given: Floats
    variables: Floats
    draws: Floats  # between 0 and 1, for each variable; they part ties
    weight: Floats
    scales: Sequence[Scale]


def fit_chain(
    original: MorphSample,
    target: MorphSample,
    sentinels: Sequence[Floats],
    resampling: Resampling | None = None,
) -> list[Transport]:
    """The map of each variable. `sentinels` are those of each given feature."""
    with one_blas_thread():
        chain = _Chain(original, target)
        chain.fit(sentinels)
        return chain.with_replicas(resampling) if resampling else chain.transports


def bytes_a_row(variables: int, given: int) -> int:
    """The working memory of `fit_chain`."""
    return 320 + 32 * variables + 22 * given


def overlap_factors(
    original: Floats, original_weight: Floats, target: Floats, target_weight: Floats
) -> tuple[Floats, Floats]:
    """Factors for both samples' weights that make their (features, events) alike."""
    conditions, dictionary = Conditions(np.hstack([original, target]), np.float32), Dictionary()
    sizes = [len(original_weight), len(target_weight)]
    for k, values in enumerate(conditions.values):
        some = values[_some(sizes)]
        conditions.add_coordinates(dictionary.add_given(k, some, distant_values(*counted(some))))
    weight = np.concatenate([_in_events(original_weight), _in_events(target_weight)])
    none, every = np.zeros(len(weight)), np.ones(len(weight), bool)
    rows = Rows(dictionary, conditions.coordinates, (none, none), none, every, weight, sizes[0])
    with one_blas_thread():
        odds = fit_propensity(rows.thinned(_FOR_PROPENSITY))
    chance = sigmoid(odds(rows.coordinates)[0].clip(-14, 14))
    return chance[: sizes[0]], 1 - chance[sizes[0] :]


def _worth(sample: MorphSample) -> Floats | float:
    """A factor that is 0 where the given features hold little but subtracted background.

    A fit would run away there. The factor follows the purity, the sum of the weights over that of
    their sizes, and so changes no distribution at given features.
    """
    sides = sample.weight < 0, sample.weight > 0
    negative, positive = (np.abs(sample.weight[side]) for side in sides)
    if not len(sample.given) or len(negative) < FEWEST_EVENTS:
        return 1.0
    given = (sample.given[:, side] for side in sides)
    of_negative, of_positive = overlap_factors(next(given), negative, next(given), positive)
    chance = np.zeros(len(sample.weight))  # to be positive, with each side in effective events
    chance[sides[0]], chance[sides[1]] = of_negative, 1 - of_positive
    overall = sample.weight.sum() / (positive.sum() + negative.sum())
    plus = chance * positive.sum() / effective_size(positive)
    minus = (1 - chance) * negative.sum() / effective_size(negative)
    return np.asarray(np.interp((plus - minus) / (plus + minus) / overall, _PURE, [0, 1]))


def _in_events(weight: Floats) -> Floats:
    """Weights that add up to their effective size."""
    return np.asarray(weight / weight.sum() * effective_size(weight))


def _some(sizes: Sequence[int]) -> Array:
    """The rows of two samples that settle the coordinates."""
    first, second = (min(size, _FOR_COORDINATES) for size in sizes)
    return np.concatenate([np.arange(first), sizes[0] + np.arange(second)])


class _Chain:
    def __init__(self, original: MorphSample, target: MorphSample) -> None:
        self.samples = [
            replace(s, weight=_in_events(s.weight * _worth(s))) for s in (original, target)
        ]
        self.variables = len(original.scales)
        self.dictionary = Dictionary()
        self.transports: list[Transport] = []
        self.solved: list[Solved | None] = []
        self.parting_laws: dict[int, Law] = {}  # by variable: see `_parting_law`

    def _given(self, most: tuple[int | None, int | None] = (None, None)) -> Conditions:
        return Conditions(
            np.hstack([s.given[:, :n] for s, n in zip(self.samples, most, strict=True)]), np.float32
        )

    def _rows(
        self, j: int, conditions: Conditions, most: tuple[int | None, int | None] = (None, None)
    ) -> Rows:
        """For variable j, the `most` first rows of each sample."""
        ends, draws, weights = [], [], []
        for sample, n in zip(self.samples, most, strict=True):
            ends.append(sample.scales[j].interval(sample.variables[j, :n]))
            draws.append(sample.draws[j, :n])
            weights.append(sample.weight[:n])
        low, high = (np.concatenate(both) for both in zip(*ends, strict=True))
        if not any(sample.scales[j].has_ties for sample in self.samples):
            noise = [np.random.default_rng([j, k]).normal(size=len(d)) for k, d in enumerate(draws)]
            low = high = high + _DITHER * np.concatenate(noise)
        scores = low, high
        known = ~np.isnan(scores[1])
        weight = np.concatenate(weights) * known
        scores = both_ends(np.nan_to_num, scores)
        coordinates, draw = conditions.coordinates, np.concatenate(draws)
        if law := self.parting_laws.get(j):
            local = law.at(coordinates)
            spread = local.score(break_ties(local.residuals(scores), draw))
            first = len(draws[0])
            scores = both_ends(lambda end: np.r_[end[:first], spread[first:]], scores)
        return Rows(self.dictionary, coordinates, scores, draw, known, weight, len(draws[0]))

    def fit(self, sentinels: Sequence[Floats]) -> None:
        conditions, dictionary = self._given(), self.dictionary
        some = _some([len(sample.weight) for sample in self.samples])
        coordinates = []
        for k, (values, special) in enumerate(zip(conditions.values, sentinels, strict=True)):
            coordinates += dictionary.add_given(k, values[some], special)

        propensity, weighed = None, np.empty(0, bool)
        for j in range(self.variables):
            conditions.add_coordinates(coordinates)
            rows = self._rows(j, conditions)
            transport, solved = identity(), None
            if (
                min(rows.weight[: rows.originals].sum(), rows.weight[rows.target].sum())
                >= FEWEST_EVENTS
            ):
                # Earlier variables are alike by now, so only other gaps call for another one.
                if propensity is None or not np.array_equal(weighed, rows.weight != 0):
                    propensity = fit_propensity(rows.thinned(_FOR_PROPENSITY))
                    weighed = rows.weight != 0
                own, other = (sample.scales[j] for sample in self.samples)
                if other is not own and not other.step and (law := _parting_law(rows)):
                    self.parting_laws[j] = law
                    rows = self._rows(j, conditions)
                transport, solved = fit_transport(rows, propensity)
            self.transports.append(transport.model_copy(update={"coordinates": coordinates}))
            self.solved.append(solved)
            if j + 1 < self.variables:
                _pass_on(transport, rows, conditions)
                score, residual = (values[some] for values in conditions.values[-2:])
                coordinates = dictionary.add_variable(len(conditions.values) - 2, score, residual)

    def with_replicas(self, resampling: Resampling) -> list[Transport]:
        """By the linear response to the resampled weights, and to the earlier maps' replicas."""
        conditions, changes = self._given(), []
        for j, (transport, solved) in enumerate(zip(self.transports, self.solved, strict=True)):
            conditions.add_coordinates(transport.coordinates)
            rows = self._rows(j, conditions)
            residual = _pass_on(transport, rows, conditions)
            changes.append(
                _own_changes(solved, rows, residual, resampling)
                if solved
                else np.zeros((len(resampling), 1))
            )
        if len(changes) > 1:
            nominal = self._link(None, [np.zeros(change.shape[1]) for change in changes])
            for r in range(len(resampling)):
                self._link(nominal, [change[r] for change in changes])
        pairs = zip(self.transports, changes, strict=True)
        return [transport.model_copy(update={"replicas": change}) for transport, change in pairs]

    def _link(self, nominal: list[Floats] | None, changes: Sequence[Floats]) -> list[Floats]:
        """Add to one replica's `changes` what each map owes to the earlier ones; give the sums."""
        most = 0, _FOR_LINKS
        conditions, sums = self._given(most), []
        share = self.samples[1].weight[:_FOR_LINKS].size / self.samples[1].weight.size
        for j, (transport, solved) in enumerate(zip(self.transports, self.solved, strict=True)):
            conditions.add_coordinates(transport.coordinates)
            rows = self._rows(j, conditions, most)
            sums.append(np.empty(0))
            if solved and j:
                contrast = balancing_weights(rows, solved.equations.propensity)[0]
                sums[j] = solved.equations.sums(rows, _residual(transport, rows), contrast) / share
                if nominal:
                    changes[j][:] += solved.response @ (sums[j] - nominal[j])
            varied = transport.with_amplitudes(transport.amplitudes.amplitudes + changes[j])
            _pass_on(varied, rows, conditions)
        return sums


def _parting_law(rows: Rows) -> Law | None:
    """The target's own law, if more of its events than of the original's lie in point masses.

    Nothing tells one map from another within the target's tie, so a fit would run away there. This
    law gives each of those events a score of its own, once and for all.
    """
    is_tied, sides = rows.scores[0] < rows.scores[1], (slice(rows.originals), rows.target)
    first, second = (np.average(is_tied[side], weights=rows.weight[side]) for side in sides)
    if second <= first:
        return None
    part = replace(rows, weight=rows.weight * rows.is_target).thinned(_FOR_COORDINATES)
    return fit_law(part, part.scores, identity().law, 12)


def _residual(transport: Transport, rows: Rows) -> Floats:
    residuals = transport.law.enter(rows.coordinates).residuals(rows.scores)
    return break_ties(moved_back(transport, rows, residuals), rows.draw)


def _pass_on(transport: Transport, rows: Rows, conditions: Conditions) -> Floats:
    """Make a variable a condition, as the original would have it, and return its residuals."""
    residual = _residual(transport, rows)
    conditions.add_variable(
        transport.law.at(rows.coordinates), np.where(rows.has_score, residual, np.nan)
    )
    return residual


def _own_changes(solved: Solved, rows: Rows, residual: Floats, resampling: Resampling) -> Floats:
    """How each replica's weights change the amplitudes: (replicas, amplitudes)."""
    contrast = balancing_weights(rows, solved.equations.propensity)[0]

    def of_side(side: int, start: int) -> Floats:
        def of_block(block: slice, factors: Array) -> Floats:
            own = slice(start + block.start, start + block.stop)
            parts = solved.equations.parts(rows, residual, contrast, own)
            return np.asarray((factors - 1) @ parts.T, np.float64)

        return resampling.sum(side, of_block)

    return (of_side(0, 0) + of_side(1, rows.originals)) @ solved.response.T
