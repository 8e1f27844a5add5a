"""Fitting one variable's map: the target, moved back by it, must look like the original.

For each mode k and each term, the equation is

    sum over both samples of weight * (is_target - p(c)) * term(c) * (score_k(u) - m_k(c)) = 0

where p is the chance that a row at the conditions c is the target's, and m_k is the mean score
there. It holds if either of those two is right, so their errors cancel to first order.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.morph.expansion import Expansion, Term
from reweightkit.morph.modes import Modes
from reweightkit.morph.regression import WIDE, Regression
from reweightkit.morph.rows import Rows, constant, fit_law, part_of
from reweightkit.morph.transport import Interval, Law, Transport, both_ends, parted
from reweightkit.trees.losses import sigmoid

# From coarse to fine: the rows of each sample, the most knots, and the steps for the law.
_STAGES = ((12_000, 3, 6), (40_000, 9, 3), (None, 25, 2))
_FOR_MODES = 50_000  # rows of each sample
_FREE_MODES = 4  # whose mean amplitudes are not shrunk: shift, width, skew and tails
_LEAST_PRIOR = 0.3  # of other means, and of trends in shift and width, over their own variance
_CONVERGED = 0.1  # a step, in standard errors


@dataclass(frozen=True)
class Equations:
    """Those that a map solves, for its replicas."""

    modes: Modes
    propensity: Expansion
    centres: Expansion  # the mean scores
    terms: list[Term]
    prior: Floats
    responses: list[Floats]  # for each mode, of its amplitudes to the sums


def identity(law: Law | None = None) -> Transport:
    """The map that moves nothing."""
    return Transport(
        coordinates=[],
        law=law or Law(location=constant(0), log_width=constant(0)),
        knots=np.array([-1.0, 0, 1]),
        modes=np.ones((1, 3)),
        amplitudes=constant(0),
    )


def moved_back(transport: Transport, rows: Rows, residuals: Interval) -> Interval:
    """The rows' residuals, with the target's as the original would have them."""
    amplitudes = transport.amplitudes(rows.coordinates[:, rows.target])

    def back(u: Floats) -> Floats:
        return np.r_[u[: rows.originals], transport.move(u[rows.target], amplitudes, back=True)]

    return both_ends(back, residuals)


def fit_transport(rows: Rows, propensity: Expansion) -> tuple[Transport, Equations | None]:
    """The map, without its coordinates, and its equations unless nothing can be moved."""
    transport, equations = identity(), None
    for most, knots, steps in _STAGES:
        part = rows.thinned(most) if most else rows
        for _ in range(3):  # a large move changes the law that both samples share
            local = transport.law.at(part.coordinates)
            back = moved_back(transport, part, local.residuals(part.scores))
            law = fit_law(part, both_ends(local.score, back), transport.law, steps)
            matching = _Matching.of(part, propensity, law, both_ends(local.score, back), knots)
            if not matching:
                return identity(law), None
            transport, equations, distance = matching.solve(transport, is_last=not most)
            if distance < 0.3:
                break
    return transport, equations


class _Matching:
    """The equations for one law and one set of modes."""

    def __init__(self, rows: Rows, propensity: Expansion, law: Law, modes: Modes) -> None:
        self.rows, self.propensity, self.law, self.modes = rows, propensity, law, modes
        self.contrast, self.overlap = balancing_weights(rows, propensity)
        self.residuals = law.at(rows.coordinates).residuals(rows.scores)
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
        return modes and cls(rows, propensity, law, modes)

    def solve(self, start: Transport, *, is_last: bool) -> tuple[Transport, Equations, float]:
        """The map, its equations, and how far it is from `start`, in widths."""
        design, variance = self.rows.design, self.contrast**2
        values, slope = self._in_these_modes(start)
        information = self.overlap.copy()
        information[design.few] /= slope  # where the map stretches, the way back is shorter
        regression = Regression(
            design, sorted({(), *start.amplitudes.terms()}), information, variance
        )
        amplitudes = Expansion.of(regression.terms, regression.nearest(values))

        for _ in range(1 + is_last):  # the second finds products of the first one's terms
            scores = self._scores(amplitudes)
            centred = self.contrast * (scores - self.centres(design.coordinates))
            terms = design.candidates(amplitudes, centred[:3], variance)
            regression = Regression(design, terms, information, variance)
            if len(terms) > 1:
                self.centres = regression.sparse_fit(
                    constant(*0 * scores[:, 0]), information * scores
                )
            centres = self.centres(design.coordinates)
            sums = design.sums(terms, self.contrast * (scores - centres))
            gradient = regression.gradient(regression.amplitudes(amplitudes), sums)
            prior = np.array([self._prior(regression, k, one) for k, one in enumerate(gradient)])
            live = np.flatnonzero(prior.any(axis=0))
            found, prior = regression.solve(gradient, prior)[:, live], prior[:, live]
            terms = [terms[m] for m in live]
            regression = Regression(design, terms, information, variance)
            found = self._converged(regression, found, prior, centres)
            amplitudes = Expansion.of(terms, found, prior > 0)

        # With a wider prior, the replicas spread as the posterior does, shrinkage's bias included.
        responses = [regression.response(4 * one) for one in prior]
        equations = Equations(self.modes, self.propensity, self.centres, terms, prior, responses)
        distance = np.sqrt(np.square(amplitudes(design.of_few) - values).sum(axis=0)).mean()
        return self._transport(amplitudes), equations, float(distance)

    def _transport(self, amplitudes: Expansion) -> Transport:
        knots, modes = self.modes.knots, self.modes.displacements
        return Transport(
            coordinates=[], law=self.law, knots=knots, modes=modes, amplitudes=amplitudes
        )

    def _scores(self, amplitudes: Expansion) -> Floats:
        back = moved_back(self._transport(amplitudes), self.rows, self.residuals)
        return self.modes.scores_at(parted(back, self.rows.draw))

    def _in_these_modes(self, other: Transport) -> tuple[Floats, Floats]:
        """Another map's amplitudes at the few rows, and its slope there."""
        coordinates, knots = self.rows.design.of_few, self.modes.knots
        own, theirs = self.law.at(coordinates), other.law.at(coordinates)
        amplitudes = other.amplitudes(coordinates)
        before = (own.score(knots[:, None]) - theirs.location) / theirs.width
        moves = np.array([other.move(u, amplitudes) - u for u in before]) * theirs.width / own.width
        share = np.exp(-(np.linspace(-2.5, 2.5, len(knots)) ** 2) / 2)
        modes = self.modes.displacements
        values = np.linalg.solve(modes * share @ modes.T, modes * share) @ moves
        low, high = len(knots) // 4, -1 - len(knots) // 4
        return values, (1 + (moves[high] - moves[low]) / (knots[high] - knots[low])).clip(0.1, 10)

    def _prior(self, regression: Regression, mode: int, gradient: Floats) -> Floats:
        prior = regression.learned_prior(gradient)
        trends = self.rows.dictionary.trends if mode < 2 else []
        kept = [0, *map(regression.terms.index, trends)]
        prior[kept] = np.maximum(prior[kept], _LEAST_PRIOR / regression.hessian.diagonal()[kept])
        if mode < _FREE_MODES:
            prior[0] = max(prior[0], WIDE)
        return prior

    def _converged(
        self, regression: Regression, amplitudes: Floats, prior: Floats, centres: Floats
    ) -> Floats:
        """Newton's steps, whose length follows from the last two, as the Jacobian is rough."""
        length, previous = 1.0, None
        for _ in range(8):
            scores = self._scores(Expansion.of(regression.terms, amplitudes))
            sums = self.rows.design.sums(regression.terms, self.contrast * (scores - centres))
            step = regression.solve(regression.gradient(amplitudes, sums), prior) - amplitudes
            pull = step @ regression.hessian
            if previous is not None:
                left = np.vdot(pull, previous) / np.vdot(previous @ regression.hessian, previous)
                length = float(np.clip(length / max(1 - left, 0.5), 0.1, 2))
            amplitudes, previous = amplitudes + length * step, step
            if np.vdot(pull, step) < _CONVERGED * np.count_nonzero(prior):
                break
        return amplitudes


def balancing_weights(rows: Rows, propensity: Expansion) -> tuple[Floats, Floats]:
    """Those of the samples' difference at like conditions, and of where both have rows."""
    chance = sigmoid(propensity(rows.coordinates)[0].clip(-14, 14))
    return rows.weight * (rows.is_target - chance), rows.weight * chance * (1 - chance)
