"""Speed of `GBReweighter` beside hep_ml, LightGBM and XGBoost: 40 trees of depth 3, 11 features."""

import time
from functools import partial

import lightgbm
import numpy as np
import xgboost
from hep_ml.reweight import GBReweighter as HepML

from common import arguments, best_time, table
from gb_accuracy import matrices
from reweightkit import GBReweighter
from reweightkit.threads import set_threads

SHARED = {"max_depth": 3, "learning_rate": 0.2}


def fit_lightgbm(x, label, threads):
    settings = {"objective": "binary", "num_leaves": 8, "min_data_in_leaf": 200, "verbose": -1}
    data = lightgbm.Dataset(x, label)
    return lightgbm.train(SHARED | settings | {"num_threads": threads}, data, 40)


def fit_xgboost(x, label, threads):
    settings = {"objective": "binary:logistic", "tree_method": "hist", "nthread": threads}
    return xgboost.train(SHARED | settings, xgboost.QuantileDMatrix(x, label, nthread=threads), 40)


def compare(events, options):
    original, target, *_ = matrices("smooth", events)
    x, label = np.vstack([original, target]), np.repeat([0, 1], events)
    threads, clock = options.threads, time.process_time if options.cpu else time.perf_counter

    def row(step, ours, peer, theirs, repeats):
        ours, theirs = (best_time(function, repeats, clock)[0] for function in (ours, theirs))
        return [f"{events:,}", step, ours, peer, theirs, theirs / ours]

    def fit(count=threads):
        set_threads(count)
        return GBReweighter().fit(original, target)

    def predict(count=threads):
        set_threads(count)
        return reweighter.predict_weights(original)

    reweighter, booster = fit(), fit_xgboost(x, label, threads)
    predict()  # compile
    yield row("fit", fit, "LightGBM", lambda: fit_lightgbm(x, label, threads), 3)
    yield row("fit", fit, "XGBoost", lambda: fit_xgboost(x, label, threads), 3)
    if events <= options.hep_ml:
        yield row("fit", fit, "hep_ml", lambda: HepML().fit(original, target), 1)
    yield row("predict", predict, "XGBoost", lambda: booster.inplace_predict(original), 5)
    for step in () if options.cpu else (fit, predict):
        name = f"{step.__name__} on two threads"
        yield row(name, partial(step, 2), "one thread", partial(step, 1), 5)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("--hep-ml", type=int, default=100_000, help="its largest size: 1M is slow")
    options = parser.parse_args()
    sizes = [100_000] if options.quick else [100_000, 1_000_000]
    rows = (row for events in sizes for row in compare(events, options))
    table(["Events a side", "Step", "Seconds", "Against", "Its seconds", "Ratio"], rows)


if __name__ == "__main__":
    main()
