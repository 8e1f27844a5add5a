"""Reweighting problems whose known weight comes from physics, not from any learner's basis.

`problem(name, n)` returns the same samples as `toys.problem`; judge with `toys.weight_error`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

Columns = dict[str, np.ndarray]


class Problem(NamedTuple):
    draw: Callable[[int], Columns]  # the original
    log_ratio: Callable[[Columns], np.ndarray]
    draw_target: Callable[[int], Columns] | None = None  # else by rejection


def dalitz(rng: np.random.Generator) -> Problem:
    """Phase space to four interfering resonances, as in D0 to KS pi pi."""
    md, mk, mp = 1.8648, 0.4976, 0.1396

    def draw(n: int) -> Columns:
        a, b = rng.uniform(0.4, 3, (2, 3 * n))
        e2, e3 = (a + mk**2 - mp**2) / (2 * np.sqrt(a)), (md**2 - a - mp**2) / (2 * np.sqrt(a))
        p2, p3 = np.sqrt(np.abs(e2**2 - mk**2)), np.sqrt(np.abs(e3**2 - mp**2))
        inside = (e2 > mk) & (e3 > mp)
        inside &= (b > (e2 + e3) ** 2 - (p2 + p3) ** 2) & (b < (e2 + e3) ** 2 - (p2 - p3) ** 2)
        return {"s_plus": a[inside][:n], "s_minus": b[inside][:n]}

    def resonance(s: np.ndarray, mass: float, width: float) -> np.ndarray:
        return mass * width / (mass * mass - s - 1j * mass * width)

    def log_ratio(e: Columns) -> np.ndarray:
        a, b = e["s_plus"], e["s_minus"]
        c = md**2 + mk**2 + 2 * mp**2 - a - b
        amplitude = (
            1.6 * (c - a + 0.4) * resonance(b, 0.892, 0.05)
            + np.exp(1.1j) * 0.9 * (a - b) * resonance(c, 0.775, 0.149)
            + 1.1 * np.exp(2.6j) * resonance(c, 0.98, 0.07)
            + 1.3 * np.exp(-0.9j) * resonance(b, 1.43, 0.27)
            + 0.9
        )
        return np.log(np.abs(amplitude) ** 2 + 0.15)

    return Problem(draw, log_ratio)


def angular(rng: np.random.Generator) -> Problem:
    """Phase space to three decay angles that move with q2, beside three bystanders."""

    def draw(n: int) -> Columns:
        return {
            "q2": rng.uniform(0.1, 19, n),
            "ctl": rng.uniform(-1, 1, n),
            "ctk": rng.uniform(-1, 1, n),
            "phi": rng.uniform(-np.pi, np.pi, n),
            "pt": rng.gamma(2.5, 2.2, n),
            "eta": rng.uniform(2, 5, n),
            "tracks": rng.poisson(rng.gamma(6, 25, n)).astype("i4"),
        }

    def log_ratio(e: Columns) -> np.ndarray:
        q2, ctl, ctk, turn = e["q2"], e["ctl"], e["ctk"], np.exp(1j * e["phi"])
        zero = np.sqrt(q2 / (q2 + 0.8) * (1 - q2 / 30))
        plus = 0.5 / np.sqrt(q2 + 0.5) * (1 - q2 / 4) ** 2 / (1 + q2 * q2 / 25)
        minus = 0.3 + 0.035 * q2
        rate = 0.05
        for hand, share in ((1, 0.85), (-1, 0.15)):
            across = plus * (1 + hand * ctl) * turn - minus * (1 - hand * ctl) / turn
            amplitude = 2 * zero * ctk * np.sqrt(1 - ctl**2) + np.sqrt(1 - ctk**2) * across
            rate = rate + share * np.abs(amplitude) ** 2
        return np.log(rate)

    return Problem(draw, log_ratio)


def mixture(rng: np.random.Generator) -> Problem:
    """Six processes in eight variables; each one's share, position and shape is a little off."""

    def processes(off: float) -> list:
        fixed, found = np.random.default_rng(5), []
        for _ in range(6):
            mean, root = fixed.normal(0, 1.1, 8), np.eye(8) * 0.7 + fixed.normal(0, 0.2, (8, 8))
            mean = mean + off * fixed.normal(0, 0.09, 8)
            root = root + off * fixed.normal(0, 0.025, (8, 8))
            share = np.exp(fixed.normal(0, 0.3) + off * fixed.normal(0, 0.35))
            found.append((share, multivariate_normal(mean, root @ root.T + 0.1 * np.eye(8))))
        return found

    def draw(n: int, off: float = 0) -> Columns:
        shares, laws = zip(*processes(off), strict=True)
        counts = rng.multinomial(n, np.divide(shares, sum(shares)))
        z = rng.permutation(
            np.vstack([law.rvs(k, rng) for k, law in zip(counts, laws, strict=True)])
        )
        return {f"v{j}": np.exp(z[:, j] / 2) if j % 2 else z[:, j] for j in range(8)}

    def log_ratio(e: Columns) -> np.ndarray:
        z = np.column_stack([2 * np.log(e[f"v{j}"]) if j % 2 else e[f"v{j}"] for j in range(8)])
        original, target = (
            logsumexp([np.log(share) + law.logpdf(z) for share, law in processes(off)], axis=0)
            for off in (0, 1)
        )
        return target - original

    return Problem(draw, log_ratio, lambda n: draw(n, 1))


PROBLEMS = {f.__name__: f for f in (dalitz, angular, mixture)}


def samples(of: Problem, n: int, rng: np.random.Generator) -> dict[str, Columns]:
    if of.draw_target:
        target = of.draw_target(n)
    else:
        ceiling, parts, found = of.log_ratio(of.draw(500_000)).max() + 0.05, [], 0
        while found < n:
            events = of.draw(1_000_000)
            log_ratio = of.log_ratio(events)
            keep = rng.random(len(log_ratio)) < np.exp(log_ratio - ceiling)
            parts.append({name: values[keep] for name, values in events.items()})
            found += keep.sum()
        target = {name: np.concatenate([part[name] for part in parts])[:n] for name in parts[0]}
    holdout = of.draw(200_000)
    holdout["true_weight"] = np.exp(of.log_ratio(holdout))
    return {"original": of.draw(n), "target": {"sw": np.ones(n)} | target, "holdout": holdout}


def problem(name: str, n: int = 200_000, seed: int = 20270103) -> dict[str, Columns]:
    rng = np.random.default_rng(seed)
    return samples(PROBLEMS[name](rng), n, rng)
