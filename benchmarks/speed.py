"""Every command and method, through the command line and through Python, beside its floor.

The floor is a bare uproot or pyarrow script that reads the same branches and, where the command
writes branches, writes one (with replicas, as wide as theirs). The peers are in the other
*_speed.py benchmarks; `--peers` runs those too. Large trainings run once, so let the smallest
size compile for them first.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path

from common import arguments, measure, table
from speed_inputs import FEATURES, ntuple

PROGRAM = Path(sys.executable).with_name("reweightkit")
PEERS = ("gb_speed", "auto_speed", "check_speed", "splot_speed", "classifier_speed")
PEERS += ("decorrelation", "copy_speed", "against_networks")
DECORRELATORS = ("quantile", "flatness-loss", "with-control", "without-control")
DECORRELATORS += ("drop-correlated", "weights-flat", "weights-inclusive", "boost-chain")

FLOOR = """
import json, numpy, uproot
files, branches, writes = json.load(open("floor.json"))
with uproot.recreate("floor.root", compression=uproot.LZ4(1)) as file:
    tree = file.mktree("events", {"rw": ("f8", (writes,) if writes > 1 else ())})
    trees = [{name: "events"} for name in files]
    library = "ak" if "jet_pt" in branches else "np"
    for chunk in uproot.iterate(trees, branches, library=library, step_size=500_000):
        if writes:
            values = numpy.asarray(chunk[branches[0]], "f8")
            if writes > 1:
                values = values[:, None] * numpy.sqrt(2 + numpy.arange(writes))
            tree.extend({"rw": values})
"""

PARQUET_FLOOR = """
import json, numpy, pyarrow, pyarrow.parquet as pq
files, branches, _ = json.load(open("floor.json"))
schema = pyarrow.schema([("rw", "f8")])
with pq.ParquetWriter("floor.parquet", schema, use_dictionary=False) as writer:
    for name in files:
        for batch in pq.ParquetFile(name).iter_batches(500_000, columns=branches):
            arrays = [column.to_numpy() for column in batch.columns]
            writer.write(pyarrow.record_batch([arrays[0].astype("f8")], schema))
"""

IN_PYTHON = """
import importlib, json, sys, time
from reweightkit.config.schema import job_class
from reweightkit.jobs.workspace import RunOptions
run = importlib.import_module("reweightkit.jobs." + sys.argv[1].replace("-", "_")).run
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    run(job_class(sys.argv[1]).model_validate(json.load(open("job.yaml"))), RunOptions())
print(time.perf_counter() - start)
"""


@dataclass
class Case:
    name: str
    command: str
    job: dict
    files: list
    branches: list = field(default_factory=lambda: FEATURES)
    replicas: int = 0


def training(name, n, features=FEATURES, branches=None, shape=None, **settings):
    files = [ntuple(kind, n, **shape or {}) for kind in ("original", "target")]
    job = {"original": files[0], "target": files[1], "features": features, **settings}
    job["output"] = {"model": f"{name}_{n}.json"}
    return Case(f"train-reweighter, {name}", "train-reweighter", job, files, branches or features)


def applying(name, trainer, files, branches=None, **output):
    """Apply the model of another case, which is run first if need be."""
    model = trainer.job["output"]["model"]
    if not Path(model).exists():
        Path("job.yaml").write_text(json.dumps(trainer.job))
        subprocess.run([PROGRAM, trainer.command, "job.yaml", "-q"], check=True)
    job = {"model": model, "input": {"files": files}, "output": {"file": "out.root", **output}}
    replicas = trainer.job.get("replicas", 0)
    return Case(f"apply, {name}", "apply", job, files, branches or trainer.branches, replicas)


def fitting(n, method="sweights"):
    data = ntuple("data", n)
    job = {"data": data, "variable": "mass", "range": [5150, 5450], "method": method}
    job["species"] = {"signal": "gauss", "background": "exponential"}
    if method == "sidebands":
        del job["species"]
        job["method"] = {"name": method, "signal": [5235, 5325]}
        job["method"]["sidebands"] = [[5150, 5210], [5350, 5410]]
    job["output"] = {"model": f"{method}_{n}.json", "file": "out.root"}
    return Case(f"splot, {method}", "splot", job, [data], ["mass"])


def selecting(command, n, **settings):
    data, name = ntuple("data", n), settings.get("method", "sWeights")
    job = {"features": FEATURES, "output": {"model": f"{name}_{n}.json"}, **settings}
    if command == "decorrelate":
        job["signal"], job["background"] = ({"files": data, "cut": c} for c in ("label", "!label"))
    else:
        job |= {"data": data, "splot": applying("", fitting(n), [data]).job["model"]}
    return Case(f"{command}, {name}", command, job, [data], [*FEATURES, "mass"])


def checking(n):
    trainer = training("auto", n)
    job = {key: trainer.job[key] for key in ("original", "target")}
    job["model"] = applying("", trainer, trainer.files).job["model"]
    return Case("check", "check", job, trainer.files)


def probing(n, method):
    data, features = ntuple("data", n), FEATURES[: 2 if method == "bins" else 4]
    job = {"data": data, "pass": "label", "features": features, "method": method}
    job["output"] = {"model": f"efficiency_{method}_{n}.json"}
    name = f"train-efficiency, {method}"
    return Case(name, "train-efficiency", job, [data], [*features, "label"])


def morphing(n):
    files = [ntuple(kind, n) for kind in ("original", "target")]
    job = {"original": files[0], "target": files[1], "output": {"model": f"morph_{n}.json"}}
    job |= {"variables": FEATURES[3:5], "given": FEATURES[:3]}
    return Case("train-morph", "train-morph", job, files, FEATURES[:5])


def measuring(name, trainer, n):
    """An efficiency and a histogram of the reweighted original."""
    files = [ntuple("original", n)]
    entry = {"file": applying("", trainer, files).job["model"]}
    entry["exact"] = "replicas" not in trainer.job
    sample = {"files": files, "models": [entry], "weight": "rw"}
    quantities = {
        "efficiency": {"efficiency": "x0 > 1 && x1 < 0", "of": "mc"},
        "spectrum": {"histogram": "x0", "edges": [0, 0.5, 1, 2, 4, 100], "of": "mc"},
    }
    return Case(name, "measure", {"samples": {"mc": sample}, "quantities": quantities}, files)


def ordinary_cases(n):
    """Each a function, so that a case that is left out costs nothing."""
    trained_on = min(n, 10**6)
    for method in ("auto", "gb", "bins", "classifier"):
        settings = {"method": method, "features": FEATURES[:2] if method == "bins" else FEATURES}
        yield f"train-reweighter, {method}", lambda m=method, s=settings: training(m, n, **s)
        yield (
            f"apply, {method}",
            lambda m=method, s=settings: applying(
                m, training(m, trained_on, **s), [ntuple("original", n)]
            ),
        )
    yield (
        "apply, copy",
        lambda: applying(
            "copy", training("auto", trained_on), [ntuple("original", n)], mode="copy"
        ),
    )
    for codec in ("zstd", "lz4"):
        yield (
            f"apply, auto, {codec}",
            lambda c=codec: applying(
                f"auto, {c}", training("auto", trained_on), [ntuple("original", n, codec=c)]
            ),
        )
    yield (
        "apply, auto, Parquet",
        lambda: applying(
            "auto, Parquet",
            training("auto", trained_on),
            [ntuple("original", n, codec="parquet")],
            file="out.parquet",
        ),
    )
    yield "check", lambda: checking(n)
    for method in ("sweights", "cows", "sidebands"):
        yield f"splot, {method}", lambda m=method: fitting(n, m)
    yield "apply, sWeights", lambda: applying("sWeights", fitting(n), [ntuple("data", n)])
    yield "train-classifier, sWeights", lambda: selecting("train-classifier", n)
    for method in DECORRELATORS:
        yield (
            f"decorrelate, {method}",
            lambda m=method: selecting("decorrelate", n, control="mass", method=m),
        )
    yield (
        "apply, score",
        lambda: applying(
            "score",
            selecting("decorrelate", trained_on, control="mass", method="quantile"),
            [ntuple("data", n)],
        ),
    )
    for method in ("auto", "bins"):
        yield f"train-efficiency, {method}", lambda m=method: probing(n, m)
    yield (
        "apply, efficiency",
        lambda: applying(
            "efficiency", probing(trained_on, "auto"), [ntuple("data", n)], FEATURES[:4]
        ),
    )
    yield "train-morph", lambda: morphing(n)
    yield "apply, morph", lambda: applying("morph", morphing(trained_on), [ntuple("original", n)])
    yield "measure", lambda: measuring("measure", training("auto", trained_on), n)


def awkward_cases(n):
    plain = training("auto", n)
    wide, jets = [f"x{j}" for j in range(60)], ["x0", "jet_pt[0]", "Sum$(jet_pt * (jet_pt > 20))"]
    trainers = {
        "60 features": lambda: training("60 features", n, wide, shape={"width": 60}),
        "jagged": lambda: training("jagged", n, jets, ["x0", "jet_pt"], {"jagged": True}),
        "100 replicas": lambda: training("100 replicas", n, replicas=100),
        "20 categories": lambda: training("20 categories", n, categories="run"),
    }
    for name, make in trainers.items():
        yield f"train-reweighter, {name}", make
        yield (
            f"apply, {name}",
            lambda name=name, make=make: applying(name, make(), make().files[:1]),
        )
    yield (
        "measure, 100 replicas",
        lambda: measuring("measure, 100 replicas", trainers["100 replicas"](), n),
    )
    inputs = {
        "1,000 files": lambda: [ntuple("original", n // 1000, number=i) for i in range(1000)],
        "2,000 branches": lambda: [ntuple("original", n // 50, spare=2000)],
        "lzma": lambda: [ntuple("original", n, codec="lzma")],
    }
    for name, files in inputs.items():
        yield f"apply, {name}", lambda name=name, files=files: applying(name, plain, files())


def row(case, n, options):
    Path("job.yaml").write_text(json.dumps(case.job))
    writes = ("file" in case.job.get("output", {})) + case.replicas
    Path("floor.json").write_text(json.dumps([case.files, case.branches, writes]))
    repeats = 2 if n < 10**6 or case.command == "apply" else 1  # the first may have to compile
    environment = {"OMP_NUM_THREADS": str(options.threads)}
    seconds, memory = measure([PROGRAM, case.command, "job.yaml"], repeats, (0, 5), **environment)
    bare = PARQUET_FLOOR if case.files[0].endswith(".parquet") else FLOOR
    floor, _ = measure([sys.executable, "-c", bare], repeats, **environment)
    script = [sys.executable, "-c", IN_PYTHON, case.command, str(repeats)]
    in_python = math.nan
    if not options.no_python:
        in_python = float(subprocess.check_output(script, env=os.environ | environment))
    times = (round(value, 2) for value in (seconds, in_python, floor, seconds / floor))
    return case.name, f"{n:,}", *times, memory


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**4, 10**6, 10**7])
    parser.add_argument("--folder", type=Path, help="where to keep the inputs between runs")
    parser.add_argument("--no-python", action="store_true", help="time the command line alone")
    parser.add_argument("--peers", action="store_true", help="also run the peers' benchmarks")
    options = parser.parse_args()
    sizes = [10**4] if options.quick else options.sizes
    cases = [(n, *case) for n in sizes for case in ordinary_cases(n)]
    header = "Case", "Events", "Command, s", "Python, s", "Floor, s", "Command / floor", "Peak MB"
    with tempfile.TemporaryDirectory() as scratch, chdir(options.folder or scratch):
        cases += [(10**6, *case) for case in awkward_cases(10**6)] if 10**6 in sizes else []
        chosen = ((n, make) for n, name, make in cases if re.search(options.only, name))
        table(header, (row(make(), n, options) for n, make in chosen))
    for peer in PEERS if options.peers else ():
        script = Path(__file__).with_name(f"{peer}.py")
        flags = [f"--threads={options.threads}", *["--quick"] * options.quick]
        subprocess.run([sys.executable, script, *flags], check=True)


if __name__ == "__main__":
    main()
