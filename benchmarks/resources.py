"""Memory on large inputs, and what starting up costs with and without numba's cache."""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from common import arguments, measure, table
from speed_inputs import FEATURES, ntuple

PROGRAM = Path(sys.executable).with_name("reweightkit")


def rows(scale, threads, largest):
    def run(*line, repeats=1, **environment):
        return measure([PROGRAM, *line], repeats, OMP_NUM_THREADS=str(threads), **environment)

    def train(method, n):
        job = {side: ntuple(side, n, codec="lz4") for side in ("original", "target")}
        job |= {"features": FEATURES, "method": method, "output": {"model": f"{method}.json"}}
        Path("job.yaml").write_text(json.dumps(job))
        return run("train-reweighter", "job.yaml")

    def apply(method, n, **options):
        file = ntuple("original", n, codec="lz4")
        return run("apply", f"{method}.json", file, "-o", "out.root", **options)

    yield "`--help`", *run("--help", repeats=5)
    for method in ("classifier", "gb", "auto"):
        yield f"train {method}, {2 * scale:,} events a side", *train(method, 2 * scale)
        yield f"apply {method}, 10,000 events", *apply(method, 10_000, repeats=3)
        with tempfile.TemporaryDirectory() as empty:
            yield "the same with an empty cache", *apply(method, 10_000, NUMBA_CACHE_DIR=empty)
    for n in (scale, 10 * scale):
        yield f"apply auto, {n:,} events", *apply("auto", n)
    if largest:
        yield f"train auto, {10 * scale:,} events a side", *train("auto", 10 * scale)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--folder", type=Path, help="where to keep the inputs (8 GB) between runs")
    parser.add_argument("--largest", action="store_true", help="also train on 100M events a side")
    options = parser.parse_args()
    scale = 10**5 if options.quick else 10**7
    with tempfile.TemporaryDirectory() as scratch, chdir(options.folder or scratch):
        table(["Case", "Seconds", "Peak MB"], rows(scale, options.threads, options.largest))


if __name__ == "__main__":
    main()
