"""More problems in the form of `physics_toys`, whose truth is not a few terms."""

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp

from physics_toys import Problem


def columns(x):
    return {f"v{j}": values for j, values in enumerate(x.T)}


def matrix(events):
    return np.column_stack(list(events.values()))


def two_laws(law):
    """From `law(off)`, which gives a sampler and a log density; `off` is 1 for the target."""
    (draw, ours), (draw_target, theirs) = law(0), law(1)
    return Problem(
        lambda n: columns(draw(n)),
        lambda events: theirs(matrix(events)) - ours(matrix(events)),
        lambda n: columns(draw_target(n)),
    )


def cascade(rng, features=10):
    """Each feature's mean and width follow the earlier ones, all a little differently in data."""

    def law(off):
        fixed = np.random.default_rng(11)
        slopes = fixed.normal(0, 0.6, (2, features, features))
        slopes = np.tril(slopes + off * fixed.normal(0, 0.06, slopes.shape), -1)

        def mean_and_width(x, j):
            mean, width = np.tanh(x @ slopes[:, j].T / np.sqrt(1 + j / 3)).T
            return 1.2 * mean, 0.8 * np.exp(0.35 * width)

        def draw(n):
            x = np.zeros((n, features))
            for j in range(features):
                x[:, j] = rng.normal(*mean_and_width(x, j))
            return np.sinh(0.7 * x + 0.4)

        def log_density(values):
            x = (np.arcsinh(values) - 0.4) / 0.7
            return sum(stats.norm.logpdf(x[:, j], *mean_and_width(x, j)) for j in range(features))

        return draw, log_density

    return two_laws(law)


def heavy_processes(rng):
    """Four processes with Student's tails in twelve features, a third of them bounded."""

    def law(off):
        fixed, shares, laws = np.random.default_rng(12), [], []
        for _ in range(4):
            mean = fixed.normal(0, 0.8, 12) + off * fixed.normal(0, 0.07, 12)
            root = 0.7 * np.eye(12) + fixed.normal(0, 0.15, (12, 12))
            root += off * fixed.normal(0, 0.02, (12, 12))
            shares.append(np.exp(fixed.normal(0, 0.3) + off * fixed.normal(0, 0.3)))
            laws.append(stats.multivariate_t(mean, root @ root.T + 0.1 * np.eye(12), df=7))
        shares = np.divide(shares, sum(shares))

        def draw(n):
            counts = rng.multinomial(n, shares)
            z = np.vstack([one.rvs(k, rng) for one, k in zip(laws, counts, strict=True)])
            z[:, ::3] = np.arctan(z[:, ::3])
            return rng.permutation(z)

        def log_density(x):
            z = np.where(np.arange(12) % 3, x, np.tan(x))
            return logsumexp([one.logpdf(z) for one in laws], axis=0, b=shares[:, None])

        return draw, log_density

    return two_laws(law)


def ridges(rng):
    """Forty soft thresholds in random directions of six correlated features."""
    fixed = np.random.default_rng(13)
    mixing, slopes = np.eye(6) + fixed.normal(0, 0.3, (6, 6)), fixed.normal(0, 0.9, (6, 40))
    places, heights = fixed.normal(0, 1, 40), fixed.normal(0, 0.3, 40)
    return Problem(
        lambda n: columns(rng.gamma(4, 0.5, (n, 6)) @ mixing),
        lambda events: expit((matrix(events) - 2 * mixing.sum(0)) @ slopes + places) @ heights,
    )


def three_jets(rng):
    """Nine jet coordinates; the weight follows pair masses, distances and the total momentum."""

    def draw(n):
        pt = -np.sort(-30 * (1 + rng.pareto(3.5, (n, 3)) * 2))
        eta = rng.normal(0, 1.1, (n, 3)) + rng.normal(0, 0.8, (n, 1))
        return columns(np.c_[pt, eta, rng.uniform(-np.pi, np.pi, (n, 3))])

    def log_ratio(events):
        pt, eta, phi = np.split(matrix(events).T, 3)
        d_eta, d_phi = eta - np.roll(eta, 1, 0), phi - np.roll(phi, 1, 0)
        masses = np.sqrt(2 * pt * np.roll(pt, 1, 0) * (np.cosh(d_eta) - np.cos(d_phi)))
        balance = np.abs((pt * np.exp(1j * phi)).sum(0)) / pt.sum(0)
        return 0.5 * np.tanh(np.log(masses / 120)).sum(0) - 1.2 * balance + 0.2 * np.tanh(eta[0])

    return Problem(draw, log_ratio)


FIRST_SET = [cascade, heavy_processes, ridges, three_jets]
SECOND_SET = []
