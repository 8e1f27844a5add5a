"""Branches with a value for each object, in friends and copies. Real ROOT must read them."""

from itertools import product
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from reweightkit.errors import JobError
from reweightkit.formats import open_source, sink_for
from reweightkit.formats.provenance import Provenance
from reweightkit.formats.root import writer
from reweightkit.formats.root.splice import rows
from reweightkit.formats.sink import ListOf
from support import write_tree

TYPES = {
    "rw": ListOf(np.dtype("f8"), "Jet_pt"),
    "rw_replicas": ListOf(np.dtype(("f8", (3,))), "Jet_pt"),
    "rw_status": ListOf(np.dtype("i4"), "Jet_pt"),
    "rw_event": np.dtype("f8"),
    "mu": ListOf(np.dtype("f8"), "Muon_pt"),
}
COUNTS = {
    "mixed": np.r_[np.zeros(300, int), np.arange(700) % 5, 400, 1, 0],  # one exceeds a basket
    "bare": np.zeros(40, int),
    "empty": np.zeros(0, int),
}
CASES = list(product(["TTree", "RNTuple"], ["friend", "copy"], COUNTS))


def columns(counts):
    flat = np.arange(counts.sum()) / 4
    return {
        "rw": ak.unflatten(flat, counts),
        "rw_replicas": ak.unflatten(flat[:, None] + np.arange(3), counts),
        "rw_status": ak.unflatten(np.arange(len(flat), dtype="i4") % 3, counts),
        "rw_event": counts / 2,
        "mu": ak.unflatten(np.ones((counts % 2).sum()), counts % 2),
    }


def write(folder, kind, mode, sample):
    counts, stem = COUNTS[sample], f"{kind}_{mode}_{sample}"
    x, original = np.arange(len(counts), dtype="f4"), folder / f"{stem}_in.root"
    if kind == "TTree":
        write_tree(original, {"x": x})
    else:
        with uproot.recreate(original) as file:
            ntuple = file.mkrntuple("events", {"x": "f4"})
            for cluster in filter(len, np.split(x, [200, 500])):
                ntuple.extend({"x": cluster})
    like, whole = open_source(str(original)), columns(counts)
    chunks = ({k: v[at : at + 77] for k, v in whole.items()} for at in range(0, len(x), 77))
    record = Provenance(version="1", job={}, inputs=[like.span()])
    sink_for("a.root", mode).write(folder / f"{stem}.root", like, TYPES, chunks, record)
    return f"{stem}.root", original.name


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "BLOCK_BYTES", 8000)
        patch.setattr(writer, "_BASKET_BYTES", 12_000)
        return folder, {case: write(folder, *case) for case in CASES}


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_we_read_them_back(written, case):
    folder, files = written
    source = open_source(str(folder / files[case][0]))
    for name, values in columns(COUNTS[case[2]]).items():
        assert ak.array_equal(
            source.column(name).read(0, source.entries), values, check_regular=False
        )


def test_root_reads_and_merges_them(written, run_macro):
    folder, cases = written
    lines = (f"{c[0]} {f[1] if c[1] == 'friend' else '-'} {f[0]}\n" for c, f in cases.items())
    (folder / "cases.txt").write_text("".join(lines))
    printed = run_macro(Path(__file__).with_name("read_lists.C"), folder).splitlines()
    words = [line.split() for line in printed if line.startswith("FOUND")]
    found = {(way, file): np.array(values, float) for _, way, file, *values in words}
    for (kind, _, sample), (file, _) in cases.items():
        is_merged = "RNTuple_copy" not in file  # hadd aborts on the old pages, which are uproot's
        for name, times in [(file, 1), (f"merged_{file}", 2)][: 1 + is_merged]:
            c = {key: ak.concatenate([v] * times) for key, v in columns(COUNTS[sample]).items()}
            pairs = ak.concatenate([c["rw"][..., None], c["rw_replicas"][..., 2:]], axis=2)
            read = ak.concatenate([ak.num(c["rw"])[:, None], ak.flatten(pairs, axis=2)], axis=1)
            np.testing.assert_array_equal(found["Reader", name], ak.ravel(read), name)
            if kind == "TTree":
                drawn = [ak.ravel(c[key]) for key in ("rw", "rw_status", "rw_replicas", "mu")]
                expected = ak.concatenate([*drawn, ak.num(c["rw"])])
                np.testing.assert_array_equal(found["Draw", name], expected, name)


def test_the_name_of_a_counter_must_be_free(here):
    like = open_source(write_tree("a.root", {"nrw": np.ones(3)}))
    with pytest.raises(JobError, match="already has a branch, leaf or alias 'nrw'"):
        sink_for("b.root", "copy").check(like, TYPES)
    with pytest.raises(JobError, match="'nmu' would name both"):
        sink_for("b.root").check(like, TYPES | {"nmu": np.dtype("f8")})
