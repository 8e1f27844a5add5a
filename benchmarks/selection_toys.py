"""Labelled toys for classifier training and decorrelation, and the flatness figures."""

import numpy as np

Columns = dict[str, np.ndarray]


def _draw(density, low: float, high: float, n: int, rng: np.random.Generator) -> np.ndarray:
    grid = np.linspace(low, high, 4001)
    cdf = np.cumsum(density(grid))
    return np.interp(rng.random(n), (cdf - cdf[0]) / (cdf[-1] - cdf[0]), grid)


def _columns(
    x: np.ndarray, mass: np.ndarray, label: np.ndarray, rng: np.random.Generator
) -> Columns:
    order = rng.permutation(len(label))
    features = {f"x{j}": x[order, j] for j in range(x.shape[1])}
    return features | {"mass": mass[order], "label": label[order].astype(np.int32)}


def rising(n_signal: int, n_background: int, seed: int, entangled: float = 1.0) -> Columns:
    """The paper's case: background nearly flat in `mass` (0-8), signal rising; 24 features.

    `entangled` is how much the features that follow the mass also separate at a fixed mass.
    """
    rng = np.random.default_rng(seed)
    label = np.r_[np.ones(n_signal), np.zeros(n_background)]
    mass = np.r_[
        _draw(lambda m: 0.08 + (m / 8) ** 1.5, 0, 8, n_signal, rng),
        _draw(lambda m: 1 - 0.01 * (m - 4), 0, 8, n_background, rng),
    ]
    x = rng.normal(size=(len(label), 24))
    x[:, :10] += np.outer((mass - 4) / 2.31, [1.2, 1, 0.8, 0.7, 0.2, 0.15, 0.15, 0.1, -0.1, 0.1])
    x[:, :10] += entangled * np.outer(
        label, [0.55, 0.45, 0.5, 0.1, 0.3, 0.3, 0.25, 0.25, 0.25, 0.2]
    )
    x[:, 10:16] += np.outer(label, [0.8, 0.7, 0.6, 0.5, 0.4, 0.3])
    x[:, 16] *= 1 + 0.5 * label
    x[:, 17] = np.where(label == 1, 0.5 * x[:, 18] + 0.866 * x[:, 17], x[:, 17])
    x[:, 1], x[:, 11] = np.exp(0.4 * x[:, 1]), np.exp(0.5 * x[:, 11])
    return _columns(x, mass, label, rng)


def peak(n_signal: int, n_background: int, seed: int) -> Columns:
    """A peak at 125 (width 3) on a falling spectrum (100-180); 16 features that reveal the mass."""
    rng = np.random.default_rng(seed)
    label = np.r_[np.ones(n_signal), np.zeros(n_background)]
    signal = label == 1
    mass = np.r_[
        rng.normal(125, 3, n_signal), _draw(lambda m: np.exp(-m / 35), 100, 180, n_background, rng)
    ]
    delta_eta = np.abs(rng.normal(size=len(label))) * np.where(signal, 0.8, 1.2)
    delta_phi = np.pi * rng.beta(np.where(signal, 4, 5), 1.5)
    pt_ratio = 1 + rng.exponential(np.where(signal, 0.3, 0.4))
    pt_product = mass**2 / (2 * (np.cosh(delta_eta) - np.cos(delta_phi)))
    x = rng.normal(size=(len(label), 16))
    x[:, 0] = np.sqrt(pt_product * pt_ratio) * np.exp(0.05 * x[:, 0])
    x[:, 1] = np.sqrt(pt_product / pt_ratio) * np.exp(0.05 * x[:, 1])
    x[:, 2], x[:, 3], x[:, 4] = delta_eta, delta_phi, mass * np.exp(0.08 * x[:, 4])
    x[:, 5:7] += np.outer(np.log(mass / 125) / 0.16, [0.4, -0.25])
    x[:, 5:12] += np.outer(label, [0.5, 0.3, 0.8, 0.7, 0.5, 0.4, 0.3])
    x[:, 12] *= 1 + 0.4 * label
    return _columns(x, mass, label, rng)


def mixture(n: int, signal_fraction: float, seed: int, drift: float = 0.0) -> Columns:
    """Data to train on without labels: a peak at 0.5 (width 0.05) on an exponential (0-1).

    The 12 features are independent of the mass unless `drift` is set. `label` is for judging only.
    """
    rng = np.random.default_rng(seed)
    label = (rng.random(n) < signal_fraction).astype(float)
    mass = np.where(label == 1, rng.normal(0.5, 0.05, n), _draw(lambda m: np.exp(-m), 0, 1, n, rng))
    x = rng.normal(size=(n, 12))
    x[:, :6] += np.outer(label, [1.1, 0.9, 0.7, 0.6, 0.4, 0.3])
    x[:, 6] *= 1 + 0.6 * label
    x[:, 7] += drift * (mass - 0.5) / 0.29
    return _columns(x, mass, label, rng)


def sculpting(score: np.ndarray, mass: np.ndarray, efficiency: float, bins: int = 20) -> float:
    """Jensen-Shannon divergence of the passing and failing masses, over its value by chance."""
    index = np.searchsorted(np.quantile(mass, np.linspace(0, 1, bins + 1)[1:-1]), mass)
    passing = score > np.quantile(score, 1 - efficiency)
    p, q = (np.bincount(index[side], minlength=bins) / side.sum() for side in (passing, ~passing))
    divergence = sum(np.sum(r[r > 0] * np.log(2 * r[r > 0] / (p + q)[r > 0])) for r in (p, q)) / 2
    return float(divergence / ((bins - 1) / 8 * (1 / passing.sum() + 1 / (~passing).sum())))
