"""Start values for units along a direction in the plane of two features: x - y, log(x / y)."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Ints
from reweightkit.jit import jit
from reweightkit.reweight.auto.coordinates import Kind, Scale
from reweightkit.reweight.auto.dictionary import Dictionary, grid, waves
from reweightkit.reweight.auto.kernels import F
from reweightkit.reweight.auto.likelihood import Likelihood
from reweightkit.reweight.auto.model import Model, Unit
from reweightkit.reweight.auto.predictor import BUMP, STEP

_CELLS = 32  # along each side of a plane
_BINS = 64  # along a direction, within _SPAN of the centre
_SPAN = 3.2
_ANGLES = np.radians([25, 45, 65, 115, 135, 155])
_FEATURES = 12
_DIRECTIONS = 4


class _Axis(NamedTuple):
    coordinate: int
    centres: Floats  # of the cells


@cache
def _dictionary() -> Dictionary:
    units = grid(STEP, 0, (0.8, 1.6, 3.5, 8.0), -2.6, 2.6) + grid(
        BUMP, 0, (0.8, 1.6, 3.5), -2.6, 2.6
    )
    centres = ((np.arange(_BINS) + 0.5) / _BINS * 2 - 1) * _SPAN
    return Dictionary(units + waves(0, np.arange(0.35, 1.3, 0.1)), centres[None])


class Oblique:
    def __init__(self, scales: Sequence[Scale]) -> None:
        self._cell: dict[int, Bytes] = {}  # of each code, by feature
        self._axes: dict[int, dict[Kind, _Axis]] = {}
        for c, scale in enumerate(scales):
            feature = scale.coordinate.feature
            if scale.kind == "rank" and len(scale.seen) > 4:
                share = (np.tanh(scale.table / 2) / 0.93 + 1) / 2
                self._cell[feature] = (share * _CELLS).clip(0, _CELLS - 1).astype(np.uint8)
            if feature in self._cell:
                counts, sums = (
                    np.bincount(self._cell[feature], weights, _CELLS)
                    for weights in (scale.counts, scale.counts * scale.table)
                )
                self._axes.setdefault(feature, {})[scale.kind] = _Axis(c, sums / counts.clip(1))

    def units(self, likelihood: Likelihood, model: Model, ranked: Sequence[int]) -> list[Unit]:
        """The best units of each kind along the best directions, among the first features."""
        features = [feature for feature in ranked if feature in self._cell][:_FEATURES]
        if len(features) < 2:
            return []
        pairs = np.array(list(combinations(range(len(features)), 2)))
        planes = np.zeros((len(pairs), _CELLS, _CELLS, 2), F)
        for codes, residuals in likelihood.residuals(model):
            cells = np.array([self._cell[feature].take(codes[feature]) for feature in features])
            _fill(cells, residuals, pairs, planes)

        frames = []  # a plane, and its two axes on the same kind of scale
        for p, (i, j) in enumerate(pairs.tolist()):
            a, b = self._axes[features[i]], self._axes[features[j]]
            kinds: list[Kind] = ["value", "log" if "log" in a and "log" in b else "rank"]
            frames += [(p, a[kind], b[kind]) for kind in kinds if kind in a and kind in b]
        plane = np.repeat([p for p, _, _ in frames], len(_ANGLES))
        cos, sin = np.cos(_ANGLES), np.sin(_ANGLES)
        along_a = np.concatenate([np.outer(cos, a.centres) for _, a, _ in frames])
        along_b = np.concatenate([np.outer(sin, b.centres) for _, _, b in frames])
        projections = np.zeros((2, len(plane), _BINS), F)
        _project(planes, plane, along_a, along_b, projections)
        merits = _dictionary().merits(*projections)[0]

        found: list[Unit] = []
        taken: list[int] = []
        for direction in np.argsort(-merits.max(axis=1), kind="stable").tolist():
            (p, first, second), angle = frames[direction // len(cos)], direction % len(cos)
            if taken.count(p) == 2:
                continue
            taken.append(p)
            x, y = float(cos[angle]), float(sin[angle])
            for k in _dictionary().best_of_each_kind(merits[direction]):
                shape, _, slope, position, *_ = _dictionary().units[k]
                tilt = ((second.coordinate, slope * y),)
                found.append(Unit(shape, first.coordinate, slope * x, position / x, tilt=tilt))
            if len(taken) == _DIRECTIONS:
                break
        return found


@jit()
def _fill(cells: Bytes, residuals: Array, pairs: Ints, planes: Array) -> None:
    for p in range(len(pairs)):
        a, b, plane = cells[pairs[p, 0]], cells[pairs[p, 1]], planes[p]
        for i in range(len(a)):
            plane[a[i], b[i], 0] += residuals[0, i]
            plane[a[i], b[i], 1] += residuals[1, i]


@jit()
def _project(planes: Array, plane: Ints, along_a: Floats, along_b: Floats, out: Array) -> None:
    for d in range(len(plane)):
        cells = planes[plane[d]]
        for a in range(_CELLS):
            for b in range(_CELLS):
                place = (along_a[d, a] + along_b[d, b] + _SPAN) * (_BINS / 2 / _SPAN)
                k = np.uint8(min(max(place, 0.0), _BINS - 1.0))
                out[0, d, k] += cells[a, b, 0]
                out[1, d, k] += cells[a, b, 1]
