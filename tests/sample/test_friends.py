"""Friends in another order, and a tree's own weight, on files that ROOT wrote."""

import json
import shutil

import numpy as np
import pytest
import uproot

from support import read_tree, run_job, write_tree

N = 200
WRITE = f"""
import numpy, ROOT
def write(name, order, number="ev", index=None, reshuffled=False, weight=1.0, branch="y"):
    file, tree = ROOT.TFile(name + ".root", "recreate"), ROOT.TTree("events", "")
    ev, value = numpy.zeros(1, "i8"), numpy.zeros(1)
    tree.Branch(number, ev, number + "/L"), tree.Branch(branch, value, branch + "/D")
    for ev[0] in order:
        value[0] = ev[0] + 1
        tree.Fill()
    index and tree.BuildIndex(index)
    tree.SetBit(ROOT.TTree.kEntriesReshuffled, reshuffled), tree.SetWeight(weight)
    file.Write(), file.Close()
ordered, swapped = range({N}), [*range({N} - 2), {N} - 1, {N} - 2]
write("main", ordered, branch="x")
write("weighted", ordered, branch="x", weight=0.25)
write("threads", swapped, branch="x", reshuffled=True)
write("indexed", ordered, index="ev"), write("indexed_swapped", swapped, index="ev")
write("other_index", ordered, number="id", index="id")
write("reshuffled", ordered, reshuffled=True), write("reshuffled_swapped", swapped, reshuffled=True)
write("constant", [0] * {N}, branch="x"), write("reshuffled_constant", [0] * {N}, reshuffled=True)
"""
DRAW = """
import json, ROOT
def drawn(name, friend, weight):
    file = ROOT.TFile(name)
    tree = file.Get("events")
    tree.ResetBit(ROOT.TTree.kEntriesReshuffled)
    tree.AddFriend("events", friend)
    tree.Draw("0.5 >> h(1, 0, 1)", weight, "goff")
    return tree.GetHistogram().GetSumOfWeights()
sums = drawn("weighted.root", "o.root", "rw * x"), drawn("threads.root", "t.root", "rw")
print(json.dumps(sums))
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory, pyroot):
    pyroot(WRITE, cwd=(folder := tmp_path_factory.mktemp("friends")))
    with uproot.recreate(folder / "map.root") as file:
        file["two"] = np.array([2.0]), np.array([-1.0, 1.0])
    return folder


@pytest.fixture(autouse=True)
def files(written, here):
    shutil.copytree(written, here, dirs_exist_ok=True)


def apply(*arguments, output="o.root", **part):
    model = {"histogram": "map.root:two", "features": "0 * Entry$"}
    job = {"model": model, "input": {"files": "main.root"} | part, "output": {"file": output}}
    return run_job("apply", job, *arguments)


@pytest.mark.parametrize(
    ("friend", "more", "refusal"),
    [
        ("indexed", {}, None),
        ("indexed_swapped", {}, f"at entry {N - 2}, its ev is {N - 1}, not {N - 2}"),
        ("indexed_swapped", {"trust_friends": True}, "not in the order"),
        ("other_index", {}, "has an index"),
        ("other_index", {"trust_friends": True}, None),
        ("reshuffled", {}, "written by several threads"),
        ("reshuffled", {"trust_friends": True}, None),
        ("reshuffled", {"event_id": "ev", "cut": "ev >= 0"}, None),
        ("reshuffled_swapped", {"event_id": "ev"}, "not in the order"),
        ("reshuffled_constant", {"event_id": "ev", "files": "constant.root"}, "several threads"),
    ],
)
def test_a_friend_is_verified_or_refused(friend, more, refusal):
    done = apply(friends=f"{friend}.root", weight="y", **more)
    if refusal:
        assert (done.code, refusal in done.err) == (3, True), done.err
    else:
        assert done.code == 0, done.err
        np.testing.assert_array_equal(read_tree("o.root")["rw_total"], 2 * np.arange(1, N + 1))


def test_the_usual_numbers_are_compared_across_files_and_types():
    event = 2**33 + 1000 * np.arange(2 * N)
    for name, rows in (("a", slice(N)), ("b", slice(N, None))):
        write_tree(f"{name}.root", {"run": np.ones(N, "i4"), "event": event[rows]})
    write_tree("f.root", {"event": event.astype("f4"), "y": np.ones(2 * N)})
    assert apply(files=["a.root", "b.root"], friends="f.root", weight="y").code == 0
    assert apply(files=["b.root", "a.root"], friends="f.root", weight="y").code == 3
    trusted = apply(files=["b.root", "a.root"], friends="f.root", weight="y", trust_friends=True)
    assert (trusted.code, "not in the order" in trusted.err) == (0, True)


def test_a_trees_weight_counts_once_and_root_takes_the_friend_of_a_reshuffled_tree(pyroot):
    assert "own weight, 0.25" in apply(files="weighted.root").out
    assert (read_tree("o.root")["rw_total"] == 0.5).all()
    sample = {"files": "weighted.root", "friends": "o.root"}
    for weight in ("rw * x", "rw_total * x"):
        assert apply("--set=output.branch=next", output="n.root", weight=weight, **sample).code == 0
        ours = read_tree("n.root")["next_total"].sum() / 2
        assert ours == 0.5 * N * (N + 1) / 2
    done = apply(files="threads.root", output="t.root")
    assert (done.code, "ResetBit(TTree::kEntriesReshuffled)" in done.err) == (0, True)
    assert json.loads(pyroot(DRAW)) == [ours, 2 * N]
