"""Feed every reader random damage, under a memory cap, and count tracebacks and misreads.

Compiled loops check their indices here, so they are compiled anew. A crash or a hang ends the
run with a traceback; a fault is printed with the seed that repeats it.
"""

import faulthandler
import os
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import chdir
from pathlib import Path

from common import REPO, arguments, table

MEMORY = 3 * 2**30
HANG_SECONDS = 120


def trials():
    """Each reader's trial, and its share of the run."""
    sys.path.insert(0, str(REPO / "tests"))
    from export import test_expressions as translation
    from expr import test_properties as expressions
    from formats.parquet import test_parquet as parquet
    from formats.root.splice import test_extend as splice
    from models import fuzzing

    def expression(rng):
        text = "".join(rng.choices(expressions.WORDS, k=rng.randrange(12)))
        expressions.evaluate_or_refuse(text)
        expressions.evaluate_or_refuse(f"Max$({expressions.any_expression(rng, 4)})")
        expressions.test_random_trees_equal_a_reference_in_plain_python.hypothesis.inner_test(rng)
        return "read"

    def in_cpp(rng):
        texts = translation.random_texts(rng.random(), 300)
        differences = translation.differences(texts, expressions.COLUMNS, {})
        assert not differences, differences
        return "read"

    def damaged_tree(rng):
        original = splice.write_input(rng.choice(["TTree", "RNTuple"]), Path("whole.root"), 10)
        with warnings.catch_warnings(action="ignore"):
            (outcome,) = splice.fuzz(original, "Dir/events", 10, 1, Path(), rng.getrandbits(32))
        return "refused" if outcome == "refused" else "read"

    return {
        "edited model": (fuzzing.edited_model, 10_000),
        "damaged model": (fuzzing.damaged_model, 3_000),
        "mangled job": (fuzzing.mangled_job, 10_000),
        "retyped job": (fuzzing.retyped_job, 500),
        "expressions": (expression, 5_000),
        "300 expressions in C++": (in_cpp, 10),
        "damaged tree, copied": (damaged_tree, 1_000),
        "damaged Parquet, copied": (parquet.damaged_file, 5_000),
    }


def run(name, trial, seeds):
    outcomes, slowest = Counter(), 0.0
    for seed in seeds:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
        start = time.process_time()
        try:
            outcomes[trial(random.Random(seed))] += 1
        except Exception:
            outcomes["fault"] += 1
            print(f"{name}, seed {seed}:\n{traceback.format_exc(-4)}", file=sys.stderr)
        slowest = max(slowest, time.process_time() - start)
    faulthandler.cancel_dump_traceback_later()
    return name, len(seeds), outcomes["read"], outcomes["refused"], outcomes["fault"], slowest


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first trial's")
    parser.add_argument("--only", default="", help="the trials with this in their name")
    options = parser.parse_args()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ.update(
            NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=scratch, OMP_NUM_THREADS=str(options.threads)
        )
        share = 10 if options.quick else 1
        rows = [
            run(name, trial, range(options.seed, options.seed + count // share))
            for name, (trial, count) in trials().items()
            if options.only in name
        ]
    table(("input", "trials", "read", "refused", "faults", "slowest, s"), rows)
    sys.exit(any(row[4] for row in rows))


if __name__ == "__main__":
    main()
