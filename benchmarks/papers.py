"""The examples of the two papers behind this project, on samples that this script draws.

Neither paper's events are public, so the samples imitate them: the same variables, and
disagreements of about the same size. All distances are measured on events that no model has seen.
"""

import numpy as np
from scipy import stats

from common import arguments, table
from gb_accuracy import ks_distance
from reweightkit import AutoReweighter, BinsReweighter, ClassifierReweighter, GBReweighter
from reweightkit.threads import set_threads

ELEVEN = ["B_IPCHI2", "B_VCHI2", "B_PT", "B_P", "B_TAU", "mu_min_PT", "mu_max_PT", "mu_max_P"]
ELEVEN += ["mu_min_P", "mu_max_TRCHI2", "nSPDHits"]


def b_decays(rng, n, data):
    """B+ -> J/psi K+. The data are busier, softer, less forward and less well measured."""
    hits = np.round(rng.gamma(5, 38 + 12.5 * data, n))
    pt = rng.gamma(2.8, 1950 - 150 * data, n)
    p = pt * np.cosh(2 + 3 * rng.beta(3.2 - 0.27 * data, 4, n))
    shares = rng.dirichlet([3, 3, 2], n)[:, :2]
    muon_pt = np.sort(np.hypot(shares * pt[:, None], rng.rayleigh(700, (n, 2))))
    muon_p = np.sort(shares * p[:, None] * rng.lognormal(0, 0.25, (n, 2))) + 3000
    track = rng.gamma(12, 1 / 12, (n, 2)).max(axis=1) * (1 + hits / 3000 + 0.035 * data)
    vertex = rng.chisquare(2, n) * (1 + 0.24 * data), rng.chisquare(3, n) * (1 + 0.02 * data)
    lifetime = 0.2 + rng.exponential(1.6, n)
    return np.column_stack([*vertex, pt, p, lifetime, muon_pt, muon_p[:, ::-1], track, hits])


def nine_observables(rng, n, data):
    """Only var3 and var6 differ, and they have a correlation of 0.2; so have two other pairs."""
    z = rng.normal(size=(n, 9))
    for a, b in ((2, 5), (0, 1), (3, 7)):
        z[:, b] = 0.2 * z[:, a] + np.sqrt(1 - 0.2**2) * z[:, b]
    x = z.copy()
    x[:, [1, 6]], x[:, [3, 8]] = np.exp(z[:, [1, 6]] / 2), stats.norm.cdf(z[:, [3, 8]])
    x[:, 2] = 0.9 + 0.8 * z[:, 2] if data else z[:, 2]
    x[:, 5] = -(0.7 if data else 1) * stats.norm.logsf(z[:, 5])
    return x


def distances(draw, events, methods):
    """A column of KS distances without weights, then one for each (reweighter, features)."""
    rng = np.random.default_rng(1)
    original, target, fresh_original, fresh_target = (draw(rng, events, k % 2) for k in range(4))
    weights = [np.ones(events)]
    for reweighter, features in methods:
        reweighter.fit(original[:, features], target[:, features])
        weights.append(reweighter.predict_weights(fresh_original[:, features]))
    pairs = zip(fresh_original.T, fresh_target.T, strict=True)
    return [[f"{ks_distance(a, b, w):.4f}" for w in weights] for a, b in pairs]


def main():
    options = arguments(__doc__).parse_args()
    set_threads(options.threads)
    events, every = 20_000 if options.quick else 1_000_000, slice(None)

    print("\nA. Rogozhnikov, on the gradient-boosted reweighter: eleven variables")
    methods = [
        (BinsReweighter(), slice(-2, None)),
        (GBReweighter(), every),
        (AutoReweighter(), every),
    ]
    rows = zip(ELEVEN, distances(b_decays, events, methods), strict=True)
    header = ["KS distance", "No weights", "bins on the last two", "gb", "auto"]
    table(header, ([name, *row] for name, row in rows))

    print("\nD. Martschei et al., Advanced event reweighting, section 2.3: nine variables")
    methods = [(ClassifierReweighter(), every), (AutoReweighter(), every)]
    rows = enumerate(distances(nine_observables, events // 5, methods), 1)
    table(["KS distance", "No weights", "classifier", "auto"], ([f"var{j}", *r] for j, r in rows))


if __name__ == "__main__":
    main()
