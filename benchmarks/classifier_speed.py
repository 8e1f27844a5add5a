"""The boosted classifier beside LightGBM, XGBoost and scikit-learn, on labelled events.

All get the same folds, stop on the same eighth of the training folds, and have the same depth,
leaf size, learning rate and patience. A fit runs from raw arrays to out-of-fold scores.
"""

import time
from dataclasses import replace
from functools import partial

import lightgbm
import numpy as np
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from common import arguments, best_time, table
from reweightkit.classify.selection import Scheme
from reweightkit.classify.stopping import GROUPS
from reweightkit.models.events import Events
from reweightkit.stats.keys import hash_columns
from reweightkit.stats.roc import roc
from reweightkit.threads import blocks, parallel_map, set_threads
from reweightkit.training.classes import load
from reweightkit.training.path import Options
from reweightkit.trees.losses import sigmoid, softplus
from speed_inputs import FEATURES, draw

FOLDS = 5


def shifts(n):
    """Mostly what each feature says alone."""
    columns = draw(n, np.random.default_rng(0), "data")
    return np.array([columns[name] for name in FEATURES], float), columns["label"].astype(float)


def products(n):
    """Mostly what features say together, which takes many deep trees."""
    random = np.random.default_rng(0)
    x = random.normal(size=(11, n))
    log_odds = 1.5 * x[0] * x[1] + 0.5 * x[0] + 1.5 * np.sin(2 * x[2] + x[3])
    log_odds += 2 * (x[4] > 1) * (x[5] < 0) + np.hypot(x[6] - x[7], x[8]) - 2.5
    return x, (random.random(n) < sigmoid(log_odds)).astype(float)


def loaded(x, label, keep=()):
    stream = [replace(Events.of(x, key=hash_columns(x, len(label))), columns={"share": label})]
    return load({"toy": stream}, [*map(str, range(len(x)))], Options(folds=FOLDS), keep)


def fit_lightgbm(train, judges, settings, threads):
    options = {"objective": "binary", "verbose": -1, "num_threads": threads}
    options |= {"max_depth": settings.max_depth, "num_leaves": 2**settings.max_depth}
    options |= {"learning_rate": settings.learning_rate, "lambda_l2": settings.l2_regularization}
    options |= {"min_data_in_leaf": int(settings.min_samples_leaf)}
    stop = lightgbm.early_stopping(settings.patience, verbose=False)
    data = lightgbm.Dataset(*train)
    model = lightgbm.train(options, data, 1000, [data.create_valid(*judges)], callbacks=[stop])
    return partial(model.predict, raw_score=True, num_threads=threads)


def fit_xgboost(train, judges, settings, threads):
    options = {"objective": "binary:logistic", "nthread": threads, "max_depth": settings.max_depth}
    options |= {"eta": settings.learning_rate, "lambda": settings.l2_regularization}
    options |= {"min_child_weight": settings.min_samples_leaf / 5}  # a sum of p (1 - p)
    data = xgboost.QuantileDMatrix(*train, nthread=threads)
    held = [(xgboost.QuantileDMatrix(*judges, ref=data, nthread=threads), "held")]
    stop = xgboost.callback.EarlyStopping(rounds=settings.patience, save_best=True)
    model = xgboost.train(options, data, 1000, evals=held, callbacks=[stop], verbose_eval=False)
    return partial(model.inplace_predict, predict_type="margin")


def fit_scikit_learn(train, judges, settings, threads):
    model = HistGradientBoostingClassifier(
        learning_rate=settings.learning_rate,
        max_iter=1000,
        max_depth=settings.max_depth,
        min_samples_leaf=int(settings.min_samples_leaf),
        l2_regularization=settings.l2_regularization,
        early_stopping=True,
        n_iter_no_change=settings.patience,
        random_state=0,
    )
    return model.fit(*train, X_val=judges[0], y_val=judges[1]).decision_function


PEERS = {"LightGBM": fit_lightgbm, "XGBoost": fit_xgboost, "scikit-learn": fit_scikit_learn}


def compare(problem, n, options):
    def seconds(function, repeats):
        return best_time(function, repeats, time.process_time if options.cpu else time.perf_counter)

    def quality(score):
        loss = np.mean(softplus(score) - label * score)
        return f"{roc(score, label, 1 - label).auc:.4f}", f"{loss:.4f}"

    x, label = problem(n)
    fit, ours = seconds(lambda: Scheme().fit(loaded(x, label).events, x[:0], 0), 1)
    known = loaded(x, label, ["features"])  # in the order of the training's rows
    x, label = known.columns["features"], known.events.signal
    predict, _ = seconds(
        lambda: parallel_map(lambda rows: ours.forests[0].predict(x[:, rows]), blocks(n)), 3
    )
    case = problem.__name__, f"{n:,}"
    yield *case, "reweightkit", *quality(ours.score), fit, "", predict, ""

    events, rows = known.events, np.ascontiguousarray(x.T)
    seen = 1 - 1 / FOLDS
    settings = Scheme().suited_to(seen * n, seen * min(label.sum(), n - label.sum()))

    def cross_fit(peer):
        score, judges = np.empty(n), events.group < GROUPS // 8
        for held in (events.fold == k for k in range(FOLDS)):
            parts = ((rows[part], label[part]) for part in (~held & ~judges, ~held & judges))
            model = peer(*parts, settings, options.threads)
            score[held] = model(rows[held])
        return score, model

    for name, peer in PEERS.items():
        theirs, (score, model) = seconds(partial(cross_fit, peer), 1)
        applied, _ = seconds(partial(model, rows), 3)
        yield *case, name, *quality(score), theirs, theirs / fit, applied, applied / predict


def main():
    parser = arguments(__doc__)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only", choices=["shifts", "products"])
    options = parser.parse_args()
    set_threads(options.threads)
    threadpool_limits(options.threads)
    Scheme().fit(loaded(*products(2000)).events, None, 0)  # compile
    problems = [p for p in (shifts, products) if options.only in (None, p.__name__)]
    cases = [(p, n) for n in ([10_000] if options.quick else options.sizes) for p in problems]
    header = ["Problem", "Events", "Learner", "AUC", "Log loss"]
    header += ["Fit, s", "Ratio", "Predict, s", "Ratio"]
    table(header, (row for case in cases for row in compare(*case, options)))


if __name__ == "__main__":
    main()
