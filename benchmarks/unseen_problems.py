"""The default reweighter against tuned LightGBM, on problems that it was not developed on.

Each problem returns the original, target and holdout as (events, features), the target's weights
and the holdout's true weights.
"""

import numpy as np
from scipy import stats

from auto_accuracy import our_error, parse
from common import table
from gb_accuracy import opal_hadrons

HOLDOUT = 50_000


def by_rejection(simulate, ratio, rng, n):
    ceiling, parts = 1.05 * ratio(simulate(rng, 200_000)).max(), []
    while sum(map(len, parts)) < n:
        events = simulate(rng, 200_000)
        parts.append(events[rng.random(len(events)) * ceiling < ratio(events)])
    return np.vstack(parts)[:n]


def distorted(simulate, ratio, rng, n):
    target, holdout = by_rejection(simulate, ratio, rng, n), simulate(rng, HOLDOUT)
    return simulate(rng, n), target, holdout, None, ratio(holdout)


def opal_split(ratio, rng, n):
    original, pool, holdout = np.split(rng.permutation(opal_hadrons()[0]), [25_000, 82_000])
    target = pool[rng.random(len(pool)) * ratio(pool).max() < ratio(pool)]
    return original[:n], target[:n], holdout, None, ratio(holdout)


def gaussian_copula(rng, n):
    """The same seven margins, none of them Gaussian, with other correlations."""
    margins = [stats.gamma(2), stats.beta(2, 5), stats.t(4), stats.expon()]
    margins += [stats.uniform(), stats.lognorm(0.9), stats.weibull_min(1.5)]
    before = 0.45 ** np.abs(np.subtract.outer(range(7), range(7)))
    change = np.zeros((7, 7))
    change[[0, 1, 2, 0, 4], [1, 3, 3, 5, 6]] = 0.12, -0.1, -0.15, 0.14, 0.08
    ours, theirs = (stats.multivariate_normal(cov=c) for c in (before, before + change + change.T))
    scores = ours.rvs(n, rng), theirs.rvs(n, rng), ours.rvs(HOLDOUT, rng)
    samples = (
        np.column_stack([m.ppf(p) for m, p in zip(margins, stats.norm.cdf(z.T), strict=True)])
        for z in scores
    )
    return *samples, None, np.exp(theirs.logpdf(scores[2]) - ours.logpdf(scores[2]))


def counts_with_sentinels(rng, n):
    """Jets that may be absent (-999), a lepton isolation that may be NaN, and pile-up."""

    def simulate(rng, n):
        vertices = rng.negative_binomial(12, 0.35, n)
        jets = rng.poisson(0.9 + vertices / 40)
        pt = np.sort(30 + rng.exponential(45, (n, 2)))[:, ::-1]
        pt = np.where(jets[:, None] > [0, 1], pt, -999)
        eta = np.where(jets > 0, rng.normal(0, 1.6, n), -999)
        isolation = np.where(rng.random(n) < 0.55, 0, rng.exponential(0.08, n))
        isolation[rng.random(n) < 0.06] = np.nan
        return np.column_stack([vertices, jets, rng.binomial(jets, 0.2), pt, eta, isolation])

    def ratio(events):
        vertices, jets, tags, leading, _, eta, isolation = events.T
        pile_up = np.exp(0.03 * np.minimum(vertices, 50) - 0.4 * np.exp(-((vertices / 12) ** 2)))
        multiplicity = np.array([1, 1.12, 0.95, 0.78, 0.6])[np.minimum(jets, 4).astype(int)]
        spectrum = np.where(jets > 0, (np.abs(leading) / 80) ** -0.35, 1)
        horns = np.where((np.abs(eta) > 2.5) & (np.abs(eta) < 3), 1.5, 1)
        isolated = np.where(np.isnan(isolation), 1.4, np.where(isolation == 0, 0.9, 1.1))
        return pile_up * multiplicity * 0.9**tags * spectrum * horns * isolated

    return distorted(simulate, ratio, rng, n)


def thirty_features(rng, n):
    """Four of thirty correlated features matter."""
    mixing = np.eye(30) + np.random.default_rng(30).normal(0, 0.12, (30, 30))

    def simulate(rng, n):
        x = rng.normal(size=(n, 30)) @ mixing
        x[:, ::3] = np.exp(x[:, ::3] / 2)
        return x

    def ratio(x):
        turn_on = 0.55 + 0.45 * stats.norm.cdf(x[:, 7], -0.5, 0.3)
        return turn_on * (1 + 0.5 / (1 + x[:, 12] ** 2)) * (2 + np.arctan(x[:, 19] * x[:, 26]) / 2)

    return distorted(simulate, ratio, rng, n)


def diagonal_effects(rng, n):
    """A momentum asymmetry, a threshold on a sum of three, and a dip in a rapidity gap."""

    def simulate(rng, n):
        return np.hstack([20 + rng.gamma(2, 15, (n, 3)), rng.uniform(-2.5, 2.5, (n, 3))])

    def ratio(events):
        pt1, pt2, pt3, eta1, eta2, _ = events.T
        threshold = 0.6 + 0.4 / (1 + np.exp((130 - pt1 - pt2 - pt3) / 4))
        return (
            (1 + 0.7 * (pt1 - pt2) / (pt1 + pt2))
            * threshold
            * (1 - 0.4 * np.exp(-np.abs(eta1 - eta2) / 0.6))
        )

    return distorted(simulate, ratio, rng, n)


def periodic_variables(rng, n):
    """Flow in an angle between two objects, and eight sectors with cracks in the end caps."""

    def simulate(rng, n):
        angles = rng.uniform(-np.pi, np.pi, (n, 3))
        return np.column_stack([angles, rng.normal(0, 1.3, n), rng.pareto(3, n)])

    def ratio(events):
        phi1, phi2, phi3, eta, pt = events.T
        flow = 1 + 0.4 * pt / (0.3 + pt) * np.cos(2 * (phi1 - phi2))
        cracks = 1 - 0.5 * np.cos(4 * phi3) ** 6 * (np.abs(eta) > 1.2)
        return flow * cracks * (1 + 0.2 * np.sin(phi1 + 0.8))

    return distorted(simulate, ratio, rng, n)


def few_signal_events(rng, n):
    """3,000 signal events under 9,000 of background, subtracted with sidebands as wide again."""

    def simulate(rng, n, softer=0.0):
        pt = rng.lognormal(1.5 - softer, 0.55, n)
        tracks = rng.poisson(rng.gamma(6, 20 + 10 * softer, n))
        columns = rng.uniform(2, 5, n), rng.chisquare(4, n) * (1 + softer), rng.beta(6, 2, n)
        return np.column_stack([pt, tracks, *columns, rng.exponential(1 - softer, n)])

    def ratio(events):
        pt, tracks, eta, chi2, pid, _ = events.T
        kinematics = (1 + 4 / (2 + pt)) * (1 - 0.12 * (eta - 3.2) ** 2)
        return np.minimum(tracks, 300) ** 0.8 * kinematics * np.sqrt(1 + chi2 / 5) * (1.6 - pid)

    signal, holdout = by_rejection(simulate, ratio, rng, 3000), simulate(rng, HOLDOUT)
    target = np.vstack([signal, simulate(rng, 9000 + 18_000, softer=0.4)])
    return simulate(rng, n), target, holdout, np.repeat([1, -0.5], [12_000, 18_000]), ratio(holdout)


def opal_distorted(rng, n):
    """Real simulation, split three ways, with a known distortion of the target."""

    def ratio(events):
        tracks, momentum, ecal, hcal, cos_theta = events.T
        barrel = np.where(np.abs(cos_theta) < 0.72, 1, 0.75)
        response = 1 + 0.6 * np.tanh((ecal + hcal - 70) / 20) * (momentum < 55)
        return np.clip(tracks / 19, 0.5, 1.6) * barrel * response * (1 + 0.15 * cos_theta)

    return opal_split(ratio, rng, n)


def dalitz_plot(rng, n):
    """Two resonances that interfere over a constant, on a triangle, with two spectators."""

    def simulate(rng, n):
        return np.hstack([rng.dirichlet([1, 1, 1], n)[:, :2], rng.normal(size=(n, 2))])

    def ratio(events):
        s12, s13, *_ = events.T
        amplitude = 1 + 0.03j / (0.3 - s12 - 0.04j) + 0.04 * (1 - 2 * s12) / (0.5 - s13 - 0.07j)
        return np.abs(amplitude) ** 2

    return distorted(simulate, ratio, rng, n)


def efficiency_map(rng, n):
    """Independent scale factors in a grid of 5 x 4 bins: the home ground of trees."""
    factors = np.random.default_rng(54).lognormal(0, 0.2, (5, 4))

    def simulate(rng, n):
        pt, eta = 10 + rng.exponential(25, n), rng.uniform(0, 2.4, n)
        return np.column_stack([pt, eta, rng.normal(size=(n, 3))])

    def ratio(events):
        pt, eta, *_ = events.T
        return factors[np.digitize(pt, [15, 25, 40, 60]), np.digitize(eta, [0.9, 1.2, 2.1])]

    return distorted(simulate, ratio, rng, n)


def heavier_tails(rng, n):
    """Log-normal features whose logarithms become a shifted multivariate Student's t."""
    shape = 0.3 + 0.7 * np.eye(5)
    ours = stats.multivariate_normal(cov=shape)
    theirs = stats.multivariate_t([0.15, 0, -0.1, 0, 0], 0.8 * shape + 0.1 * np.eye(5), df=25)
    scores = ours.rvs(n, rng), theirs.rvs(n, rng), ours.rvs(HOLDOUT, rng)
    truth = np.exp(theirs.logpdf(scores[2]) - ours.logpdf(scores[2]))
    return *(np.exp(0.7 * z) for z in scores), None, truth


def hit_counts(rng, n):
    """Hits in four detectors, one of which may be missed (-1), and a time that may be 9999."""
    nominal, actual = np.array([3, 11, 24, 1.2]), np.array([3.3, 10.4, 24.5, 1.0])

    def simulate(means, missed, untimed, resolution, n):
        hits = rng.poisson(means, (n, 4)).astype(float)
        hits[rng.random(n) < missed, 1] = -1
        return np.c_[hits, np.where(rng.random(n) < untimed, 9999, rng.normal(0, resolution, n))]

    original, holdout = (simulate(nominal, 0.1, 0.2, 1, size) for size in (n, HOLDOUT))
    hits, time = holdout[:, :4], holdout[:, 4]
    each = np.where(hits < 0, 0.14 / 0.1, (actual / nominal) ** hits * np.exp(nominal - actual))
    each[:, 1] *= np.where(hits[:, 1] < 0, 1, 0.86 / 0.9)
    timed = 0.75 / 0.8 / 1.1 * np.exp(np.minimum(time, 9) ** 2 / 2 * (1 - 1.1**-2))
    truth = each.prod(axis=1) * np.where(time == 9999, 0.25 / 0.2, timed)
    return original, simulate(actual, 0.14, 0.25, 1.1, n), holdout, None, truth


def forty_features(rng, n):
    """Three of forty skewed features matter, through a kink and a maximum."""

    def simulate(rng, n):
        return rng.gamma(3, 1, (n, 40)) + rng.gamma(1, 1, (n, 1))

    def ratio(x):
        return (1 + 0.25 * np.clip(x[:, 5] - 3, 0, 4)) * (1 + 4 / np.maximum(x[:, 17], x[:, 33]))

    return distorted(simulate, ratio, rng, n)


def pair_mass(rng, n):
    """The weight depends on an invariant mass and an opening angle, neither being a feature."""

    def simulate(rng, n):
        return np.c_[rng.lognormal(3.5, 0.4, (n, 2)), rng.normal(0, 1, (n, 2)), rng.random(n)]

    def ratio(events):
        pt1, pt2, eta1, eta2, angle = events.T
        mass = np.sqrt(2 * pt1 * pt2 * (np.cosh(eta1 - eta2) - np.cos(np.pi * angle)))
        isolated = 1 - 0.5 * (np.hypot(eta1 - eta2, np.pi * angle) < 0.8)
        return (0.5 + mass / (60 + mass)) ** 2 * isolated

    return distorted(simulate, ratio, rng, n)


def decay_angles(rng, n):
    """An angular distribution with interference, and an oscillation in the decay time."""

    def simulate(rng, n):
        return np.c_[
            rng.uniform(-1, 1, (n, 2)), rng.uniform(0, 2 * np.pi, n), rng.exponential(1.5, n)
        ]

    def ratio(events):
        a, b, phi, time = events.T
        angular = 1 + 0.5 * a**2 - 0.3 * b**2 + 0.35 * (1 - a**2) * (1 - b**2) * np.cos(2 * phi)
        return angular * (1 + 0.3 * np.exp(-time / 4) * np.cos(3.5 * time))

    return distorted(simulate, ratio, rng, n)


def small_peak(rng, n):
    """2,500 signal events under 7,500 of background, with sWeights."""

    def simulate(rng, n):
        x = rng.normal(size=(n, 8))
        x[:, 1:] += 0.5 * x[:, :-1]
        return np.c_[np.exp(x[:, :4] / 2), x[:, 4:]]

    def ratio(x):
        turn_on = 0.35 + 0.65 / (1 + np.exp(6 * (0.7 - x[:, 0])))
        return turn_on * (1 + x[:, 2]) ** -0.9 * (1.5 + np.tanh(0.6 * x[:, 5] + 0.3 * x[:, 7]))

    signal, holdout = by_rejection(simulate, ratio, rng, 2500), simulate(rng, HOLDOUT)
    mass = np.r_[rng.normal(size=2500), rng.uniform(-8, 8, 7500)]
    densities = np.c_[stats.norm.pdf(mass), np.full(len(mass), 1 / 16)]
    scaled = densities / (densities @ [2500, 7500])[:, None]
    sweights = scaled @ np.linalg.inv(scaled.T @ scaled)[0]
    target = np.vstack([signal, 0.8 * simulate(rng, 7500)])
    return simulate(rng, n), target, holdout, sweights, ratio(holdout)


def opal_energy_flow(rng, n):
    """Real simulation, distorted in the charged share of the energy and in a forward region."""

    def ratio(events):
        tracks, momentum, ecal, hcal, cos_theta = events.T
        forward = 1 - 0.35 * (cos_theta > 0.5) * (tracks < 18)
        return (
            forward * (0.3 + momentum / (momentum + ecal + 1)) ** 2 * (1 + 0.6 * np.exp(-hcal / 8))
        )

    return opal_split(ratio, rng, n)


# The results on the first set led to one change, the blend with the smooth background, so the
# second was written after that.
FIRST_SET = [
    gaussian_copula,
    counts_with_sentinels,
    thirty_features,
    diagonal_effects,
    periodic_variables,
    few_signal_events,
    opal_distorted,
    dalitz_plot,
    efficiency_map,
]
SECOND_SET = [
    heavier_tails,
    hit_counts,
    forty_features,
    pair_mass,
    decay_angles,
    small_peak,
    opal_energy_flow,
]


def rows(makers, events, seeds, peer_errors):
    """LightGBM takes, for each problem and seed, the setting that comes closest to the truth."""
    ratios = []
    for make in makers:
        problems = (make(np.random.default_rng(seed), events) for seed in range(seeds))
        errors = np.array([(our_error(*p), min(peer_errors(*p))) for p in problems])
        ours, theirs = stats.gmean(errors)
        ratios.append(ours / theirs)
        worst = (errors[:, 0] / errors[:, 1]).max()
        yield make.__name__.replace("_", " "), ours, theirs, ours / theirs, worst
    yield "geometric mean", "", "", stats.gmean(ratios), ""


def main():
    options, peer_errors = parse(__doc__)
    events, seeds = (5000, 1) if options.quick else (50_000, 2)
    for name, makers in (("First set", FIRST_SET), ("Second set", SECOND_SET)):
        header = [name, "auto", "Tuned LightGBM", "Ratio", "Worst seed"]
        table(header, rows(makers, events, seeds, peer_errors))


if __name__ == "__main__":
    main()
