"""More problems in the form of `physics_toys`, whose truth is not a few terms."""

import numpy as np
from scipy import stats
from scipy.special import expit, gammaln, logsumexp, softmax

from physics_toys import Problem
from toys import add_background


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


def cascade(rng):
    """Each feature's mean and width follow the earlier ones, all a little differently in data."""
    features = 10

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


def four_body(rng):
    """Two pair masses and three angles, with S, P and D waves that interfere."""

    def draw(n):
        masses = 0.3 + 1.2 * rng.dirichlet([2, 2, 2], n)[:, :2]
        return columns(np.c_[masses, rng.uniform(-1, 1, (n, 2)), rng.uniform(0, 2 * np.pi, n)])

    def resonance(m, mass, width):
        return mass * width / (mass**2 - m**2 - 1j * mass * width)

    def log_ratio(events):
        m1, m2, c1, c2, phi = events.values()
        across = np.sqrt((1 - c1**2) * (1 - c2**2)) * (0.9 * np.cos(phi) + 0.5j * np.sin(phi))
        first, second = resonance(m1, 0.78, 0.15), resonance(m2, 0.6, 0.2)
        amplitude = 0.6 + 0.5j * first * c1 + 0.4 * second * c2
        amplitude += 1.3 * first * second * (c1 * c2 + across)
        amplitude += 0.3 * resonance(m2, 1.0, 0.18) * (3 * c2**2 - 1)
        return np.log(np.abs(amplitude) ** 2 + 0.2)

    return Problem(draw, log_ratio)


def twenty_features(rng):
    """Skewed features from three common causes; every loading, centre and width is a little off."""

    def law(off):
        fixed = np.random.default_rng(21)
        loadings = fixed.normal(0, 0.5, (20, 3)) + off * fixed.normal(0, 0.04, (20, 3))
        widths = 0.7 * np.exp(off * fixed.normal(0, 0.03, 20))
        covariance = loadings @ loadings.T + np.diag(widths**2)
        scores = stats.multivariate_normal(off * fixed.normal(0, 0.04, 20), covariance)
        skew = fixed.uniform(-1, 1, 20)
        return (
            lambda n: np.sinh(np.arcsinh(scores.rvs(n, rng)) + skew),
            lambda x: scores.logpdf(np.sinh(np.arcsinh(x) - skew)),
        )

    return two_laws(law)


def showers(rng):
    """An energy, its shares in six of seven layers, and a count of hits, all from one profile."""

    def law(off):
        spectrum, depth = stats.lognorm(0.8 + 0.03 * off, scale=20), np.arange(1, 8)

        def profile(energy):
            peak = 1.5 + (0.6 + 0.03 * off) * np.log1p(energy)[:, None]
            return 1 + (9 - off) * np.exp(-(((depth - peak) / (2 + 0.1 * off)) ** 2))

        def hits(energy, shares):
            return stats.poisson(np.sqrt(energy) * (2 + (1 + 0.3 * off) * shares[:, 3:].sum(1)))

        def draw(n):
            energy = spectrum.rvs(n, rng)
            deposits = rng.gamma(profile(energy))
            shares = deposits / deposits.sum(1, keepdims=True)
            return np.c_[energy, shares[:, :6], hits(energy, shares).rvs(n, rng)]

        def log_density(x):
            energy, shares = x[:, 0], np.c_[x[:, 1:7], 1 - x[:, 1:7].sum(1)]
            a = profile(energy)
            dirichlet = gammaln(a.sum(1)) + ((a - 1) * np.log(shares) - gammaln(a)).sum(1)
            return spectrum.logpdf(energy) + dirichlet + hits(energy, shares).logpmf(x[:, 7])

        return draw, log_density

    return two_laws(law)


def sweighted_crescents(rng):
    """Three curved processes in five features; the data have half as much background again."""

    def law(off):
        fixed = np.random.default_rng(22)
        centres = fixed.normal(0, 1, (3, 5)) + off * fixed.normal(0, 0.12, (3, 5))
        bends = fixed.normal(0, 0.35, (3, 5)) + off * fixed.normal(0, 0.05, (3, 5))
        widths = fixed.uniform(0.5, 1, (3, 5)) * np.exp(off * fixed.normal(0, 0.06, (3, 5)))
        shares = softmax(off * fixed.normal(0, 0.3, 3))
        bends[:, 0] = 0  # the others bend with the first

        def draw(n):
            k = rng.choice(3, n, p=shares)
            z = rng.normal(0, widths[k])
            return centres[k] + z + bends[k] * z[:, :1] ** 2

        def log_density(x):
            z = x[:, None] - centres
            each = stats.norm.logpdf(z - bends * z[..., :1] ** 2, 0, widths).sum(axis=2)
            return logsumexp(each, axis=1, b=shares)

        return draw, log_density

    def with_background(n):
        background = columns(0.9 * matrix(signal.draw(n // 2)) + 0.2)
        return add_background(signal.draw_target(n), background, rng)

    signal = two_laws(law)
    return signal._replace(draw_target=with_background)


def random_field(rng):
    """Sixty waves of all lengths in three features, beside two that do not matter."""
    fixed = np.random.default_rng(23)
    waves, phases = fixed.standard_t(4, (3, 60)) * 1.2, fixed.uniform(0, 2 * np.pi, 60)

    def draw(n):
        first = rng.beta(2, 3, n) * 4
        return columns(np.c_[first, rng.logistic(first / 3, 0.5), rng.uniform(-2, 2, (n, 3))])

    return Problem(draw, lambda e: 0.08 * np.cos(matrix(e)[:, :3] @ waves + phases).sum(axis=1))


def common_scale(rng):
    """Fourteen bounded features that share one fluctuating scale, all a little off."""

    def law(off):
        fixed = np.random.default_rng(31)
        shapes = fixed.uniform(2, 6, 14) * np.exp(off * fixed.normal(0, 0.05, 14))
        scales, common = np.exp(off * fixed.normal(0, 0.05, 14)), 4 + 0.4 * off

        def draw(n):
            y = scales * rng.gamma(shapes, size=(n, 14)) / rng.gamma(common, size=(n, 1))
            return y / (1 + y)

        def log_density(x):
            y = x / (1 - x) / scales
            return np.log(y) @ shapes - (shapes.sum() + common) * np.log1p(y.sum(axis=1))

        return draw, log_density

    return two_laws(law)


def tagger_inputs(rng):
    """Three flavours in seven skewed features and a count, with other shares and responses."""

    def law(off):
        fixed = np.random.default_rng(32)
        shapes = fixed.uniform(1, 3, (3, 7)) * np.exp(off * fixed.normal(0, 0.04, (3, 7)))
        scales = np.exp(fixed.normal(0, 0.6, (3, 7)) + off * fixed.normal(0, 0.06, (3, 7)))
        shares = softmax(np.log([6, 2, 2]) + off * fixed.normal(0, 0.25, 3))
        tracks = np.array([3, 5, 8]) * (1 + off * fixed.normal(0, 0.05, 3))

        def draw(n):
            k = rng.choice(3, n, p=shares)
            count = rng.poisson(tracks[k])[:, None]
            return np.c_[count, np.sqrt(1 + count) * scales[k] * rng.weibull(shapes[k])]

        def log_density(x):
            count, y = x[:, :1], x[:, 1:] / np.sqrt(1 + x[:, :1])
            each = stats.weibull_min.logpdf(y[:, None], shapes, scale=scales).sum(axis=2)
            return logsumexp(each + stats.poisson.logpmf(count, tracks), axis=1, b=shares)

        return draw, log_density

    return two_laws(law)


# The method was tuned on the first two sets. Nothing in it has changed since the third was run.
FIRST_SET = [cascade, heavy_processes, ridges, three_jets]
SECOND_SET = [four_body, twenty_features, showers]
THIRD_SET = [sweighted_crescents, random_field, common_scale, tagger_inputs]
