"""`train-classifier` without labels, through the real commands: against the truth, and on data."""

import io
import json
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import lightgbm
import numpy as np
import uproot

import selection_toys
from common import DATA, arguments, table
from reweightkit.stats.roc import roc
from reweightkit_cli.main import run

FIT = {"signal": {"shape": "gauss"}, "background": {"shape": "exponential"}}
SIDEBANDS = {"name": "sidebands", "signal": [0.35, 0.65], "sidebands": [[0, 0.3], [0.7, 1]]}
REAL = {
    "Upsilon(1S)": (
        {
            "data": {"files": str(DATA / "cms_upsilon_123S.root")},
            "variable": "M",
            "range": [8.5, 11.5],
            "species": {
                "signal": {"shape": "gauss", "mean": 9.46, "sigma": 0.1},
                **{
                    name: {
                        "shape": "gauss",
                        "mean": f"{k} * signal.mean",
                        "sigma": f"{k} * signal.sigma",
                    }
                    for name, k in (("ups2", 1.05951), ("ups3", 1.09460))
                },
                "background": {"shape": "chebyshev", "order": 2},
            },
        },
        ["pt", "abs(pt1 - pt2) / (pt1 + pt2)"],
    ),
    "D0": (
        {
            "data": {"files": str(DATA / "lhcb_d0_kpi.root")},
            "variable": "mass",
            "range": [1815, 1915],
            "species": FIT,
        },
        ["pt", "ipchi2", "decaytime"],
    ),
}


def job(command, **keys):
    Path("job.yaml").write_text(json.dumps(keys))
    with redirect_stdout(io.StringIO()) as out:
        if run([command, "job.yaml", "--json", "-q", "--threads", "1"]):
            raise SystemExit(f"{command} failed")
    return json.loads(out.getvalue())


def scores(**keys):
    report = job("train-classifier", output={"file": "score.root"}, **keys)
    with uproot.open("score.root") as file:
        return file[file.keys(filter_classname="TTree")[0]]["score"].array(library="np"), report


def judged(score, label):
    """The AUC, and the mean distance of the score from the truth in twenty equal shares."""
    groups = np.array_split(np.argsort(score), 20)
    error = np.mean([abs(score[g].mean() - label[g].mean()) for g in groups])
    return roc(score, label, 1 - label).auc, error


def lightgbm_on_labels(x, label):
    """Five folds, each stopped early on its held-out events, which flatters it a little."""
    score, fold = np.empty(len(label)), np.arange(len(label)) % 5
    settings = {"objective": "binary", "num_leaves": 4, "min_data_in_leaf": 100, "verbose": -1}
    for k in range(5):
        train, held = (lightgbm.Dataset(x[rows], label[rows]) for rows in (fold != k, fold == k))
        model = lightgbm.train(
            settings | {"num_threads": 1},
            train,
            1000,
            [held],
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )
        score[fold == k] = model.predict(x[fold == k])
    return score


def mixture_figures(fraction, seed, drift):
    toy = selection_toys.mixture(40_000, fraction, seed, drift)
    with uproot.recreate("toy.root", compression=None) as file:
        file.mktree("events", {name: values.dtype for name, values in toy.items()}).extend(toy)
    features, label = [name for name in toy if name[0] == "x"], toy["label"].astype(float)
    fit = {"data": "toy.root", "variable": "mass", "range": [0, 1], "species": FIT}
    job("splot", **fit, output={"model": "fit.json"})
    job("splot", **fit, method=SIDEBANDS, output={"model": "bands.json"})
    trainings = {
        "true labels": {"signal_weight": "label"},
        "sWeights": {"splot": "fit.json"},
        "sWeights, `twice`": {"splot": "fit.json", "method": "twice"},
        "sidebands": {"splot": "bands.json"},
        "sidebands, `three-regions`": {"splot": "bands.json", "method": "three-regions"},
    }
    x = np.column_stack([toy[name] for name in features])
    figures = {"true labels, LightGBM": judged(lightgbm_on_labels(x, label), label)}
    for name, keys in trainings.items():
        # The sidebands' score is the probability among the events that lie in a window.
        gaps = np.abs(np.abs(toy["mass"] - 0.5) - 0.175) < 0.025
        rows = ~gaps if "sidebands" in name else slice(None)
        score = scores(data="toy.root", features=features, tolerance=1, **keys)[0]
        figures[name] = judged(score[rows], label[rows])
    return figures


def mixture_rows(seeds):
    cases = [(0.2, 0), (0.05, 0), (0.2, 1)]
    columns = [[mixture_figures(f, seed, drift) for seed in range(seeds)] for f, drift in cases]
    for name in columns[0][0]:
        means = (np.mean([figures[name] for figures in column], axis=0) for column in columns)
        yield name, *(f"{auc:.4f} ({error:.4f})" for auc, error in means)


def real_rows():
    for name, (fit, features) in REAL.items():
        before = job("splot", **fit, output={"model": "fit.json"})
        report = scores(data=fit["data"], splot="fit.json", features=features)[1]
        cut = f"score > {report['best_cut']['cut']}"
        after = job("splot", **fit | {"data": fit["data"] | {"friends": "score.root", "cut": cut}})
        cells = []
        for result in (before, after):
            signal, background = (result["categories"][0]["yields"][k] for k in FIT)
            value, error = signal["value"], signal["error"]
            cells.append(
                f"{value:.0f} ± {error:.0f} ({value / error:.1f}), {background['value']:.0f}"
            )
        named = [found["name"] for found in report["revealing"]]
        named += [n for test in report["sideband_tests"] for n in test["revealing"]]
        yield (
            name,
            ", ".join(features),
            f"{report['auc']:.3f}",
            cut,
            *cells,
            ", ".join(sorted({*named})) or "none",
        )


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=["toys", "data"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if options.only != "data":
            header = [
                "AUC (calibration error)",
                "20% signal",
                "5% signal",
                "20%, one feature drifts",
            ]
            table(header, mixture_rows(1 if options.quick else 5))
        if options.only != "toys":
            fits = [f"{when}: signal (significance), background" for when in ("before", "after")]
            table(["peak", "features", "AUC", "cut", *fits, "named as revealing"], real_rows())


if __name__ == "__main__":
    main()
