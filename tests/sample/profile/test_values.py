"""Conclusions about values and weights are reported, saved, and can be stated or turned off."""

import json
from pathlib import Path

import numpy as np
import pytest

from reweightkit.stats.special_values import counted, sentinels_of
from support import run_job, write_tree

pytestmark = pytest.mark.usefixtures("here")
N = 3000
NORMAL = np.random.default_rng(0).normal(size=N)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.r_[NORMAL, [-999] * 3, [-99] * 5, np.inf, np.nan], [-999, -99, np.inf]),
        (np.r_[NORMAL, np.zeros(100)], [0]),
        (np.clip(NORMAL, None, 1), [1]),
        (np.r_[NORMAL > 0, [-999] * 9], [-999]),
        (np.r_[NORMAL, 1000], []),
        (np.round(NORMAL, 1), []),
        (np.random.default_rng(0).poisson(3.0, N), []),
        (np.random.default_rng(0).standard_cauchy(N), []),
    ],
)
def test_sentinels(values, expected):
    assert sentinels_of(*counted(values.astype(float))).tolist() == expected


def train(**assume):
    """The report's lines of `assume`, and the model's one predictor."""
    job = {side: {"files": f"{side}.root", "weight": "w"} for side in ("original", "target")}
    job |= {"features": ["x", "y"], "folds": 1, "assume": assume, "output": {"model": "m.json"}}
    job["method"] = {"name": "classifier", "learner": "logistic"}
    lines = run_job("train-reweighter", job, "--json").report["assumptions"]
    model = json.loads(Path("m.json").read_text())
    assert model["assumptions"] == lines
    return [line for line in lines if "`assume." in line], model["parts"][0]["folds"][0]


def test_each_conclusion_has_its_line_and_its_key():
    for seed, side in enumerate(["original", "target"]):
        x, y = np.random.default_rng(seed).normal(size=(2, N))
        columns = {"x": np.round(4 * x) / 4 if seed else x, "y": np.where(y > 1, -999, y)}
        write_tree(f"{side}.root", columns | {"w": np.exp(2 * x)})
    (rounding, sentinel, weights), inferred = train()
    assert "target has x in steps of 0.25" in rounding and "y = -999" in sentinel
    assert "`assume.uneven_weights`" in weights
    assert train(sentinels={"y": -999}) == ([rounding, weights], inferred)
    for key, line in {
        "rounding": rounding,
        "sentinels": sentinel,
        "uneven_weights": weights,
    }.items():
        lines, predictor = train(**{key: False})
        assert line not in lines and predictor != inferred

    job = {"original": "original.root", "target": "target.root", "features": "x"}
    outcome = run_job("train-reweighter", job | {"assume": {"rounding": {"X": 1}}}, "--dry-run")
    assert outcome.code == 2 and "did you mean 'x'" in outcome.err


def test_a_rounded_mass_is_found_behind_a_file_that_the_cut_removes():
    rng = np.random.default_rng(0)
    flat = np.repeat(np.arange(5000.0, 5601, 4), 400)
    write_tree("cut.root", {"m": rng.uniform(5000, 5600, 60_000), "year": np.zeros(60_000)})
    mass = rng.permutation(np.r_[flat, np.full(1000, 5280)])
    write_tree("kept.root", {"m": mass, "year": np.ones(len(mass))})
    windows = {"signal": [5240, 5320], "sidebands": [[5040, 5200], [5360, 5520]]}
    job = {"data": {"files": ["cut.root", "kept.root"], "cut": "year"}, "variable": "m"}
    job["method"] = {"name": "sidebands"} | windows

    def signal(rounding):
        report = run_job("splot", job | {"assume": {"rounding": rounding}}, "--json").report
        assert any("steps of 4" in line for line in report["assumptions"]) == (rounding is True)
        return report["categories"][0]["yields"]["signal"]["value"]

    assert signal(True) == signal({"m": 4}) == pytest.approx(1000)
    assert abs(signal(False) - 1000) > 100


def test_a_report_accounts_for_weights_and_for_rows_that_are_left_out():
    rng = np.random.default_rng(0)
    x, m, w = rng.normal(size=N), rng.normal(size=N), rng.normal(1, 1, N)
    w[:10], m[5:100] = 0, np.nan
    write_tree("a.root", {"x": x, "m": m, "w": w})
    parts = [{"files": "a.root", "weight": "w", "cut": cut} for cut in ("x > 0", "x <= 0")]
    job = {"background": parts, "score": "x", "control": "m"}
    report = run_job("decorrelate", job, "--json").report
    for part, mine in zip(report["parts"], (w[x > 0], w[x <= 0]), strict=True):
        found = [part[key] for key in ("rows", "weight", "negative_rows", "negative_weight")]
        assert found == pytest.approx([len(mine), mine.sum(), sum(mine < 0), mine[mine < 0].sum()])
    dropped = {one["reason"]: (one["rows"], one["weight"]) for one in report["dropped_rows"]}
    assert dropped == {"their weight is 0": (10, 0), "m is NaN": (90, pytest.approx(w[:100].sum()))}
    assert report["versions"]["numpy"] == np.__version__


def test_target_rows_beyond_the_original_are_counted():
    write_tree("a.root", {"x": NORMAL.clip(-1, 1)})
    write_tree("b.root", {"x": (x := np.random.default_rng(1).normal(size=N))})
    job = {"original": "a.root", "target": "b.root", "features": "x", "folds": 2}
    job["method"] = {"name": "gb", "n_estimators": 1}
    (dropped,) = run_job("train-reweighter", job, "--json").report["dropped_rows"]
    assert (dropped["sample"], dropped["rows"]) == ("target", (np.abs(x) > 1).sum())
