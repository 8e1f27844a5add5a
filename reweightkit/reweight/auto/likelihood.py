"""The logistic likelihood of target against original, and its derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.reweight.auto import kernels
from reweightkit.reweight.auto.coordinates import CODES
from reweightkit.reweight.auto.kernels import BLOCK, TILE, Network, Products, Sums, Workspace
from reweightkit.reweight.auto.model import (
    BIAS,
    Model,
    Parameter,
    Term,
    slopes_of,
    terms_of,
    units_of,
)
from reweightkit.reweight.auto.predictor import MAX_FACTORS
from reweightkit.trees.binning import Binned

_CHUNK = 1 << 20  # events, few enough for histograms in single precision
_LANES = 16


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
    net_share: float  # sum w / sum |w|: curvatures use |w|, so as to stay positive

    @classmethod
    def of(cls, sample: Binned, most: int) -> "Side":
        stride = -(-len(sample) // most)
        weight = sample.weight[::stride]
        unit = max(weight.max(), -weight.min())
        chunks = (weight[i : i + _CHUNK] / (unit or 1) for i in range(0, len(weight), _CHUNK))
        total, absolute, squares = np.sum(
            [(w.sum(), np.abs(w).sum(), np.square(w).sum()) for w in chunks], axis=0
        ).tolist()
        if total <= 0 and stride > 1:
            return cls.of(sample, 2 * most)
        return cls(sample, stride, total**2 / squares, total / squares / unit, total / absolute)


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
    feature: Ints  # of each coordinate
    tables: Floats  # (coordinates, codes)
    precision: dict[Term, float] = field(default_factory=dict)

    @property
    def log_odds(self) -> float:
        """The part of the logit that comes from the samples' sizes and not from the model."""
        return float(np.log(self.target.size / self.original.size))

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
        nothing = np.zeros((0, 0, 0), np.float32)
        sums = Sums(np.zeros(count), np.zeros(count), np.zeros((size, size)), nothing)
        loss, _ = self._accumulate(model, parameters, sums)
        lower = np.tril(sums.hessian[:count, :count])
        return Moments(loss, sums.gradient, sums.variance, lower + np.tril(lower, -1).T)

    def histograms(self, model: Model, parents: Sequence[Parameter]) -> Array:
        """Each parent's gradient and variance by code: (features, 2, parents, codes)."""
        shape = (len(self.original.sample.codes), CODES, padded(2 * len(parents), _LANES))
        sums = Sums(np.zeros(0), np.zeros(0), np.zeros((0, 0)), np.zeros(shape, np.float32))
        _, histograms = self._accumulate(model, parents, sums)
        return histograms.reshape(*shape[:2], -1, 2).transpose(0, 3, 2, 1)

    def _accumulate(
        self, model: Model, parameters: Sequence[Parameter], sums: Sums
    ) -> tuple[float, Array]:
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
        loss, histograms = 0.0, np.zeros_like(sums.histograms)
        for side, sign in ((self.original, -1), (self.target, 1)):
            sample, span = side.sample, _CHUNK * side.stride
            scales = (sign * side.scale, side.net_share)
            for start in range(0, len(sample), span):
                events = (start, min(start + span, len(sample)), side.stride)
                loss += kernels.accumulate(
                    sample.codes, sample.weight, events, scales, net, columns, work, sums
                )
                histograms += sums.histograms
                sums.histograms.fill(0)
        return loss, histograms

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
            offsets = np.zeros(rows.shape, np.float32)
            for i, item in enumerate(items):
                if isinstance(item, Term):
                    for j, (unit, offset) in enumerate(item.factors):
                        rows[i, j], offsets[i, j] = unit_row[unit], offset
                else:
                    rows[i, 0] = unit_row[item.unit] + len(slopes)
                    rows[i, 1] = coordinate_row[item.coordinate]
            return Products(rows, offsets)

        matrix = np.zeros((len(slopes), len(used)), np.float32)
        for k, own in enumerate(slopes.values()):
            for c in own.keys() - {BIAS}:
                matrix[k, coordinate_row[c]] = own[c]
        terms = terms_of(model)
        net = Network(
            feature=self.feature[used],
            tables=self.tables[used].astype(np.float32),
            shape=np.array([unit.shape for unit in slopes], np.int64),
            bias=np.array([own[BIAS] for own in slopes.values()], np.float32),
            slopes=matrix,
            terms=products([Term(), *terms]),
            amplitudes=np.array([self.log_odds, *(model[term] for term in terms)], np.float32),
        )
        return net, products(parameters)


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _aligned(rows: int, columns: int) -> Array:
    """Zeros that start on a cache line: a vector load across two lines costs double."""
    memory = np.zeros(rows * columns + _LANES, np.float32)
    skip = -memory.ctypes.data // memory.itemsize % _LANES
    return memory[skip : skip + rows * columns].reshape(rows, columns)
