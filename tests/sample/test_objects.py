"""`each` and `prefixes`, against the same objects as a flat tree."""

import shutil

import awkward as ak
import numpy as np
import pytest
import uproot

from reweightkit.models.base import KeyRule
from reweightkit.sample import reader
from reweightkit.sample.reader import Query
from support import read_chunk, run_job, write_tree

N, R = 1500, 3
FEATURES = ["log(Jet_pt)", "Jet_eta", "nPV"]


def sample(seed, shift=0.0):
    rng = np.random.default_rng(seed)
    jets, muons = rng.poisson(2, N), rng.poisson(1, N)
    return {
        "event": np.arange(N) + seed * N,
        "nPV": rng.poisson(20, N).astype("i4"),
        "w": rng.uniform(0.5, 2, N),
        "Jet_pt": ak.unflatten(rng.gamma(3, 15 + 5 * shift, jets.sum()).astype("f4"), jets),
        "Jet_eta": ak.unflatten(rng.normal(shift, 2, jets.sum()), jets),
        "Muon_pt": ak.unflatten(rng.uniform(5, 60, muons.sum()), muons),
    }


def flat(columns):
    names = [name for name in columns if name != "Muon_pt"]
    spread = ak.broadcast_arrays(*(columns[name] for name in names))
    return {name: ak.flatten(values).to_numpy() for name, values in zip(names, spread, strict=True)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_tree("mc.root", sample(1))
        write_tree("data.root", sample(2, 0.5))
        write_tree("flat.root", flat(sample(1)))
        with uproot.recreate("map.root") as file:
            file["sf"] = np.array([0.8, 0.9]), np.array([0.0, 30, 99])
        files = {"original": "mc.root", "target": "data.root"}
        job = {k: {"files": v, "each": "Jet_pt", "event_id": "event"} for k, v in files.items()}
        job |= {"features": FEATURES, "method": "bins", "replicas": R}
        done = run_job("train-reweighter", job | {"output": {"model": "jets.json"}})
        assert done.code == 0, done.err
    return folder


@pytest.fixture(autouse=True)
def files(trained, here):
    shutil.copytree(trained, here, dirs_exist_ok=True)


def applied(model, part, **output):
    job = {"model": model, "input": part, "output": {"file": "o.root"} | output}
    done = run_job("apply", job)
    assert done.code == 0, done.err
    with uproot.open("o.root") as file:
        return file["events"].arrays()


def test_objects_are_rows_with_their_events_values_and_key():
    query = Query([*FEATURES, "Jet_pt / Sum$(Jet_pt)", "Entry$"], key=KeyRule(event_id=["event"]))
    part = {"cut": "nPV > 15 && Jet_pt > 30", "weight": "w * abs(Jet_eta)"}
    objects = read_chunk([query], each="Jet_pt", **part)[0].events(query)[1]
    plain = Query(FEATURES, key=query.key)
    rows = read_chunk([plain], files="flat.root", **part)[0].events(plain)[1]
    np.testing.assert_array_equal(objects.x[:3], rows.x)
    np.testing.assert_array_equal(objects.weight, rows.weight)
    np.testing.assert_array_equal(objects.key, rows.key)
    total = ak.sum(sample(1)["Jet_pt"], axis=1).to_numpy()[objects.x[4].astype(int)]
    np.testing.assert_allclose(objects.x[3] * total, np.exp(objects.x[0]), rtol=1e-6)


@pytest.mark.parametrize(
    ("entry", "part"),
    [
        ({}, {"cut": "nPV > 15 && Jet_pt > 30"}),
        ({}, {"cut": "nPV > 15 && Jet_pt > 30", "each": "Jet_eta"}),
        ({"each": "Jet_pt", "cut": "Jet_pt > 30"}, {"cut": "nPV > 15"}),
    ],
)
def test_lists_equal_the_flat_tree_bit_for_bit(entry, part, monkeypatch):
    model = {"file": "jets.json", "out_of_fold": True}
    rows = applied(model, {"files": "flat.root", "cut": "nPV > 15 && Jet_pt > 30", "weight": "w"})
    monkeypatch.setattr(reader, "CHUNK_ENTRIES", 700)
    monkeypatch.setattr("reweightkit.threads.BLOCK", 300)
    out = applied(model | entry, {"files": "mc.root", "weight": "w"} | part, product="p")
    for name in ("rw", "rw_status", "rw_total", "rw_replicas"):
        assert ak.flatten(out[name]).to_numpy().tobytes() == rows[name].to_numpy().tobytes()
    passed = out["rw_status"] != 1
    np.testing.assert_allclose(out["rw_event"], ak.prod(out["rw"][passed], axis=1), rtol=1e-14)
    products = [ak.prod(out["rw_replicas"][passed][:, :, r], axis=1) for r in range(R)]
    np.testing.assert_allclose(out["rw_event_replicas"], np.transpose(products), rtol=1e-14)
    weight = sample(1)["w"] * (sample(1)["nPV"] > 15)
    np.testing.assert_array_equal(out["p"], weight * out["rw_event"])
    np.testing.assert_array_equal(out["p_replicas"], weight[:, None] * out["rw_event_replicas"])


def test_events_jets_and_muons_in_one_pass_and_in_a_sample():
    muons = {"histogram": "map.root:sf", "features": "Muon_pt", "each": "Muon_pt", "branch": "mu"}
    pileup = {"histogram": "map.root:sf", "features": "2 * nPV", "branch": "pu"}
    models = [{"file": "jets.json", "cut": "Jet_pt > 30"}, muons, pileup]
    write_tree("empty.root", {name: values[:0] for name, values in sample(1).items()})
    out = applied(models, {"files": ["empty.root", "mc.root"]}, product="p")
    factors = ak.where(sample(1)["Muon_pt"] < 30, 0.8, 0.9)
    np.testing.assert_allclose(out["mu_event"], ak.prod(factors, axis=1))
    np.testing.assert_array_equal(out["p"], out["rw_event"] * out["mu_event"] * out["pu"])

    for way in ({"models": models}, {"friends": "o.root"}):
        chunk, replicas = read_chunk(replicas=R, weight="rw_event * mu_event * pu", **way)
        np.testing.assert_array_equal(chunk.weight, out["p"])
        np.testing.assert_array_equal(replicas.weight.T, out["p_replicas"])
        part = {"each": "Jet_pt", "cut": "Jet_pt > 40", "weight": "rw * mu_event"} | way
        chunk, replicas = read_chunk([Query(["Sum$(rw * (Jet_pt > 40))"])], R, **part)
        hard = sample(1)["Jet_pt"] > 40
        expected = out["rw_replicas"] * hard * out["mu_event"]
        np.testing.assert_array_equal(replicas.weight.T, ak.flatten(expected))
        sums = ak.sum((out["rw_replicas"] * hard)[:, :, 1], axis=1) * ak.ones_like(hard)
        np.testing.assert_allclose(
            replicas.numbers("Sum$(rw * (Jet_pt > 40))")[1], ak.flatten(sums)
        )


def test_one_entry_serves_several_prefixes():
    jets = {name: values[:2000] for name, values in flat(sample(1)).items()}
    a, b = ({name: values[k::2] for name, values in jets.items()} for k in (0, 1))
    columns = {"Jet_pt": a["Jet_pt"], "Jet_eta": a["Jet_eta"], "nPV": a["nPV"]}
    write_tree("two.root", columns | {"Sub_pt": b["Jet_pt"], "Sub_eta": b["Jet_eta"]})
    first = applied("jets.json", {"files": "two.root", "cut": "Jet_pt > 20"})
    renamed = {"Jet_pt": "Sub_pt", "Jet_eta": "Sub_eta"}
    second = applied("jets.json", {"files": "two.root", "cut": "Jet_pt > 20", "define": renamed})
    entry = {"file": "jets.json", "prefixes": ["Jet_", "Sub_"], "cut": "pt > 20"}
    out = applied(entry, "two.root", product="p")
    for name in ("rw", "rw_replicas", "rw_status"):
        np.testing.assert_array_equal(out[f"Jet_{name}"], first[name])
        np.testing.assert_array_equal(out[f"Sub_{name}"], second[name])
    factors = [np.where(one["rw_status"] == 1, 1, one["rw"]) for one in (first, second)]
    np.testing.assert_array_equal(out["p"], factors[0] * factors[1])


@pytest.mark.parametrize(
    ("entry", "part", "message"),
    [
        ({}, {"each": "nPV"}, "`each` takes a list"),
        ({}, {"each": "Muon_pt"}, "another length than `each`"),
        ({}, {"each": "Jets"}, "no branch 'Jets'"),
        ({"prefixes": ["K_", "pi_"]}, {}, "with the prefix K_"),
        ({"prefixes": ["Jet_", "Muon_"]}, {}, "no branch 'Muon_eta'"),
    ],
)
def test_wrong_objects_are_named(entry, part, message):
    job = {"model": {"file": "jets.json"} | entry, "input": {"files": "mc.root"} | part}
    done = run_job("apply", job | {"output": {"file": "o.root"}})
    assert (done.code, message in done.err) == (2, True), done.err


def test_check_takes_the_objects_that_the_model_remembers():
    job = {"original": "mc.root", "target": "data.root", "model": "jets.json"}
    done = run_job("check", job, "--json")
    assert done.code in (0, 5), done.err
    assert str(len(flat(sample(1))["w"])) in done.out


def test_a_score_trained_on_a_flat_tree_finds_the_folds_of_objects():
    for name, columns in (("a", sample(1)), ("b", sample(2, 0.5))):
        write_tree(f"{name}.root", {k: v for k, v in flat(columns).items() if "Jet" in k})
    job = {"signal": "a.root", "background": "b.root", "features": FEATURES[:2]}
    job |= {"folds": 2, "output": {"model": "score.json"}}
    assert run_job("train-classifier", job).code == 0
    rows = applied("score.json", "a.root")["score"]
    lists = applied({"file": "score.json", "each": "Jet_pt"}, "mc.root")["score"]
    np.testing.assert_array_equal(ak.flatten(lists), rows)


@pytest.mark.parametrize(("share", "warns"), [(0.3, False), (0.7, True)])
def test_the_share_outside_the_range_is_one_of_objects(share, warns):
    entry = {"histogram": "map.root:sf", "features": "pt", "each": "pt", "extrapolate": True}
    pt = np.where(np.arange(100) < 100 * share, 200.0, 50.0)
    job = {"model": entry, "input": write_tree("few.root", {"pt": ak.unflatten(pt, 4)})}
    done = run_job("apply", job | {"output": {"file": "o.root"}})
    assert (done.code, "Most rows are outside" in done.out) == (0, warns), done.err
