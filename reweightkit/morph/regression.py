"""Newton steps for functions of the conditions, with only the terms that the events bear out.

A function f solves `sum over rows of term * score = 0` for all its terms. Each row's score falls
by its `information` for a unit rise of f, and has its `variance`; the two differ for weighted rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reweightkit.arrays import Array, Floats, Ints, Mask
from reweightkit.morph.expansion import MAX_FACTORS, Expansion, Term
from reweightkit.morph.terms import Dictionary, price, smoothness
from reweightkit.stats.evidence import learn_prior
from reweightkit.threads import blocks

WIDE = 4.0  # the prior variance of a term that is significant alone
_BLOCK = 2048  # rows whose terms stay in the cache
_MOST_TERMS = 60  # significant ones, in one function
_PARENTS, _PRODUCTS = 24, 48  # in one search for products: the terms to multiply, and to keep
_SEARCHED = 400_000  # rows


@dataclass(frozen=True)
class Design:
    """The rows of a fit. A `few` of them, each standing for `factor` rows, give its matrices."""

    dictionary: Dictionary
    coordinates: Floats
    few: Ints
    factor: Floats

    def values(self, terms: Sequence[Term], *, few: bool = False) -> Iterator[tuple[slice, Floats]]:
        """Ranges of all rows or of the few, each with its (terms, rows)."""
        each, z = Expansion.each_of(terms), self.of_few if few else self.coordinates
        return ((rows, each(z[:, rows])) for rows in blocks(z.shape[1], _BLOCK))

    @cached_property
    def of_few(self) -> Floats:
        return self.coordinates.take(self.few, axis=1)

    def sums(self, terms: Sequence[Term], scores: Floats, *, few: bool = False) -> Floats:
        """Each term times each of the (functions, rows) scores: (functions, terms)."""
        return np.asarray(sum(scores[:, rows] @ x.T for rows, x in self.values(terms, few=few)))

    def candidates(self, function: Expansion, scores: Floats, variance: Floats) -> list[Term]:
        """All single terms, those of a `function`, and the products that its scores point to."""
        dictionary, own = self.dictionary, function.terms()
        terms = list(dict.fromkeys([*dictionary.singles, *own]))
        factors = [(unit,) for unit in dictionary.factors]
        if len({dictionary.conditions(term) for term in factors}) < 2:
            return terms
        strongest = (own[m] for m in np.argsort(-np.abs(function.amplitudes), kind="stable"))
        parents = [*dict.fromkeys(t for t in strongest if 0 < len(t) < MAX_FACTORS)][:_PARENTS]
        parents += [term for term in factors if term[0].degree == 1 and term not in parents]

        sums, noise = np.zeros((len(scores), len(parents), len(factors))), 0.0
        every = 1 + len(variance) // _SEARCHED
        for rows, x in self.values([*parents, *factors]):
            if rows.start // _BLOCK % every == 0:
                left, right = np.split(x.astype(np.float32), [len(parents)])
                sums += (left * scores[:, None, rows].astype(np.float32)) @ right.T
                noise += (left**2 * variance[rows].astype(np.float32)) @ (right**2).T
        significance = (sums**2).max(axis=0) / (noise + 1e-30)
        known, most = set(terms), len(terms) + _PRODUCTS
        for place in np.argsort(-significance, axis=None, kind="stable")[: 8 * _PRODUCTS]:
            parent, factor = divmod(int(place), len(factors))
            term = tuple(sorted(parents[parent] + factors[factor]))
            if significance[parent, factor] < 4 or len(terms) == most:
                break
            if term not in known and len(dictionary.conditions(term)) == len(term):
                known.add(term)
                terms.append(term)
        return terms


class Regression:
    """The equations of some terms. Amplitudes and priors are (functions, terms)."""

    def __init__(
        self, design: Design, terms: Sequence[Term], information: Floats, variance: Floats
    ) -> None:
        self.design, self.terms = design, terms
        self._information = information[design.few] * design.factor
        weights = np.array([self._information, variance[design.few] * design.factor])
        unit = np.abs(weights).mean(axis=1)[:, None] + 1e-300
        single = (weights / unit).astype(np.float32)
        grams = np.zeros((2, len(terms), len(terms)))
        for rows, values in design.values(terms, few=True):
            x = values.astype(np.float32)
            grams += (x * single[:, None, rows]) @ x.T
        grams = (grams + grams.transpose(0, 2, 1)) / 2
        if single[0].min() < 0:  # negative weights must not turn a step round
            eigenvalues, vectors = np.linalg.eigh(grams[0])
            grams[0] = vectors * np.abs(eigenvalues) @ vectors.T
        # Half a row on the diagonal damps the directions that the few rows do not tell.
        self._jacobian, covariance = (grams + 0.5 * np.eye(len(terms))) * unit[:, None]
        self._projection = np.linalg.solve(covariance, self._jacobian).T
        self.hessian = self._projection @ self._jacobian

    def amplitudes(self, function: Expansion) -> Floats:
        """Those of a function whose terms are among these."""
        place = {term: m for m, term in enumerate(self.terms)}
        found = np.zeros((function.functions, len(self.terms)))
        found[function.function, [place[term] for term in function.terms()]] = function.amplitudes
        return found

    def nearest(self, values: Floats) -> Floats:
        """The amplitudes that come nearest to functions with these values at the few rows."""
        sums = self.design.sums(self.terms, values * self._information, few=True)
        return np.linalg.solve(self._jacobian, sums.T).T

    def gradient(self, amplitudes: Floats, sums: Floats) -> Floats:
        """That of the log likelihood at zero, from the `sums` of the scores at these amplitudes."""
        return (sums + amplitudes @ self._jacobian) @ self._projection.T

    def solve(self, gradient: Floats, prior: Floats) -> Floats:
        """The most probable amplitudes under these prior variances."""
        found = np.zeros(prior.shape)
        for k, variance in enumerate(prior):
            live = np.flatnonzero(variance)
            found[k, live] = np.linalg.solve(self._precision(variance), gradient[k, live])
        return found

    def response(self, prior: Floats) -> Floats:
        """How a function's amplitudes with a `prior` follow the sums: (those, terms)."""
        return np.linalg.solve(self._precision(prior), self._projection[prior > 0])

    def _precision(self, prior: Floats) -> Floats:
        live = np.flatnonzero(prior)
        return np.asarray(self.hessian[np.ix_(live, live)] + np.diag(1 / prior[live]))

    def sparse_fit(self, function: Expansion, scores: Floats) -> Expansion:
        """One step from a function with these scores, with the terms that are significant alone."""
        gradient = self.gradient(self.amplitudes(function), self.design.sums(self.terms, scores))
        prior = WIDE * np.array([self.significant(one) for one in gradient])
        return Expansion.of(self.terms, self.solve(gradient, prior))

    def significant(self, gradient: Floats) -> Mask:
        """The terms that gain more than their price, found by stepwise selection."""
        system, chosen = self.hessian + np.eye(len(gradient)) / WIDE, [0]
        for _ in range(2 * _MOST_TERMS):
            covariance = np.linalg.inv(system[np.ix_(chosen, chosen)])
            fitted, rows = covariance @ gradient[chosen], system[chosen]
            unexplained = system.diagonal() - (covariance @ rows * rows).sum(axis=0)
            gains = (gradient - fitted @ rows) ** 2 / np.maximum(unexplained, 1 / WIDE)
            gains -= self._prices
            gains[chosen] = self._prices[chosen] - fitted**2 / covariance.diagonal()  # by leaving
            best = chosen[gains[chosen].argmax()]
            best = best if gains[best] > 0 else int(gains.argmax())
            if gains[best] <= 0 or len(chosen) == _MOST_TERMS:
                break
            chosen = [m for m in chosen if m != best] if best in chosen else [*chosen, best]
        return np.isin(np.arange(len(gradient)), chosen)

    def learned_prior(self, gradient: Floats) -> Floats:
        """Each term's prior variance, by the evidence.

        A significant term has its own. The other terms of its conditions share one, and so do all
        remaining single terms: so many small effects count, and mere noise gives none.
        """
        alone, dictionary = self.significant(gradient), self.design.dictionary
        conditions = [dictionary.conditions(term) for term in self.terms]
        active = {own for own, is_alone in zip(conditions, alone, strict=True) if is_alone}
        names = [
            (m,) if alone[m] else (-1, *own) if own in active else ()
            for m, own in enumerate(conditions)
        ]
        # Products were picked for their significance, which would mislead the evidence.
        width = np.where(alone, 1, [smoothness(t) * (len(t) == 1) for t in self.terms])
        live = np.flatnonzero(width)
        numbers = {name: k for k, name in enumerate(dict.fromkeys(names[m] for m in live))}
        family, width = np.array([numbers[names[m]] for m in live]), width[live]
        hessian = self.hessian[np.ix_(live, live)] * width * width[:, None]
        start = hessian.diagonal() / np.where(alone[live], 1 + hessian.diagonal() * WIDE, 1)
        prior = np.zeros(len(gradient))
        prior[live] = learn_prior(hessian, gradient[live] * width, family, start, 25 * WIDE)[0]
        prior[live] *= width**2
        return prior

    @cached_property
    def _prices(self) -> Array:
        return np.array([price(term) for term in self.terms])
