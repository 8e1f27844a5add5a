"""The values of terms for the rows of a fit, and the search for those that matter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.morph.expansion import MAX_FACTORS, Expansion, Term, Terms
from reweightkit.morph.terms import NARROWNESS, Dictionary
from reweightkit.threads import blocks

_BLOCK = 1024  # rows whose terms stay in the cache
_PARENTS = 24  # the terms that one search multiplies by a further unit
_SINGLES = _PRODUCTS = 24  # that it keeps
_NOISE_EVERY = 3  # one block in so many shows a sum's noise


@dataclass(frozen=True)
class Design:
    """The rows of a fit. A `few` of them, each standing for `factor` rows, give its matrices."""

    dictionary: Dictionary
    coordinates: Floats
    few: Ints
    factor: Floats

    def values(self, terms: Sequence[Term], *, few: bool = False) -> Iterator[tuple[slice, Array]]:
        """Ranges of all rows or of the few, each with its (terms, rows) in single precision."""
        each, z = Terms(terms), self.of_few if few else self.coordinates
        return ((rows, each(z, rows)) for rows in blocks(z.shape[1], _BLOCK))

    @cached_property
    def of_few(self) -> Floats:
        """The coordinates of the few rows."""
        return self.coordinates.take(self.few, axis=1)

    def sums(self, terms: Sequence[Term], scores: Floats, *, few: bool = False) -> Floats:
        """Each term times each of the (functions, rows) scores: (functions, terms)."""
        found = np.zeros((len(scores), len(terms)))
        for rows, x in self.values(terms, few=few):
            found += scores[:, rows].astype(np.float32, copy=False) @ x.T
        return found

    def candidates(
        self, function: Expansion, scores: Floats, variance: Floats, *, every_single: bool = False
    ) -> list[Term]:
        """The terms of a `function`, and the single terms and products that its scores point to."""
        dictionary, own = self.dictionary, function.terms()
        factors = [(unit,) for unit in dictionary.factors]
        if not factors:
            return [*dict.fromkeys([(), *own])]
        strongest = (own[m] for m in np.argsort(-np.abs(function.amplitudes), kind="stable"))
        strong = [*dict.fromkeys(t for t in strongest if 0 < len(t) < MAX_FACTORS)][:_PARENTS]
        parents = [*dict.fromkeys([*strong, *(term for term in factors if term[0].degree == 1)])]
        singles = [*dict.fromkeys(factors if every_single else factors + dictionary.singles)]
        of_singles, of_products = self._significances(
            singles, parents, len(factors), scores, variance
        )

        best = [singles[m] for m in _highest(of_singles, _SINGLES, 0.5)]
        terms = dict.fromkeys(
            [(), *dictionary.trends, *(dictionary.singles if every_single else best), *own]
        )
        if NARROWNESS in dictionary.factors:  # a shift may be simpler in the variable's own units
            terms |= {(NARROWNESS, *term): None for term in strong if term[0] != NARROWNESS}
        most = len(terms) + _PRODUCTS * (1 + every_single)
        for place in _highest(of_products.ravel(), 16 * _PRODUCTS, 4):
            term = tuple(sorted(parents[place // len(factors)] + factors[place % len(factors)]))
            if len(terms) < most and len(dictionary.conditions(term)) == len(term):
                terms[term] = None
        return list(terms)

    def _significances(
        self,
        singles: list[Term],
        parents: list[Term],
        factors: int,
        scores: Floats,
        variance: Floats,
    ) -> tuple[Floats, Floats]:
        """The chi-squared of the singles, and of each parent times the first `factors` of them."""
        alone = np.zeros((len(scores) + 1, len(singles)))  # the sums, and then their variance
        products, sampled = np.zeros((len(scores) + 1, len(parents), factors)), 1e-300
        for rows, x in self.values([*parents, *singles]):
            left, right = np.split(x, [len(parents)])
            own = scores[:, rows].astype(np.float32)
            alone[:-1] += own @ right.T
            products[:-1] += (left * own[:, None]) @ right[:factors].T
            if rows.start // _BLOCK % _NOISE_EVERY == 0:
                np.square(x, out=x)
                noise = variance[rows].astype(np.float32)
                alone[-1] += right @ noise
                products[-1] += (left * noise) @ right[:factors].T
                sampled += variance[rows].sum()
        scale, floor = variance.sum() / sampled, variance.mean() + 1e-300
        first, second = (
            np.square(s[:-1]).max(axis=0) / (s[-1] * scale + floor) for s in (alone, products)
        )
        return first, second


def _highest(values: Floats, most: int, least: float) -> list[int]:
    return [int(k) for k in np.argsort(-values, kind="stable")[:most] if values[k] > least]
