"""Every job in configs/, and every command and Python example in the manual, works as shown."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from support import REPO, command

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
CHAIN = ("splot", "train_reweighter", "check", "apply", "measure")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def first_line(job):
    return job.read_text().splitlines()[0].removeprefix("# ")


def run(line):
    done = command(*shlex.split(line, comments=True)[1:])
    assert done.code == 0, f"{line}\n{done.err}"
    assert done.out or "-q" in line


def test_the_example_and_the_manual(here, monkeypatch):
    """One test, since each step builds on the files of those before it."""
    monkeypatch.setenv("PATH", os.defpath)  # as when the environment is not activated
    assert command("init", ".").code == 0
    make = [shutil.which("make"), "-s"]
    subprocess.run(make, check=True, capture_output=True)
    assert Path("out/jpsipi_mc_rw.root").exists()
    assert subprocess.run([*make, "--question"]).returncode == 0
    assert "variation method" in Path("out/results.tex").read_text()
    subprocess.run(
        [*make, "fit.tails=--set species.signal.shape=student_t", "-W", "Makefile"], check=True
    )
    assert "variation tails" in Path("out/results.tex").read_text()
    assert command("init", ".").code == 2

    done = set()
    for job in sorted(Path("configs").glob("*.yaml")):
        schema = Path(f"schemas/{first_line(job).split()[1]}.json")
        jsonschema.validate(yaml.safe_load(job.read_text()), json.loads(schema.read_text()))
        if job.stem not in CHAIN:
            run(first_line(job))
        done.add(first_line(job))
    assert len(done) == len(list((REPO / "configs").glob("*.yaml")))

    for page in PAGES:
        text = "".join(blocks(page, "console")).replace("\\\n", " ")
        for line in re.findall(r"^\$ (reweightkit .*)", text, re.MULTILINE):
            if line not in done:
                run(line)
        for code in blocks(page, "python"):
            exec(compile(code, page.name, "exec"), {})


def test_the_schema_refuses_a_misspelt_key():
    from reweightkit.config.schema import job_schema

    job = {"model": "m.json", "input": {"files": "a.root", "cutt": "x"}}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job, job_schema("apply"))


def test_the_reference_is_up_to_date():
    spec = importlib.util.spec_from_file_location("generate", REPO / "docs" / "generate.py")
    spec.loader.exec_module(generate := importlib.util.module_from_spec(spec))
    assert generate.reference() == (REPO / "docs" / "reference.md").read_text(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles}


def test_a_wheel_holds_all_that_init_needs(here):
    source = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "out", "build", "sample_data"
    )
    shutil.copytree(REPO, "source", symlinks=True, ignore=source)
    install = "install", "--quiet", "--no-deps", "--no-build-isolation", "--target=site", "./source"
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    jobs = {job.name for job in (REPO / "configs").iterdir()}
    assert set(os.listdir("site/reweightkit/example/configs")) == jobs
    for name in ("reweightkit/example/Makefile", "reweightkit_cli/main.py", "bin/reweightkit"):
        assert Path("site", name).is_file()
