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

from common import arguments, table

FEATURES = {
    "numbers": ["log(a)", "b", "c", "d", "abs(b - c)"],
    "lists": ["log(a)", "b", "pt[0]", "Sum$(pt[pt > 1])", "Max$(pt)"],
}
CASES = [("auto", "numbers"), ("auto", "lists"), ("gb", "numbers"), ("bins", "numbers")]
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
def loop(expression, events=int(sys.argv[1])):
    frame = ROOT.RDF.AsRNode(ROOT.RDataFrame("events", "original.root").Define("w", expression))
    timer, times = ROOT.Timer(), []
    for _ in range(3):
        timer.run(frame, events)
        times.append((timer.last - timer.first) / events)
    return min(times), timer.sum
for name, declaration, *expressions in json.loads(sys.argv[2]):
    ROOT.gSystem.Load(f"./{name}.so")
    ROOT.gInterpreter.Declare(f'#include "{name}.h"')
    ROOT.gInterpreter.Declare(declaration)
    print(json.dumps([loop(expression) for expression in expressions]), flush=True)
"""


def write(path, events, shift):
    rng = np.random.default_rng(round(10 * shift))
    a, b, c, d = rng.normal(shift, 1 + shift / 3, (4, events)).astype("f4")
    counts = 1 + rng.poisson(3, events)
    pt = ak.unflatten(rng.exponential(1 + shift, counts.sum()).astype("f4"), counts)
    columns = {"a": np.exp(a), "b": b, "c": c + np.float32(shift) * a * b, "d": d, "pt": pt}
    with uproot.recreate(path, compression=None) as file:
        types = dict.fromkeys("abcd", "f4") | {"pt": "var * float32"}
        file.mktree("events", types).extend(columns)


def reweightkit(*line):
    subprocess.run(
        [sys.executable, "-m", "reweightkit_cli", *line], check=True, capture_output=True
    )


def prepare(method, features):
    """Train, export and compile. Returns what EVENT_LOOPS needs of one case."""
    name = f"{method}_{features}"
    job = {"original": "small.root", "target": "target.root", "features": FEATURES[features]}
    job["method"] = {"name": method} | ({"n_bins": 4} if method == "bins" else {})
    Path("job.yaml").write_text(json.dumps(job | {"output": {"model": f"{name}.json"}}))
    if not Path(f"{name}.json").exists():
        reweightkit("train-reweighter", "job.yaml")
    reweightkit("export", f"{name}.json", "-o", f"{name}.h")
    is_flat = features == "numbers"
    head = f"double compiled_{name}(float a, float b, "
    head += "float c, float d)" if is_flat else "const float* first, const float* last)"
    rest = "c, d" if is_flat else "List{first, last}"
    Path(f"{name}.cpp").write_text(
        f'#include "{name}.h"\n'
        "struct List { const float *first, *last;\n"
        "  const float* begin() const { return first; }\n"
        "  const float* end() const { return last; } };\n"
        f"{head} {{ return reweightkit::{name}::get_weight(a, b, {rest}); }}"
    )
    flags = "-std=c++17", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-fvisibility-inlines-hidden"
    rename = "-Dreweightkit=compiled"  # so that the interpreter cannot borrow this code
    subprocess.run(["g++", *flags, rename, f"{name}.cpp", "-o", f"{name}.so"], check=True)
    return [
        name,
        f"{head};",
        "double(a + b + c + d)" if is_flat else "double(a + b + pt[0])",
        f"compiled_{name}(a, b, {'c, d' if is_flat else 'pt.begin(), pt.end()'})",
        f"reweightkit::{name}::get_weight(a, b, {'c, d' if is_flat else 'pt'})",
    ]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--keep", help="a folder in which to keep the models for the next run")
    options = parser.parse_args()
    events, training = (50_000, 20_000) if options.quick else (500_000, 200_000)
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        write("original.root", events, 0.0)
        write("small.root", training, 0.0)
        write("target.root", training, 0.3)
        cases = json.dumps([prepare(*case) for case in CASES])
        if prefix := os.environ.get("ROOT_PREFIX"):
            os.environ["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"
        out = subprocess.check_output(["python3", "-c", EVENT_LOOPS, str(events), cases])
    rows = []
    for case, line in zip(CASES, out.splitlines(), strict=True):
        (reading, _), (compiled, one), (interpreted, other) = json.loads(line)
        np.testing.assert_allclose(other, one, rtol=1e-9)
        ratio = (interpreted - reading) / (compiled - reading)
        rows.append((*case, reading, compiled - reading, interpreted - reading, ratio))
    table(["Method", "Features of", "Reading", "Compiled", "Interpreted", "Ratio"], rows)


if __name__ == "__main__":
    main()
