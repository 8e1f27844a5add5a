"""The accuracy baseline of the field (DCTR, CARL, OmniFold): an ensemble of plain networks.

Five members of three SiLU layers, AdamW with a cosine schedule, the best epoch on a held-out tenth.
"""

from itertools import pairwise

import numpy as np
from scipy.special import expit
from sklearn.preprocessing import QuantileTransformer

BATCH, RATE = 512, 4e-3


def _forward(layers, x):
    """Each layer's input, each activation's slope, and the log odds."""
    inputs, slopes = [x], []
    for matrix, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        z = inputs[-1] @ matrix + bias
        gate = 0.5 + 0.5 * np.tanh(0.5 * z)
        inputs.append(z * gate)
        slopes.append(gate * (1 + z * (1 - gate)))
    return inputs, slopes, (inputs[-1] @ layers[-2] + layers[-1])[:, 0]


def _gradients(layers, x, label, weight):
    inputs, slopes, log_odds = _forward(layers, x)
    error, gradients = (weight * (expit(log_odds) - label) / BATCH)[:, None], []
    for k in reversed(range(len(inputs))):
        gradients = [inputs[k].T @ error, error.sum(0), *gradients]
        if k:
            error = error @ layers[2 * k].T * slopes[k - 1]
    return gradients


def _member(x, label, weight, rng, width, epochs):
    sizes, layers = [x.shape[1], width, width, width, 1], []
    for n_in, n_out in pairwise(sizes):
        layers += [rng.normal(0, n_in**-0.5, (n_in, n_out)).astype("f4"), np.zeros(n_out, "f4")]
    means, squares = [0 * a for a in layers], [0 * a for a in layers]
    held, seen = np.split(rng.permutation(len(x)), [len(x) // 10])
    best, lowest, step, steps = layers, np.inf, 0, epochs * (len(seen) // BATCH)
    for _ in range(epochs):
        rng.shuffle(seen)
        for rows in seen[: len(seen) // BATCH * BATCH].reshape(-1, BATCH):
            gradients = _gradients(layers, x[rows], label[rows], weight[rows])
            step += 1
            rate = np.float32(RATE * min(step / 100, 1) * 0.5 * (1 + np.cos(np.pi * step / steps)))
            for a, gradient, mean, square in zip(layers, gradients, means, squares, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient - square)
                a -= rate * (mean / (np.sqrt(square) + 1e-7) + 0.05 * a)
        log_odds = _forward(layers, x[held])[2]
        loss = (weight[held] * (np.logaddexp(0, log_odds) - label[held] * log_odds)).mean()
        if loss < lowest:
            best, lowest = [a.copy() for a in layers], loss
    return best


def train(original, target, target_weight=None, members=5, width=64, epochs=20):
    """From arrays of shape (events, features), a function that weighs such an array."""
    x = np.r_[original, target]
    gauss = QuantileTransformer(output_distribution="normal", random_state=0).fit(x)
    centre, spread = x.mean(0), x.std(0)

    def inputs(a):
        return np.c_[gauss.transform(a).clip(-4, 4), ((a - centre) / spread).clip(-6, 6)].astype(
            "f4"
        )

    x = inputs(x)
    label = np.r_[np.zeros(len(original)), np.ones(len(target))].astype("f4")
    signed = np.ones(len(target)) if target_weight is None else target_weight
    weight = np.r_[np.ones(len(original)), signed * len(original) / signed.sum()].astype("f4")
    rng = np.random.default_rng(0)
    trained = [_member(x, label, weight, rng, width, epochs) for _ in range(members)]

    def weigh(fresh):
        fresh = inputs(fresh)
        log_odds = [_forward(layers, fresh)[2] for layers in trained]
        return np.exp(np.mean(log_odds, axis=0, dtype="f8"))

    return weigh
