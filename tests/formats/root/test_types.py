"""Real ROOT writes every kind of branch, and says which values they hold."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest

from reweightkit.errors import InputError, JobError
from reweightkit.formats import open_source
from reweightkit.formats.root import fields
from support import command

MACRO = Path(__file__).with_name("write_types.C")


@pytest.fixture(scope="module")
def written(run_macro, tmp_path_factory):
    """The folder, and ROOT's values by tree and name."""
    folder, values = tmp_path_factory.mktemp("types"), {}
    for line in run_macro(MACRO, folder).splitlines():
        if line.startswith("VALUES"):
            head, *rows = line.split("|")
            _, tree, name = head.split()
            values.setdefault(tree, {})[name] = [np.array(row.split(), float) for row in rows]
    return folder, values


def compare(source, name, expected):
    column = source.column(name)
    assert column.nbytes(0, 9) > 0 or name.startswith("late")
    pieces = [column.empty(), column.read(0, 7), column.read(7, 111), column.read(111, 150)]
    rows = [np.array(row, float).ravel() for piece in pieces for row in ak.to_list(piece)]
    assert list(map(len, rows)) == list(map(len, expected)), name
    # uproot rounds a quantised field to a float.
    tolerance = 1e-7 if name == "quantised" else 0
    np.testing.assert_allclose(np.hstack(rows), np.hstack(expected), tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("tree", "count"), [("leaves", 170), ("no_offsets", 15), ("split", 45), ("fields", 20)]
)
def test_every_type_has_roots_values(written, tree, count):
    folder, values = written
    source = open_source(str(folder / "types.root"), tree)
    assert len(values[tree]) >= count
    for name, expected in values[tree].items():
        compare(source, name, expected)


def test_large_clusters_are_read_by_the_page(written, monkeypatch):
    monkeypatch.setattr(fields, "_LARGE_CLUSTER", 0)
    folder, values = written
    source = open_source(str(folder / "types.root"), "fields")
    assert all(isinstance(source.column(n), fields.PagedField) for n in ("rvec", "array", "half"))
    for name, expected in values["fields"].items():
        compare(source, name, expected)


@pytest.mark.parametrize(("tree", "readable"), [("unsplit", 7), ("bare", 30)])
def test_other_layouts_are_read_right_or_refused_as_sound(written, tree, readable):
    folder, values = written
    source = open_source(str(folder / "types.root"), tree)
    for name, expected in values["split"].items():
        try:
            compare(source, name, expected)
            readable -= 1
        except InputError as error:
            assert "damaged" not in str(error)
    assert readable <= 0


def test_inspect_shows_them_all(written):
    trees = command("inspect", written[0] / "types.root", "--json").report["trees"]
    by_name = {tree["name"]: tree for tree in trees}
    assert by_name["leaves"]["branches"]["counted"] == "a/F:k/I:v[k]/F"
    odd = by_name["odd"]
    assert (odd["weight"], odd["index"], odd["is_reshuffled"]) == (0.25, ["same", "x"], True)


@pytest.mark.parametrize(
    ("tree", "name", "error", "reason"),
    [
        ("odd", "twice", InputError, "exists 2 times, with different values"),
        ("odd", "elsewhere", InputError, "has its values in another file"),
        ("odd", "short", InputError, "was filled 10 times, but its tree has 150"),
        ("leaves", "mixed", JobError, r"use its members \(d, f, s, c, o\)"),
        ("leaves", "worded.text", JobError, "holds text"),
        ("unsplit", "packed.plain", InputError, r"packed float \(Packed::ranged\)"),
    ],
)
def test_a_refusal_gives_the_true_reason(written, tree, name, error, reason):
    with pytest.raises(error, match=reason):
        open_source(str(written[0] / "types.root"), tree).column(name).read(0, 5)


def test_namesakes_that_agree_are_read(written):
    source = open_source(str(written[0] / "types.root"), "odd")
    assert source.column("same").read(0, 3).tolist() == [0, 1, 2]


def test_a_damaged_page_is_noticed(written, tmp_path):
    sound = written[0] / "types.root"
    column = open_source(str(sound), "fields").column("whole")
    content = bytearray(sound.read_bytes())
    content[column.pages(0, column.columns[0])[0].locator.offset + 20] ^= 1
    (tmp_path / "a.root").write_bytes(content)
    with pytest.raises(InputError, match="may be damaged: a page does not match its checksum"):
        open_source(str(tmp_path / "a.root"), "fields").column("whole").read(0, 5)
