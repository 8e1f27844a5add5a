"""`target: flat`, judged by the histograms of fresh events."""

import numpy as np
import pytest

from reweightkit import load
from support import run_job, write_tree

JOB = {"original": "jets.root", "target": "flat", "features": ["pt", "eta"]}


def jets(seed, n=60_000):
    """A falling spectrum, and a kinematic limit at high p_T and |eta|."""
    random = np.random.default_rng(seed)
    flavour = random.integers(0, 2, n)
    pt, eta = 20 + random.exponential(50 + 20 * flavour), random.normal(0, 1.5, n)
    columns = {"pt": pt, "eta": eta, "flavour": flavour, "tracks": random.poisson(3, n)}
    columns["mass"] = np.where(random.random(n) < 0.1, -999, random.triangular(0, 0, 100, n))
    kept = (np.abs(eta) < 2.5) & (pt * np.cosh(eta) < 600)
    return {name: values[kept] for name, values in columns.items()}


FRESH = jets(1, 400_000)


def trained(**changes):
    write_tree("jets.root", jets(0))
    done = run_job("train-reweighter", JOB | changes | {"output": {"model": "m.json"}})
    assert done.code == 0, done.err
    return done, load("m.json").evaluate(FRESH)["rw"]


def relative(contents):
    return contents / contents.mean()


def test_it_is_flat_jointly_where_there_are_events_and_says_only_that(here):
    done, weight = trained()
    edges = np.linspace(20, 260, 7), np.linspace(-1.4, 1.4, 5)
    contents = np.histogram2d(FRESH["pt"], FRESH["eta"], edges, weights=weight)[0]
    np.testing.assert_allclose(relative(contents), 1, atol=0.15)
    # Up to the limit, and no pile at it.
    edges = np.linspace(20, 95, 3), [2.2, 2.5]
    near = np.histogram2d(FRESH["pt"], FRESH["eta"], edges, weights=weight)[0]
    np.testing.assert_allclose(near / (37.5 * 0.3), contents.mean() / (40 * 0.7), rtol=0.2)
    assert weight.mean() == pytest.approx(1, abs=0.03)
    assert "level off" in done.out
    assert not any(word in done.out + done.err for word in ("mend", "morph", "did not help"))


def test_categories_are_flat_in_one_stated_range(here):
    job = {"features": "pt", "categories": "flavour", "ranges": {"pt": [30, 200]}}
    weight = trained(**job, method={"name": "bins", "spacing": "uniform", "n_bins": 40})[1]
    assert ((weight > 0) == ((FRESH["pt"] >= 30) & (FRESH["pt"] <= 200))).all()
    for rows in (FRESH["flavour"] == 0, FRESH["flavour"] == 1):
        contents = np.histogram(FRESH["pt"][rows], 5, (30, 200), weights=weight[rows])[0]
        np.testing.assert_allclose(relative(contents), 1, atol=0.08)


def test_counts_are_flat_in_their_values_and_sentinels_keep_their_share(here):
    weight = trained(features=["tracks", "mass"], method={"name": "gb", "n_estimators": 100})[1]
    measured = (FRESH["mass"] > 0) & (FRESH["mass"] < 60)
    contents = np.bincount(FRESH["tracks"][measured], weight[measured])[:8]
    np.testing.assert_allclose(relative(contents), 1, atol=0.15)
    assert weight[FRESH["mass"] == -999].mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ranges": {"ptt": [0, 1]}}, "did you mean 'pt'"),
        ({"ranges": {"pt": [1, 0]}}, "must rise"),
        ({"normalize": "target"}, "no total of its own"),
        ({"target": {"files": "flat", "cut": "pt > 1"}}, "as `ranges`"),
        ({"target": "jets.root", "ranges": {"pt": [0, 1]}}, "are for `target: flat`"),
    ],
)
def test_what_cannot_be_flat_is_refused(here, change, message):
    done = run_job("train-reweighter", JOB | change)
    assert done.code == 2
    assert message in done.err
