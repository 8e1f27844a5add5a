"""The logistic likelihood of target against original, and its derivatives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats
from reweightkit.errors import InputError
from reweightkit.reweight.auto import kernels
from reweightkit.reweight.auto.coordinates import tabulate
from reweightkit.reweight.auto.kernels import (
    BLOCK,
    TILE,
    F,
    Label,
    Network,
    Products,
    Sums,
    Workspace,
)
from reweightkit.reweight.auto.model import (
    BIAS,
    Model,
    Parameter,
    Term,
    slopes_of,
    terms_of,
    units_of,
)
from reweightkit.reweight.auto.predictor import MAX_FACTORS, Coordinate
from reweightkit.reweight.method import Pair
from reweightkit.threads import blocks
from reweightkit.trees.binning import Binned
from reweightkit.trees.kernels import CODES
from reweightkit.trees.simd import aligned_zeros

_CHUNK = 1 << 20  # events, few enough for histograms in single precision
_HESSIAN_EVENTS = 30_000
_LANES = 16
# Negative weights are trusted to push the ratio up to 8, and down to 1 / 50.
_HIGH_WALL, _LOW_WALL = log(8), log(50)
_NOTHING = Sums(
    np.zeros(0), np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0, 0), F), np.zeros((0, 0), F)
)


@dataclass(frozen=True)
class Side:
    """Every `stride`-th event of a sample, its weights scaled to add up to its effective size.

    On that scale a weighted likelihood has the variance of an ordinary one, and each sample
    counts for as much as it knows.
    """

    sample: Binned
    stride: int
    size: float
    scale: float
    net_share: float  # sum w / sum |w|
    design_effects: Floats | None

    @classmethod
    def of(cls, sample: Binned, design_effects: Floats | None, stride: int = 1) -> "Side | None":
        """None if those events have no positive total."""
        weight = sample.weight[::stride]
        unit = float(max(weight.max(), -weight.min())) or 1.0
        chunks = (weight[rows] / unit for rows in blocks(len(weight)))
        total, absolute, squares = np.sum(
            [(w.sum(), np.abs(w).sum(), np.square(w).sum()) for w in chunks], axis=0
        ).tolist()
        if total <= 0:
            return None
        size, scale = total**2 / squares, total / squares / unit
        return cls(sample, stride, size, scale, total / absolute, design_effects)

    def __len__(self) -> int:
        return -(-len(self.sample) // self.stride)

    def at_most(self, events: int) -> "Side":
        stride = -(-len(self.sample) // events)
        if stride <= self.stride:
            return self
        return Side.of(self.sample, self.design_effects, stride) or self

    @property
    def thinning(self) -> int:
        """The Hessian takes one block of events in so many."""
        return min(max(len(self) // _HESSIAN_EVENTS, 1), 8)


@dataclass(frozen=True)
class Moments:
    """The loss, and for some parameters the gradient of minus the loss, and the Hessian."""

    loss: float
    gradient: Floats
    variance: Floats  # of the gradient, from the events' own scatter
    hessian: Floats


@dataclass(frozen=True)
class Likelihood:
    original: Side
    target: Side
    feature: list[int]  # of each coordinate
    tables: Floats  # (coordinates, codes)

    @classmethod
    def of(cls, pair: Pair, coordinates: Sequence[Coordinate]) -> "Likelihood":
        original, target = map(Side.of, (pair.original, pair.target), pair.design_effects)
        if original is None or target is None:
            raise InputError("a sample's weights cancel: its total is not positive")
        return cls(
            original,
            target,
            [c.feature for c in coordinates],
            np.array([tabulate(c, pair.binning.centres[c.feature]) for c in coordinates]),
        )

    def at_most(self, events: int) -> "Likelihood":
        """The same on no more than so many events of each sample, evenly spread."""
        return replace(
            self, original=self.original.at_most(events), target=self.target.at_most(events)
        )

    def reweighted(self, original: Floats, target: Floats) -> "Likelihood":
        """The same events with other weights, on the same scale."""
        return replace(
            self,
            original=replace(self.original, sample=Binned(self.original.sample.codes, original)),
            target=replace(self.target, sample=Binned(self.target.sample.codes, target)),
        )

    def loss(self, model: Model) -> float:
        return self.moments(model, []).loss

    def moments(
        self, model: Model, parameters: Sequence[Parameter], hessian: bool = True
    ) -> Moments:
        """Parameters that the model lacks are candidates, taken at zero."""
        count = len(parameters)
        size = padded(count, TILE) * hessian
        sums = _NOTHING._replace(
            gradient=np.zeros(count), variance=np.zeros(count), hessian=np.zeros((size, size))
        )
        loss, variance, lower = 0.0, np.zeros(count), np.zeros((size, size))
        for side, _, part in self._sweep(model, parameters, sums):
            loss += part
            lower += side.thinning * sums.hessian
            variance += sums.variance * self._design_effects(side, model, parameters)
            sums.hessian.fill(0)
            sums.variance.fill(0)
        lower = np.tril(lower[:count, :count])
        return Moments(loss, sums.gradient, variance, lower + np.tril(lower, -1).T)

    def _design_effects(
        self, side: Side, model: Model, parameters: Sequence[Parameter]
    ) -> float | Floats:
        """The largest among its features: a factor that hardly varies must not hide another's."""
        if side.design_effects is None:
            return 1.0
        effect = side.design_effects[self.feature]
        slopes = slopes_of(model, units_of([*model, *parameters]))

        def largest(p: Parameter) -> float:
            units, own = (p.units, []) if isinstance(p, Term) else ([p.unit], [p.coordinate])
            coordinates = set(own).union(*(slopes[unit] for unit in units)) - {BIAS}
            return max((float(effect[c]) for c in coordinates), default=1.0)

        return np.array(list(map(largest, parameters)))

    def histograms(self, model: Model, parents: Sequence[Parameter]) -> Array:
        """Each parent's gradient and variance by code: (features, 2, parents, codes)."""
        features, width = len(self.original.sample.codes), padded(2 * len(parents), _LANES)
        by_code = _aligned(features * CODES, width).reshape(features, CODES, width)
        total = np.zeros_like(by_code)
        for _ in self._sweep(model, parents, _NOTHING._replace(histograms=by_code)):
            total += by_code
            by_code.fill(0)
        return total.reshape(features, CODES, -1, 2).transpose(0, 3, 2, 1)[:, :, : len(parents)]

    def residuals(self, model: Model) -> Iterator[tuple[Bytes, Array]]:
        """For some events of each sample, their codes and their gradients and variances."""
        fewer = self.at_most(_CHUNK // 4)
        by_event = np.zeros((2, min(max(len(fewer.original), len(fewer.target)), _CHUNK)), F)
        for side, rows, _ in fewer._sweep(model, [], _NOTHING._replace(residuals=by_event)):
            yield side.sample.codes[:, rows], by_event

    def _sweep(
        self, model: Model, parameters: Sequence[Parameter], sums: Sums
    ) -> Iterator[tuple[Side, slice, float]]:
        """Add a chunk of events after another to `sums`, and yield its rows and its loss."""
        net, columns = self._compile(model, parameters)
        work = Workspace(
            codes=np.zeros((len(self.original.sample.codes), BLOCK), np.uint8),
            weight=np.zeros(BLOCK),
            rows=_aligned(len(net.feature) + 2 * len(net.shape) + 1, BLOCK),
            scratch=_aligned(len(net.shape), BLOCK),
            vectors=_aligned(3, BLOCK),
            columns=_aligned(padded(len(parameters), TILE), BLOCK),
            by_event=_aligned(BLOCK, sums.histograms.shape[2]),
        )
        work.rows[-1] = 1
        log_odds = log(self.target.size / self.original.size)
        for side, sign, wall in ((self.original, -1.0, _HIGH_WALL), (self.target, 1.0, _LOW_WALL)):
            codes, weight, span = side.sample.codes, side.sample.weight, _CHUNK * side.stride
            label = Label(sign, side.scale, side.net_share, log_odds, wall)
            for start in range(0, len(weight), span):
                events = (start, min(start + span, len(weight)), side.stride)
                yield (
                    side,
                    slice(*events),
                    kernels.accumulate(
                        codes, weight, events, label, side.thinning, net, columns, work, sums
                    ),
                )

    def _compile(self, model: Model, parameters: Sequence[Parameter]) -> tuple[Network, Products]:
        """Number the rows that the model and the parameters need, as the kernels lay them out."""
        slopes = slopes_of(model, units_of([*model, *parameters]))
        wanted = {p.coordinate for p in parameters if not isinstance(p, Term)}
        used = sorted(wanted.union(*slopes.values()) - {BIAS})
        ones = len(used) + 2 * len(slopes)
        coordinate_row = {c: row for row, c in enumerate(used)} | {BIAS: ones}
        unit_row = {unit: row for row, unit in enumerate(slopes, len(used))}

        def products(items: Sequence[Parameter]) -> Products:
            rows = np.full((len(items), MAX_FACTORS), ones)
            offsets = np.zeros(rows.shape, F)
            for i, item in enumerate(items):
                if isinstance(item, Term):
                    for j, (unit, offset) in enumerate(item.factors):
                        rows[i, j], offsets[i, j] = unit_row[unit], offset
                else:
                    rows[i, 0] = unit_row[item.unit] + len(slopes)
                    rows[i, 1] = coordinate_row[item.coordinate]
            return Products(rows, offsets)

        matrix = np.zeros((len(slopes), len(used)), F)
        for k, own in enumerate(slopes.values()):
            for c in own.keys() - {BIAS}:
                matrix[k, coordinate_row[c]] = own[c]
        terms = terms_of(model)
        net = Network(
            feature=np.array([self.feature[c] for c in used], np.int64),
            tables=self.tables[used].astype(F),
            shape=np.array([unit.shape for unit in slopes], np.int64),
            bias=np.array([own[BIAS] for own in slopes.values()], F),
            slopes=matrix,
            terms=products(terms),
            amplitudes=np.array([model[term] for term in terms], F),
        )
        return net, products(parameters)


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _aligned(rows: int, columns: int) -> Array:
    return aligned_zeros(rows, columns // 2).view(F)
