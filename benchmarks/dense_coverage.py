"""Do the default reweighter's replicas cover the truth when its dense part is chosen?

Each toy draws new samples of `physics_toys.mixture`, and measures the same random cuts on one
holdout. Errors are in units of the error of counting a cut's efficiency in the two samples.
"""

import numpy as np

import physics_toys
from common import arguments, table
from reweightkit import AutoReweighter
from reweightkit.threads import set_threads

EVENTS, HOLDOUT, REPLICAS, CUTS = 12_000, 20_000, 40, 30
SETUPS = {"three folds": (3, False), "one fold, signed weights": (1, True)}


def random_cuts(x, rng):
    """For each kind of cut, which events pass: (cuts, events)."""
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    a, b, c = z.T[np.array([rng.choice(len(z.T), 3, replace=False) for _ in range(CUTS)]).T]
    variables = {"one feature": a, "two features": np.minimum(a, b), "derived": a * b + c}
    shares = rng.uniform(0.15, 0.85, (CUTS, 1))
    return {
        kind: values.argsort(axis=1).argsort(axis=1) > shares * len(x)
        for kind, values in variables.items()
    }


def rows(setup, toys):
    (folds, is_signed), rng = SETUPS[setup], np.random.default_rng(0)
    problem = physics_toys.mixture(rng)
    events = problem.draw(HOLDOUT)
    holdout, truth = np.column_stack(list(events.values())), np.exp(problem.log_ratio(events))
    cuts = random_cuts(holdout, rng)

    def toy():
        """The share of dense folds, and each kind of cut's efficiencies with their replicas."""
        background = [problem.draw(EVENTS // 2) for _ in range(2 * is_signed)]
        samples = problem.draw(EVENTS), problem.draw_target(EVENTS), *background
        original, *parts = (np.column_stack(list(sample.values())) for sample in samples)
        weight = np.repeat([1, 1, -1][: len(parts)], list(map(len, parts)))
        fit = AutoReweighter(folds=folds, replicas=REPLICAS)
        fit.fit(original, np.vstack(parts), None, weight)
        weights = np.c_[fit.predict_weights(holdout), fit.predict_replicas(holdout)]
        is_dense = [len(fold.predictor.parts) > 2 for fold in fit.model.parts[0].folds]
        return np.mean(is_dense), [passed @ weights / weights.sum(0) for passed in cuts.values()]

    dense, found = zip(*(toy() for _ in range(toys)), strict=True)
    for kind, values in zip(cuts, np.swapaxes(found, 0, 1), strict=True):
        true = cuts[kind] @ truth / truth.sum()
        counting = np.sqrt(true * (1 - true) * (2 + is_signed) / EVENTS)
        error = np.abs(values[..., 0] - true) / counting
        quoted = values[..., 1:].std(axis=-1, ddof=1) / counting
        sizes = (np.sqrt(np.mean(size**2)) for size in (error, quoted))
        covered = (f"{np.mean(error < width * quoted):.0%}" for width in (1, 1.96))
        yield setup, f"{np.mean(dense):.0%}", kind, *sizes, *covered


def main():
    options = arguments(__doc__).parse_args()
    set_threads(options.threads)
    header = ["Setup", "Dense folds", "Cut on", "Error", "Quoted", "68%", "95%"]
    table(header, (row for setup in SETUPS for row in rows(setup, 2 if options.quick else 12)))


if __name__ == "__main__":
    main()
