"""Reweighting problems whose true weight is known, shaped like B+ -> J/psi K+ at LHCb.

    toys.py KIND N FOLDER [--sweighted] [--seed S]

writes original.root, target.root (branch `sw`) and holdout.root (branch `true_weight`),
each with the TTree `events`. `weight_error` is the accuracy figure of the manual.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import uproot

Columns = dict[str, np.ndarray]


def simulate(n: int, rng: np.random.Generator) -> Columns:
    """Draw n events of 11 correlated, skewed variables; the last one is an integer."""
    pt = rng.gamma(2.6, 2100, n)
    p = pt * np.cosh(np.clip(rng.normal(3.3, 0.6, n), 1.9, 5.1))
    share1 = rng.beta(2.5, 3.5, n)
    share2 = (1 - share1) * rng.beta(4, 2.5, n)
    pt1, pt2 = (
        np.hypot(share * pt + rng.normal(0, 900, n), rng.normal(0, 900, n)) + 250
        for share in (share1, share2)
    )
    hits = np.round(rng.gamma(4.5, 42, n) * (1 + 0.05 * np.log(pt / 5000)).clip(0.5))
    return {
        "B_IPCHI2": rng.chisquare(2, n) * (1 + hits / 1500),
        "B_VCHI2": rng.chisquare(3, n),
        "B_PT": pt,
        "B_P": p,
        "B_TAU": rng.exponential(1.6, n) + 0.2,
        "mu_min_PT": np.minimum(pt1, pt2),
        "mu_max_PT": np.maximum(pt1, pt2),
        "mu_max_P": np.maximum(share1, share2) * p + 3000,
        "mu_min_P": np.minimum(share1, share2) * p + 3000,
        "mu_max_TRCHI2": rng.gamma(14, 1 / 14, (2, n)).max(axis=0) * (1 + hits / 4000),
        "nSPDHits": hits.astype(np.int32),
    }


def _eta(e: Columns) -> np.ndarray:
    return np.arccosh(e["B_P"] / e["B_PT"])


def smooth(e: Columns) -> np.ndarray:
    """Gentle mismodelling of occupancy and kinematics; the largest KS distance is 0.26."""
    busy = np.tanh((e["nSPDHits"] - 200) / 160)
    hard = np.tanh(np.log(e["B_PT"] / 5000))
    return (
        1.35 * busy
        - 0.45 * hard
        + 0.35 * busy * hard
        + 0.45 * np.tanh((e["B_IPCHI2"] - 2.2) / 3)
        - 0.4 * np.tanh(_eta(e) - 3.3)
        + 0.55 * np.tanh((e["mu_max_TRCHI2"] - 1.2) / 0.45)
        + 0.15 * np.tanh(np.log(e["mu_min_PT"] / 1200))
    )


def edges(e: Columns) -> np.ndarray:
    """Trigger thresholds and an inefficient region on top of the smooth case."""
    return (
        0.6 * smooth(e)
        - 0.7 * ((_eta(e) > 4) & (e["mu_min_P"] < 20000))
        - 0.5 * (e["mu_max_PT"] < 1800)
        - 0.8 * (e["nSPDHits"] > 400)
        + 0.5 * ((e["mu_max_TRCHI2"] > 1.4) & (e["B_IPCHI2"] > 3))
    )


def correlations(e: Columns) -> np.ndarray:
    """Projections that nearly agree, with a joint distribution that does not."""
    first = np.tanh(2 * np.log(e["B_PT"] / 4800)) * np.tanh((e["nSPDHits"] - 175) / 60)
    second = np.tanh(3 * (e["mu_max_TRCHI2"] - 1.18)) * np.tanh(e["B_VCHI2"] - 2.4)
    return 0.9 * first + 0.7 * second


def identical(e: Columns) -> np.ndarray:
    """Nothing to correct: every true weight is 1."""
    return np.zeros(len(e["B_PT"]))


LOG_RATIOS = {f.__name__: f for f in (smooth, edges, correlations, identical)}


def tilted(n: int, log_ratio: Callable[[Columns], np.ndarray], rng: np.random.Generator) -> Columns:
    """Draw n events from the simulation's density times exp(log_ratio), by rejection."""
    ceiling = log_ratio(simulate(400_000, rng)).max() + 0.1
    parts: list[Columns] = []
    while sum(len(part["B_PT"]) for part in parts) < n:
        events = simulate(500_000, rng)
        keep = rng.random(500_000) < np.exp(log_ratio(events) - ceiling)
        parts.append({name: values[keep] for name, values in events.items()})
    return {name: np.concatenate([part[name] for part in parts])[:n] for name in parts[0]}


def add_background(signal: Columns, background: Columns, rng: np.random.Generator) -> Columns:
    """Mix the samples under a Gaussian peak and attach `mass` and its signal sWeight `sw`."""
    yields = np.array([len(next(iter(s.values()))) for s in (signal, background)])
    mass = np.r_[rng.normal(0, 1, yields[0]), rng.uniform(-6, 6, yields[1])]
    pdfs = np.c_[np.exp(-(mass**2) / 2) / np.sqrt(2 * np.pi), np.full(len(mass), 1 / 12)]
    scaled = pdfs / (pdfs @ yields)[:, None]
    mixed = {name: np.r_[signal[name], background[name]] for name in signal}
    mixed |= {"mass": 5279 + 15 * mass, "sw": scaled @ np.linalg.inv(scaled.T @ scaled)[0]}
    order = rng.permutation(len(mass))
    return {name: values[order] for name, values in mixed.items()}


def problem(kind: str, n: int, *, sweighted: bool = False, seed: int = 1) -> dict[str, Columns]:
    """Return the samples `original`, `target` (n signal events) and `holdout`."""
    rng = np.random.default_rng(seed)
    original, target = simulate(n, rng), tilted(n, LOG_RATIOS[kind], rng)
    if sweighted:
        short_lived = tilted(n // 2, lambda e: -e["B_TAU"] / 2 - e["B_PT"] / 9000, rng)
        target = add_background(target, short_lived, rng)
    else:
        target["sw"] = np.ones(n)
    holdout = simulate(200_000, rng)
    holdout["true_weight"] = np.exp(LOG_RATIOS[kind](holdout))
    return {"original": original, "target": target, "holdout": holdout}


def weight_error(weight: np.ndarray, true_weight: np.ndarray) -> float:
    """The share of the total weight that sits on the wrong events (total variation distance)."""
    return float(0.5 * np.abs(weight / weight.sum() - true_weight / true_weight.sum()).sum())


def write(path: Path, columns: Columns) -> None:
    with uproot.recreate(path) as file:
        tree = file.mktree("events", {name: values.dtype for name, values in columns.items()})
        for start in range(0, len(next(iter(columns.values()))), 100_000):
            tree.extend({name: values[start : start + 100_000] for name, values in columns.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=LOG_RATIOS)
    parser.add_argument("n", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sweighted", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, columns in problem(
        args.kind, args.n, sweighted=args.sweighted, seed=args.seed
    ).items():
        write(args.folder / f"{name}.root", columns)


if __name__ == "__main__":
    main()
