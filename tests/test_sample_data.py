"""The committed sample data is what its generator makes, and its truth branches are true."""

import awkward as ak
import numpy as np
import pytest
import uproot

from reweightkit.example.generate import TREE, write_sample_data
from support import REPO, read_tree

FOLDER = REPO / "sample_data"
FEATURES = ["B_PT", "B_P", "B_ETA", "B_IPCHI2", "B_VCHI2", "B_TAU", "K_PT", "nSPDHits"]


@pytest.fixture(scope="module")
def data():
    return read_tree(FOLDER / "data.root", TREE)


def test_committed_files_hold_what_the_generator_makes(tmp_path):
    write_sample_data(tmp_path)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == sorted(path.name for path in FOLDER.glob("*.root"))
    for name in names:
        with uproot.open(tmp_path / name) as made, uproot.open(FOLDER / name) as committed:
            assert committed.classname_of(TREE) == "TTree"
            assert made[TREE].typenames() == committed[TREE].typenames()
            for branch in made[TREE].keys():  # noqa: SIM118
                a, b = (ak.ravel(f[TREE][branch].array()).to_numpy() for f in (made, committed))
                same = np.allclose(a, b, rtol=1e-6) if a.dtype.kind == "f" else np.array_equal(a, b)
                assert same, (name, branch)


def ks_distance(a, weights, b):
    grid = np.quantile(b, np.linspace(0.01, 0.99, 50))[:, None]
    return np.abs(np.average(a <= grid, 1, weights) - np.mean(b <= grid, 1)).max()


def test_true_weights_turn_simulation_into_signal(data):
    mc = read_tree(FOLDER / "jpsik_mc.root", TREE)

    def largest_distance(weights):
        return max(ks_distance(mc[f], weights, data[f][data["is_signal"]]) for f in FEATURES)

    assert 0.15 < largest_distance(mc["pid_weight"]) < 0.2
    assert largest_distance(mc["pid_weight"] * mc["true_weight"]) < 0.017


def test_only_the_corrected_mass_depends_on_the_mass(data):
    for species in (data["is_signal"], ~data["is_signal"]):
        columns = [data[name][species] for name in ("B_M", "B_MCORR", *FEATURES)]
        corrected, *others = np.corrcoef(columns)[0, 1:]
        assert corrected > 0.6
        assert np.abs(others).max() < 0.025


def test_event_numbers_are_unique(data):
    assert len(np.unique(data["eventNumber"])) == len(data["eventNumber"])
