"""Do the default reweighter's replicas scatter as independent toys do, and what do they cost?"""

import time

import numpy as np

from common import arguments, best_time, table
from gb_accuracy import matrices
from reweightkit import AutoReweighter
from reweightkit.threads import set_threads

CUTS = ["B_PT > 5000", "nSPDHits < 250", "B_IPCHI2 < 3 && mu_min_PT > 1000", "B_TAU > 1.5"]


def spread_rows(problem, events, count):
    """Toys are drawn from one large pool; each also gets 12 replicas."""
    original, target, holdout, _, truth = problem
    holdout, truth = holdout[:30_000], truth[:30_000]
    ip, _, pt, _, tau, muon_pt, *_, hits = holdout.T
    cuts = np.array([pt > 5000, hits < 250, (ip < 3) & (muon_pt > 1000), tau > 1.5], float)

    def efficiencies(weight):
        return cuts @ weight / weight.sum(axis=0)

    random, nominal, variances = np.random.default_rng(0), [], []
    for toy in range(count):
        fit = AutoReweighter(replicas=12, seed=toy)
        fit.fit(random.choice(original, events), random.choice(target, events))
        nominal.append(efficiencies(fit.predict_weights(holdout)))
        variances.append(efficiencies(fit.predict_replicas(holdout)).var(axis=1, ddof=1))
    toys, bootstrap = np.std(nominal, axis=0, ddof=1), np.sqrt(np.mean(variances, axis=0))
    bias = np.mean(nominal, axis=0) - efficiencies(truth)
    return zip(CUTS, toys, bootstrap, bootstrap / toys, bias, strict=True)


def cost_row(original, target):
    def seconds(replicas):
        reweighter = AutoReweighter(replicas=replicas)
        return best_time(lambda: reweighter.fit(original, target), 2, time.process_time)[0]

    alone, with_replicas = seconds(0), seconds(50)
    return f"{len(original):,}", alone, with_replicas, with_replicas / alone - 1


def main():
    parser = arguments(__doc__)
    parser.add_argument("--events", type=int, default=20_000, help="in each sample of a toy")
    parser.add_argument("--toys", type=int, default=200)
    options = parser.parse_args()
    set_threads(options.threads)
    events, count = (3000, 10) if options.quick else (options.events, options.toys)
    problem = matrices("smooth", 50 * events)
    header = ["Efficiency of", "Spread of toys", "Spread of replicas", "Ratio", "Bias"]
    table(header, spread_rows(problem, events, count))
    header = ["Events", "Training, CPU s", "With 50 replicas", "Replicas, in trainings"]
    table(header, (cost_row(problem[0][:n], problem[1][:n]) for n in (events, 5 * events)))


if __name__ == "__main__":
    main()
