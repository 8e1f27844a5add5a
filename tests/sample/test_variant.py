"""A variation's defines keep the conversions of the sample and of its models."""

import numpy as np
import pytest

from reweightkit import load
from support import read_tree, run_job, write_tree

N = 2000
IN_GEV = {"K_P": "K_P / 1000"}


@pytest.fixture
def momenta(here):
    """In MeV, for models that were trained in GeV: by the branch's name, and by another."""
    kaon, pion, data = np.random.default_rng(0).uniform(0, 5000, (3, N))
    write_tree("mc.root", {"K_P": kaon, "pi_P": pion})
    write_tree("data.root", {"K_P": np.maximum(data, pion)})
    for name in ("K_P", "p"):
        sides = {"original": "mc.root", "target": "data.root"}
        job = {k: {"files": file, "define": {name: "K_P / 1000"}} for k, file in sides.items()}
        job |= {"features": name, "method": "bins", "output": {"model": f"{name}.json"}}
        assert run_job("train-reweighter", job).code == 0
    return kaon, pion


def weights(mev):
    return load("K_P.json", extrapolate=True).evaluate({"K_P": mev})["rw"]


def varied_yield(sample, define):
    job = {"samples": {"a": {"files": "mc.root"} | sample}, "quantities": {"n": {"yield": "1"}}}
    done = run_job("measure", job | {"variations": {"v": {"define": define}}}, "--json")
    assert done.code == 0, done.err
    result = done.report["quantities"]["n"]
    return result["value"] + result["sources"][-1]["up"]


def test_a_name_keeps_its_nominal_meaning_within_its_variation(momenta):
    kaon, _ = momenta
    sample = {"define": IN_GEV | {"k": "2"}, "cut": "K_P > 2", "weight": "k"}
    found = varied_yield(sample, {"K_P": "K_P + 0.5", "k": "1.5 * k"})
    assert found == 3 * np.count_nonzero(kaon > 1500)


@pytest.mark.parametrize("as_friend", [False, True])
@pytest.mark.parametrize(
    ("entry", "own", "define"),
    [
        ({"file": "K_P.json"}, {}, {"K_P": "K_P + 500"}),
        ({"file": "K_P.json"}, IN_GEV, {"K_P": "K_P + 0.5"}),
        ({"file": "K_P.json", "define": IN_GEV}, {}, {"K_P": "K_P + 500"}),
        ({"file": "p.json"}, {}, {"p": "p + 0.5"}),
    ],
)
def test_a_model_sees_the_variation_in_its_own_units(momenta, entry, own, define, as_friend):
    sample = {"models": entry | {"exact": True}}
    if as_friend:
        job = {"model": sample["models"], "input": {"files": "mc.root", "define": own}}
        assert run_job("apply", job | {"output": {"file": "rw.root"}}).code == 0
        sample = {"friends": "rw.root"}
    found = varied_yield(sample | {"weight": "rw", "define": own}, define)
    assert found == pytest.approx(weights(momenta[0] + 500).sum())


@pytest.mark.parametrize(("own", "shift"), [({}, 500), (IN_GEV | {"pi_P": "pi_P / 1000"}, 0.5)])
def test_each_prefix_keeps_its_own_branches_under_defines(momenta, own, shift):
    kaon, pion = momenta
    entry = {"file": "K_P.json", "prefixes": ["K_", "pi_"], "exact": True}
    job = {"model": entry, "input": {"files": "mc.root", "define": own}}
    assert run_job("apply", job | {"output": {"file": "rw.root"}}).code == 0
    np.testing.assert_array_equal(read_tree("rw.root")["pi_rw"], weights(pion))
    sample = {"models": entry, "define": own, "weight": "rw_event"}
    found = varied_yield(sample, {"K_P": f"K_P + {shift}"})
    assert found == pytest.approx(weights(kaon + 500) @ weights(pion))


@pytest.mark.parametrize(("text", "code"), [("missing", 2), ("log(-x)", 3)])
def test_an_error_names_its_variation(here, text, code):
    sample = {"files": write_tree("a.root", {"x": np.ones(3)}), "weight": "x"}
    job = {"samples": {"a": sample}, "quantities": {"n": {"yield": "1"}}}
    done = run_job("measure", job | {"variations": {"odd": {"define": {"x": text}}}})
    assert (done.code, "in the variation odd" in done.err) == (code, True), done.err
