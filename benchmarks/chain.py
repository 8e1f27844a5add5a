"""Toys of a whole analysis: are the uncertainties of `measure` true, and what do replicas cost?

Each toy fits a mass peak with floating shapes, trains two reweighters that share a feature on the
sWeighted data, and trains a transfer factor. It then measures quantities whose truth is known.
"""

import tempfile
from contextlib import chdir
from functools import cache

import numpy as np
import uproot
from scipy.special import expit

from common import arguments, best_time, table
from reweightkit.config.schema import job_class
from reweightkit.jobs import measure, splot, train_reweighter
from reweightkit.jobs.workspace import RunOptions
from reweightkit.threads import set_threads

EDGES = [0, 3, 6, 12, 100]


def simulated(n, random, hardness=1.0):
    pt, eta = random.gamma(3, 2 * hardness, n), random.uniform(2, 5, n)
    tracks = random.gamma(6, 25, n) * (pt / 6) ** 0.1
    bdt = 0.9 * np.log(pt / 6) - 1.2 * np.log(tracks / 150) + random.normal(0, 0.6, n)
    return {"pt": pt, "eta": eta, "tracks": tracks, "bdt": bdt}


def data_over_simulation(events):
    pt, tracks = np.tanh(np.log(events["pt"] / 6)), np.tanh(np.log(events["tracks"] / 150))
    return np.exp(-0.4 * pt + 0.15 * (events["eta"] - 3.5) * (1 + pt) + 0.6 * tracks)


def collided(n, random):
    """About n signal and n background candidates."""
    pool, n_signal, n_background = simulated(8 * n, random), random.poisson(n), random.poisson(n)
    kept = np.flatnonzero(random.uniform(0, 3.2, 8 * n) < data_over_simulation(pool))[:n_signal]
    background = simulated(n_background, random, 0.6)
    events = {name: np.r_[pool[name][kept], background[name]] for name in pool}
    falling = -200 * np.log1p(random.uniform(size=n_background) * np.expm1(-1.5))
    return events | {"mass": np.r_[random.normal(5280, 18, n_signal), 5150 + falling]}


def multijet(n, random):
    """Whether an event is tagged depends on its kinematics, but not on the region."""
    region = random.integers(0, 2, n)
    ht, angle = random.exponential(100 + 20 * region), random.normal(size=n)
    chance = expit(-1.2 + 0.5 * np.tanh(ht / 150) + 0.2 * np.tanh(angle))
    tagged = (random.uniform(size=n) < chance).astype("i4")
    return {"region": region, "ht": ht, "angle": angle, "tagged": tagged}


@cache
def truth(n):
    random, many = np.random.default_rng(0), 4_000_000
    control, rare = simulated(many, random), simulated(many, random, 1.2)
    in_control, in_rare = data_over_simulation(control), data_over_simulation(rare)
    jets = multijet(many, random)
    counted = (jets["region"] == 1) & (jets["tagged"] == 1) & (jets["ht"] > 150)
    known = {
        "eff_rare": np.average(rare["bdt"] > 0.2, weights=in_rare),
        "eff_control": np.average(control["bdt"] > 0.2, weights=in_control),
        "background": 4 * n * counted.mean(),
        "signal": n,
        "mean_pt": np.average(control["pt"], weights=in_control),
    }
    shares = np.histogram(rare["pt"], EDGES, weights=in_rare)[0] / in_rare.sum()
    return known | {
        "ratio": known["eff_rare"] / known["eff_control"],
        "closure": 0.0,
        "shape": shares,
    }


def write_toy(n, seed):
    """In the working directory. Every sample numbers its events from 0, as simulations do."""
    random = np.random.default_rng([1, seed])
    samples = {
        "data": collided(n, random),
        "control": simulated(2 * n, random),
        "rare": simulated(2 * n, random, 1.2),
        "multijet": multijet(random.poisson(4 * n), random),
    }
    for name, events in samples.items():
        rows = len(next(iter(events.values())))
        events |= {"run": np.ones(rows, "i4"), "event": np.arange(rows)}
        with uproot.recreate(f"{name}.root", compression=None) as file:
            file.mktree("events", {k: v.dtype for k, v in events.items()}).extend(events)


def run(module, **job):
    command = module.__name__.rpartition(".")[2].replace("_", "-")
    return module.run(job_class(command).model_validate(job), RunOptions())


def run_chain(replicas):
    """The report of `measure`. Without replicas, the models count as exact."""

    def models(*names):
        return [{"file": f"{name}.json", "exact": not replicas} for name in names]

    def train(name, **job):
        output = {"model": f"{name}.json", "branch": name}
        run(train_reweighter, **job, replicas=replicas, output=output)

    species = {"signal": {"shape": "gauss"}, "background": {"shape": "exponential"}}
    fit = {"variable": "mass", "range": [5150, 5450], "species": species, "replicas": replicas}
    run(splot, data="data.root", **fit, output={"model": "fit.json"})
    data = {"files": "data.root", "models": models("fit"), "weight": "sw_signal"}
    train("kin", original="control.root", target=data, features=["pt", "eta"])
    first = {"files": "control.root", "models": models("kin"), "weight": "kin"}
    train("occ", original=first, target=data, features=["pt", "tracks"])
    untagged, tagged = (
        {"files": "multijet.root", "cut": f"region == 0 && tagged == {k}"} for k in (0, 1)
    )
    train("tf", original=untagged, target=tagged, features=["ht", "angle"], normalize="target")

    both = {"models": models("kin", "occ"), "weight": "kin * occ"}
    transferred = {"cut": "region == 1 && !tagged", "models": models("tf"), "weight": "tf"}
    samples = {
        "rare": {"files": "rare.root"} | both,
        "control": {"files": "control.root"} | both,
        "untagged": {"files": "multijet.root"} | transferred,
        "data": data,
    }
    quantities = {
        "eff_rare": {"efficiency": "bdt > 0.2", "of": "rare"},
        "eff_control": {"efficiency": "bdt > 0.2", "of": "control"},
        "ratio": "eff_rare / eff_control",
        "background": {"yield": "ht > 150", "of": "untagged"},
        "signal": {"yield": "1", "of": "data"},
        "mean_pt": {"mean": "pt", "of": "data"},
        "eff_data": {"efficiency": "bdt > 0.2", "of": "data"},
        "closure": "eff_control - eff_data",
        "spectrum": {"histogram": "pt", "edges": EDGES, "of": "rare"},
        "all": {"yield": "1", "of": "rare"},
        "shape": "spectrum / all",
    }
    return run(measure, samples=samples, quantities=quantities)


def pulls(n, toys, replicas):
    """Each quantity's pulls, one for each toy; a histogram's bins stand apart."""
    found = {}
    for seed in range(toys):
        write_toy(n, seed)
        quantities = run_chain(replicas).quantities
        for name, true in truth(n).items():
            result = quantities[name]
            for k, pull in enumerate(
                np.ravel(np.subtract(result.value, true) / result.statistical)
            ):
                found.setdefault(f"{name}[{k}]" if result.edges else name, []).append(pull)
    return {name: np.array(values) for name, values in found.items()}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=("pulls", "cost"))
    parser.add_argument("--toys", type=int, default=300)
    parser.add_argument("--events", type=int, default=4000, help="signal events in a toy's data")
    options = parser.parse_args()
    set_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if options.only != "cost":
            found = pulls(options.events, 20 if options.quick else options.toys, 100)
            rows = [(q, p.mean(), p.std(ddof=1), np.mean(abs(p) < 1)) for q, p in found.items()]
            table(("Pulls", "mean", "width", "within 1"), rows)
        if options.only != "pulls":
            rows = []
            for n in (4000,) if options.quick else (4000, 100_000):
                write_toy(n, 0)
                plain, full = (best_time(lambda r=r: run_chain(r), 2)[0] for r in (0, 100))
                rows.append((n, plain, full, full / plain))
            table(("Signal events", "seconds", "with 100 replicas", "ratio"), rows)


if __name__ == "__main__":
    main()
