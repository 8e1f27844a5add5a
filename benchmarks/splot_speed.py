"""The whole `splot` command against RooFit with RooStats::SPlot, from file to file.

ROOT must be on the PATH, or below $ROOT_PREFIX. Both fit a Crystal Ball and an exponential with
every parameter free; RooFit gets start values, and `splot` none.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import uproot

from common import arguments, measure, table
from splot_toys import peak, sample_from

JOB = """
data: data.root
variable: mass
range: [5000, 5600]
species: {signal: crystal_ball, background: exponential}
output: {model: fit.json, file: ours.root, report: report.json}
"""

ROOFIT = """
#include <RooStats/SPlot.h>
void roofit() {
  RooRealVar mass("mass", "", 5000, 5600);
  TFile input("data.root");
  RooDataSet data("data", "", mass, RooFit::Import(*input.Get<TTree>("events")));
  const double count = data.numEntries();
  RooRealVar mean("mean", "", 5280, 5000, 5600), sigma("sigma", "", 18, 1, 100);
  RooRealVar alpha("alpha", "", 1.8, 0.2, 8), n("n", "", 4, 1, 100);
  RooRealVar slope("slope", "", -0.002, -0.1, 0.1);
  RooRealVar s("s", "", count / 3, 0, 2 * count), b("b", "", 2 * count / 3, 0, 2 * count);
  RooCBShape signal("signal", "", mass, mean, sigma, alpha, n);
  RooExponential background("background", "", mass, slope);
  RooAddPdf model("model", "", {signal, background}, {s, b});
  model.fitTo(data, RooFit::Extended(), RooFit::Offset(true), RooFit::PrintLevel(-1));
  std::ofstream("theirs.txt") << std::setprecision(12) << s.getVal() << " " << s.getError();
  for (auto shape : {&mean, &sigma, &alpha, &n, &slope}) shape->setConstant();
  RooStats::SPlot splot("splot", "", data, &model, {s, b});

  TFile output("theirs.root", "RECREATE", "", 404);
  TTree tree("events", "");
  double weights[2];
  tree.Branch("sw_signal", &weights[0]);
  tree.Branch("sw_background", &weights[1]);
  auto &ws = static_cast<RooRealVar &>((*data.get())["s_sw"]);
  auto &wb = static_cast<RooRealVar &>((*data.get())["b_sw"]);
  for (int i = 0; i < count; ++i) {
    data.get(i);
    weights[0] = ws.getVal(), weights[1] = wb.getVal();
    tree.Fill();
  }
  tree.Write();
}
"""


def write_data(path, events):
    rng = np.random.default_rng(events)
    signal = peak(0.465, 0.03, alpha=1.5, n=3)

    def density(t):
        return 0.3 * signal(t) / signal(t).sum() + 0.7 * np.exp(-1.5 * t) / np.exp(-1.5 * t).sum()

    with uproot.recreate(path, compression=uproot.LZ4(1)) as file:
        tree = file.mktree("events", {"mass": "f8"})
        for _ in range(events // 100_000):
            tree.extend({"mass": 5000 + 600 * sample_from(density, 100_000, rng)})


def signal_weights(path):
    with uproot.open(path) as file:
        return file["events"]["sw_signal"].array(library="np")


def row(events, threads, with_peer):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_data("data.root", events)
        Path("job.yaml").write_text(JOB)
        Path("roofit.C").write_text(ROOFIT)
        program = Path(sys.executable).with_name("reweightkit")
        repeats = 2 if with_peer else 1  # for both sides
        ours = measure([program, "splot", "job.yaml", "--threads", threads], repeats)
        if not with_peer:
            return f"{events:,}", *ours, *["-"] * 5
        theirs = measure(["root", "-l", "-b", "-q", "roofit.C"], repeats)
        (category,) = json.loads(Path("report.json").read_text())["categories"]
        value, error = np.loadtxt("theirs.txt")
        pull = (category["yields"]["signal"]["value"] - value) / error
        gap = np.abs(signal_weights("ours.root") - signal_weights("theirs.root")).max()
        return f"{events:,}", *ours, *theirs, theirs[0] / ours[0], pull, gap


def main():
    options = arguments(__doc__).parse_args()
    if prefix := os.environ.get("ROOT_PREFIX"):
        os.environ["PATH"] = f"{prefix}/bin{os.pathsep}{os.environ['PATH']}"
    sizes = [10**6] if options.quick else [10**6, 10**7, 10**8]
    costs = [f"{who} {what}" for who in ("splot", "RooFit") for what in ("s", "MB")]
    agreement = ["Yield difference / error", "Largest sWeight difference"]
    table(
        ["Events", *costs, "Ratio", *agreement],
        (row(events, options.threads, with_peer=events < 10**8) for events in sizes),
    )


if __name__ == "__main__":
    main()
