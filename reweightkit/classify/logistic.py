"""Logistic regression of two samples with signed weights, on any basis, in bounded memory.

It fits linear models, the last layer of a network, and the calibration of a score.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.stats.weighted import effective_size
from reweightkit.threads import blocks, one_blas_thread, parallel_map
from reweightkit.trees.losses import cross_entropy, pulling, sigmoid

Basis = Callable[[slice], Floats]  # the terms of a range of events: (terms, events)

_BLOCK = 4096
_REPLICAS_AT_ONCE = 32
_SETTLED = 1e-3  # of the log likelihood


@dataclass(frozen=True)
class _Sample:
    basis: Basis
    weight: Floats
    scale: float
    sign: float  # +1 for the negative sample, whose loss rises with the score


class LogisticProblem:
    """Finds coefficients whose score is ln(density of the second sample / density of the first).

    Both samples are scaled to one total, such that the loss is a log likelihood of the effective
    events. A Gaussian prior of the given `precision` holds each coefficient near `centre`.
    """

    def __init__(
        self,
        bases: Sequence[Basis],
        weights: Sequence[Floats],
        centre: Floats,
        precision: Floats | float,
    ) -> None:
        total = 2 / sum(1 / effective_size(weight) for weight in weights)
        self._samples = [
            _Sample(basis, weight, total / weight.sum(), sign)
            for basis, weight, sign in zip(bases, weights, (1.0, -1.0), strict=True)
        ]
        self._centre, self._precision = centre, np.full(len(centre), precision)

    def solve(self) -> Floats:
        """Newton's method from the prior's centre; a step that does not gain is halved."""
        with one_blas_thread():
            best = self._centre
            loss, gradient, hessian = self._expand(best)
            step = -self._inverse(hessian) @ gradient
            for _ in range(60):
                if -gradient @ step < _SETTLED:
                    break
                trial = self._expand(best + step)
                if trial[0] < loss:
                    best, (loss, gradient, hessian) = best + step, trial
                    step = -self._inverse(hessian) @ gradient
                else:
                    step = step / 2
            return best

    def replicas(self, solution: Floats, counts: Iterable[tuple[Bytes, Bytes]]) -> Floats:
        """A row of coefficients for each bootstrap replica, by one Newton step from `solution`.

        The first term must be the constant. It keeps the first sample's mean of exp(score).
        """
        rows, remaining = [np.empty((0, len(solution)))], iter(counts)
        with one_blas_thread():
            inverse = self._inverse(self._expand(solution)[2])
            while batch := list(islice(remaining, _REPLICAS_AT_ONCE)):
                first, second = zip(*batch, strict=True)
                pulls = map(self._gradient_changes, self._samples, [solution] * 2, (first, second))
                moved = solution - sum(pulls) @ inverse
                moved[:, 0] += self._log_mean_changes(solution, moved, first)
                rows.append(moved)
        return np.concatenate(rows)

    def _expand(self, at: Floats) -> tuple[float, Floats, Floats]:
        """The loss, its gradient and its Hessian."""

        def of_sample(sample: _Sample) -> Floats:
            def of_block(rows: slice) -> Floats:
                terms, weight = sample.basis(rows), sample.scale * sample.weight[rows]
                error = sample.sign * (at @ terms)
                loss, wrong = cross_entropy(error, weight), sigmoid(error)
                weight = pulling(error, weight)
                gradient = terms @ (sample.sign * weight * wrong)
                hessian = (terms * (weight * wrong * (1 - wrong))) @ terms.T
                return np.concatenate([[loss], gradient, hessian.ravel()])

            return _add_blocks(of_block, len(sample.weight))

        sums = np.add(*map(of_sample, self._samples))
        loss, gradient, hessian = np.split(sums, [1, 1 + len(at)])
        pull = self._precision * (at - self._centre)
        loss += pull @ (at - self._centre) / 2
        return float(loss[0]), gradient + pull, hessian.reshape(len(at), len(at))

    def _inverse(self, hessian: Floats) -> Floats:
        """With the prior; signed weights can bend the loss downwards, which counts as upwards."""
        curvatures, axes = np.linalg.eigh(hessian)
        return np.linalg.inv((axes * np.abs(curvatures)) @ axes.T + np.diag(self._precision))

    def _gradient_changes(self, sample: _Sample, at: Floats, counts: Sequence[Bytes]) -> Floats:
        """How resampling, with the total held, changes a sample's gradient: (replicas, terms)."""

        def of_block(rows: slice) -> Floats:
            terms, weight = sample.basis(rows), sample.scale * sample.weight[rows]
            error = sample.sign * (at @ terms)
            pulls = terms * (sample.sign * pulling(error, weight) * sigmoid(error))
            return _with_nominal(counts, rows) @ np.vstack([weight, pulls]).T

        sums = _add_blocks(of_block, len(sample.weight))
        changes = sums[1:] - sums[0]
        return np.asarray(changes[:, 1:] - np.outer(changes[:, 0] / sums[0, 0], sums[0, 1:]))

    def _log_mean_changes(self, nominal: Floats, moved: Floats, counts: Sequence[Bytes]) -> Floats:
        sample, coefficients = self._samples[0], np.vstack([nominal, moved])

        def of_block(rows: slice) -> Floats:
            weight = _with_nominal(counts, rows) * (sample.scale * sample.weight[rows])
            odds = np.exp(np.minimum(coefficients @ sample.basis(rows), 500.0))
            return np.array([(weight * odds).sum(axis=1), weight.sum(axis=1)])

        sums = _add_blocks(of_block, len(sample.weight))
        usable = (sums[:, 1:] > 0).all(axis=0) & (sums[:, 0] > 0).all()
        log_means = np.subtract(*np.log(np.where(sums > 0, sums, 1.0)))
        return np.where(usable, log_means[0] - log_means[1:], 0.0)


def calibrate(scores: Sequence[Floats], weights: Sequence[Floats]) -> tuple[float, float]:
    """The offset and slope that turn two samples' held-out scores into the log density ratio.

    This is Platt's scaling, with a slope that stays near 1 unless the events say otherwise.
    """

    def basis(score: Floats) -> Basis:
        return lambda rows: np.vstack([np.ones(len(score[rows])), score[rows]])

    prior = np.array([0.0, 1.0]), np.array([1e-3, 1 / 0.5**2])
    offset, slope = LogisticProblem([basis(score) for score in scores], weights, *prior).solve()
    return float(offset), max(float(slope), 0.0)


def _with_nominal(counts: Sequence[Bytes], rows: slice) -> Floats:
    return np.vstack([np.ones(rows.stop - rows.start), *(count[rows] for count in counts)])


def _add_blocks(function: Callable[[slice], Floats], events: int) -> Floats:
    """Sum over blocks of events, in the same order at any number of threads."""
    parts = blocks(events, _BLOCK)

    def add(group: slice) -> Floats:
        return np.asarray(sum(map(function, parts[group])))

    return np.asarray(sum(parallel_map(add, blocks(len(parts), -(-len(parts) // 16)))))
