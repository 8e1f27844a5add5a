"""Toy studies of `splot`: pulls, sWeighted means, sidebands, and finding a peak unaided."""

import numpy as np

from common import arguments, table
from reweightkit.splot.analysis import splot
from reweightkit.threads import set_threads

SPECIES = {"signal": "gauss", "background": "exponential"}
SIDEBANDS = {"name": "sidebands", "signal": [0.4, 0.6], "sidebands": [[0, 0.3], [0.7, 1]]}
CONTROL_MEANS = (0.25, -0.5)  # of signal and background
BACKGROUNDS = {
    "flat": np.ones_like,
    "straight": lambda t: 1.2 - t,
    "exp(-t)": lambda t: np.exp(-t),
    "exp(-3t)": lambda t: np.exp(-3 * t),
    "dome": lambda t: 1 - 1.5 * (t - 0.4) ** 2,
    "power law": lambda t: (t + 0.4) ** -2,
}


def sample_from(density, n, rng):
    """Draw on [0, 1]."""
    grid = np.linspace(0, 1, 20001)
    cdf = np.r_[0, np.cumsum(density((grid[1:] + grid[:-1]) / 2))]
    return np.interp(rng.random(n), cdf / cdf[-1], grid)


def peak(mean, sigma, alpha=np.inf, n=3.0):
    """A Gaussian, with a power-law tail below `alpha` sigmas."""

    def density(t):
        z = (t - mean) / sigma
        core = np.maximum(z, -alpha)
        return np.exp(-(core**2) / 2) * (1 + min(alpha, 1e3) / n * (core - z)) ** -n

    return density


def pull_toy(weighting, rng, signal=1000, background=4000):
    """The pulls of both yields and of the sWeighted mean of a control variable, and that mean."""
    counts = rng.poisson([signal, background])
    mass = np.r_[
        sample_from(peak(0.5, 0.04), counts[0], rng),
        sample_from(lambda t: np.exp(-1.5 * t), counts[1], rng),
    ]
    control = rng.normal(np.repeat(CONTROL_MEANS, counts))
    weight = {
        "none": np.ones(len(mass)),
        "exponential": rng.exponential(size=len(mass)),
        "signed": rng.choice([-1, 1], len(mass), p=[0.1, 0.9]) / 0.8,
    }[weighting]
    result = splot(5000 + 600 * mass, weight, range=[5000, 5600], species=SPECIES)
    if result.problem:
        return [np.nan] * 3
    pulls = [
        (estimate.value - truth) / estimate.error
        for estimate, truth in zip(result.yields.values(), (signal, background), strict=True)
    ]
    sweight = weight * result.predict_weights(5000 + 600 * mass)["signal"]
    return [*pulls, np.average(control, weights=sweight) - CONTROL_MEANS[0]]


def pull_row(weighting, toys):
    rng = np.random.default_rng(1)
    results = np.array([pull_toy(weighting, rng) for _ in range(toys)])
    good = results[np.isfinite(results[:, 0])]
    mean, width = good.mean(axis=0), good.std(axis=0)
    pulls = [f"{mean[k]:+.3f}, {width[k]:.3f}" for k in (0, 1)]
    return weighting, len(good), *pulls, f"{mean[2]:+.4f} ± {width[2] / len(good) ** 0.5:.4f}"


def sideband_toy(density, rng, signal=10_000, background=40_000):
    """The background that the default scale leaves, the yield's error, and what widths leave."""
    mass = np.r_[sample_from(peak(0.5, 0.03), signal, rng), sample_from(density, background, rng)]
    result = splot(mass, method=SIDEBANDS)
    due = density((np.arange(1000) + 0.5) / 1000)
    window, bands = (
        d.sum() / due.sum() * background for d in (due[400:600], due[np.r_[:300, 700:1000]])
    )
    figures = (
        window - result.weights.scale * bands,
        result.yields["signal"].error,
        window - bands / 3,
    )
    return np.array(figures) / signal * (np.nan if result.problem else 1)


def sideband_rows(toys):
    rng = np.random.default_rng(3)
    for name, density in BACKGROUNDS.items():
        left, error, by_width = np.array([sideband_toy(density, rng) for _ in range(toys)]).T
        ours = f"{np.nanmean(left):+z.1%} ± {np.nanstd(left):.1%}"
        yield (
            name,
            f"{np.nanmean(by_width):+z.1%}",
            ours,
            f"{np.nanmean(error):.1%}",
            int(np.isnan(left).sum()),
        )


def efficiency_toy(rng, signal=1000, background=4000, replicas=100, **job):
    """An sWeighted efficiency: its miss, its replicas' spread, and its error for fixed weights."""
    counts = rng.poisson([signal, background])
    mass = np.r_[
        rng.normal(0.5, 0.06, counts[0]), sample_from(lambda t: np.exp(-1.5 * t), counts[1], rng)
    ]
    passes = rng.random(len(mass)) < np.repeat([0.8, 0.2], counts)
    result = splot(mass, range=[0, 1], species=SPECIES, replicas=replicas, **job)
    weight = result.predict_weights(mass)["signal"]
    resampled = result.predict_replicas(mass)["signal"] * result.counts
    efficiency = np.average(passes, weights=weight)
    return (
        efficiency - 0.8,
        np.std(passes @ resampled / resampled.sum(axis=0), ddof=1),
        np.linalg.norm(weight * (passes - efficiency)) / weight.sum(),
    )


def efficiency_rows(toys):
    rng = np.random.default_rng(4)
    sidebands = {"name": "sidebands", "signal": [0.35, 0.65], "sidebands": [[0, 0.3], [0.7, 1]]}
    for name, method in {"sweights": "sweights", "cows": "cows", "sidebands": sidebands}.items():
        miss, error, fixed = np.array([efficiency_toy(rng, method=method) for _ in range(toys)]).T
        pulls = f"{np.mean(miss / error):+.2f}, {np.std(miss / error):.2f}"
        yield name, f"{miss.std():.4f}", f"{error.mean():.4f}", f"{fixed.mean():.4f}", pulls


def curve_toy(density, rng, signal=10_000, background=40_000):
    """A sideband yield's miss, its error, and that error without the choice of curve."""
    counts = rng.poisson([signal, background])
    mass = np.r_[rng.normal(0.5, 0.025, counts[0]), sample_from(density, counts[1], rng)]
    result = splot(mass, method=SIDEBANDS)
    found, in_bands = result.yields["signal"], np.count_nonzero(np.abs(mass - 0.5) > 0.2)
    return (
        found.value - signal,
        found.error,
        (found.error**2 - (result.curve_error * in_bands) ** 2) ** 0.5,
    )


def curve_rows(toys):
    rng = np.random.default_rng(5)
    slight = {f"dome of {k}": lambda t, k=k: 1 - k * (t - 0.5) ** 2 for k in (0.2, 0.4, 0.6)}
    for name, density in (BACKGROUNDS | slight).items():
        miss, *errors = np.array([curve_toy(density, rng) for _ in range(toys)]).T
        yield name, *(f"{np.sqrt(np.mean((miss / error) ** 2)):.2f}" for error in errors)


def search_toy(events, purity, rng):
    """Random shapes, position, width and units; returns the expected significance and outcome."""
    mean, sigma = rng.uniform(0.2, 0.8), np.exp(rng.uniform(np.log(0.005), np.log(0.08)))
    slope, bend = rng.uniform(-4, 1), rng.uniform(-0.3, 0.3)
    shapes = [("gauss", peak(mean, sigma)), ("crystal_ball", peak(mean, sigma, 1.5))]
    backgrounds = [
        ("exponential", lambda t: np.exp(slope * t)),
        (
            {"shape": "chebyshev", "order": 2},
            lambda t: 1 + slope / 4 * (t - 0.5) + bend * (8 * t * (t - 1) + 1),
        ),
    ]
    (shape, signal), (form, background) = shapes[rng.integers(2)], backgrounds[rng.integers(2)]
    grid = np.linspace(0, 1, 4001)
    s = events * purity * signal(grid) / signal(grid).sum()
    b = events * (1 - purity) * background(grid) / background(grid).sum()
    significance = np.sqrt(2 * np.sum((s + b) * np.log1p(s / b) - s))

    counts = rng.poisson([events * purity, events * (1 - purity)])
    mass = np.r_[sample_from(signal, counts[0], rng), sample_from(background, counts[1], rng)]
    unit = 10.0 ** rng.integers(-3, 5)
    species = {"signal": shape, "background": form}
    result = splot((mass + 3) * unit, range=[3 * unit, 4 * unit], species=species)
    if result.problem:
        return significance, "advice" if "fix the shape" in result.problem else "failed"
    fitted = {name: estimate.value / unit for name, estimate in result.fit.parameters.items()}
    is_there = abs(fitted["signal.mean"] - 3 - mean) < 1.5 * sigma
    return significance, "found" if is_there and 1 / 3 < fitted[
        "signal.sigma"
    ] / sigma < 3 else "other"


def search_rows(toys):
    rng, outcomes = np.random.default_rng(2), []
    for events in (500, 5000, 50_000, 1_000_000):
        for purity in (0.02, 0.1, 0.5, 0.95):
            repeats = toys if events < 1e6 else max(toys // 10, 1)
            outcomes += [(events, *search_toy(events, purity, rng)) for _ in range(repeats)]
    groups = {"above 5": lambda n, z: z > 5, "5 to 7": lambda n, z: 5 < z < 7}
    for size in (500, 5000, 50_000, 1_000_000):
        groups[f"above 5, {size} events"] = lambda n, z, size=size: z > 5 and n == size
    groups["below 5"] = lambda n, z: z <= 5
    for name, belongs in groups.items():
        mine = [outcome for n, z, outcome in outcomes if belongs(n, z)]
        yield name, len(mine), *map(mine.count, ("found", "other", "advice", "failed"))


def main():
    options = arguments(__doc__).parse_args()
    set_threads(options.threads)
    table(
        [
            "Weights",
            "Fits",
            "Signal pull: mean, width",
            "Background pull",
            "Bias of the control's mean",
        ],
        (pull_row(w, 50 if options.quick else 1000) for w in ("none", "exponential", "signed")),
    )
    table(
        ["Background", "Left by `scale: width`", "By the default", "The yield's error", "Exit 5"],
        sideband_rows(5 if options.quick else 100),
    )
    table(
        ["Background", "R.m.s. pull", "Without the choice of curve"],
        curve_rows(5 if options.quick else 100),
    )
    table(
        ["Method", "Scatter", "Replicas", "For fixed weights", "Pull: mean, width"],
        efficiency_rows(20 if options.quick else 300),
    )
    table(
        [
            "Expected significance",
            "Toys",
            "Peak found",
            "Another fit",
            "Exit 5 with advice",
            "Else",
        ],
        search_rows(10 if options.quick else 100),
    )


if __name__ == "__main__":
    main()
