"""Toy NanoAOD files of top-quark pairs and multijet events, with a known truth.

Every event has one muon and two jets or more. Momenta are in GeV. The simulation differs from the
data in one way only: it tags b jets too often.
"""

from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot
from numpy.random import RandomState  # unlike Generator's, its streams are the same in every NumPy
from scipy.special import expit

from reweightkit.arrays import Array, Floats

LUMINOSITY = 300.0  # 1/pb
TTBAR_CROSS_SECTION, SKIM_EFFICIENCY = 831.8, 0.1  # pb, and the share of it that the files hold
MULTIJET_CROSS_SECTION = 200.0  # pb, after the skim
WORKING_POINT, ISOLATED = 0.3, 0.15


def write_nanoaod(folder: str | Path) -> None:
    """Write data.root, and simulated top-quark pairs in ttbar_1.root and ttbar_2.root."""
    rng = RandomState(172)
    data = collisions(rng, LUMINOSITY)
    _write(Path(folder, "data.root"), data, _event_numbers(rng, len(data), run=316_000))
    for part in (1, 2):
        generated = 250_000
        weights = 72.7 * rng.choice([1, -1], generated, p=[0.95, 0.05]).astype(np.float32)
        kept = weights[rng.uniform(size=generated) < SKIM_EFFICIENCY]
        events = ttbar(rng, len(kept), simulated=True)
        numbers = _event_numbers(rng, len(kept), run=1, first=part * generated)
        runs = {"genEventCount": [generated], "genEventSumw": [weights.sum(dtype=float)]}
        _write(Path(folder, f"ttbar_{part}.root"), events, numbers | {"genWeight": kept}, runs)


def collisions(rng: RandomState, luminosity: float) -> ak.Array:
    """The events that a detector records in so many 1/pb. Their jets' flavour is not known."""
    tops = ttbar(rng, rng.poisson(luminosity * TTBAR_CROSS_SECTION * SKIM_EFFICIENCY))
    del tops["Jet", "hadronFlavour"]
    events = ak.concatenate([tops, multijet(rng, rng.poisson(luminosity * MULTIJET_CROSS_SECTION))])
    return events[rng.permutation(len(events))]


def b_tag_efficiency(pt: Floats, eta: Floats, simulated: bool = False) -> Floats:
    """The chance that a b jet is tagged. The data lose hard jets and forward ones."""
    loss = 0 if simulated else 0.45 + 0.35 * np.log(pt / 60) + 0.12 * eta**2
    efficiency: Floats = expit(1.3 - 0.5 * np.log(pt / 90) ** 2 - 0.15 * eta**2 - loss)
    return efficiency


def ttbar(rng: RandomState, n: int, simulated: bool = False) -> ak.Array:
    """`n` top-quark pairs. Those with an electron have two b jets alone, the rest also others."""
    electrons = (rng.uniform(size=n) < 0.3).astype(int)
    counts = np.where(electrons, 2, 3 + rng.poisson(0.8, n))
    is_b = ak.to_numpy(ak.flatten(ak.local_index(ak.unflatten(np.zeros(counts.sum()), counts)))) < 2
    pt = 20 + np.repeat(rng.gamma(8, 1 / 8, n), counts) * rng.gamma(2, np.where(is_b, 32, 24))
    eta = _eta(rng, len(pt))
    tagged = np.where(is_b, b_tag_efficiency(pt, eta, simulated), 0.02)
    jets = _jets(rng, counts, pt, eta, tagged, hadronFlavour=np.where(is_b, 5, 0))
    muon_pt, muon_eta = 26 + rng.gamma(1.5, 22, n), _eta(rng, n)
    muons = _muons(rng, muon_pt, muon_eta, np.full(n, 0.95))
    return _events(rng, jets, muons, electrons, met=rng.gamma(3, 24, n))


def multijet(rng: RandomState, n: int) -> ak.Array:
    """`n` events with a muon from a jet. Whether it looks isolated does not depend on the MET."""
    counts = 3 + rng.poisson(0.3, n)
    pt = 20 + np.repeat(rng.gamma(4, 1 / 4, n), counts) * rng.gamma(2, 20, counts.sum())
    jets = _jets(rng, counts, pt, _eta(rng, len(pt)), np.full(len(pt), 0.3))
    muon_pt, muon_eta = 26 + rng.exponential(14, n), _eta(rng, n)
    ht = ak.to_numpy(ak.sum(jets.pt, axis=1))
    odds = 0.3 * (muon_pt / 35) * (ht / 200) ** -0.7 * (1 + 0.25 * muon_eta**2)
    muons = _muons(rng, muon_pt, muon_eta, odds / (1 + odds))
    return _events(rng, jets, muons, np.zeros(n, int), met=rng.gamma(2, 17, n))


def _eta(rng: RandomState, n: int) -> Floats:
    return 4.8 * rng.beta(2, 2, n) - 2.4


def _jets(
    rng: RandomState, counts: Array, pt: Floats, eta: Floats, tagged: Floats, **more: Array
) -> ak.Array:
    """Each event's jets, hardest first. `tagged` is the chance to pass the working point."""
    passes = rng.uniform(size=len(pt)) < tagged
    score = WORKING_POINT + np.where(passes, 0.7, -0.3) * rng.beta(3, 1, len(pt))
    jets = _collection(counts, pt=pt, eta=eta, btagDeepFlavB=score, **more)
    return jets[ak.argsort(jets.pt, ascending=False)]


def _muons(rng: RandomState, pt: Floats, eta: Floats, isolated: Floats) -> ak.Array:
    """One muon for each event. `isolated` is the chance to be so."""
    n = len(pt)
    passes = rng.uniform(size=n) < isolated
    isolation = ISOLATED * np.where(passes, rng.beta(1, 3, n), 1 + rng.exponential(2, n))
    return _collection(np.ones(n, int), pt=pt, eta=eta, pfRelIso04_all=isolation)


def _events(
    rng: RandomState, jets: ak.Array, muons: ak.Array, n_electrons: Array, met: Floats
) -> ak.Array:
    electrons = _collection(n_electrons, pt=25 + rng.gamma(1.5, 22, n_electrons.sum()))
    return ak.Array(
        {"Jet": jets, "Muon": muons, "Electron": electrons, "MET_pt": met.astype(np.float32)}
    )


def _collection(counts: Array, **fields: Array) -> ak.Array:
    """A list of objects for each event, in the types of NanoAOD."""
    stored = {"f": np.float32, "i": np.int32}
    columns = {name: values.astype(stored[values.dtype.kind]) for name, values in fields.items()}
    return ak.unflatten(ak.zip(columns), counts)


def _event_numbers(rng: RandomState, n: int, run: int, first: int = 0) -> dict[str, Array]:
    event = first + rng.randint(1, 10, n).cumsum()
    return {
        "run": np.full(n, run, np.uint32),
        "luminosityBlock": (1 + event // 1000).astype(np.uint32),
        "event": event.astype(np.uint64),
    }


def _write(
    path: Path, events: ak.Array, more: dict[str, Array], runs: dict[str, Any] | None = None
) -> None:
    branches = more | {name: ak.to_packed(events[name]) for name in events.fields}
    with uproot.recreate(path) as file:
        for tree, columns in {"Events": branches, "Runs": runs}.items():
            if columns:
                types = {name: ak.Array(column).type.content for name, column in columns.items()}
                file.mktree(tree, types).extend(columns)
