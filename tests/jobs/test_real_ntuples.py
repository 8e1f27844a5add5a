"""What real ntuples hold: rounded values, luminosity blocks and slices."""

import numpy as np
import pytest

from support import read_tree, run_job, write_tree

N = 12_000
SAMPLES = {name: {"files": f"{name}.root", "weight": "w"} for name in ("original", "target")}


def write(original, target):
    for name, columns in zip(SAMPLES, (original, target), strict=True):
        write_tree(f"{name}.root", {"w": np.ones(len(columns["x"]))} | columns)


def train():
    output = {"model": "m.json", "file": "o.root"}
    outcome = run_job("train-reweighter", SAMPLES | {"features": "x", "output": output})
    assert outcome.code == 0, outcome.err
    return read_tree("o.root")["rw"]


def check(**job):
    return run_job("check", SAMPLES | job, "--json").report


def error_of_pile_up(x):
    weight, truth = train(), np.exp(((x - 30) / 9) ** 2 / 2 - ((x - 33) / 8) ** 2 / 2)
    return np.abs(weight / weight.sum() - truth / truth.sum()).sum() / 2  # 0.15 without weights


@pytest.mark.parametrize("rounded", [0, 1])
def test_a_feature_may_be_rounded_in_one_sample(here, rounded):
    rng = np.random.default_rng(0)
    x = [rng.normal(30, 9, N), rng.normal(33, 8, N)]
    x[rounded] = np.floor(x[rounded]) + 0.5
    write({"x": x[0]}, {"x": x[1]})
    assert error_of_pile_up(x[0]) < 0.03
    assert check(model="m.json")["verdict"] != "differ"
    assert check(features="x")["verdict"] == "differ"


def test_pile_up_may_be_constant_within_a_luminosity_block(here):
    rng = np.random.default_rng(0)
    x = rng.normal(30, 9, N)
    data = np.repeat(rng.normal(33, 8, 600), rng.integers(20, 200, 600))
    write({"x": x}, {"x": data})
    # The weights follow the blocks that there are, which depart from the law behind them by 0.08.
    assert error_of_pile_up(x) < 0.1


def slices(seed):
    """A spectrum that falls by six orders of magnitude, with as many events everywhere."""
    x, y = np.random.default_rng(seed).uniform(0, 14, (2, 3 * N))
    return {"x": x, "y": y, "w": np.exp(-np.floor(x))}


@pytest.mark.parametrize("more", [{}, {"max_events": 6000}])
def test_check_sees_a_tail_of_light_events(here, more):
    original, target = slices(0), slices(1)
    write(original, target)
    assert check(features=["x", "y"], **more)["verdict"] != "differ"
    write(original, target | {"w": target["w"] * np.where(target["x"] > 10, target["y"] / 7, 1)})
    report = check(features=["x", "y"], **more)
    assert report["verdict"] == "differ"
    assert "with evened weights" in report["stages"][0]["verdict"]["reasons"][0]
