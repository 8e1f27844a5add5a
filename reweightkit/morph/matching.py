"""Fitting one variable's map, from coarse to fine: its law, its modes and its terms."""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.morph.equations import Equations, Solver, moved_back
from reweightkit.morph.expansion import Expansion, Term
from reweightkit.morph.modes import Modes
from reweightkit.morph.regression import WIDE, Regression
from reweightkit.morph.rows import Rows, constant, fit_law, part_of
from reweightkit.morph.terms import NARROWNESS
from reweightkit.morph.transport import Interval, Law, Transport, both_ends, break_ties
from reweightkit.trees.losses import sigmoid

# From coarse to fine: the rows of each sample, the most knots, and the steps for the law.
_STAGES = ((4_000, 3, 6), (30_000, 9, 2), (None, 25, 2))
_SETTLED, _FAR_APART = 0.3, 0.8  # moves, in widths
_USUAL = 3.0  # a mean square of a row's scores
_FOR_MODES = 50_000  # rows of each sample
_FREE_MODES = 4  # whose mean amplitudes are not shrunk: shift, width, skew and tails
_LEAST_PRIOR = 0.3  # of other means, and of trends in shift and width, over their own variance


class Solved(NamedTuple):
    """What the replicas of a map need."""

    equations: Equations
    response: Floats  # of its amplitudes to the sums


def identity(law: Law | None = None) -> Transport:
    """The map that moves nothing."""
    return Transport(
        coordinates=[],
        law=law or Law(location=constant(0), log_width=constant(0)),
        knots=np.array([-1.0, 0, 1]),
        modes=np.ones((1, 3)),
        amplitudes=constant(0),
    )


def fit_transport(rows: Rows, propensity: Expansion) -> tuple[Transport, Solved | None]:
    """The map, without its coordinates, and its equations unless nothing can be moved."""
    transport, solved = identity(), None
    for most, knots, steps in _STAGES:
        part = rows.thinned(most) if most else rows
        if part is rows and most and solved:  # the last stage has the same rows
            continue
        before = np.inf
        for _ in range(3):  # a large move changes the law that both samples share
            local, is_first = transport.law.enter(part.coordinates), not solved
            back = moved_back(transport, part, local.residuals(part.scores))
            law = fit_law(part, both_ends(local.score, back), transport.law, steps)
            matching = _Matching.of(part, propensity, law, both_ends(local.score, back), knots)
            if not matching:
                return identity(law), None
            found, equations, distance = matching.solve(transport, is_last=not most)
            if not most and distance > max(_FAR_APART, 2 * before):  # steps that grow run away
                break
            transport, solved, before = found, equations, distance
            if is_first and distance > _FAR_APART:
                transport = _between_laws(part, law)
            elif distance < _SETTLED:
                break
    return transport, solved


def _between_laws(rows: Rows, pooled: Law) -> Transport:
    """The linear map from the original's own law to the target's, as a start."""
    own, other = (
        fit_law(
            replace(rows, weight=rows.weight * (rows.is_target == side)), rows.scores, pooled, 12
        )
        for side in (0, 1)
    )
    own.enter(rows.coordinates)
    design, weight = replace(rows).design, np.abs(rows.weight)
    first, second = own.at(design.of_few), other.at(design.of_few)
    values = np.array([second.location - first.location, second.width - first.width]) / first.width
    shifts = [(NARROWNESS, *term[:2]) for law in (own, other) for term in law.location.terms()]
    terms = sorted({(), *shifts, *own.log_width.terms(), *other.log_width.terms()})
    regression = Regression.of(design, terms, weight, weight)
    amplitudes = regression.nearest(values, weight, _room(values, terms))
    knots = np.array([-1.0, 0, 1])
    linear = {"modes": np.array([np.ones(3), knots]), "amplitudes": Expansion.of(terms, amplitudes)}
    return identity(own).model_copy(update=linear)


def _room(values: Floats, terms: list[Term]) -> Floats:
    """A prior that leaves these terms free to follow such (functions, rows)."""
    return np.outer(WIDE + np.square(values).mean(axis=1), np.ones(len(terms)))


class _Matching:
    """The equations for one law and one set of modes."""

    def __init__(
        self, rows: Rows, propensity: Expansion, law: Law, modes: Modes, scores: Interval
    ) -> None:
        local = law.enter(rows.coordinates)
        self.residuals, alike = local.residuals(rows.scores), local.residuals(scores)
        # Where the tails of the residuals gather at some conditions, sums there are noisier.
        squares = np.square(modes.scores).mean(axis=0)
        noise = np.interp(break_ties(alike, rows.draw), modes.knots, squares)
        noise = noise.clip(min=_USUAL) / _USUAL
        self.rows = replace(rows, dictionary=rows.dictionary.with_law(), noise=noise)
        self.propensity, self.law, self.modes = propensity, law, modes
        self.contrast, self.overlap = balancing_weights(rows, propensity)
        self.variance = self.contrast**2 * noise
        self.centres = constant(*np.zeros(len(modes.scores)))

    @classmethod
    def of(
        cls, rows: Rows, propensity: Expansion, law: Law, scores: Interval, most_knots: int
    ) -> "_Matching | None":
        """With the modes that suit these scores, in which the samples are roughly alike."""
        part, index = rows.thinned(_FOR_MODES), rows.first(_FOR_MODES)[0]
        contrast, overlap = balancing_weights(part, propensity)
        if not overlap.sum() > 0:
            return None
        events = overlap.sum() ** 2 / np.square(contrast).sum()
        reach = min(NormalDist().inv_cdf(1 - min(5 / events, 0.15)), 1.4 + most_knots / 10)
        residuals = law.at(part.coordinates).residuals(part_of(scores, index))
        count = min(most_knots, 1 + 2 * int(reach**2 + 0.5))
        modes = Modes.of(residuals, part.draw, overlap, contrast**2, reach, count)
        return cls(rows, propensity, law, modes, scores) if modes else None

    def solve(self, start: Transport, *, is_last: bool) -> tuple[Transport, Solved, float]:
        """The map, its equations, and how far it is from `start`, in widths."""
        design, variance = self.rows.design, self.variance
        values, slope = self._in_these_modes(start)
        information = self.overlap.copy()
        information[design.few] /= slope  # where the map stretches, the way back is shorter
        terms = sorted({(), *start.amplitudes.terms()})
        regression = Regression.of(design, terms, information, variance)
        wide = _room(values, terms)
        transport = self._transport(
            Expansion.of(terms, regression.nearest(values, information, wide))
        )
        for every_single in [False, True][: 1 + is_last]:
            transport, solved = self._improved(transport, information, every_single)
        moved = transport.amplitudes(design.of_few) - values
        return transport, solved, float(np.sqrt(np.square(moved).sum(axis=0)).mean())

    def _improved(
        self, transport: Transport, information: Floats, every_single: bool
    ) -> tuple[Transport, Solved]:
        """Choose terms and their priors by what this map leaves, and solve for them."""
        rows, design, variance = self.rows, self.rows.design, self.variance
        back = break_ties(moved_back(transport, rows, self.residuals), rows.draw)
        scores = self.modes.scores_at(back)
        scores -= self.centres(rows.coordinates)
        terms = design.candidates(
            transport.amplitudes, self.contrast * scores[:3], variance, every_single=every_single
        )
        terms = [*dict.fromkeys([*terms, *self.centres.terms()])]
        regression = Regression.of(design, terms, information, variance)
        if len(terms) > 1:
            self.centres = regression.sparse_fit(self.centres, scores * self.overlap.astype("f4"))
        del scores

        every = np.ones((len(transport.modes), len(terms)), bool)
        equations = Equations(self.modes, self.propensity, self.centres, terms, every)
        sums = equations.sums(rows, back, self.contrast).reshape(every.shape)
        prior = _prior(
            regression, regression.gradient(regression.amplitudes(transport.amplitudes), sums)
        )
        live = np.flatnonzero(prior.any(axis=0))
        regression, prior, terms = regression.only(live), prior[:, live], [terms[m] for m in live]
        nearest = regression.nearest(transport.amplitudes(design.of_few), information, 10 * prior)
        equations = replace(equations, terms=terms, live=prior > 0)
        solver = Solver(equations, rows, self.residuals, self.contrast, regression)
        near = self._transport(Expansion.of(terms, nearest, prior > 0))
        transport, response = solver.solve(near, prior[prior > 0])
        return transport, Solved(equations, response)

    def _transport(self, amplitudes: Expansion) -> Transport:
        knots, modes = self.modes.knots, self.modes.displacements
        return Transport(
            coordinates=[], law=self.law, knots=knots, modes=modes, amplitudes=amplitudes
        )

    def _in_these_modes(self, other: Transport) -> tuple[Floats, Floats]:
        """Another map's amplitudes at the few rows, and its slope there."""
        coordinates, knots = self.rows.design.of_few.copy(), self.modes.knots
        own, theirs = self.law.at(coordinates), other.law.enter(coordinates)
        amplitudes = other.amplitudes(coordinates)
        before = (own.score(knots[:, None]) - theirs.location) / theirs.width
        moves = np.array([other.move(u, amplitudes) - u for u in before]) * theirs.width / own.width
        share = np.exp(-(np.linspace(-2.5, 2.5, len(knots)) ** 2) / 2)
        modes = self.modes.displacements
        values = np.linalg.solve(modes * share @ modes.T, modes * share) @ moves
        low, high = len(knots) // 4, -1 - len(knots) // 4
        return values, (1 + (moves[high] - moves[low]) / (knots[high] - knots[low])).clip(0.1, 10)


def _prior(regression: Regression, gradient: Floats) -> Floats:
    """The learned one, but with room for the commonest differences, so that replicas vary them."""
    prior, least = regression.learned_priors(gradient), _LEAST_PRIOR / regression.hessian.diagonal()
    trends = [*map(regression.terms.index, regression.design.dictionary.trends)]
    prior[:2, trends] = np.maximum(prior[:2, trends], least[trends])
    prior[:, 0] = np.maximum(prior[:, 0], least[0])
    # A sharp difference of shape is spread over all the fine modes, and may be clear in none.
    fine = gradient[_FREE_MODES:, 0] ** 2 / regression.hessian[0, 0]
    free = len(prior) if fine.sum() > len(fine) + 3 * np.sqrt(2 * len(fine)) else _FREE_MODES
    prior[:free, 0] = np.maximum(prior[:free, 0], WIDE)
    return prior


def balancing_weights(rows: Rows, propensity: Expansion) -> tuple[Floats, Floats]:
    """Those of the samples' difference at like conditions, and of where both have rows."""
    chance = sigmoid(propensity(rows.coordinates)[0].clip(-14, 14))
    return rows.weight * (rows.is_target - chance), rows.weight * chance * (1 - chance)
