"""What a first run costs, what features and threads do, and the memory on large inputs."""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

from common import arguments, measure, table
from speed import PROGRAM, applying, morphing, probing, selecting, training
from speed_inputs import ntuple


def run(case, threads, repeats=1, **environment):
    Path("job.yaml").write_text(json.dumps(case.job))
    command = [PROGRAM, case.command, "job.yaml"]
    return measure(command, repeats, OMP_NUM_THREADS=str(threads), **environment)


def trainers(n):
    """Each a function, since it writes its inputs."""
    return {
        **{m: lambda m=m: training(m, n, method=m) for m in ("auto", "gb", "classifier")},
        "train-classifier": lambda: selecting("train-classifier", n),
        **{
            m: lambda m=m: selecting("decorrelate", n, control="mass", method=m)
            for m in ("quantile", "boost-chain")
        },
        "train-efficiency": lambda: probing(n, "auto"),
        "train-morph": lambda: morphing(n),
    }


def start_rows(options):
    yield "`--help`", *measure([PROGRAM, "--help"], 5)
    cases = [make() for name, make in trainers(10**4).items() if name in options.trainers]
    cases.append(applying("auto", training("auto", 10**4), [ntuple("original", 10**4)]))
    for case in cases:
        with tempfile.TemporaryDirectory() as cache:
            for state in ("an empty", "a full"):
                found = run(case, options.threads, NUMBA_CACHE_DIR=cache)
                yield f"{case.name}, 10,000 events, with {state} cache", *found


def feature_rows(options):
    n = 10**4 if options.quick else 10**5
    for width in (30, 300, 400):
        features = [f"x{j}" for j in range(width)]
        case = training(f"{width} features", n, features, shape={"width": width, "codec": "lz4"})
        yield f"{case.name}, {n:,} events", *run(case, options.threads, 1 + (width == 30))


def thread_rows(options):
    n = 10**5 if options.quick else 10**6
    for threads in (1, 2):
        yield (
            f"the default on {n:,} events, --threads {threads}",
            *run(training("auto", n), threads, 2),
        )


def memory_rows(options):
    n = 10**5 if options.quick else options.events
    for name, make in trainers(n).items():
        if name in options.trainers:
            yield f"{(case := make()).name}, {n:,} events", *run(case, options.threads)
    case = applying("auto", training("auto", min(n, 10**6)), [ntuple("original", n)])
    yield f"{case.name}, {n:,} events", *run(case, options.threads)


def main():
    parts = {"start": start_rows, "features": feature_rows, "threads": thread_rows}
    parts["memory"] = memory_rows
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--trainers", nargs="+", choices=trainers(0), default=trainers(0))
    parser.add_argument("--events", type=int, default=2 * 10**7, help="in a sample, for `memory`")
    parser.add_argument("--folder", type=Path, help="where to keep the inputs between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(options.folder or scratch):
        rows = (row for name in options.only for row in parts[name](options))
        table(["Case", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
