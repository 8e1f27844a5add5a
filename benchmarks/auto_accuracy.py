"""Accuracy of the default reweighter beside LightGBM: known weights, real tails, signed weights."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from joblib import Memory
from scipy.stats import gmean

from common import DATA, arguments, table
from gb_accuracy import PROBLEMS, ks_distance, matrices, opal_hadrons
from reweightkit import AutoReweighter
from reweightkit.threads import set_threads, thread_count

PROGRAM = Path(sys.executable).with_name("reweightkit")
# (leaves, extra_trees); "tuned" is whichever of them is closest to the truth on a problem.
SETTINGS = [(8, False), (8, True), (4, False), (3, True)]


def lightgbm_odds(original, target, target_weight, leaves, extra_trees):
    """A function for the odds of three folds, averaged as ours are. Each stops on its own third."""
    import lightgbm

    x, label = np.vstack([original, target]), np.repeat([0, 1], [len(original), len(target)])
    target_weight = np.ones(len(target)) if target_weight is None else target_weight
    weight = np.r_[np.ones(len(original)), target_weight]
    fold = np.random.default_rng(0).integers(0, 3, len(x))
    settings = {"objective": "binary", "num_leaves": leaves, "extra_trees": extra_trees}
    settings |= {"min_data_in_leaf": 200, "verbose": -1, "num_threads": thread_count()}

    def booster(held_out):
        training, validation = (
            lightgbm.Dataset(x[rows], label[rows], weight=weight[rows])
            for rows in (~held_out, held_out)
        )
        stop = lightgbm.early_stopping(30, verbose=False)
        return lightgbm.train(settings, training, 3000, valid_sets=[validation], callbacks=[stop])

    boosters = [booster(fold == k) for k in range(3)]
    return lambda events: np.mean([np.exp(b.predict(events, raw_score=True)) for b in boosters], 0)


def weight_error(weight, truth):
    return float(np.abs(weight / weight.sum() - truth / truth.sum()).sum() / 2)


def lightgbm_errors(original, target, holdout, target_weight, truth):
    """The weight error of the folds' average, for each of the `SETTINGS`."""
    return [
        weight_error(lightgbm_odds(original, target, target_weight, *setting)(holdout), truth)
        for setting in SETTINGS
    ]


def our_error(original, target, holdout, target_weight, truth):
    reweighter = AutoReweighter().fit(original, target, None, target_weight)
    return weight_error(reweighter.predict_weights(holdout), truth)


def parse(description):
    """The options, and `lightgbm_errors` behind the cache that they ask for."""
    parser = arguments(description)
    parser.add_argument("--cache", help="a folder that keeps LightGBM's results between runs")
    options = parser.parse_args()
    set_threads(options.threads)
    return options, Memory(options.cache, verbose=0).cache(lightgbm_errors)


def toy_rows(events, peer_errors):
    pairs = []
    for kind, sweighted in PROBLEMS:
        problem = matrices(kind, events, sweighted)
        ours, theirs = our_error(*problem), min(peer_errors(*problem))
        pairs += [(ours, theirs)] * (kind != "identical")
        yield kind + ", sWeighted" * sweighted, ours, theirs, ours / theirs
    ours, theirs = gmean(pairs)
    yield "geometric mean without identical", ours, theirs, ours / theirs


def opal_rows():
    simulation, data = opal_hadrons()
    for first, trained_on in enumerate(("even rows", "odd rows")):
        training = simulation[first::2], data[first::2]
        original, target = simulation[1 - first :: 2], data[1 - first :: 2]
        for name, ratio in (
            ("auto", AutoReweighter().fit(*training).predict_weights),
            ("LightGBM", lightgbm_odds(*training, None, 8, False)),
            ("LightGBM, extra_trees", lightgbm_odds(*training, None, 8, True)),
        ):
            mean = ratio(training[0]).mean()
            weight, of_target = ratio(original) / mean, ratio(target) / mean
            columns = zip(original.T, target.T, strict=True)
            distance = max(ks_distance(a, b, weight) for a, b in columns)
            share = weight.mean() ** 2 / np.mean(weight**2)
            log_loss = (np.log1p(weight).mean() + np.log1p(1 / of_target).mean()) / 2
            yield trained_on, name, distance, share, weight.max(), log_loss


def madgraph_rows(folder):
    """The verdicts of `check` on the pair, whose FxFx weights are 18% negative."""

    def run(command, **job):
        (folder / "job.yaml").write_text(json.dumps(job))
        done = subprocess.run(
            [PROGRAM, command, "job.yaml", "--json"], cwd=folder, capture_output=True
        )
        if done.returncode not in (0, 5):
            raise RuntimeError(done.stderr.decode())
        return json.loads(done.stdout)

    leptons = ["m_ll", "pt_ll", "y_ll", "pt_l1", "pt_l2", "eta_l1", "eta_l2"]
    for extra in ([], ["ht"], ["n_partons"], ["ht", "n_partons"]):
        for names in (("mlm", "fxfx"), ("fxfx", "mlm")):
            job = {"features": leptons + extra}
            for side, name in zip(("original", "target"), names, strict=True):
                job[side] = {"files": f"{DATA}/madgraph_z_{name}.root:events", "weight": "weight"}
            run("train-reweighter", **job, output={"model": "model.json"})
            verdicts = (run("check", **job, **m)["verdict"] for m in ({}, {"model": "model.json"}))
            yield ", ".join(["leptons", *extra]), " to ".join(names), *verdicts


def main():
    options, peer_errors = parse(__doc__)
    header = ["Weight error", "auto", "Tuned LightGBM", "Ratio"]
    table(header, toy_rows(5000 if options.quick else 100_000, peer_errors))
    header = ["OPAL", "Method", "Largest KS", "Effective share", "Largest weight", "Log loss"]
    table(header, opal_rows())
    with tempfile.TemporaryDirectory() as folder:
        table(["MadGraph features", "Direction", "Before", "After"], madgraph_rows(Path(folder)))


if __name__ == "__main__":
    main()
