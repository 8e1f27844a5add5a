"""The whole `check` command beside a plain script of SciPy and scikit-learn, on the same files."""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import toys
from common import arguments, measure, table

# It is handed the weights, which `check` computes itself, and its KS tests ignore them.
PLAIN_SCRIPT = """
import numpy as np, uproot
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

original, target = (uproot.open(f"{n}.root:events").arrays(library="np") for n in ("mc", "data"))
rw = uproot.open("rw.root:events")["rw"].array(library="np")
x = np.vstack([np.column_stack(list(sample.values())) for sample in (original, target)])
y = np.arange(len(x)) >= len(rw)
for weight in (np.ones(len(rw)), rw):
    print([ks_2samp(original[name], target[name]) for name in original])
    w = np.r_[weight, np.ones(y.sum())]
    x1, x2, y1, y2, w1, w2 = train_test_split(x, y, w, test_size=0.5, random_state=0)
    model = HistGradientBoostingClassifier(random_state=0).fit(x1, y1, sample_weight=w1)
    print(roc_auc_score(y2, model.predict_proba(x2)[:, 1], sample_weight=w2))
"""


def write_samples(events):
    """The `smooth` toy with its ratio limited to 2, which is quicker to draw."""
    random = np.random.default_rng(0)
    toys.write(Path("mc.root"), toys.simulate(events, random))
    pool = toys.simulate(5 * events // 2, random)
    kept = np.flatnonzero(2 * random.random(len(pool["B_P"])) < np.exp(toys.smooth(pool)))
    toys.write(Path("data.root"), {name: x[kept[:events]] for name, x in pool.items()})
    return list(pool)


def side_by_side(events, threads):
    def run(*command, repeats=2):
        return measure([sys.executable, *command], repeats, (0, 5), OMP_NUM_THREADS=str(threads))

    samples = {"original": "mc.root", "target": "data.root"}
    training = {"features": write_samples(events), "method": "gb"}
    output = {"model": "rw.json", "file": "rw.root"}
    Path("train.yaml").write_text(json.dumps(samples | training | {"output": output}))
    Path("check.yaml").write_text(json.dumps(samples | {"model": "rw.json"}))
    run("-m", "reweightkit_cli", "train-reweighter", "train.yaml", repeats=1)
    ours, plain = run("-m", "reweightkit_cli", "check", "check.yaml"), run("-c", PLAIN_SCRIPT)
    return f"{events:,}", *ours, *plain, plain[0] / ours[0]


def main():
    options = arguments(__doc__).parse_args()
    sizes = (20_000,) if options.quick else (100_000, 1_000_000, 3_000_000)
    header = "Events a side", "check, s", "MB", "script, s", "MB", "ratio"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        table(header, (side_by_side(events, options.threads) for events in sizes))


if __name__ == "__main__":
    main()
