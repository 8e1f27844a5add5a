"""Real ROOT judges the copies: uproot opens wrongly spliced trees that ROOT finds damaged."""

import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import uproot

from reweightkit.errors import InputError, JobError
from reweightkit.formats.root.splice import check_extendable, extend_copy
from reweightkit.formats.root.tree import RootTree
from support import write_tree

HERE = Path(__file__).parent
TYPES = {"rw": np.dtype("f8"), "rw_status": np.dtype("i4"), "rw_replicas": np.dtype(("f8", (3,)))}
NOTE = "π and a long text " * 30

PUBLIC = [
    "Run2012BC_DoubleMuParked_Muons_1000evts_rntuple_v1-0-0-0:Events",
    "nanoAOD_2015_CMS_Open_Data_ttbar:Events",
    "ntpl001_staff_rntuple_v1-0-0-0:Staff",
    "rntviewer-testfile-multiple-rntuples-v1-0-0-0:A",
    "rntviewer-testfile-multiple-rntuples-v1-0-0-0:B",
    "uproot-HZZ-objects:events",
    "uproot-HZZ:events",
    *(f"uproot-Zmumu{codec}:events" for codec in ("", "-lz4", "-lzma", "-uncompressed", "-zstd")),
    "uproot-double32-float16:tree",
    "uproot-empty:tree",
    "uproot-hepdata-example:ntuple",
    "uproot-issue31:T",
    "uproot-leaflist:tree",
    *(f"uproot-nesteddirs:{folder}/tree" for folder in ("one", "one/two", "three")),
    "uproot-small-evnt-tree-fullsplit:tree",
    "uproot-small-evnt-tree-nosplit:tree",
    "uproot-small-flat-tree:tree",
    "uproot-stl_containers:tree",
    "uproot-vectorVectorDouble:t",
]
WRITTEN = [
    "analysis:B2JpsiK/DecayTree",
    *(f"{name}:events" for name in ("befriended", "unflushed", "branchref", "ntupled")),
    *(f"{name}:events" for name in ("branchless", "clusters", "late_field", "no_entries")),
    *(f"{name}:events" for name in ("uproot_tree", "uproot_ntuple", "second_copy")),
]
# Padded with a hole, so that the new baskets cross 2 GB, or all that is new lies beyond 4 GB.
PADDED = {
    "analysis:B2JpsiK/DecayTree:crossing": 2_000_000_000 - 100_000,
    "analysis:B2JpsiK/DecayTree:beyond": 4_400_000_000,
    "befriended:events:beyond": 4_400_000_000,
    "ntupled:events:beyond": 4_400_000_000,
    "clusters:events:beyond": 4_400_000_000,
}
CASES = [*PUBLIC, *WRITTEN, *PADDED]

JUDGE = """
import json, sys, ROOT
ROOT.gROOT.LoadMacro(sys.argv[1])
ROOT.collect_complaints()

def complaints():
    found = sorted(set(map(str, ROOT.complaints)))
    ROOT.complaints.clear()
    return found

def look(path):
    file, lines = ROOT.TFile.Open(path), ROOT.Lines()
    ROOT.describe(file, lines)
    note = file.Get("note")
    found = dict(lines=list(map(str, lines)), uuid=file.GetUUID().AsString())
    found["note"] = note.GetName() if note else None
    found["classes"] = [info.GetName() for info in file.GetStreamerInfoList()]
    file.Close()
    return found | dict(complaints=complaints())

def values(case, *paths):
    return list(ROOT.new_values(case["tree"], paths, case["ntuple"]))

def merge(path, target):
    merger = ROOT.TFileMerger(False, False)
    merger.SetPrintLevel(0)
    merger.OutputFile(target, "RECREATE")
    added = merger.AddFile(path, False) and merger.AddFile(path, False)
    return added and merger.PartialMerge(merger.kAll | merger.kKeepCompression)  # as hadd -fk

verdicts = {}
for name, case in json.loads(sys.argv[2]).items():
    copy, merged = case["copy"], case["copy"] + ".merged.root"
    verdict = verdicts[name] = dict(old=look(case["original"]))
    verdict["old"]["merged"] = merge(case["original"], merged)
    verdict["old"]["complaints"] += complaints()
    verdict["new"] = look(copy)
    verdict["values"] = values(case, copy)
    verdict["chained"] = None if case["ntuple"] else values(case, copy, copy)
    verdict["merged"] = merge(copy, merged) and values(case, merged)
    file = ROOT.TFile.Open(copy, "UPDATE")
    file.WriteObject(ROOT.TObjString("later"), "note")
    file.Close()
    verdict["updated"] = look(copy)
    verdict["new"]["complaints"] += verdict["updated"]["complaints"]
json.dump(verdicts, open("verdicts.json", "w"))
"""


def columns(count):
    rw = np.random.default_rng(1).normal(size=count)
    return {"rw": rw, "rw_status": np.arange(count) % 7 - 1, "rw_replicas": rw[:, None] + [1, 2, 3]}


def pad(path, size):
    """Lengthen a file by a hole that is marked as a gap between records."""
    with path.open("r+b") as file:
        end = file.seek(0, os.SEEK_END)
        while end < size:
            gap = min(size - end, 10**9)
            file.seek(end)
            file.write(struct.pack(">i", -gap))
            end += gap
        file.truncate(size)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, pyroot, shared):
    folder = tmp_path_factory.mktemp("splice")
    pyroot("import sys, ROOT; ROOT.gROOT.Macro(sys.argv[1])", HERE / "write_inputs.C", cwd=folder)
    for path in (shared / "data" / "formats").iterdir():
        (folder / path.name).symlink_to(path)
    x = np.arange(500, dtype=np.float32)
    write_tree(folder / "uproot_tree.root", {"x": x})
    with uproot.recreate(folder / "uproot_ntuple.root") as file:
        file.mkrntuple("events", {"x": x}).extend({"x": x})
    second = Path(write_tree(folder / "second_copy.root", {"x": x}))
    extend_copy(second, "events", {"first": np.dtype("f8")}, [{"first": x}], {"note": "outdated"})
    return folder


@pytest.fixture(scope="module")
def verdicts(inputs, pyroot):
    cases = {}
    for number, case in enumerate(CASES):
        stem, tree = case.split(":")[:2]
        original, copy = inputs / f"{stem}.root", inputs / f"copy{number}.root"
        with uproot.open(original) as file:
            check_extendable(file, tree, TYPES)
            entries, is_ntuple = file[tree].num_entries, "RNTuple" in file.classname_of(tree)
        shutil.copyfile(original, copy)
        if case in PADDED:
            pad(copy, PADDED[case])
        extend_copy(copy, tree, TYPES, [columns(entries)], {"note": NOTE})
        cases[case] = {"original": str(original), "copy": str(copy), "tree": tree}
        cases[case] |= {"ntuple": is_ntuple, "entries": entries}
    pyroot(JUDGE, HERE / "describe.C", json.dumps(cases), cwd=inputs)
    found = json.loads((inputs / "verdicts.json").read_text())
    return {case: cases[case] | found[case] for case in cases}


@pytest.mark.parametrize("case", CASES)
def test_root_finds_the_old_content_and_the_new_branches(verdicts, case):
    verdict = verdicts[case]
    old, new = verdict["old"], verdict["new"]
    assert set(new["complaints"]) <= set(old["complaints"])
    lines = [re.sub("^key TNtupleD? ", "key TTree ", line).rstrip() for line in old["lines"]]
    assert [line.rstrip() for line in new["lines"]] == lines
    assert verdict["updated"]["lines"] == new["lines"]
    assert (new["note"], verdict["updated"]["note"]) == (NOTE, "later")
    assert new["uuid"] != old["uuid"]
    needed = {"TObjString"} if verdict["ntuple"] else {"TObjString", "TBranch", "TLeafD", "TLeafI"}
    assert set(new["classes"]) >= set(old["classes"]) | needed

    expected = np.column_stack(list(columns(verdict["entries"]).values())).ravel().tolist()
    assert verdict["values"] == expected
    assert verdict["merged"] == (old["merged"] and 2 * expected)
    assert old["merged"] or case == "uproot_ntuple:events"  # ROOT cannot merge what uproot writes
    assert verdict["ntuple"] or verdict["chained"] == 2 * expected


def test_the_cases_hold_what_they_are_meant_to(verdicts):
    lines = verdicts["analysis:B2JpsiK/DecayTree"]["new"]["lines"]
    assert "index 39983" in lines
    assert sum(line.startswith("key TTree DecayTree;") for line in lines) > 1
    assert any("thrice" in line for line in lines if line.startswith("aliases"))
    assert any(line.count('"$ref"') == 2 for line in lines if line.startswith("user info"))
    assert "references 1" in verdicts["branchref:events"]["new"]["lines"]


def test_hadd_accepts_copies(verdicts, root_bin, tmp_path):
    verdict, merged = verdicts["analysis:B2JpsiK/DecayTree"], tmp_path / "merged.root"
    crossing = verdicts["analysis:B2JpsiK/DecayTree:crossing"]["copy"]
    command = [root_bin / "hadd", merged, verdict["copy"], crossing]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Error" not in done.stderr
    with uproot.open(merged) as file:
        rw = file[verdict["tree"]]["rw"].array(library="np")
        assert file["Luminosity/LumiTuple"].num_entries == 6
    np.testing.assert_array_equal(rw, np.tile(columns(verdict["entries"])["rw"], 2))


def test_a_copy_beyond_two_gigabytes_can_be_extended_again(verdicts):
    verdict = verdicts["befriended:events:beyond"]
    more = np.arange(50.0)
    extend_copy(Path(verdict["copy"]), "events", {"more": more.dtype}, [{"more": more}], {})
    with uproot.open(verdict["copy"]) as file:
        assert file["events"].keys() == ["event", "n", "x", "pt", *TYPES, "more"]


def test_every_other_public_tree_is_of_an_old_version(inputs, shared):
    refused = []
    for path in (shared / "data" / "formats").iterdir():
        with uproot.open(path) as file:
            for tree in file.keys(cycle=False, filter_classname=["TTree", "TNtuple*", "*RNTuple"]):
                if f"{path.stem}:{tree}" not in PUBLIC:
                    with pytest.raises(InputError, match="mode: friend"):
                        check_extendable(file, tree, TYPES)
                    refused.append(file[tree].class_version)
    assert sorted(refused) == [5, 5, 5, 5, 16]


@pytest.mark.parametrize(
    ("stem", "reason"),
    [
        ("pointing", "a TLegendEntry in its UserInfo seems to point"),
        ("later_field", "gained fields after its first cluster"),
    ],
)
def test_what_is_not_safe_is_refused(inputs, stem, reason):
    message = f"'events' in .*{stem}.root: .*{reason}.*mode: friend"
    with uproot.open(inputs / f"{stem}.root") as file, pytest.raises(InputError, match=message):
        check_extendable(file, "events", TYPES)


@pytest.mark.parametrize(
    ("stem", "tree", "name"),
    [
        ("analysis", "B2JpsiK/DecayTree", "pt"),
        ("analysis", "B2JpsiK/DecayTree", "twice"),
        ("uproot-leaflist", "tree", "y"),
        ("uproot-small-evnt-tree-fullsplit", "tree", "F64"),
        ("late_field", "events", "late"),
    ],
)
def test_a_name_in_use_is_refused(inputs, stem, tree, name):
    message = f"already has .* '{name}'.*mode: friend"
    with uproot.open(inputs / f"{stem}.root") as file, pytest.raises(JobError, match=message):
        check_extendable(file, tree, ["rw", name])


def test_a_char_is_signed_in_an_rntuple_too(inputs):
    tree = RootTree(str(inputs / "chars.root"), None)
    values = [tree.column(name).read(0, 1).tolist() for name in ("charge", "charges", "hits")]
    assert values == [[-1], [[-1, -2]], [200]]
