"""Which parameters to keep: each must lower the chi-square by more than it costs to describe."""

from collections import Counter
from collections.abc import Sequence
from math import log

import numpy as np

from reweightkit.reweight.auto.kernels import sweep, sweep_first
from reweightkit.reweight.auto.likelihood import Likelihood, Moments
from reweightkit.reweight.auto.model import (
    BIAS,
    CONSTANT,
    Model,
    Parameter,
    Slope,
    Term,
    completed,
    sparse_part,
    terms_of,
    units_of,
)
from reweightkit.reweight.auto.newton import Quadratic, refine
from reweightkit.reweight.auto.predictor import LINE

BASE = 2.0
SHAPE = (0.0, 4.0, 5.0, 7.0)
MENTION = 0.7
SHARP = 1.0
SHARE = 0.1
GATE = 7.0
WARP = 4.0
REUSE = 3.0
DEBUG = False


class Prices:
    """The chi-square that a parameter must earn: about twice the log of its alternatives."""

    def __init__(self, model: Model, feature: Sequence[int]) -> None:
        self.feature = feature
        self.uses = Counter(unit for term in terms_of(sparse_part(model)) for unit in term.units)
        self.mentions = Counter(feature[u.coordinate] for u in self.uses.elements())
        self.n_features = len(set(feature))
        self.total = self.mentions.total()
        self.inputs = Counter(
            (p.unit, feature[p.coordinate])
            for p in model
            if isinstance(p, Slope) and p.coordinate != BIAS
        )

    def _mention(self, coordinate: int, held: bool) -> float:
        own = max(self.mentions[self.feature[coordinate]] - held, 0)
        return -2 * MENTION * log((own + 5 / self.n_features) / (max(self.total - held, own) + 5))

    def of(self, p: Parameter, held: bool) -> float:
        if isinstance(p, Slope):
            if self.inputs[p.unit, self.feature[p.coordinate]] > held:
                return WARP
            return BASE + 3 + self._mention(p.coordinate, False)
        if p.pooled:
            return 0.0
        price = BASE
        for unit in p.units:
            price += self._mention(unit.coordinate, held)
            if unit.shape != LINE and self.uses[unit] <= held:
                price += SHAPE[unit.shape] + SHARP * log(max(unit.slope, 1))
        return price


CAUTION = 1.0
SWAP = 1


class Stepwise:
    """Forward and backward selection in the quadratic approximation around a model."""

    def __init__(self, likelihood, model, candidates, feature):
        self.likelihood, self.model = likelihood, model
        self.parameters = parameters = [*model, *candidates]
        self.moments = moments = likelihood.moments(model, parameters)
        quadratic = Quadratic(model, parameters, moments, likelihood.precision)
        self.values = quadratic.values
        self.system = quadratic.system(2 + CAUTION * np.sqrt(quadratic.information))
        sweep_first(self.system, len(model))
        self.active = np.arange(len(parameters)) < len(model)
        self.barred = np.zeros(len(parameters), bool)
        self.dispersion = np.maximum((moments.variance + 1) / (moments.hessian.diagonal() + 1), 0.9)
        prices = Prices(model, feature)
        self.price = np.array([prices.of(p, p in model) for p in parameters])
        if len(model) == 1:
            self.price += GATE
        self.slopes = {}
        for i, p in enumerate(parameters):
            if isinstance(p, Slope):
                self.slopes.setdefault(p.unit, []).append(i)

    def gains(self):
        """What each parameter brings, or would bring, beyond its price."""
        chi2 = (self.values * self.active + self.system[:, -1]) ** 2 / self.system.diagonal()
        return chi2 / self.dispersion - self.price

    def groups(self):
        """Each removable parameter, followed by the slopes that would go with it."""
        held = [(i, self.parameters[i]) for i in np.flatnonzero(self.active).tolist()]
        uses = Counter(u for _, p in held if isinstance(p, Term) for u in p.units)
        slopes = {u: [j for j in own if self.active[j]] for u, own in self.slopes.items()}
        for i, p in held:
            if isinstance(p, Slope):
                if p.coordinate != BIAS and len(slopes[p.unit]) > 2:
                    yield [i]
            elif p != CONSTANT and not p.pooled:
                alone = [u for u in dict.fromkeys(p.units) if uses[u] == p.units.count(u)]
                yield [i, *(j for u in alone for j in slopes.get(u, []))]

    def worth(self, group):
        i = group[0]
        shift = self.system[group, -1]
        shift[0] += self.values[i]
        small = np.column_stack([self.system[np.ix_(group, group)], shift])
        sweep_first(small, len(group))
        biases = sum(self.parameters[j].coordinate == BIAS for j in group[1:])
        return (
            (small[:, -1] * shift).sum() / self.dispersion[i]
            - self.price[i]
            - WARP * (len(group) - 1 - 2 * biases)
        )

    def add(self, k):
        sweep(self.system, k)
        self.active[k] = True

    def remove(self, group):
        for j in group:
            sweep(self.system, j)
        # Hold the parameter at zero, which is a move of -value from where the expansion was made.
        self.system[:, -1] += self.system[:, group[0]] * self.values[group[0]]
        self.active[group] = False
        self.barred[group] = True
        for j in group[1:]:
            self.barred[self.slopes[self.parameters[j].unit]] = True

    def best_swap(self, groups, gains):
        """The candidate that gains most if the weakest parameter after it then leaves."""
        k = np.flatnonzero(~self.active & ~self.barred)
        j = np.array([group[0] for group in groups], int)
        if not len(j) or not len(k):
            return []
        s = self.system
        overlap = s[np.ix_(j, k)]
        value = (self.values + s[:, -1])[j, None] - overlap * (s[k, -1] / s[k, k])
        worth = value**2 / (s[j, j][:, None] + overlap**2 / s[k, k]) / self.dispersion[j, None]
        net = gains[k] - worth + self.price[j, None]
        order = np.argsort(-net, axis=None, kind="stable")[:6]
        return [(j[o // len(k)], k[o % len(k)]) for o in order if net.flat[o] > 1]

    def run(self):
        best = total = 0.0
        for _ in range(60):
            gains = self.gains()
            open_gains = np.where(self.active | self.barred, 0, gains)
            k = open_gains.argmax()
            if open_gains[k] > SHARE * best:
                best, total = max(best, gains[k]), total + gains[k]
                self.add(k)
                continue
            groups = list(self.groups())
            worth, group = min(
                ((self.worth(g), g) for g in groups if gains[g[0]] < 0), default=(0, None)
            )
            if worth < 0:
                total -= worth
                self.remove(group)
                continue
            for j, k in self.best_swap(groups, gains) * SWAP:
                saved = self.system.copy()
                self.add(k)
                group = next((g for g in self.groups() if g[0] == j), None)
                if group and (net := gains[k] - self.worth(group)) > 1:
                    self.remove(group)
                    total += net
                    break
                self.system, self.active[k] = saved, False
            else:
                break
        return total


def select(likelihood, model, candidates, feature):
    st = Stepwise(likelihood, model, candidates, feature)
    total = st.run()
    parameters, active, values, moments = st.parameters, st.active, st.values, st.moments
    kept = {p: float(values[i]) for i, p in enumerate(parameters) if active[i]}
    if DEBUG:
        print(
            "   cand",
            len(candidates),
            "added",
            int(active[len(model) :].sum()),
            "removed",
            int((~active[: len(model)]).sum()),
            "total %.1f" % total,
        )
    # A removed parameter's work passes to the others at once.
    chosen = np.flatnonzero(active)
    removed = [
        i
        for i, p in enumerate(model)
        if not active[i] and (isinstance(p, Term) or Slope(p.unit, BIAS) in kept)
    ]
    gradient = moments.gradient[chosen] + (
        moments.hessian[np.ix_(chosen, removed)] * values[removed]
    ).sum(axis=1)
    start = Moments(
        np.inf if removed else moments.loss,
        gradient,
        moments.variance[chosen],
        moments.hessian[np.ix_(chosen, chosen)],
    )
    return kept, start, total


def total_price(model, feature):
    prices = Prices(model, feature)
    total = 0.0
    for p in model:
        if isinstance(p, Term):
            total += prices.of(p, True)
    for unit, n in prices.uses.items():
        if unit.fitted and n > 1:
            total += SHAPE[unit.shape] + SHARP * log(max(unit.slope, 1))
    return total + 6 * (prices.inputs.total() - sum(u.fitted for u in prices.uses))
