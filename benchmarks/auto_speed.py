"""The whole default command, closure table included, against three early-stopped LightGBM folds.

Each side runs once, after a run of ours that compiles.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import physics_toys
import toys
from auto_accuracy import PROGRAM, lightgbm_odds
from common import arguments, best_time, measure, table
from reweightkit.threads import set_threads


def command_seconds(samples, threads):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = {"features": list(samples["original"]), "output": {"model": f"{name}/model.json"}}
        for side in ("original", "target"):
            toys.write(folder / f"{side}.root", samples[side])
            job[side] = {"files": f"{name}/{side}.root"}
        (folder / "job.yaml").write_text(json.dumps(job))
        command = [PROGRAM, "train-reweighter", folder / "job.yaml"]
        return measure(command, OMP_NUM_THREADS=str(threads))


def lightgbm_seconds(original, target):
    """Fitting alone, on arrays in memory; each fold stops on the events that it holds out."""
    return best_time(lambda: lightgbm_odds(original, target, None, 8, False), 1)[0]


def hep_ml_seconds(original, target):
    from hep_ml.reweight import GBReweighter

    return best_time(lambda: GBReweighter().fit(original, target), 1)[0]


def rows(options):
    command_seconds(physics_toys.problem("mixture", 60_000), options.threads)  # needs every part
    for events in (10_000,) if options.quick else (10_000, 1_000_000):
        for kind in options.toys:
            samples = toys.problem(kind, events)
            ours, memory = command_seconds(samples, options.threads)
            tables = [
                np.column_stack([samples[side][name] for name in samples["original"]])
                for side in ("original", "target")
            ]
            peers = [lightgbm_seconds(*tables)] + [
                hep_ml_seconds(*tables) for _ in range(options.hep_ml)
            ]
            yield (
                kind,
                f"{events:,}",
                ours,
                memory,
                *(x for peer in peers for x in (peer, peer / ours)),
            )


def main():
    parser = arguments(__doc__)
    parser.add_argument("--toys", nargs="+", default=["smooth", "edges"])
    parser.add_argument("--hep-ml", action="store_true", help="also its single fit: many minutes")
    options = parser.parse_args()
    set_threads(options.threads)
    header = ["Toy", "Events a side", "Command, s", "Peak MB", "LightGBM, s", "Ratio"]
    table(header + ["hep_ml, s", "Ratio"] * options.hep_ml, rows(options))


if __name__ == "__main__":
    main()
