"""Toy ntuples of B+ -> J/psi K+ and J/psi pi+ with a known truth.

Run `python -m reweightkit.example.generate FOLDER`. Momenta and masses are in MeV, times in ps.
"""

import argparse
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot
from numpy.random import RandomState  # unlike Generator's, its streams are the same in every NumPy

from reweightkit.arrays import Array, Floats

Columns = dict[str, Array]

TREE = "DecayTree"
FIRST_RUN = {2016: 173_000, 2017: 192_000, 2018: 207_000}
B_MASS, RESOLUTION = 5279.3, 15.0
WINDOW, BACKGROUND_SLOPE = (5150.0, 5450.0), -0.003
SIGNAL_A_YEAR = 7_500
BRANCHING_RATIO = 0.04  # of J/psi pi+ to J/psi K+
PION_HARDNESS = 1.1  # the pion's transverse momentum over the kaon's


def write_sample_data(folder: str | Path) -> None:
    """Write the simulation and the data of both channels into a folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in sample_data().items():
        types = {
            branch: column.dtype if isinstance(column, np.ndarray) else column.type.content
            for branch, column in columns.items()
        }
        with uproot.recreate(folder / name) as file:
            file.mktree(TREE, types).extend(columns)


def sample_data() -> dict[str, dict[str, Any]]:
    """The branches of each file."""
    rng = RandomState(5279)
    samples = {
        "jpsik_mc.root": [_simulation(rng, 10_000, year) for year in FIRST_RUN],
        "jpsipi_mc.root": [_simulation(rng, 3_400, year, PION_HARDNESS) for year in FIRST_RUN],
        "data.root": [_data(rng, SIGNAL_A_YEAR, 7_500, year) for year in FIRST_RUN],
    }
    files = {name: _ntuple(rng, _joined(years)) for name, years in samples.items()}
    n_rare = round(BRANCHING_RATIO * SIGNAL_A_YEAR)
    rare = _joined([_data(rng, n_rare, 1_500, year, PION_HARDNESS) for year in FIRST_RUN])
    return files | {"jpsipi_data.root": _ntuple(rng, _rows(rare, tight(rare)))}


def tight(events: Columns) -> Array:
    """Which candidates pass the rare channel's selection. Its data hold no others."""
    passed: Array = (events["B_PT"] > 4000) & (events["K_PT"] > 1000) & (events["nSPDHits"] < 350)
    return passed


def true_signal(rng: RandomState, n: int, year: int, hardness: float = 1.0) -> Columns:
    """`n` signal candidates as they are in the data, of which the simulation is a distortion."""
    pool = _signal(rng, 12 * n, year, hardness)
    density = _pid_weight(pool) * distortion(pool)
    accepted = np.flatnonzero(rng.uniform(0, density.max(), len(density)) < density)
    return _rows(pool, accepted[:n])


def distortion(events: Columns) -> Floats:
    """Signal in data over PID-weighted simulation, up to a factor for each year."""
    pt = np.tanh(np.log(events["B_PT"] / 5500))
    eta = np.tanh(events["B_ETA"] - 3.3)
    hits = np.tanh(np.log(events["nSPDHits"] / 250))
    vertex = np.tanh(events["B_VCHI2"] / 6)
    busier = 1.05 + 0.15 * (events["year"] - 2017)
    ratio: Floats = np.exp(busier * hits - 0.55 * pt + 0.3 * eta + 0.6 * pt * eta + 0.5 * vertex)
    return ratio


def _simulation(rng: RandomState, n: int, year: int, hardness: float = 1.0) -> Columns:
    events = _signal(rng, n, year, hardness)
    pid, ratio = _pid_weight(events), distortion(events)
    return events | {"pid_weight": pid, "true_weight": ratio / np.average(ratio, weights=pid)}


def _data(
    rng: RandomState, n_signal: int, n_background: int, year: int, hardness: float = 1.0
) -> Columns:
    signal = true_signal(rng, n_signal, year, hardness)
    events = _joined([signal, _background(rng, n_background, year)])
    events["is_signal"] = np.arange(len(events["year"])) < len(signal["year"])
    return _rows(events, rng.permutation(len(events["year"])))


def _signal(rng: RandomState, n: int, year: int, hardness: float = 1.0) -> Columns:
    mass = rng.normal(B_MASS, RESOLUTION, n)
    pt = 500 + rng.gamma(2.8, 2000, n)
    return _kinematics(rng, pt, year) | {
        "B_M": mass,
        "B_MCORR": mass + rng.gamma(2, 12, n),
        "B_IPCHI2": rng.chisquare(2, n),
        "B_VCHI2": rng.chisquare(3, n),
        "B_TAU": 0.2 + rng.exponential(1.64, n),
        "K_PT": 250 + hardness * pt * rng.beta(3, 8, n),
        "nSPDHits": 10 + rng.poisson(rng.gamma(5, 46, n) * (pt / 5500) ** 0.1),
    }


def _background(rng: RandomState, n: int, year: int) -> Columns:
    """Random combinations: softer, shorter-lived, with worse vertices, in busier events."""
    low, high = WINDOW
    fall = np.expm1(BACKGROUND_SLOPE * (high - low))
    mass = low + np.log1p(fall * rng.uniform(size=n)) / BACKGROUND_SLOPE
    pt = 500 + rng.gamma(2.0, 1700, n)
    return _kinematics(rng, pt, year) | {
        "B_M": mass,
        "B_MCORR": mass + rng.gamma(3, 28, n),
        "B_IPCHI2": 2.2 * rng.chisquare(2.5, n),
        "B_VCHI2": 1.7 * rng.chisquare(3.5, n),
        "B_TAU": 0.2 + rng.exponential(0.7, n),
        "K_PT": 250 + pt * rng.beta(2, 8, n),
        "nSPDHits": 10 + rng.poisson(rng.gamma(6, 55, n)),
    }


def _kinematics(rng: RandomState, pt: Floats, year: int) -> Columns:
    """A forward detector's acceptance, in which harder candidates are more central."""
    eta = 2 + 3 * rng.beta(3, 3 + pt / 5000)
    return {"year": np.full(len(pt), year), "B_PT": pt, "B_P": pt * np.cosh(eta), "B_ETA": eta}


def _pid_weight(events: Columns) -> Floats:
    momentum = events["K_PT"] * np.cosh(events["B_ETA"])
    weight: Floats = 1 - 0.06 * np.tanh(np.log(momentum / 23_000))
    return weight


def _ntuple(rng: RandomState, events: Columns) -> dict[str, Any]:
    """Add event numbers and muons, in the types that an experiment would store."""
    n = len(events["year"])
    first_run = np.array([FIRST_RUN[year] for year in events["year"]])
    counts = 2 + rng.poisson(0.15, n)
    mu_pt = 500 + np.repeat(events["B_PT"], counts) * rng.beta(3, 6, counts.sum())
    stored = {"f": np.float32, "i": np.int32, "b": np.bool_}
    return {
        "runNumber": (first_run + np.arange(n) // 200).astype(np.uint32),
        "eventNumber": (rng.randint(2**32, 2**33) + rng.randint(1, 999, n).cumsum()).astype("u8"),
        **{name: column.astype(stored[column.dtype.kind]) for name, column in events.items()},
        "mu_PT": ak.sort(ak.unflatten(mu_pt.astype(np.float32), counts), ascending=False),
    }


def _joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _rows(events: Columns, rows: Array) -> Columns:
    return {name: column[rows] for name, column in events.items()}


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description="Write the sample data.")
    arguments.add_argument("folder")
    write_sample_data(arguments.parse_args().folder)
