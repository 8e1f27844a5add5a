"""The default reweighter beside an ensemble of five networks: accuracy and CPU seconds.

Both sides get the same arrays, train once with their defaults, and weigh the same fresh events
with the mean of their members or folds. Prediction is the best of three for both.
"""

import time
from typing import NamedTuple

import numpy as np
import uproot
from joblib import Memory
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import networks
import physics_toys
from common import DATA, arguments, best_time, table
from reweightkit import AutoReweighter
from reweightkit.threads import set_threads
from toys import weight_error


class Outcome(NamedTuple):
    weight: np.ndarray
    training: float  # CPU seconds
    prediction: float


def timed(train, original, target, target_weight, fresh):
    training, weigh = best_time(
        lambda: train(original, target, target_weight), 1, time.process_time
    )
    prediction, weight = best_time(lambda: weigh(fresh), 3, time.process_time)
    return weight, training, prediction


def of_networks(*arrays):
    return timed(networks.train, *arrays)


def toy(name, events):
    """The original, the target, its weights and the holdout; and the holdout's true weights."""
    samples = physics_toys.problem(name, events)
    names = list(samples["original"])
    original, target, holdout = (np.column_stack([s[n] for n in names]) for s in samples.values())
    return (original, target, samples["target"]["sw"], holdout), samples["holdout"]["true_weight"]


def pythia():
    """The even rows to train on; the fresh events are the odd rows of one, then of the other."""
    trees = (uproot.open(f"{DATA}/pythia_z_{tune}.root:events") for tune in ("monash", "retuned"))
    original, target = (np.column_stack([b.array(library="np") for b in t]) for t in trees)
    return original[::2], target[::2], None, np.vstack([original[1::2], target[1::2]])
