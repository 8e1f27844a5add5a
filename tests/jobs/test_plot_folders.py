"""What every command's plots folder has in common."""

import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from support import run_job, write_tree

JOB = {
    "original": "mc.root",
    "target": "data.root",
    "features": "x",
    "method": "bins",
    "output": {"plots": "plots"},
    "plots": {"format": "png"},
}


@pytest.fixture(autouse=True)
def samples(here):
    rng = np.random.default_rng(0)
    for name, mean in (("mc.root", 0), ("data.root", 0.3)):
        x, year = rng.normal(mean, 1, 3000), rng.choice(3, 3000, p=[0.2, 0.5, 0.3])
        write_tree(name, {"x": x, "<script>": x, "year": year})


class Index(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], []
        self.feed(Path("plots/index.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_the_index_has_the_tables_and_every_plot_and_keeps_text_as_text():
    job = JOB | {"features": "`<script>`", "categories": "year"}
    report = run_job("train-reweighter", job, "--set", "plots.max_categories=1", "--json").report
    index, files = Index(), {path.name for path in Path("plots").glob("*.png")}
    own = {f"year_1_{stem}" for stem in ("feature_script", "weights", "weight_vs_script")}
    assert files == {f"{stem}.png" for stem in ("categories", "feature_script", "weights", *own)}
    assert {a for a in index.addresses if not a.startswith(("data:image/png", "#"))} == files
    assert sum(address.startswith("data:") for address in index.addresses) == len(files)
    assert "script" not in index.tags and "`<script>`" in index.text
    assert f"{report['categories'][1]['original_events']:,}" in index.text
    assert any("Of the 3 categories" in words for words in index.text)


def test_somebody_s_own_index_is_not_replaced():
    Path("plots").mkdir()
    Path("plots/index.html").write_text("<h1>My talks</h1>")
    done = run_job("train-reweighter", JOB)
    assert done.code == 2 and "--force" in done.err
    assert Path("plots/index.html").read_text() == "<h1>My talks</h1>"
    assert run_job("train-reweighter", JOB, "--force").code == 0
    assert run_job("train-reweighter", JOB, "--dry-run").code == 0


def test_no_command_loads_matplotlib_before_it_draws():
    script = """
import importlib, pkgutil, sys, reweightkit.jobs
for module in pkgutil.iter_modules(reweightkit.jobs.__path__):
    importlib.import_module(f"reweightkit.jobs.{module.name}")
print("matplotlib" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
