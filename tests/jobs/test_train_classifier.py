"""`train-classifier` through the command line, judged by labels that it never sees."""

import json
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import selection_toys
from reweightkit.classify import stopping
from reweightkit.classify.selection import Scheme
from reweightkit.models.events import Events
from reweightkit.sample import reader
from reweightkit.stats.roc import roc
from reweightkit.training.classes import load
from reweightkit.training.path import Options
from support import command, read_tree, run_job, write_tree

FEATURES = [f"x{j}" for j in range(7)]
SPECIES = {"signal": {"shape": "gauss"}, "background": {"shape": "exponential"}}
BANDS = {"name": "sidebands", "signal": [0.35, 0.65], "sidebands": [[0, 0.35], [0.65, 1]]}
FAST = {"n_estimators": 10}


class Data:
    """A toy whose x7 drifts with the mass, with a fit and a sideband subtraction."""

    def __init__(self, folder, columns):
        self.columns, self.label = columns, columns["label"]
        self.file = write_tree(folder / "data.root", columns)
        self.fit, self.bands, self.weights = (
            str(folder / name) for name in ("fit.json", "bands.json", "sw.root")
        )
        job = {"data": self.file, "variable": "mass", "range": [0, 1], "species": SPECIES}
        with chdir(folder):
            for keys in (
                {"output": {"model": self.fit, "file": self.weights}},
                {"output": {"model": self.bands}, "method": BANDS},
            ):
                assert run_job("splot", job | keys).code == 0

    def train(self, *arguments, **keys):
        job = {"data": self.file, "splot": self.fit, "features": FEATURES, "folds": 3}
        job["output"] = {"model": "model.json", "file": "score.root"}
        job = {key: value for key, value in (job | keys).items() if value is not None}
        return run_job("train-classifier", job, "--json", *arguments)

    def by_weight(self, cut=None, **keys):
        sample = {"files": self.file, "friends": self.weights, "cut": cut}
        return self.train(**{"data": sample, "splot": None, "signal_weight": "sw_signal"} | keys)

    def by_label(self, weight="1", **keys):
        signal = {"files": self.file, "cut": "label == 1", "weight": weight}
        background = {"files": self.file, "cut": "label == 0"}
        return self.train(data=None, splot=None, signal=signal, background=background, **keys)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Data(tmp_path_factory.mktemp("data"), selection_toys.mixture(30_000, 0.2, 1, drift=1))


pytestmark = pytest.mark.usefixtures("here")


def score():
    return read_tree("score.root")["score"]


def calibration_error(score, label):
    groups = np.array_split(np.argsort(score), 10)
    return np.mean([abs(score[rows].mean() - label[rows].mean()) for rows in groups])


def test_sweights_do_nearly_as_well_as_labels_and_the_report_knows_it(data):
    assert data.by_label().report["labelled"]
    with_labels = roc_auc_score(data.label, score())
    assert calibration_error(score(), data.label) < 0.01

    report = data.train().report
    auc = roc_auc_score(data.label, score())
    assert auc > with_labels - 0.005 > 0.89
    assert calibration_error(score(), data.label) < 0.01
    assert report["auc"] == pytest.approx(auc, abs=3 * report["auc_error"])
    assert report["training_auc"] > report["auc"]
    assert report["importance"][0]["feature"] == "x0"
    assert report["revealing"] == report["sideband_tests"][0]["revealing"] == []

    best = report["best_cut"]
    passed = score() > best["cut"]
    assert best["signal"] == pytest.approx(data.label[passed].sum(), rel=0.04)
    assert best["significance"] > 1.05 * report["scan"][0]["significance"]


def test_stored_sweights_give_the_same_scores_as_their_model(data):
    data.train(method=FAST)
    from_model = score()
    assert data.by_weight(method=FAST).report["variables"] == ["mass"]
    np.testing.assert_array_equal(score(), from_model)


@pytest.mark.parametrize(
    ("weights", "method"),
    [
        ("fit", {"name": "twice"}),
        ("bands", {"name": "bounded"}),
        ("bands", {"name": "three-regions"}),
    ],
)
def test_the_other_schemes(data, weights, method):
    assert data.train(splot=getattr(data, weights), method=method).code == 0
    assert roc_auc_score(data.label, score()) > 0.885
    assert calibration_error(score(), data.label) < 0.015


@pytest.mark.parametrize("name", ["bounded", "twice"])
def test_reckless_settings_do_not_diverge(data, name):
    reckless = {"learning_rate": 1, "min_samples_leaf": 1, "l2_regularization": 0, "max_depth": 7}
    assert data.train(method={"name": name, **reckless}).code == 0
    assert roc_auc_score(data.label, score()) > 0.8
    assert score().mean() == pytest.approx(0.2, abs=0.01)


def test_labelled_weights_set_the_prior_and_nothing_else(data):
    data.by_label(method=FAST)
    odds = score() / (1 - score())
    data.by_label("1e-4", method=FAST)
    np.testing.assert_allclose(score() / (1 - score()), 1e-4 * odds, rtol=1e-6)


def test_useless_features_gain_nothing_out_of_fold(data):
    report = data.train(features=["x8", "x9", "x10"]).report
    assert report["auc"] == pytest.approx(0.5, abs=3 * report["auc_error"])
    assert score().std() < 0.02


def classes(x, share, seed=0):
    key = np.random.default_rng(seed).integers(0, 2**64, len(share), np.uint64)
    events = replace(Events.of(np.array(x), key=key), columns={"share": share})
    return load({"data": [events]}, [*map(str, range(len(x)))], Options()).events


@pytest.mark.parametrize("plenty", [10**9, 100], ids=["rehearsed", "an eighth held out"])
def test_a_folds_model_does_not_depend_on_its_events(data, monkeypatch, plenty):
    monkeypatch.setattr(stopping, "_PLENTY", plenty)
    events = classes([data.columns[name][:4000] for name in FEATURES], data.label[:4000])
    codes, held = events.codes.copy(), events.fold == 0
    codes[:, held] = codes[:, held][:, ::-1]
    first, second = (Scheme().fit(e, None, 0) for e in (events, replace(events, codes=codes)))
    assert first.forests[0].model_dump_json() == second.forests[0].model_dump_json()
    assert first.forests[1].model_dump_json() != second.forests[1].model_dump_json()


def test_pure_noise_has_an_auc_of_one_half():
    areas = []
    for seed in range(16):
        random, label = np.random.default_rng(seed), np.arange(1000) % 2
        score = Scheme().fit(classes(random.normal(size=(5, 1000)), label, seed), None, 0).score
        areas.append(roc(score, label, 1 - label).auc)
    assert np.mean(areas) == pytest.approx(0.5, abs=0.015)


def test_a_feature_that_follows_the_mass_is_named(data):
    report = data.train(features=["x0", "x7", "x8"], method=FAST, tolerance=1).report
    assert [found["name"] for found in report["revealing"]] == ["x7"]
    assert report["sideband_tests"][0]["revealing"] == ["x7"]


def test_a_score_from_a_subtraction_may_not_follow_the_mass(data):
    outcome = data.train(features=["x0", "x7", "x8"], method=FAST)
    assert outcome.code == 5 and "no probability: leave out x7," in outcome.err
    assert not Path("model.json").exists() and not Path("score.root").exists()
    assert data.by_label(features=["x0", "x7"], variable="mass", method=FAST).code == 0


def best_by_truth(data, merit):
    """The figure of merit of each cut, from the labels of the events with a mass near the peak."""
    inside, label = np.abs(data.columns["mass"] - 0.5) <= 0.1, data.label == 1

    def figure(cut):
        passed = inside & (scores > cut)
        return merit((passed & label).sum() / (inside & label).sum(), (passed & ~label).sum())

    assert command("apply", "model.json", data.file, "-o", "all.root").code == 0
    scores = read_tree("all.root")["score"]
    return figure, max(map(figure, np.quantile(scores, np.linspace(0, 0.99, 100))))


@pytest.mark.parametrize(
    ("settings", "merit"),
    [
        ({"signal": 300}, lambda e, b: 300 * e / np.sqrt(300 * e + b)),
        ({"figure": "punzi", "sigmas": 5}, lambda e, b: e / (2.5 + np.sqrt(b))),
    ],
)
def test_a_sideband_is_scaled_into_the_window(data, settings, merit):
    signal = {"files": data.file, "cut": "label == 1"}
    background = {"files": data.file, "cut": "label == 0 && abs(mass - 0.5) > 0.15"}
    keys = {"data": None, "splot": None, "signal": signal, "background": background}
    keys |= {"variable": "mass", "method": FAST, "features": FEATURES[:3]}
    report = data.train(best_cut={"window": [0.4, 0.6]} | settings, **keys).report
    due = np.count_nonzero((data.label == 0) & (np.abs(data.columns["mass"] - 0.5) <= 0.1))
    assert report["scan"][0]["background"] == pytest.approx(due, rel=0.04)
    figure, best = best_by_truth(data, merit)
    assert figure(report["best_cut"]["cut"]) > 0.95 * best
    assert report["best_cut"]["significance"] == pytest.approx(best, rel=0.1)


def test_a_fit_carries_its_species_into_the_window(data):
    report = data.train(best_cut={"window": [0.45, 0.55]}, method=FAST).report
    best = report["best_cut"]
    passed = (np.abs(data.columns["mass"] - 0.5) <= 0.05) & (score() > best["cut"])
    assert best["signal"] == pytest.approx(data.label[passed].sum(), rel=0.04)
    assert best["background"] == pytest.approx((1 - data.label[passed]).sum(), rel=0.1)
    assert data.train(best_cut={"window": [0.45, 0.55]}, splot=data.bands).code == 2


def test_no_best_cut_is_given_where_the_yields_are_unknown(data):
    keys = {"method": FAST, "features": "x0", "output": {"plots": "plots"}, "variable": "mass"}
    report = data.by_label(**keys).report
    assert report["best_cut"] is None and "`best_cut.window`" in report["why_no_best_cut"]
    keys["output"] = {}
    bare = data.by_label(None, best_cut={"window": [0.4, 0.6]}, **keys).report
    assert bare["best_cut"] is None and "yield is not known" in bare["why_no_best_cut"]
    inside = np.abs(data.columns["mass"] - 0.5) <= 0.1
    assert bare["scan"][0]["background"] == np.count_nonzero(inside & (data.label == 0))
    whole = data.by_label(best_cut={"window": "all"}, **keys).report
    assert whole["best_cut"] and whole["scan"][0]["background"] == (data.label == 0).sum()


def test_the_mass_is_named_even_if_the_weights_come_from_elsewhere(data):
    write_tree("own.root", data.columns | {"w": read_tree(data.weights)["sw_signal"]})
    outcome = data.by_weight(
        data="own.root", signal_weight="w", features=["x0", "mass"], method=FAST
    )
    assert [found["name"] for found in outcome.report["revealing"]] == ["mass"]
    assert outcome.code == 5


@pytest.mark.parametrize("route", ["train", "by_weight"])
def test_the_fitted_variable_is_refused_as_a_feature_and_in_the_cut(data, route):
    outcome = getattr(data, route)(features=["x0", "x1 * mass"])
    assert (outcome.code, "depends on 'mass'" in outcome.err) == (2, True)
    sample = {"files": data.file, "friends": data.weights, "cut": "mass > 0.3"}
    outcome = getattr(data, route)(data=sample)
    assert (outcome.code, "would no longer cancel" in outcome.err) == (2, True)
    assert getattr(data, route)(data=sample | {"cut": "mass > -1 && x8 > 0"}, method=FAST).code == 0


def test_the_score_weighs_only_its_own_features(data):
    data.train(method=FAST)

    def reweigh(feature, cut=None):
        target = {"files": data.file, "friends": "score.root", "weight": "score", "cut": cut}
        job = {"original": data.file, "target": target, "features": feature, "method": "bins"}
        return run_job("train-reweighter", job)

    assert reweigh("x0", "score > 0.1").code == 0
    assert "only in distributions of its own features" in reweigh("x8").err
    assert reweigh("x0", "mass > 0.5").code == 2


def test_apply_repeats_the_training_scores_in_any_chunks_and_threads(data, monkeypatch):
    sample = {"files": data.file, "define": {"scaled": "1000 * x0"}}
    keys = {"data": sample, "features": ["scaled", "x1"], "method": FAST}
    data.train("--threads", 1, **keys)
    model, trained = Path("model.json").read_bytes(), score()
    monkeypatch.setattr(reader, "CHUNK_ENTRIES", 7001)
    data.train("--threads", 3, **keys)
    assert Path("model.json").read_bytes() == model

    write_tree("new.root", {name: data.columns[name][::-1].copy() for name in ("x0", "x1")})
    assert command("apply", "model.json", "new.root", "-o", "score.root").code == 0
    np.testing.assert_array_equal(score()[::-1], trained)
    job = {"model": "model.json", "input": data.file, "out_of_fold": False}
    assert run_job("apply", job | {"output": {"file": "score.root"}}).code == 0
    assert 0 < np.abs(score() - trained).mean() < 0.03


def test_special_rows(data):
    x1 = np.where(data.columns["x8"] > 1, np.nan, data.columns["x1"])
    write_tree("holes.root", data.columns | {"x1": x1})
    data.train(data="holes.root", features=["x0", "x1"], method=FAST)
    write_tree(
        "new.root", {"x0": np.array([0, np.nan, 0, 99, -1]), "x1": np.array([0, 0, np.nan, 0, 0])}
    )
    job = {"model": "model.json", "input": {"files": "new.root", "cut": "Entry$ < 4"}}
    assert run_job("apply", job | {"output": {"file": "score.root"}}).code == 0
    assert np.isnan(score()).tolist() == [False, True, False, False, True]
    assert read_tree("score.root")["score_status"].tolist() == [0, 4, 0, 8, 1]


def test_a_damaged_model_is_refused(data):
    data.train(method=FAST)
    model = json.loads(Path("model.json").read_text())
    del model["checksum"], model["features"][0]
    Path("model.json").write_text(json.dumps(model))
    outcome = command("apply", "model.json", data.file, "-o", "x.root")
    assert (outcome.code, "wrong number of features" in outcome.err) == (3, True)


@pytest.mark.parametrize(
    ("keys", "code", "message"),
    [
        ({"splot": None}, 2, "either `splot` or `signal_weight`"),
        ({"signal_species": "signl"}, 2, "did you mean 'signal'"),
        ({"method": "three-regions"}, 2, "sideband subtraction"),
        ({"splot": None, "signal_weight": "-label"}, 3, "not positive"),
        ({"splot": None, "signal_weight": "sqrt(x0)"}, 3, "not finite"),
        ({"splot": None, "signal_weight": "Entry$ == 5"}, 3, "too little signal"),
    ],
)
def test_bad_jobs(data, keys, code, message):
    outcome = data.train(**keys)
    assert outcome.code == code
    assert message in outcome.err
    assert not Path("model.json").exists()


def test_a_cut_raises_the_d0_significance(shared):
    sample = {"files": str(shared / "data" / "lhcb_d0_kpi.root")}
    fit = {"variable": "mass", "range": [1815, 1915], "species": SPECIES}

    def significance(sample):
        job = fit | {"data": sample, "output": {"model": "fit.json"}}
        signal = run_job("splot", job, "--json").report["categories"][0]["yields"]["signal"]
        return signal["value"] / signal["error"]

    before = significance(sample)
    job = {"data": sample, "splot": "fit.json", "features": ["pt", "ipchi2", "decaytime"]}
    job |= {"folds": 2, "output": {"file": "score.root"}}
    cut = run_job("train-classifier", job, "--json").report["best_cut"]["cut"]
    assert significance(sample | {"friends": "score.root", "cut": f"score > {cut}"}) > 1.25 * before


@pytest.mark.usefixtures("here")
def test_a_samples_precision_is_not_learned():
    rng, job = np.random.default_rng(0), {"method": FAST, "output": {"model": "model.json"}}
    for side, kind, digits in [("signal", np.float32, 1), ("background", np.float64, 9)]:
        x, other = rng.normal(size=(2, 3000))
        columns = {
            "tenths": (rng.integers(0, 10, 3000) / 10).astype(kind),
            "sentinel": np.where(x > 0.5, -999.9, x).astype(kind),
            "rounded": other.round(digits),
        }
        job |= {side: write_tree(f"{side}.root", columns), "features": list(columns)}
    assert run_job("train-classifier", job, "--json").report["auc"] == pytest.approx(0.5, abs=0.03)
