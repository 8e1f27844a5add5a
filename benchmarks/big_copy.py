"""`mode: copy` on files that cross 2 GB, where ROOT changes to 64-bit positions.

ROOT must be on the PATH: it writes the inputs, merges the copies with hadd, and compares every
entry with the input and with a friend. It needs 10 GB of scratch space.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from common import arguments, measure, table
from copy_speed import PROGRAM, root

MACROS = {
    "fill": """
void fill(const char *path, const char *name, int entries, double shift) {
  TFile file(path, "UPDATE", "", 0);
  TTree tree(name, "");
  double x, payload[100];
  tree.Branch("x", &x);
  tree.Branch("payload", payload, "payload[100]/D");
  tree.SetAlias("twice", "2 * x");
  for (int i = 0; i < entries; ++i) {
    x = gRandom->Gaus(shift);
    for (int j = 0; j < 100; ++j) payload[j] = i + j;
    tree.Fill();
  }
  tree.Write();
}
""",
    "judge": """
void judge(const char *path) {
  TFile copy(path), input("input.root"), weights("friend.root");
  TTreeReader found("events", &copy), old("events", &input), added("events", &weights);
  TTreeReaderValue<double> x(found, "x"), old_x(old, "x"), rw(found, "rw"), added_rw(added, "rw");
  TTreeReaderArray<double> payload(found, "payload");
  Long64_t right = 0;
  for (Long64_t i = 0; found.Next() && old.Next() && added.Next(); ++i)
    right += *x == *old_x && *rw == *added_rw && payload[99] == i + 99;
  bool whole = !copy.TestBit(TFile::kRecovered) && found.GetTree()->GetAlias("twice");
  std::cout << whole * right;
}
""",
}


def run(*command):
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    if "Error in <" in done.stderr or "Warning in <" in done.stderr:
        sys.exit(done.stderr)
    return done.stdout


def gigabytes(path):
    return Path(path).stat().st_size / 1e9


def rows(entries):
    for name, text in MACROS.items():
        Path(f"{name}.C").write_text(text)
    for name, shift in (("original", 0), ("target", 0.2)):
        run(*root("fill", f"{name}.root", "events", 10_000, shift))
    job = {"original": "original.root", "target": "target.root", "features": "x", "method": "bins"}
    Path("train.yaml").write_text(json.dumps(job | {"output": {"model": "model.json"}}))
    run(PROGRAM, "train-reweighter", "train.yaml")

    apply = [PROGRAM, "apply", "model.json", "input.root:events", "-o"]
    cases = {
        "the new baskets cross 2 GB": ("events", entries),
        "a later tree has crossed it": ("later", entries // 8),
    }
    for case, tree in cases.items():
        run(*root("fill", "input.root", *tree, 0))
        run(*apply, "friend.root")
        _, memory = measure([*apply, "copy.root", "--set=output.mode=copy"])
        run("hadd", "-fk", "merged.root", "copy.root")
        right = [int(run(*root("judge", f"{f}.root")).split()[-1]) for f in ("copy", "merged")]
        yield case, gigabytes("input.root"), gigabytes("copy.root"), memory, entries, *right
        if right != [entries, entries]:
            sys.exit("a copy is wrong")


def main():
    options = arguments(__doc__).parse_args()
    header = ["Case", "Input GB", "Copy GB", "MB of memory", "Entries", "Right", "Right after hadd"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        table(header, rows(20_000 if options.quick else 2_470_000))


if __name__ == "__main__":
    main()
