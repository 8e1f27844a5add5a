"""`apply` with `each` beside uproot's reading, and `reweightkit.load` beside `apply`'s evaluation.

The events are like NanoAOD's: lists of floats with a counter,
compressed with LZMA as there, or faster.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

import reweightkit
from common import arguments, best_time, measure, table
from reweightkit.sample.applied import AppliedModel
from reweightkit.sample.dataset import Dataset
from reweightkit.sample.part import ApplyEntry, Part
from reweightkit.serving.branches import NewBranches
from reweightkit.threads import set_threads

PROGRAM = Path(sys.executable).with_name("reweightkit")
FEATURES = ["Jet_pt", "Jet_eta", "Jet_btag", "PV_npvs"]
BASKET = 20_000

READ = """
import sys, uproot
for chunk in uproot.iterate(sys.argv[1] + ":Events", sys.argv[2:], step_size=500_000):
    pass
"""


def nanoaod(n, shift, codec):
    """The name of a file of `n` events with about five jets each, written if it is new."""
    path, rng = Path(f"nano_{n}_{shift}_{codec}.root"), np.random.default_rng([n, int(10 * shift)])

    def rounded(values):  # NanoAOD keeps ten bits of the mantissa
        return (values.astype("f4").view("u4") & np.uint32(0xFFFFE000)).view("f4")

    if not path.exists():
        with uproot.recreate("new.root", compression=getattr(uproot, codec.upper())(4)) as file:
            for start in range(0, n, BASKET):
                counts = rng.poisson(5, min(BASKET, n - start))
                jets = {
                    "pt": 15 + rng.exponential(25 + 5 * shift, counts.sum()),
                    "eta": rng.normal(0, 2 - 0.2 * shift, counts.sum()),
                    "btag": rng.beta(0.5 + 0.1 * shift, 3, counts.sum()),
                }
                chunk = {
                    "Jet": ak.unflatten(ak.zip({k: rounded(v) for k, v in jets.items()}), counts),
                    "PV_npvs": rng.poisson(25 + 2 * shift, len(counts)).astype("i4"),
                }
                if not start:
                    file.mktree("Events", {"Jet": chunk["Jet"].type.content, "PV_npvs": "i4"})
                file["Events"].extend(chunk)
        Path("new.root").rename(path)
    return str(path)


def entries():
    """A table and the default reweighter, each for the jets above 20 GeV."""
    if not Path("jets.json").exists():
        sides = {"original": 0, "target": 1}
        job = {k: {"files": nanoaod(10**5, v, "zstd"), "each": "Jet_pt"} for k, v in sides.items()}
        job |= {"features": FEATURES, "output": {"model": "jets.json"}}
        Path("job.yaml").write_text(json.dumps(job))
        subprocess.run([PROGRAM, "train-reweighter", "job.yaml", "-q"], check=True)
    with uproot.recreate("map.root") as file:
        values = np.random.default_rng(1).normal(1, 0.05, (20, 10))
        file["sf"] = values, np.geomspace(15, 1000, 21), np.linspace(-10, 10, 11)
    objects = {"each": "Jet_pt", "cut": "Jet_pt > 20"}
    yield "a table", {"histogram": "map.root:sf", "features": FEATURES[:2]} | objects, FEATURES[:2]
    yield "auto", {"file": "jets.json"} | objects, FEATURES


def apply_rows(n, codecs, threads):
    for codec in codecs:
        file = nanoaod(n, 0, codec)
        for name, entry, branches in entries():
            job = {"model": entry, "input": file, "output": {"file": "out.root"}}
            Path("job.yaml").write_text(json.dumps(job))
            ours, memory = measure([PROGRAM, "apply", "job.yaml", f"--threads={threads}"], 2)
            reading, _ = measure([sys.executable, "-c", READ, file, *branches], 2)
            yield name, codec, f"{n:,}", ours, reading, ours / reading, memory


def load_rows(n):
    file = nanoaod(n, 0, "zstd")
    for name, entry, branches in entries():
        (input,) = Dataset([Part(files=[file])], "input").inputs
        new = NewBranches(input, [AppliedModel.load(ApplyEntry(**entry))])
        chunks = list(new.reader.chunks())
        model = reweightkit.load(entry.pop("file", None) or entry.pop("histogram"), **entry)
        events = uproot.open(file)["Events"].arrays(branches)

        def in_apply(new=new, chunks=chunks):
            return list(new.stream(lambda: chunks, new.types()))

        applying, _ = best_time(in_apply, 5, time.process_time)
        loaded, _ = best_time(lambda m=model, e=events: m.evaluate(e), 5, time.process_time)
        yield name, f"{n:,}", loaded, applying, loaded / applying


def main():
    parser = arguments(__doc__)
    parser.add_argument("--events", type=int, default=10**7)
    parser.add_argument("--codecs", nargs="+", default=["lzma", "zlib", "zstd"])
    parser.add_argument("--folder", type=Path, help="where to keep the inputs between runs")
    options = parser.parse_args()
    n = 10**5 if options.quick else options.events
    set_threads(options.threads)
    with tempfile.TemporaryDirectory() as scratch, chdir(options.folder or scratch):
        header = "Model", "Codec", "Events", "apply, s", "uproot, s", "Ratio", "Peak MB"
        table(header, apply_rows(n, options.codecs, options.threads))
        header = "Model", "Events", "load, CPU s", "apply's evaluation, CPU s", "Ratio"
        table(header, load_rows(min(n, 10**6)))


if __name__ == "__main__":
    main()
