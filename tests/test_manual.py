"""The worked analyses find the truth, and every job, command and link in the manual works."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import awkward as ak
import jsonschema
import numpy as np
import pytest
import uproot
import yaml

from reweightkit.config.schema import JOB_COMMANDS, job_schema
from reweightkit.example import generate as b_decays
from reweightkit.example.nanoaod import generate as nanoaod
from support import REPO, command

DOCS = REPO / "docs"
PAGES = [REPO / "README.md", *sorted(DOCS.rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
CHAIN = ("splot", "splot_rare", "train_reweighter", "check", "apply", "measure")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def first_line(job):
    return job.splitlines()[0].removeprefix("# ")


def run(line):
    done = command(*shlex.split(line, comments=True)[1:])
    assert done.code == 0, f"{line}\n{done.err}"
    assert done.out or "-q" in line


@pytest.fixture
def make(here, monkeypatch):
    """Write the analyses, and give a function that runs Make and returns its exit code."""
    program = shutil.which("make")
    monkeypatch.setenv("PATH", os.defpath)  # as when the environment is not activated
    assert command("init", ".").code == 0
    return lambda *arguments: subprocess.run([program, "-s", *arguments]).returncode


def assert_found(report, truths, precision):
    """Each result lies within 3 statistical errors of its truth, and those errors are small."""
    quantities = json.loads(Path(report).read_text())["quantities"]
    for name, truth in truths.items():
        value, error = (np.array(quantities[name][key]) for key in ("value", "statistical"))
        assert np.all(np.abs(value - truth) < 3 * error), (name, value, error, truth)
        assert np.all(error < precision.get(name, np.inf) * truth), name


def true_efficiency(passes, hardness):
    rng = np.random.RandomState(1)
    years = [b_decays.true_signal(rng, 30_000, year, hardness) for year in b_decays.FIRST_RUN]
    return np.mean([passes(events).mean() for events in years])


def test_the_branching_ratio_and_the_manual(make):
    """One test, since the manual's examples build on the files of this analysis."""
    assert make() == 0
    assert Path("out/jpsipi_mc_rw.root").exists()
    truths = {
        "ratio": b_decays.BRANCHING_RATIO,
        "eff_control": true_efficiency(lambda events: events["B_PT"] > 2500, 1),
        "eff_rare": true_efficiency(b_decays.tight, b_decays.PION_HARDNESS),
    }
    assert_found("out/results.json", truths, {"ratio": 0.1, "eff_control": 0.01, "eff_rare": 0.03})
    assert make("--question") == 0
    assert "variation method" in Path("out/results.tex").read_text()
    variation = "fit.tails=--set species.signal.shape=student_t"
    assert make(variation, "VARIATIONS=tails") == 0
    assert "variation tails" in Path("out/results.tex").read_text()
    assert command("init", ".").code == 2

    done = set()
    for job in sorted(Path("configs").glob("*.yaml")):
        line = first_line(job.read_text())
        schema = json.loads(Path(f"schemas/{line.split()[1]}.json").read_text())
        jsonschema.validate(yaml.safe_load(job.read_text()), schema)
        if job.stem not in CHAIN:  # drawing is slow, and the chain has done enough of it
            run(line + " --set output.plots=" * ("  plots: out" in job.read_text()))
        done.add(line)
    assert len(done) == len(list((REPO / "configs").glob("*.yaml")))

    for page in PAGES:
        for job in blocks(page, "yaml"):
            if (line := first_line(job)).startswith("reweightkit "):
                Path(line.split()[2]).write_text(job)
                run(line)
        text = "".join(blocks(page, "console")).replace("\\\n", " ")
        for line in re.findall(r"^\$ (reweightkit .*)", text, re.MULTILINE):
            if line not in done:
                run(line)
        for code in blocks(page, "python"):
            exec(compile(code, page.name, "exec"), {})


def true_template(process, cross_section, edges, n=300_000):
    """What a process puts into the bins of the signal region, from many events of the truth."""
    events = process(np.random.RandomState(1), n)
    tagged = ak.any((events.Jet.pt > 30) & (events.Jet.btagDeepFlavB > 0.3), axis=1)
    isolated = events.Muon.pfRelIso04_all[:, 0] < 0.15
    selected = (ak.num(events.Electron) == 0) & tagged & isolated & (events.MET_pt >= 50)
    ht = ak.to_numpy(ak.sum(events.Jet.pt[selected], axis=1)).clip(edges[0], edges[-1])
    return np.histogram(ht, edges)[0] * cross_section * nanoaod.LUMINOSITY / n


def test_the_background_estimate(make):
    assert make("-C", "nanoaod") == 0
    assert make("-C", "nanoaod", "--question") == 0
    templates = uproot.open("nanoaod/out/templates.root")
    for name in ("ttbar_jet_scaleUp", "multijet_cross_sectionDown", "multijet_eigen1Up"):
        assert name in templates
    edges = templates["ttbar"].axis().edges()
    skimmed = nanoaod.TTBAR_CROSS_SECTION * nanoaod.SKIM_EFFICIENCY
    truths = {
        "ttbar": true_template(nanoaod.ttbar, skimmed, edges),
        "multijet": true_template(nanoaod.multijet, nanoaod.MULTIJET_CROSS_SECTION, edges),
    }
    truths |= {f"n_{name}": template.sum() for name, template in truths.items()}
    assert_found("nanoaod/out/results.json", truths, {"n_ttbar": 0.02, "n_multijet": 0.05})


def is_part(part, whole):
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and is_part(value, whole[key]) for key, value in part.items())
    return part == whole


@pytest.fixture(scope="module")
def validators():
    """For a job of each command and for a sample, with no key required at the top."""
    schemas = [job_schema(name) for name in JOB_COMMANDS]
    schemas.append(schemas[0]["$defs"]["Part"] | {"$defs": schemas[0]["$defs"]})
    return [jsonschema.Draft202012Validator(schema | {"required": []}) for schema in schemas]


@each_page
def test_pieces_of_jobs_are_valid(page, validators):
    """A piece that begins with `# From FILE` must also be what that file says."""
    for text in blocks(page, "yaml"):
        piece = yaml.safe_load(text)
        assert any(validator.is_valid(piece) for validator in validators), text
        if (line := first_line(text)).startswith("From "):
            source = REPO / "reweightkit" / "example" / line.split()[1]
            assert is_part(piece, yaml.safe_load(source.read_text())), text


def test_the_schema_refuses_a_misspelt_key(validators):
    job = {"model": "m.json", "input": {"files": "a.root", "cutt": "x"}}
    assert not any(validator.is_valid(job) for validator in validators)


def anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())


def test_the_reference_is_up_to_date():
    spec = importlib.util.spec_from_file_location("generate", DOCS / "generate.py")
    spec.loader.exec_module(generate := importlib.util.module_from_spec(spec))
    assert generate.reference() == (DOCS / "reference.md").read_text(), "run `make docs`"
    headings = anchors(DOCS / "reference.md")
    assert len(set(headings)) == len(headings)


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_index_leads_to_every_page():
    listed = {DOCS / target for target, _ in links(DOCS / "README.md")}
    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "README.md"}


def test_a_wheel_holds_all_that_init_needs(here):
    source = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "out", "build", "sample_data"
    )
    shutil.copytree(REPO, "source", symlinks=True, ignore=source)
    install = "install", "--quiet", "--no-deps", "--no-build-isolation", "--target=site", "./source"
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    for analysis in ("reweightkit/example", "reweightkit/example/nanoaod"):
        jobs = set(os.listdir(REPO / analysis / "configs"))
        assert set(os.listdir(f"site/{analysis}/configs")) == jobs
        assert Path("site", analysis, "Makefile").is_file()
    for name in ("reweightkit_cli/main.py", "bin/reweightkit"):
        assert Path("site", name).is_file()
