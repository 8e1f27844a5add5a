"""`mode: copy` against RDataFrame's Define and Snapshot, on an ntuple of 100 branches and 350 MB.

ROOT must be on the PATH. Both are timed as whole processes. We evaluate a trained model, flush
the copy to disk and read its new branches back; RDataFrame only defines a weight by a formula.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from common import arguments, measure, table

PROGRAM = Path(sys.executable).with_name("reweightkit")
WRITE = """
void ntuple(const char *path, int entries, double shift) {
  TFile file(path, "RECREATE");
  TTree tree("events", "");
  float values[100];
  for (int j = 0; j < 100; ++j) tree.Branch(Form("x%d", j), &values[j]);
  for (int i = 0; i < entries; ++i) {
    for (auto &value : values) value = gRandom->Gaus(shift);
    tree.Fill();
  }
  tree.Write();
}
"""
SNAPSHOT = """
void snapshot(int threads, int algorithm, int level) {
  if (threads > 1) ROOT::EnableImplicitMT(threads);
  ROOT::RDF::RSnapshotOptions options;
  if (algorithm) {
    options.fCompressionAlgorithm = ROOT::RCompressionSetting::EAlgorithm::EValues(algorithm);
    options.fCompressionLevel = level;
  }
  ROOT::RDataFrame("events", "input.root")
      .Define("rw", "exp(0.2 * (x0 + x1 + x2))")
      .Define("rw_status", "0")
      .Snapshot("events", "snapshot.root", "", options);
}
"""
REPEATS = 2  # for both sides; our first run may have to compile
CODECS = {"its default compression": (0, 0), "zstd 1": (5, 1), "lz4 1": (4, 1)}


def root(macro, *values):
    return ["root", "-l", "-b", "-q", f"{macro}.C({json.dumps(values)[1:-1]})"]


def prepare(entries):
    Path("ntuple.C").write_text(WRITE)
    Path("snapshot.C").write_text(SNAPSHOT)
    samples = {"input": (entries, 0), "original": (20_000, 0), "target": (20_000, 0.2)}
    for name, sample in samples.items():
        subprocess.run(root("ntuple", f"{name}.root", *sample), check=True, capture_output=True)
    for method in ("auto", "bins"):
        job = {"original": "original.root", "target": "target.root", "method": method}
        job |= {"features": ["x0", "x1", "x2"], "output": {"model": f"{method}.json"}}
        Path("train.yaml").write_text(json.dumps(job))
        subprocess.run([PROGRAM, "train-reweighter", "train.yaml", "-q"], check=True)


def compare(threads):
    peers = {
        f"Snapshot, {name}": measure(root("snapshot", threads, *codec), REPEATS)
        for name, codec in CODECS.items()
    }
    ours = {}
    for method in ("auto", "bins"):
        line = [PROGRAM, "apply", f"{method}.json", "input.root", "-o", "copy.root"]
        line += ["--set=output.mode=copy", f"--threads={threads}"]
        ours[f"reweightkit, a model of method {method}"] = measure(line, REPEATS)
    default, best = next(iter(peers.values()))[0], min(peers.values())[0]
    print(f"The input has {Path('input.root').stat().st_size / 1e6:.0f} MB.")
    table(
        ["Tool", "Seconds", "MB of memory", "Times faster than the default", "than the best"],
        [(name, s, memory, default / s, best / s) for name, (s, memory) in (peers | ours).items()],
    )


def main():
    options = arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        prepare(50_000 if options.quick else 940_000)
        compare(options.threads)


if __name__ == "__main__":
    main()
