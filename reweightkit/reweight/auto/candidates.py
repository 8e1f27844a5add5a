"""What might be added to a model, found in histograms of its residuals."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from reweightkit.arrays import Array, Floats
from reweightkit.reweight.auto.coordinates import CODES, Scale
from reweightkit.reweight.auto.kernels import TILE, add_products
from reweightkit.reweight.auto.likelihood import Likelihood, padded
from reweightkit.reweight.auto.model import (
    BIAS,
    CONSTANT,
    Model,
    Parameter,
    Slope,
    Term,
    Unit,
    slopes_of,
    sparse_part,
    terms_of,
    units_of,
)
from reweightkit.reweight.auto.predictor import BUMP, LINE, MAX_FACTORS, STEP, WAVE, wave

_OFFSETS = (0.0, 1.0, -1.0)  # a step changes sign, or switches on, or switches off
GATES = 3
VARIANTS = 1
N_BEST = 24
N_REUSE = 24


def _units_along(c: int, scale: Scale) -> list[Unit]:
    """The start values that are tried on one coordinate."""
    seen = scale.seen
    units = [Unit(LINE, c)]

    def grid(shape: int, slope: float) -> list[Unit]:
        spacing = 0.8 / slope
        places = np.arange(np.ceil(seen[0] / spacing), seen[-1] / spacing) * spacing
        return [Unit(shape, c, slope, place) for place in places.tolist()]

    if scale.kind == "rank" and len(seen) > 2:
        units += [unit for slope in (0.8, 1.6, 3.5) for unit in grid(STEP, slope)]
        units += [unit for slope in (1.5, 4.0) for unit in grid(BUMP, slope)]
        ends = seen[:: 1 + len(seen) // 64].tolist()
        units += [Unit(STEP, c, 3 / (b - a), (a + b) / 2) for a, b in zip(ends, ends[1:])]
    if scale.kind == "value" and len(seen) > 16:
        for periods in np.arange(2, 12.5, 0.5).tolist():
            frequency = periods / float(seen[-1] - seen[0])
            units += [Unit(WAVE, c, frequency, phase / frequency) for phase in (0, 1 / 6, 1 / 3)]
    return units


class Dictionary:
    """The units that are tried on one feature, tabulated by code."""

    def __init__(self, scales: dict[int, Scale]) -> None:
        self.coordinates = list(scales)
        self.units = [unit for c, scale in scales.items() for unit in _units_along(c, scale)]
        shape, _, slope, position, _ = np.array(self.units).T[..., None]
        t = slope * (np.array([scales[unit.coordinate].table for unit in self.units]) - position)
        self.shape = shape[:, 0].astype(int)
        t = t.astype(np.float32)
        x = np.clip(t, -3, 3)
        s = x * (27 + x * x) / (27 + 9 * x * x)
        self.table = np.zeros((padded(len(t), TILE), CODES), np.float32)
        self.table[: len(t)] = np.select(
            [shape == STEP, shape == BUMP, shape == WAVE], [s, 1 - s * s, np.sin(2 * np.pi * t)], t
        )

    def scores(self, gradient: Array, variance: Array) -> Floats:
        """The chi-square of parent * (unit + offset), as (offsets, parents, units).

        The first offset stands for the unit less its mean under the parent.
        """
        g, v = _product(gradient, self.table), _product(variance, self.table)
        vv = _product(variance, self.table**2)
        g0, v0 = gradient.sum(axis=1)[:, None], variance.sum(axis=1)[:, None] + 1e-9
        g, v, vv = (sums[:, : len(self.units)] for sums in (g, v, vv))
        floor = 2 + 1e-5 * v0
        scores = np.zeros((3, *g.shape))
        scores[0] = (g - g0 * v / v0) ** 2 / (vv - v * v / v0 + floor)
        for k, offset in enumerate(_OFFSETS[1:], 1):
            scores[k] = (g + offset * g0) ** 2 / (vv + 2 * offset * v + v0 + floor)
        scores[1:, :, self.shape != STEP] = 0
        return scores


def _product(a: Array, b: Array) -> Floats:
    out = np.zeros((len(a), len(b)))
    add_products(np.ascontiguousarray(a), b, CODES, False, out)
    return out


class Search:
    def __init__(self, scales: Sequence[Scale]) -> None:
        self.feature = [scale.coordinate.feature for scale in scales]
        self.kind = [scale.kind for scale in scales]
        self.dictionaries = {
            feature: Dictionary(dict(own))
            for feature, own in groupby(enumerate(scales), lambda item: item[1].coordinate.feature)
        }
        self.ranks = [Unit(LINE, c) for c, s in enumerate(scales) if s.kind in ("rank", "flag")]

    def candidates(self, likelihood: Likelihood, model: Model) -> list[Parameter]:
        """The terms and slopes that deserve an exact test."""
        terms, units = terms_of(sparse_part(model)), units_of(sparse_part(model))
        slopes = slopes_of(model, units)
        parts = [term.without(k) for term in terms for k in range(len(term.factors))]
        singles = [CONSTANT.times(unit) for unit in [*units, *self.ranks]]
        gates = [
            CONSTANT.times(u, o)
            for u in units
            if u.shape == STEP and u.slope > GATES
            for o in (1.0, -1.0)
        ]
        stems = [
            t
            for t in dict.fromkeys([*terms, *parts, *singles, *gates])
            if len(t.factors) < MAX_FACTORS
        ]
        turning = [unit for unit in units if unit.shape != LINE]
        histograms = likelihood.histograms(model, [*stems, *(Slope(u, BIAS) for u in turning)])

        fresh: list[tuple[float, Parameter]] = []
        reused: list[tuple[float, Parameter]] = []
        turns: list[tuple[float, Parameter]] = []
        always: list[Parameter] = [*parts, *singles[: len(units)]]
        for term in terms * VARIANTS:
            for k, (unit, offset) in enumerate(term.factors):
                if unit.shape == STEP and len(term.factors) > 1:
                    always += [
                        term.without(k).times(unit, o) for o in _OFFSETS if abs(o - offset) == 1
                    ]
                if unit.shape == LINE and self.kind[unit.coordinate] != "flag":
                    always += [term.without(k).times(Unit(STEP, unit.coordinate, 0.9, 0.0))]
                    always += [
                        term.without(k).times(Unit(LINE, c))
                        for c in self.dictionaries[self.feature[unit.coordinate]].coordinates
                    ]
        for feature, dictionary in self.dictionaries.items():
            scores = dictionary.scores(*histograms[feature])
            lines = np.flatnonzero(dictionary.shape == LINE)
            merit = scores[:, : len(stems)] - np.array([0, 6, 7, 8])[dictionary.shape]
            merit[0] -= 1e-3
            best = merit.max(axis=0)
            own = [
                u
                for u in turning
                if any(self.feature[c] == feature for c in slopes[u] if c != BIAS)
            ]
            for p, stem in enumerate(stems):
                k, line = best[p].argmax(), lines[best[p, lines].argmax()]
                unit, offset = dictionary.units[k], _OFFSETS[merit[:, p, k].argmax()]
                if stem == CONSTANT:
                    always += [stem.times(unit), stem.times(dictionary.units[line])]
                    continue
                fresh.append((best[p, k], stem.times(unit, offset)))
                if offset:
                    fresh.append((best[p, k] - 3, stem.times(unit)))
                if best[p, k] > 0:
                    reused.append((best[p, line], stem.times(dictionary.units[line])))
                    reused += [(best[p, k], stem.times(u)) for u in own]
                    if offset:
                        reused += [
                            (best[p, k], stem.times(u, offset)) for u in own if u.shape == STEP
                        ]
            for p, unit in enumerate(turning, len(stems)):
                turns += [
                    (
                        scores[0, p, k] + 5 * (unit in own),
                        Slope(unit, dictionary.units[k].coordinate),
                    )
                    for k in lines
                ]

        def top(scored: list[tuple[float, Parameter]], count: int) -> list[Parameter]:
            ranked = dict.fromkeys(p for _, p in sorted(scored, key=lambda item: -item[0]))
            return [p for p in ranked if p not in model][:count]

        found = [*always, *top(fresh, N_BEST), *top(reused, N_REUSE), *top(turns, N_BEST)]
        return [p for p in dict.fromkeys(found) if p not in model]
