"""An exported header in RDataFrame: under ROOT's interpreter, and compiled by g++ -O2.

Needs g++, and ROOT below $ROOT_PREFIX or on the PATH. Times are CPU microseconds for each event,
beyond those of an event loop that only reads the same branches.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

import physics_toys
from common import arguments, table

CASES = [("auto", "lists"), ("auto", "angular"), ("auto", "mixture"), ("gb", "mixture")]
CASES += [("bins", "lists")]
LISTS = ["log(a)", "b", "jets[0]", "Sum$(jets[jets > 1])", "Max$(jets)"]
# The clock runs from the first event to the last, which leaves out the time spent compiling.
EVENT_LOOPS = """
import json, sys, ROOT
ROOT.gInterpreter.Declare('''
#include <ctime>
struct Timer {
  std::clock_t first = 0, last = 0;
  double sum = 0;
  void run(ROOT::RDF::RNode frame, ULong64_t events) {
    frame.Foreach([&](ULong64_t entry, double w) {
      if (entry == 0) first = std::clock(), sum = 0;
      sum += w;
      if (entry + 1 == events) last = std::clock();
    }, {"rdfentry_", "w"});
  }
};''')
def loop(file, expression, events=int(sys.argv[1])):
    frame = ROOT.RDF.AsRNode(ROOT.RDataFrame("events", file).Define("w", expression))
    timer, times = ROOT.Timer(), []
    for _ in range(3):
        timer.run(frame, events)
        times.append((timer.last - timer.first) / events)
    return min(times), timer.sum
for name, file, declaration, *expressions in json.loads(sys.argv[2]):
    ROOT.gSystem.Load(f"./{name}.so")
    ROOT.gInterpreter.Declare(f'#include "{name}.h"')
    ROOT.gInterpreter.Declare(declaration)
    print(json.dumps([loop(file, expression) for expression in expressions]), flush=True)
"""


def with_lists(events, shift):
    rng = np.random.default_rng(round(10 * shift))
    a, b = rng.normal(shift, 1 + shift / 3, (2, events))
    counts = 1 + rng.poisson(3, events)
    jets = ak.unflatten(rng.exponential(1 + shift, counts.sum()), counts)
    return {"a": np.exp(a), "b": b + shift * a * b, "jets": jets}


def write(problem, events):
    """Write both samples in single precision, and return the branches."""
    if problem == "lists":
        samples = {"original": with_lists(events, 0), "target": with_lists(events, 0.3)}
    else:
        samples = physics_toys.problem(problem, events)
    branches = list(samples["original"])
    for side in ("original", "target"):
        columns = {name: ak.values_astype(samples[side][name], "float32") for name in branches}
        with uproot.recreate(f"{problem}_{side}.root", compression=None) as file:
            file.mktree("events", {k: v.type.content for k, v in columns.items()}).extend(columns)
    return branches


def reweightkit(*line):
    subprocess.run(
        [sys.executable, "-m", "reweightkit_cli", *line], check=True, capture_output=True
    )


def prepare(method, problem, events):
    """Train, export and compile. Returns what EVENT_LOOPS needs of one case."""
    name, branches = f"{method}_{problem}", write(problem, events)
    job = {side: f"{problem}_{side}.root" for side in ("original", "target")}
    job["features"] = LISTS if problem == "lists" else branches
    job["method"] = {"name": method} | ({"n_bins": 4} if method == "bins" else {})
    Path("job.yaml").write_text(json.dumps(job | {"output": {"model": f"{name}.json"}}))
    if not Path(f"{name}.json").exists():
        reweightkit("train-reweighter", "job.yaml")
    reweightkit("export", f"{name}.json", "-o", f"{name}.h")

    def listed(number, jets):
        return ", ".join(jets if branch == "jets" else number + branch for branch in branches)

    head = f"double compiled_{name}({listed('float ', 'const float* first, const float* last')})"
    Path(f"{name}.cpp").write_text(
        f'#include "{name}.h"\n'
        "struct List { const float *first, *last;\n"
        "  const float* begin() const { return first; }\n"
        "  const float* end() const { return last; } };\n"
        f"{head} {{ return reweightkit::{name}::get_weight({listed('', 'List{first, last}')}); }}"
    )
    flags = "-std=c++17", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-fvisibility-inlines-hidden"
    rename = "-Dreweightkit=compiled"  # so that the interpreter cannot borrow this code
    subprocess.run(["g++", *flags, rename, f"{name}.cpp", "-o", f"{name}.so"], check=True)
    return [
        name,
        job["original"],
        f"{head};",
        f"double({listed('', 'jets[0]').replace(',', ' +')})",
        f"compiled_{name}({listed('', 'jets.begin(), jets.end()')})",
        f"reweightkit::{name}::get_weight({listed('', 'jets')})",
    ]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--keep", help="a folder in which to keep the models for the next run")
    options = parser.parse_args()
    events = 50_000 if options.quick else 200_000
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        cases = json.dumps([prepare(*case, events) for case in CASES])
        if prefix := os.environ.get("ROOT_PREFIX"):
            os.environ["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"
        out = subprocess.check_output(["python3", "-c", EVENT_LOOPS, str(events), cases])
    rows = []
    for case, line in zip(CASES, out.splitlines(), strict=True):
        (reading, _), (compiled, one), (interpreted, other) = json.loads(line)
        np.testing.assert_allclose(other, one, rtol=1e-9)
        ratio = (interpreted - reading) / (compiled - reading)
        rows.append((*case, reading, compiled - reading, interpreted - reading, ratio))
    table(["Method", "Problem", "Reading", "Compiled", "Interpreted", "Ratio"], rows)


if __name__ == "__main__":
    main()
