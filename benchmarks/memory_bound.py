"""Does every training keep to its bound on memory, and what does that cost in accuracy?

The bound is scaled down, and the events are simulated on the way, so that only the training's own
arrays count. `resources.py --only memory` runs the command at the real bound.
"""

import tracemalloc
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

import toys
from common import arguments, table
from reweightkit.classify.selection import Scheme
from reweightkit.config.decorrelate import AnyMethod
from reweightkit.decorrelate.method import Problem
from reweightkit.models.events import Events
from reweightkit.reweight.auto import Auto
from reweightkit.reweight.classifier import Classifier
from reweightkit.reweight.gb import GB
from reweightkit.threads import set_threads
from reweightkit.training import path
from reweightkit.training.classes import FIT_BYTES, load
from reweightkit.training.plan import Plan, ReweighterOptions
from reweightkit.training.reweighter import train

CHUNK = 20_000
REWEIGHTERS = {"auto": Auto(), "gb": GB(), "classifier": Classifier()}
DECORRELATIONS = {kind().name: kind() for kind in get_args(AnyMethod)}
FEATURES = list(toys.simulate(1, np.random.default_rng()))


@dataclass
class Simulated:
    """The `smooth` problem as a stream. The target has the true weight as its own."""

    events: int
    is_target: bool

    def __iter__(self):
        for chunk in range(self.events // CHUNK):
            random = np.random.default_rng([chunk, self.is_target])
            drawn = toys.simulate(CHUNK, random)
            weight = np.exp(toys.smooth(drawn) * self.is_target)
            key = random.integers(0, 2**64, CHUNK, np.uint64)
            events = Events.of(np.array([*drawn.values()], float), weight, key)
            yield replace(events, columns={"share": np.full(CHUNK, float(self.is_target))})


def traced(function, megabytes):
    """A function's result, and its peak memory in MB."""
    path.MEMORY = megabytes << 20
    tracemalloc.start()
    result, peak = function(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, round(peak / 2**20)


def reweighter_rows(names, events, bound):
    fresh = toys.simulate(100_000, np.random.default_rng(1))
    x, truth = np.array([*fresh.values()], float), np.exp(toys.smooth(fresh))
    for name in names:

        def weight_error(events, method=REWEIGHTERS[name]):
            samples = Simulated(events, False), Simulated(events, True)
            correction = train(Plan(method, ReweighterOptions()), *samples)[()].correction
            return toys.weight_error(correction.evaluate(x, None).values[0], truth)

        weight_error(CHUNK)  # compiles
        free, bounded = (traced(lambda: weight_error(events), most) for most in (10**6, bound))
        yield name, free[1], bounded[1], free[0], bounded[0]


def selection_rows(names, events, bound):
    for name, method in ((name, DECORRELATIONS.get(name)) for name in names):

        def fit(events, method=method):
            streams = {"signal": Simulated(events, True), "background": Simulated(events, False)}
            memory = method.bytes_a_row if method else FIT_BYTES
            loaded = load(streams, FEATURES[:-1], path.Options(), ["controls"], memory)
            control = loaded.columns["controls"]
            if method:
                method.fit(Problem(loaded.events, control, loaded.draw))
            else:
                Scheme().fit(loaded.events, control, 0)
            return len(loaded.events)

        fit(CHUNK)
        yield name, *traced(lambda: fit(events), bound)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="in each sample")
    parser.add_argument("--bound", type=int, default=40, help="in MB")
    selections = ["train-classifier", *DECORRELATIONS]
    parser.add_argument("--methods", nargs="+", default=[*REWEIGHTERS, *selections])
    options = parser.parse_args()
    set_threads(options.threads)
    sizes = (100_000, 5) if options.quick else (options.events, options.bound)
    header = ["Method", "MB without a bound", "With it", "Weight error without", "With it"]
    table(header, reweighter_rows([n for n in options.methods if n in REWEIGHTERS], *sizes))
    header = ["Method", "Events used", "MB"]
    table(header, selection_rows([n for n in options.methods if n in selections], *sizes))


if __name__ == "__main__":
    main()
