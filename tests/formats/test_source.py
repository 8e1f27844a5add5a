"""What holds for a source of any format."""

import os
import shutil
from itertools import pairwise

import awkward as ak
import numpy as np
import pytest
import uproot

from reweightkit.errors import InputError
from reweightkit.formats import open_source, source
from reweightkit.formats.files import decoding
from reweightkit.formats.source import chunk_ranges

X = np.arange(1000.0)


def write(kind, pieces):
    """Write a basket, cluster or row group of each piece; a ROOT file is updated in place."""
    if kind == "Parquet":
        ak.to_parquet_row_groups((ak.Array({"x": x}) for x in pieces), "a.data", compression=None)
        return "a.data"
    if not os.path.exists("a.data"):
        uproot.recreate("a.data", compression=None).close()
    with uproot.update("a.data") as file:
        if "events" in file:
            del file["events"]
        make = file.mktree if kind == "TTree" else file.mkrntuple
        tree = make("events", {"x": ak.Array(pieces[0]).type.content})
        for x in pieces:
            tree.extend({"x": x})
    return "a.data"


@pytest.fixture(params=["TTree", "RNTuple", "Parquet"])
def kind(request, here):
    return request.param


def test_the_fingerprint_follows_the_content_and_not_the_file(kind):
    first = open_source(write(kind, [X]))
    assert open_source(shutil.copy("a.data", "copy.data")).fingerprint == first.fingerprint
    if kind != "Parquet":
        with uproot.update("a.data") as file:
            file["note"] = "text"
        assert open_source("a.data").fingerprint == first.fingerprint
    second = open_source(write(kind, [999 - X]))
    assert second.entries == first.entries
    assert second.fingerprint != first.fingerprint


@pytest.mark.parametrize("closed", [False, True])
def test_a_file_that_is_overwritten_while_in_use_is_refused(kind, closed):
    other = shutil.move(write(kind, [-X, -X]), "other.data")
    os.utime(write(kind, [X, X]), (0, 0))
    opened = open_source("a.data")
    column = opened.column("x")
    assert column.read(0, 1000).tolist() == X.tolist()
    if closed:
        opened.close()
    shutil.copyfile(other, "a.data")
    with pytest.raises(InputError, match="a.data changed while it was in use"):
        column.read(1000, 2000)


def test_chunks_are_sized_by_bytes_wherever_the_lists_are_long(kind, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 80_000)
    lists = [
        ak.unflatten(np.ones(200 * length), np.full(200, length)) for length in (1, 1, 1000, 1)
    ]
    column = open_source(write(kind, lists)).column("x")
    ranges = list(chunk_ranges([(column, 0)], 5, 800, 2**18))
    assert ranges[0] == (5, 400)
    assert all(a[1] == b[0] for a, b in pairwise(ranges))
    sizes = [ak.count(column.read(*entries)) for entries in ranges]
    assert (max(sizes), sum(sizes)) == (pytest.approx(9500, abs=500), 200_595)


def test_running_out_of_memory_is_no_damage():
    with pytest.raises(MemoryError), decoding("a.root"):
        raise MemoryError
