import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from support import read_tree, run_job, write_tree

EVENTS = 24_000
SAMPLES = {"original": "mc.root", "target": "data.root"}


def write(name, seed, shift=0.0, events=EVENTS):
    """The data's `x` is shifted, in opposite ways in the two years if `by_year` is looked at."""
    random = np.random.default_rng(seed)
    x, y, z, by_year = random.normal(size=(4, events))
    year = random.integers(2017, 2019, events)
    columns = {"x": x + shift, "y": y - shift, "z": z, "year": year, "event": np.arange(events)}
    write_tree(name, columns | {"by_year": by_year + shift * (2 * (year - 2017.5))})


def train(name, features, **more):
    method = {"name": "bins", "n_bins": 20}
    job = SAMPLES | {"features": features, "method": method, "output": {"model": f"{name}.json"}}
    outcome = run_job("train-reweighter", job | more, "--json")
    assert outcome.code == 0, outcome.err
    return outcome.report


def check(*arguments, **job):
    return run_job("check", SAMPLES | job, *arguments)


def distances(report, stage=-1, category=0):
    features = report["categories"][category]["stages"][stage]["features"]
    return {row["feature"]: row["ks"]["statistic"] for row in features}


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("check")):
        write("mc.root", 0)
        write("data.root", 1, shift=0.25)
        train("x", ["x"])
        train("y", ["y"])
        yield


def test_a_failed_check_writes_its_report_and_every_kind_of_plot():
    output = {"report": "out/check.json", "plots": "out/plots"}
    outcome = check(model="x.json", features=["y"], output=output, plots={"format": "png"})
    assert outcome.code == 5
    assert "y has KS" in outcome.err
    report = json.loads(Path("out/check.json").read_text())
    assert (report["verdict"], report["judged"]) == ("differ", "after")
    expected = stats.ks_2samp(read_tree("mc.root")["x"], read_tree("data.root")["x"]).statistic
    assert distances(report, 0)["x"] == pytest.approx(expected)
    assert distances(report)["x"] < 0.02
    stems = {path.stem for path in Path("out/plots").glob("*.png")}
    assert stems == {"feature_x", "feature_y", "weights", "roc", "correlations"}

    tables = outcome.out.split("The classifier sees")[0].splitlines()
    assert max(map(len, tables)) <= 80
    after = report["categories"][0]["stages"][1]
    row = [line.split() for line in tables if line.startswith("x ")][1]
    tests = after["features"][0]
    in_json = [tests[t][k] for t in ("ks", "cvm", "mann_whitney") for k in ("statistic", "p")]
    assert list(map(float, row[1:7])) == pytest.approx(in_json, abs=0.005)
    assert f"{after['classifier']['auc']:.4f}" in outcome.out


def test_the_region_is_a_cut_that_a_job_takes():
    report = check("--json", features=["y > 0 ? y : y / 2", "z"]).report
    region = report["categories"][0]["stages"][0]["classifier"]["region"]
    inside = {side: {"files": name, "cut": region["cut"]} for side, name in SAMPLES.items()}
    (found,) = check("--json", features=["z"], **inside).report["categories"]
    for side in SAMPLES:
        assert found[f"{side}_events"] / EVENTS == pytest.approx(region[f"{side}_share"], abs=0.01)


def test_missing_values_are_found_and_named_as_a_cut():
    columns = read_tree("mc.root")
    write_tree("holes.root", {"z": np.where(columns["x"] > 1, np.nan, columns["y"])})
    (found,) = check("--json", features=["z"], target="holes.root").report["categories"]
    assert found["uncovered_share"] == pytest.approx((columns["x"] > 1).mean())
    cut = found["stages"][0]["classifier"]["region"]["cut"]
    inside = check("--json", features=["z"], target={"files": "holes.root", "cut": cut}).report
    assert inside["categories"][0]["target_events"] == (columns["x"] > 1).sum()


def test_a_chain_mends_what_each_link_leaves_and_alternatives_stand_beside_it():
    outcome = check("--json", model=["x.json", "y.json"], compare=["x.json", "y.json"])
    assert outcome.code == 0
    verdicts = {stage["name"]: stage["verdict"]["outcome"] for stage in outcome.report["stages"]}
    assert verdicts == {"none": "differ", "x + y": "agree", "x": "differ", "y": "differ"}
    alone = check(compare=["x.json", ["x.json", "y.json"]])
    assert "KS distances" in alone.out
    assert "Verdict (x + y): agree" in alone.out


@pytest.mark.parametrize("event_id", [[], ["event"]])
def test_folds_are_those_of_training_whatever_else_is_compared(event_id):
    samples = {side: {"files": name, "event_id": event_id} for side, name in SAMPLES.items()}
    (trained,) = train("keyed", ["x"], seed=7, **samples)["closure"]
    report = check("--json", model="keyed.json", features=["z"]).report
    assert distances(report)["x"] == pytest.approx(trained["ks_after"])


def test_another_event_id_is_refused_and_fresh_files_need_none():
    train("keyed", ["x"], original={"files": "mc.root", "event_id": "event"})
    outcome = check(model="keyed.json", original={"files": "mc.root", "event_id": "year"})
    assert (outcome.code, "event_id [event]" in outcome.err) == (2, True)
    write_tree("bare.root", {"x": np.random.default_rng(2).normal(size=EVENTS)})
    assert distances(check("--json", model="keyed.json", original="bare.root").report)["x"] < 0.025


def test_a_model_without_folds_is_refused_only_on_its_own_rows():
    def rows(parity):
        return {s: {"files": name, "cut": f"Entry$ % 2 == {parity}"} for s, name in SAMPLES.items()}

    train("whole", ["x"], folds=1, **rows(0))
    assert check(model="whole.json", **rows(1)).code == 0
    for job in ({}, rows(1) | {"target": rows(0)["target"]}):
        outcome = check(model="whole.json", **job)
        assert (outcome.code, "has no folds" in outcome.err) == (2, True)


@pytest.mark.parametrize("feature", ["x", "floor(20000 * x)"])
def test_training_rows_are_known_within_a_merged_file(feature):
    """The second feature often repeats a value by chance, as floats do in large samples."""
    train("whole", [feature], folds=1)
    write("fresh_mc.root", 5, events=3 * EVENTS)
    write("fresh_data.root", 6, shift=0.25)
    fresh = {"original": "fresh_mc.root", "target": "fresh_data.root"}
    assert check(model="whole.json", **fresh).code == 0
    for side, name in SAMPLES.items():
        old, new = read_tree(name)["x"], read_tree(fresh[side])["x"]
        write_tree("merged.root", {"x": np.r_[new[: 3 * EVENTS * (feature == "x")], old]})
        outcome = check(model="whole.json", **fresh | {side: "merged.root"})
        assert (outcome.code, f"rows of the {side}" in outcome.err) == (2, True)


def test_an_event_s_candidates_are_not_taken_for_independent():
    random = np.random.default_rng(0)
    for name in ("a.root", "b.root"):
        columns = dict(zip("uvw", np.repeat(random.normal(size=(3, 2000)), 4, axis=1), strict=True))
        write_tree(name, columns | {"own": random.normal(size=8000), "event": np.arange(8000) // 4})

    def stage(**keys):
        samples = {"original": {"files": "a.root"} | keys, "target": {"files": "b.root"} | keys}
        report = check("--json", features=["u", "v", "w", "own"], **samples).report
        return report["verdict"], report["categories"][0]["stages"][0]

    (naive, by_rows), (verdict, by_events) = stage(), stage(event_id="event")
    assert (naive, verdict) == ("differ", "inconclusive")
    assert by_rows["classifier"]["p"] < 1e-6 and by_events["classifier"]["p"] > 0.01
    once = stats.mannwhitneyu(*(read_tree(name)["u"][::4] for name in ("a.root", "b.root")))
    u, *_, own = (feature["mann_whitney"]["p"] for feature in by_events["features"])
    assert u == pytest.approx(once.pvalue, rel=0.1)
    assert own == pytest.approx(by_rows["features"][3]["mann_whitney"]["p"], rel=0.1)


def test_a_correction_is_not_applied_twice():
    job = {"model": "x.json", "input": "mc.root", "output": {"file": "rw.root"}}
    assert run_job("apply", job).code == 0
    weighted = {"files": "mc.root", "friends": "rw.root", "weight": "rw"}
    assert "already" in check(model="x.json", original=weighted).err
    outcome = check(model="y.json", original=weighted)
    assert (outcome.code, "name it under `model`" in outcome.err) == (0, True)


def test_samples_are_compared_within_categories():
    assert check(features=["by_year"]).code == 0
    assert "where year = 201" in check(features=["by_year"], categories=["year"]).err
    train("years", ["by_year"], categories=["year"])
    outcome = check("--json", model="years.json")
    assert outcome.code == 0
    assert [c["category"] for c in outcome.report["categories"]] == ["year = 2017", "year = 2018"]
    lacking = check(model="years.json", target={"files": "data.root", "cut": "year == 2017"})
    assert (lacking.code, "no events where year = 2018" in lacking.err) == (3, True)


def test_a_transfer_factor_must_get_the_yield_right():
    def target(weight):
        return {"files": "data.root", "weight": weight}

    train("transfer", ["x"], normalize="target", target=target(0.3))
    assert check(model="transfer.json", target=target(0.3)).code == 0
    assert "yield is 0.75" in check(model="transfer.json", target=target(0.4)).err
    assert check(model="x.json", target=target(0.4)).code == 0


def test_each_sample_keeps_its_own_defines():
    original = {"files": "mc.root", "define": {"u": "1000 * x"}}
    train(
        "units",
        ["u"],
        original=original,
        target={"files": "data.root", "define": {"u": "-1000 * y"}},
    )
    report = check("--json", model="units.json", features=["u / 2"]).report
    assert min(distances(report, 0).values()) > 0.08
    assert max(distances(report).values()) < 0.02
    renamed = check("--json", model={"file": "x.json", "define": {"x": "-y"}}).report
    assert distances(renamed) == {"-y": pytest.approx(0, abs=0.02)}


def test_rows_that_fail_the_cut_leave_no_trace():
    columns = read_tree("data.root")
    write_tree("blind.root", columns | {"x": np.where(columns["z"] > 1, 77.0, columns["x"])})
    reports = [
        check("--json", features=["x", "y"], target={"files": name, "cut": "z <= 1"}).report
        for name in ("data.root", "blind.root")
    ]
    assert reports[0] == reports[1]


def test_small_samples_are_inconclusive_and_fail_only_if_strict():
    job = {"features": ["z"], "target": {"files": "data.root", "cut": "event < 300"}}
    outcome = check(**job)
    assert (outcome.code, "inconclusive" in outcome.out) == (0, True)
    assert check(strict=True, **job).code == 5


def test_the_report_depends_on_neither_threads_nor_chunks(monkeypatch):
    job = {"model": "x.json", "features": ["y", "z"], "max_events": 15_000}
    first = check("--json", "--threads", 1, **job).report
    assert first["categories"][0]["target"]["events"] == 15_000
    assert first["categories"][0]["target"]["total"] == pytest.approx(EVENTS)
    monkeypatch.setattr("reweightkit.io.reader.CHUNK_ENTRIES", 3001)
    assert check("--json", "--threads", 3, **job).report == first


@pytest.mark.parametrize(
    ("job", "code", "message"),
    [
        ({}, 2, "name the `features`"),
        ({"features": ["yaer"]}, 2, "did you mean 'year'"),
        ({"features": ["x"], "classifier": "forest"}, 2, "random_forest"),
        ({"model": "none.json"}, 3, "none.json"),
        ({"features": ["x"], "target": {"files": "data.root", "cut": "x > 99"}}, 3, "no events"),
        ({"features": ["x"], "target": {"files": "data.root", "weight": -1}}, 3, "not positive"),
    ],
)
def test_bad_input_names_its_cause(job, code, message):
    outcome = check(**job)
    assert (outcome.code, message in outcome.err) == (code, True), outcome.err
