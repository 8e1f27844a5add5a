"""Many small smooth effects, none significant alone: a Gaussian prior learned from the evidence."""

from collections import Counter
from itertools import combinations, permutations

import numpy as np

from reweightkit.reweight.auto.kernels import sweep_first
from reweightkit.reweight.auto.model import (
    BIAS,
    CONSTANT,
    Slope,
    Term,
    Unit,
    sparse_part,
    terms_of,
    units_of,
)
from reweightkit.reweight.auto.newton import Quadratic
from reweightkit.reweight.auto.predictor import BUMP, LINE, STEP, WAVE

NU = 3.0
FAMILIES = "line step bump square wave pair softpair skew triple"
KEEP = 0.03
PULL = 0.5
NULL = 9.0
LOCAL = 1e9
USE = 1.0
WIDE, NARROW = 12, 6
BOOST = 1.0
VERB = False


def basis(ranked):
    def u(shape, c, slope=1.0, position=0.0, offset=0.0):
        return (Unit(shape, c, slope, position, True), offset)

    def t(*f):
        return Term(tuple(sorted(f)))

    line = lambda c: u(LINE, c)
    soft = lambda c: u(STEP, c, 0.9)
    bump = lambda c: u(BUMP, c, 0.6, 0.0, -0.78)
    wide, narrow = ranked[:WIDE], ranked[:NARROW]
    families = dict(
        line=[t(line(c)) for c in ranked],
        step=[t(soft(c)) for c in ranked],
        bump=[t(bump(c)) for c in ranked],
        square=[t(line(c), line(c)) for c in ranked],
        wave=[t(u(WAVE, c, 0.33, p)) for c in wide for p in (0.0, 0.75)],
        pair=[t(line(a), line(b)) for a, b in combinations(wide, 2)],
        softpair=[t(soft(a), soft(b)) for a, b in combinations(wide, 2)],
        skew=[t(soft(a), bump(b)) for a, b in permutations(narrow, 2)],
        triple=[t(soft(a), soft(b), soft(c)) for a, b, c in combinations(narrow, 3)],
    )
    return [families[k] for k in FAMILIES.replace(",", " ").split()]


def update(likelihood, model, scales):
    sparse = sparse_part(model)
    feature = likelihood.feature
    ranks = [c for c, s in enumerate(scales) if s.kind == "rank"]
    weight = Counter()
    for term in terms_of(model):
        for unit in term.units:
            weight[feature[unit.coordinate]] += abs(model[term])
    used = {feature[u.coordinate] for u in units_of(sparse)} | {
        feature[p.coordinate] for p in sparse if isinstance(p, Slope) and p.coordinate != BIAS
    }
    families = basis(sorted(ranks, key=lambda c: -weight[feature[c]] - 0.05 * (feature[c] in used)))
    pool = [term for family in families for term in family]
    family = np.repeat(np.arange(len(families)), [len(f) for f in families])
    member = np.zeros((len(pool), feature.max() + 1))
    for i, term in enumerate(pool):
        member[i, [feature[u.coordinate] for u in term.units]] = 1
    parameters = [*sparse, *pool]
    moments = likelihood.moments(model, parameters)
    quadratic = Quadratic(model, parameters, moments, dict.fromkeys(pool, 0.0))
    system = quadratic.system(2 + np.sqrt(quadratic.information))
    n = len(sparse)
    sweep_first(system, n)
    dispersion = max(np.median(moments.variance[n:] / moments.hessian.diagonal()[n:]), 1)
    hessian = system[n:, n:-1] / dispersion
    gradient = system[n:, -1] / dispersion + (hessian * quadratic.values[n:]).sum(axis=1)

    expected = np.array([1 + USE * (j in used) for j in range(member.shape[1])], float)
    relevance = expected.copy()
    level = 0.5 / np.array(
        [
            moments.hessian.diagonal()[n:][family == k].mean() if families[k] else 1
            for k in range(len(families))
        ]
    )
    local = np.ones(len(pool))
    for iteration in range(14):
        variance = level[family] * np.exp((member * np.log(relevance)).sum(axis=1)) * local
        live = np.flatnonzero(variance * hessian.diagonal() > (KEEP if iteration > 3 else 0))
        sd = np.sqrt(variance[live])
        s = np.column_stack(
            [
                hessian[np.ix_(live, live)] * sd * sd[:, None] + np.eye(len(live)),
                gradient[live] * sd,
            ]
        )
        start = s.copy()
        sweep_first(s, len(live))
        square, determined = np.zeros(len(pool)), np.zeros(len(pool))
        square[live], determined[live] = s[:, -1] ** 2, 1 - s.diagonal()
        if iteration == 13:
            break
        total = np.bincount(family, determined, len(level))
        level *= np.bincount(family, square, len(level)) / (
            total
            * (
                1
                + PULL
                / np.sqrt(
                    np.maximum(
                        np.bincount(family, determined, len(level)) ** 2
                        / (np.bincount(family, determined**2, len(level)) + 1e-12),
                        1,
                    )
                )
            )
            + 1e-9
        )
        relevance *= np.sqrt(
            (NU * expected / relevance + (member.T * square).sum(axis=1))
            / (NU + (member.T * determined).sum(axis=1))
        )
        local *= (LOCAL / local + square) / (LOCAL + determined)
    gain = (start[:, -1] * s[:, -1]).sum() - (
        np.linalg.slogdet(start[:, :-1])[1] if len(live) else 0
    )
    if VERB:
        print(
            "pool gain %.1f" % gain, len(live), np.bincount(family, determined, len(level)).round(1)
        )
    if n == 1 and gain < NULL:
        return sparse, {}, 0.0
    new = dict(sparse)
    new.update({pool[i]: model.get(pool[i], 0.0) for i in live})
    return new, {pool[i]: dispersion / variance[i] / BOOST for i in live}, gain
