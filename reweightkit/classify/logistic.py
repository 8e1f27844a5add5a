"""Logistic regression of two samples with signed weights, on any basis, in bounded memory.

It fits linear models and the last layer of a network.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Array, Floats
from reweightkit.stats.resampling import Resampling
from reweightkit.stats.weighted import effective_size
from reweightkit.threads import block_sum, blocks, one_blas_thread
from reweightkit.trees.losses import cross_entropy, pulling, sigmoid

Basis = Callable[[slice], Floats]  # the terms of a range of events: (terms, events)

_BLOCK = 4096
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

    def replicas(self, solution: Floats, resampling: Resampling) -> Floats:
        """A row of coefficients for each replica, by one Newton step from `solution`."""
        with one_blas_thread():
            inverse = self._inverse(self._expand(solution)[2])
            changes = sum(self._gradient_changes(side, solution, resampling) for side in (0, 1))
            return np.asarray(solution - changes @ inverse)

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

            return block_sum(of_block, blocks(len(sample.weight), _BLOCK))

        sums = np.add(*map(of_sample, self._samples))
        loss, gradient, hessian = np.split(sums, [1, 1 + len(at)])
        pull = self._precision * (at - self._centre)
        loss += pull @ (at - self._centre) / 2
        return float(loss[0]), gradient + pull, hessian.reshape(len(at), len(at))

    def _inverse(self, hessian: Floats) -> Floats:
        """With the prior; signed weights can bend the loss downwards, which counts as upwards."""
        curvatures, axes = np.linalg.eigh(hessian)
        return np.linalg.inv((axes * np.abs(curvatures)) @ axes.T + np.diag(self._precision))

    def _gradient_changes(self, side: int, at: Floats, resampling: Resampling) -> Floats:
        """How resampling changes a sample's gradient: (replicas, terms)."""
        sample = self._samples[side]

        def of_block(rows: slice, factors: Array) -> Floats:
            terms, weight = sample.basis(rows), sample.scale * sample.weight[rows]
            error = sample.sign * (at @ terms)
            pulls = terms * (sample.sign * pulling(error, weight) * sigmoid(error))
            return np.asarray((factors - 1) @ pulls.T)

        return resampling.sum(side, of_block)
