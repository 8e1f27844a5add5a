"""The errors of `output.histogram`, against the scatter of its bins over toys."""

import numpy as np
import pytest
import uproot

from reweightkit.training import map_errors
from support import run_job, write_tree

BINS = 200  # each is a toy of its own


def trained_map(original, target, **method):
    method |= {"name": "bins", "edges": np.linspace(0, 1, BINS + 1).tolist()}
    job = {"original": original, "target": target, "features": "x", "method": method}
    outcome = run_job("train-reweighter", job | {"output": {"histogram": "map.root:ratio"}})
    assert outcome.code == 0, outcome.err
    return uproot.open("map.root")["ratio"]


def sample(name, seed, candidates=1):
    rng, events = np.random.default_rng(seed), 40_000 // candidates
    x = np.repeat(rng.random(events), candidates)
    columns = {"x": x, "w": rng.normal(1, 0.7, len(x)), "id": np.arange(len(x)) // candidates}
    return {"files": write_tree(name, columns), "event_id": "id"}


@pytest.mark.parametrize(
    ("case", "rows"), [("apart", 1e9), ("candidates", 1e9), ("candidates", 2e4), ("shared", 1e9)]
)
def test_the_errors_are_the_scatter(here, monkeypatch, case, rows):
    monkeypatch.setattr(map_errors, "_MATCHED_ROWS", rows)
    original = sample("a.root", 1, 4 if case == "candidates" else 1)
    target = original if case == "shared" else sample("b.root", 2, 4 if case == "candidates" else 1)
    ratio = trained_map(original, target | {"weight": "3 * w"})
    assert ratio.axis(0).member("fTitle") == "x"
    assert np.sqrt(np.mean(ratio.variances())) == pytest.approx(ratio.values().std(), rel=0.15)


def test_smoothing_averages_the_errors_of_neighbours(here):
    ratio = trained_map(sample("a.root", 1), sample("b.root", 2), smoothing=2)
    expected = np.sqrt(2 / (40_000 / BINS) / (2 * np.sqrt(np.pi) * 2))
    assert np.median(ratio.errors()) == pytest.approx(expected, rel=0.03)


def test_a_histogram_is_a_root_file(here):
    job = {"original": sample("a.root", 1), "target": "a.root", "features": "x", "method": "bins"}
    outcome = run_job("train-reweighter", job | {"output": {"histogram": "map.parquet"}})
    assert (outcome.code, "end the name in .root" in outcome.err) == (2, True)
