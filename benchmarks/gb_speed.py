"""Speed of `GBReweighter` beside hep_ml, LightGBM and XGBoost: 40 trees of depth 3, 11 features."""

import time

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
    def seconds(function, repeats):
        return best_time(function, repeats, time.process_time if options.cpu else time.perf_counter)

    original, target, *_ = matrices("smooth", events)
    x, label = np.vstack([original, target]), np.repeat([0, 1], events)
    threads = options.threads

    def row(step, ours, peer, theirs):
        return [f"{events:,}", step, ours, peer, theirs, theirs / ours]

    set_threads(threads)
    fit, reweighter = seconds(lambda: GBReweighter().fit(original, target), 6)
    yield row("fit", fit, "LightGBM", seconds(lambda: fit_lightgbm(x, label, threads), 2)[0])
    theirs, booster = seconds(lambda: fit_xgboost(x, label, threads), 2)
    yield row("fit", fit, "XGBoost", theirs)
    if not options.quick:
        yield row("fit", fit, "hep_ml", seconds(lambda: HepML().fit(original, target), 1)[0])
    predict, _ = seconds(lambda: reweighter.predict_weights(original), 10)
    yield row(
        "predict", predict, "XGBoost", seconds(lambda: booster.inplace_predict(original), 5)[0]
    )

    if not options.cpu:
        steps = {
            "fit": lambda: GBReweighter().fit(original, target),
            "predict": lambda: reweighter.predict_weights(original),
        }
        for step, function in steps.items():
            times = []
            for count in (1, 2):
                set_threads(count)
                times.append(seconds(function, 6)[0])
            yield row(f"{step} on two threads", times[1], "one thread", times[0])


def main():
    parser = arguments(__doc__)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    sizes = [100_000] if options.quick else [100_000, 1_000_000]
    rows = (row for events in sizes for row in compare(events, options))
    table(["Events a side", "Step", "Seconds", "Against", "Its seconds", "Ratio"], rows)


if __name__ == "__main__":
    main()
