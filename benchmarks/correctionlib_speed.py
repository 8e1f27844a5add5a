"""Exports in correctionlib: their size, their agreement with our values, and the cost of one.

Costs are CPU microseconds for a value, and for replicas those for a value in one replica.
"""

import json
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import correctionlib
import numpy as np
import uproot
from correctionlib.highlevel import model_auto, open_auto
from correctionlib.schemav2 import Correction

import efficiency_toys
import physics_toys
from common import arguments, best_time, table
from reweightkit import load
from reweightkit.jobs.export import run as export
from reweightkit.models.events import Events
from reweightkit.sample.applied import read_model
from reweightkit.threads import set_threads
from reweightkit_cli.main import run as reweightkit

CASES = [("bins", "mixture"), ("gb", "mixture"), ("auto", "angular"), ("auto", "mixture")]


def train(method, problem, events, replicas):
    """The model's file, and a sample to evaluate it on."""
    samples, file = physics_toys.problem(problem, events), f"{method}_{problem}.json"
    features = list(samples["original"])[: 3 if method == "bins" else None]
    for side in ("original", "target"):
        with uproot.recreate(f"{side}.root") as out:
            columns = {name: samples[side][name] for name in features}
            out.mktree("events", {k: v.dtype for k, v in columns.items()}).extend(columns)
    job = {"original": "original.root", "target": "target.root", "features": features}
    job |= {"method": method, "replicas": replicas, "output": {"model": file}}
    Path("job.yaml").write_text(json.dumps(job))
    if not Path(file).exists():
        assert reweightkit(["train-reweighter", "job.yaml", "-q", "--threads=1"]) == 0
    return file, np.array([samples["original"][name] for name in features], np.float64)


def cost(function, values, repeats=1):
    seconds, result = best_time(function, repeats, time.process_time)
    return 1e6 * seconds / values, result


def rows(events, replicas):
    for method, problem in CASES:
        file, x = train(method, problem, events, replicas)
        model, _ = read_model(file)
        export(file, "sf.json.gz")
        model_auto(open_auto("sf.json.gz"))
        corrections = correctionlib.CorrectionSet.from_file("sf.json.gz")
        ones = np.ones(x.shape[1])
        sample = Events(x, ones, ones.astype("u8"), x[:0])
        nominal, n = model.without_replicas(), len(ones) if method == "bins" else 1000
        ours, result = cost(lambda m=nominal, e=sample: m.evaluate(e), len(ones), 2)
        theirs, found = cost(lambda c=corrections, x=x[:, :n]: c["rw"].evaluate(*x), n, 2)
        grid = *x[:, :20, None], np.arange(replicas)
        slow, varied = cost(
            lambda c=corrections, g=grid: c["rw_replicas"].evaluate(*g), 20 * replicas
        )
        expected = result.values[0][:n], model.evaluate(sample[:20]).values[1]
        errors = [
            np.max(abs(a - b) / (b + 1e-300))
            for a, b in zip((found, varied), expected, strict=True)
        ]
        megabytes = Path("sf.json.gz").stat().st_size / 1e6
        yield method, problem, megabytes, ours, theirs, slow, *errors


def table_rows(values):
    """An efficiency in bins, beside the plainest node that holds it: no NaN, folds or status."""
    x, passed, _ = efficiency_toys.probes(efficiency_toys.turn_on, 100_000, 0)
    features = efficiency_toys.FEATURES[:3]
    with uproot.recreate("probes.root") as out:
        columns = dict(zip(features, x, strict=True)) | {"passed": passed}
        out.mktree("events", {k: v.dtype for k, v in columns.items()}).extend(columns)
    x = efficiency_toys.probes(efficiency_toys.turn_on, values, 1)[0]
    for bins in ([8, 4], [18, 5, 4], [60, 30, 10]):
        job = {"data": "probes.root", "pass": "passed", "features": features[: len(bins)]}
        job |= {"method": {"name": "bins", "n_bins": bins}}
        job |= {"output": {"model": "table.json", "histogram": "table.root"}}
        Path("job.yaml").write_text(json.dumps(job))
        assert reweightkit(["train-efficiency", "job.yaml", "-q", "--threads=1"]) == 0
        contents, *edges = uproot.open("table.root:eff").to_numpy()
        node = {"nodetype": "multibinning", "inputs": job["features"], "flow": "clamp"}
        node |= {"edges": [*map(list, edges)], "content": np.nan_to_num(contents).ravel().tolist()}
        correction = Correction(
            name="eff",
            version=1,
            inputs=[{"name": name, "type": "real"} for name in job["features"]],
            output={"name": "eff", "type": "real"},
            data=node,
        ).to_evaluator()
        model, inputs = load("table.json"), dict(zip(job["features"], x, strict=False))
        ours, found = cost(lambda m=model, i=inputs: m.evaluate(i), values, 3)
        theirs, expected = cost(lambda c=correction, i=inputs: c.evaluate(*i.values()), values, 3)
        difference = np.abs(found["eff"] - expected)[found["eff_status"] == 0].max()
        yield " x ".join(map(str, bins)), ours, theirs, theirs / ours, difference


def main():
    parser = arguments(__doc__)
    parser.add_argument("--keep", help="a folder in which to keep the models for the next run")
    parser.add_argument("--tables", action="store_true", help="only the efficiencies in bins")
    options = parser.parse_args()
    set_threads(options.threads)
    header = ["Method", "Problem", "MB", "Ours", "correctionlib", "Replica"]
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        found = table_rows(300_000 if options.quick else 2_000_000)
        table(["Bins", "reweightkit.load", "correctionlib", "Ratio", "Largest difference"], found)
        if options.tables:
            return
        found = rows(50_000 if options.quick else 200_000, 100)
        table([*header, "Largest difference", "In replicas"], found)


if __name__ == "__main__":
    main()
