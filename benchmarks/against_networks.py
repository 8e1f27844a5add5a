"""The default reweighter beside an ensemble of five networks: accuracy and CPU seconds.

Both sides get the same arrays, train once with their defaults, and weigh the same fresh events
with the mean of their members or folds. Prediction is the best of three for both.
"""

import time

import numpy as np
import uproot
from joblib import Memory
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import dense_toys
import networks
import physics_toys
from common import DATA, arguments, best_time, table
from reweightkit import AutoReweighter
from reweightkit.threads import set_threads
from toys import weight_error


def timed(train, original, target, target_weight, fresh):
    training, weigh = best_time(
        lambda: train(original, target, target_weight), 1, time.process_time
    )
    prediction, weight = best_time(lambda: weigh(fresh), 3, time.process_time)
    return weight, training, prediction


def of_networks(*arrays):
    return timed(networks.train, *arrays)


def of_auto(*arrays):
    def train(original, target, target_weight):
        return AutoReweighter().fit(original, target, None, target_weight).predict_weights

    return timed(train, *arrays)


def toy(make, events):
    """The original, the target, its weights and the fresh events; and a judge of their weights."""
    rng = np.random.default_rng(20270103)
    samples = physics_toys.samples(make(rng), events, rng)
    names, truth = list(samples["original"]), samples["holdout"]["true_weight"]
    original, target, holdout = (np.column_stack([s[n] for n in names]) for s in samples.values())
    return (original, target, samples["target"]["sw"], holdout), lambda w: weight_error(w, truth)


def pythia():
    """The same for two tunes' even rows. The odd rows judge, by the log loss that weights gain."""
    trees = (uproot.open(f"{DATA}/pythia_z_{tune}.root:events") for tune in ("monash", "retuned"))
    original, target = (np.column_stack([b.array(library="np") for b in t]) for t in trees)

    def gain(weight):
        of_original, of_target = np.split(weight / weight[: len(original) // 2].mean(), 2)
        return np.log(2) - (np.log1p(of_original).mean() + np.log1p(1 / of_target).mean()) / 2

    return (original[::2], target[::2], None, np.vstack([original[1::2], target[1::2]])), gain


def compare(arrays, judge, peer):
    (ours, training, prediction), (theirs, *seconds) = of_auto(*arrays), peer(*arrays)
    ours, theirs = judge(ours), judge(theirs)
    return (
        ours,
        theirs,
        ours / theirs,
        training,
        seconds[0],
        *np.divide(seconds, (training, prediction)),
    )


def toy_rows(makers, events, peer):
    figures = []
    for make in makers:
        figures.append(compare(*toy(make, events), peer))
        yield make.__name__.replace("_", " "), *figures[-1]
    yield "geometric mean", *gmean(figures)


SETS = {
    "physics": (physics_toys.PROBLEMS.values(), 200_000),
    "physics-1M": (physics_toys.PROBLEMS.values(), 1_000_000),
    "first": (dense_toys.FIRST_SET, 100_000),
    "second": (dense_toys.SECOND_SET, 200_000),
    "third": (dense_toys.THIRD_SET, 100_000),
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*SETS, "pythia"], default=[*SETS, "pythia"])
    parser.add_argument("--cache", help="a folder that keeps the networks' results between runs")
    options = parser.parse_args()
    set_threads(options.threads)
    threadpool_limits(options.threads)
    peer = Memory(options.cache, verbose=0).cache(of_networks)
    of_auto(*toy(physics_toys.mixture, 15_000)[0])  # compile
    header = ["auto", "Networks", "Ratio", "auto, s", "Networks, s", "Faster training"]
    header += ["Faster prediction"]
    for name in ["physics"] if options.quick else options.only:
        if name == "pythia":
            table(["Gain in log loss", *header], [("Pythia", *compare(*pythia(), peer))])
            continue
        makers, events = SETS[name][0], 20_000 if options.quick else SETS[name][1]
        table([f"Weight error, {events:,} a side", *header], toy_rows(makers, events, peer))


if __name__ == "__main__":
    main()
