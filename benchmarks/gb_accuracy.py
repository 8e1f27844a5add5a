"""Accuracy of the methods gb and classifier: known weights, and real tails."""

import numpy as np
import uproot

import toys
from common import DATA, arguments, table
from reweightkit import ClassifierReweighter, GBReweighter
from reweightkit.threads import set_threads

PROBLEMS = [
    ("smooth", False),
    ("edges", False),
    ("correlations", False),
    ("smooth", True),
    ("identical", False),
]
OPAL_FEATURES = ["Ncharged", "Pcharged", "E_ecal", "E_hcal", "cos_thru"]
METHODS = {
    "gb": GBReweighter,
    "trees": lambda **options: ClassifierReweighter(learner="trees", **options),
    "mlp": lambda **options: ClassifierReweighter(learner="mlp", **options),
    "logistic": lambda **options: ClassifierReweighter(learner="logistic", **options),
}


def matrices(kind, events, sweighted=False):
    """A toy's original, target and holdout as (events, features); its sWeights and the truth."""
    samples = toys.problem(kind, events, sweighted=sweighted)
    names = list(samples["original"])
    tables = [np.column_stack([sample[name] for name in names]) for sample in samples.values()]
    return *tables, samples["target"]["sw"], samples["holdout"]["true_weight"]


def weight_errors(events, methods):
    for kind, sweighted in PROBLEMS:
        original, target, holdout, sweight, truth = matrices(kind, events, sweighted)
        fits = (make().fit(original, target, None, sweight) for make in methods.values())
        errors = [toys.weight_error(fit.predict_weights(holdout), truth) for fit in fits]
        yield [kind + ", sWeighted" * sweighted, *errors]


def opal_hadrons():
    """The simulation and the data, as (events, features)."""
    trees = (uproot.open(f"{DATA}/opal_hadrons_{name}.root:events") for name in ("mc", "data"))
    return [np.column_stack([t[f].array(library="np") for f in OPAL_FEATURES]) for t in trees]


def ks_distance(original, target, weight):
    values, order = np.union1d(original, target), np.argsort(original)
    shares = np.append(0, np.cumsum(weight[order])) / weight.sum()
    ours = shares[np.searchsorted(original[order], values, "right")]
    return np.abs(ours - np.searchsorted(np.sort(target), values, "right") / len(target)).max()


def opal_closure(reweighter, simulation, data, first):
    """Train on every other row from `first`; judge the rest by KS, effective share and maximum."""
    reweighter.fit(simulation[first::2], data[first::2])
    original, target = simulation[1 - first :: 2], data[1 - first :: 2]
    weight = reweighter.predict_weights(original)
    distance = max(ks_distance(a, b, weight) for a, b in zip(original.T, target.T, strict=True))
    return float(distance), float(weight.mean() ** 2 / np.mean(weight**2)), float(weight.max())


def opal_rows():
    samples = opal_hadrons()
    for name, make in METHODS.items():
        for folds in (1, 3):
            even, odd = (opal_closure(make(folds=folds), *samples, first) for first in (0, 1))
            yield [name, folds, *(f"{a:.3g} ({b:.3g})" for a, b in zip(even, odd, strict=True))]


def main():
    options = arguments(__doc__).parse_args()
    set_threads(options.threads)
    from hep_ml.reweight import GBReweighter as Peer

    methods = {"hep_ml": Peer} | METHODS
    events = 5000 if options.quick else 100_000
    table(["Weight error", *methods], weight_errors(events, methods))
    table(["OPAL", "Folds", "Largest KS", "Effective share", "Largest weight"], opal_rows())


if __name__ == "__main__":
    main()
