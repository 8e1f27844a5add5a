import glob
import os
from pathlib import Path

import pytest

from reweightkit.errors import InputError, JobError
from reweightkit.storage.paths import Place, fill, find_files, split_tree


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(*entries):
    return [place.location for place in find_files(entries)]


def test_globs_come_in_natural_order(here):
    touch("g10.root", "g2.root", "g1.root")
    assert found("g*.root") == ["g1.root", "g2.root", "g10.root"]


@pytest.mark.parametrize(
    "pattern",
    ["**/*.root", "**", "d/**/a.root", "*/a.root", "*/*/[ab].r??t", "d/.*", "./d//*", "*/../?.*"],
)
def test_globs_match_what_python_matches(here, pattern):
    touch("a.root", "d/a.root", "d/.b.root", "d/e/b.root", "d/e/f/a.root", ".g/a.root")
    touch("d/folder.root/x")
    for spelt in (pattern, f"{here}/{pattern}"):
        expected = [name for name in glob.glob(spelt, recursive=True) if os.path.isfile(name)]
        assert sorted(map(Path, found(spelt))) == sorted(map(Path, expected))


@pytest.mark.parametrize("pattern", ["mc/**/*.root", "mc/*/*.root", "mc/job_*/a.root"])
def test_a_folder_that_cannot_be_read_is_an_error(here, pattern):
    touch("mc/job_1/a.root", "mc/job_2/a.root")
    here.chmod(0o755)
    Path("mc/job_2").chmod(0)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root reads everything
    try:
        with pytest.raises(InputError, match="the folder mc/job_2: Permission denied"):
            found(pattern)
    finally:
        os.seteuid(user)
        Path("mc/job_2").chmod(0o755)


def test_a_file_with_brackets_is_not_a_pattern(here):
    touch("g1.root", "g[1].root")
    assert found("g[1].root") == ["g[1].root"]


def test_no_match_and_repeats_are_errors(here):
    touch("a.root")
    with pytest.raises(InputError, match=r"no file matches b\*"):
        found("a.root", "b*.root")
    with pytest.raises(JobError, match="named twice"):
        found("*.root", "./a.root")


def test_lists_as_people_save_them(here):
    touch("a b.root", "é#1.root", "c.root")
    text = '# run 2\r\n\r\n  a b.root  \r\né#1.root # good\r\n"c.root",\r\n'
    Path("list.txt").write_bytes(text.encode("utf-8-sig"))
    assert found("@list.txt") == ["a b.root", "é#1.root", "c.root"]


def test_variables(here, monkeypatch):
    monkeypatch.setenv("DATA", "d")
    monkeypatch.setenv("HOME", "/h")
    assert found("${DATA}/a.root", "~/b.root") == ["d/a.root", "/h/b.root"]
    with pytest.raises(JobError, match="NO_SUCH is not set"):
        found("${NO_SUCH}/a.root")


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("a.root:Dir/T", Place("a.root", "Dir/T")),
        ("12:30/a.root", Place("12:30/a.root")),
        ("a.root.1:T", Place("a.root.1", "T")),
        ("root://host:1094//a.root", Place("root://host:1094//a.root")),
        ("root://host:1094//a.root?authz=x:T", Place("root://host:1094//a.root?authz=x", "T")),
        ("root://host//a.root:T?authz=x:y", Place("root://host//a.root?authz=x:y", "T")),
        ("root://host//a.root?authz=zteos64:MDA", Place("root://host//a.root?authz=zteos64:MDA")),
        ("root://h//a.root?authz=zteos64:MDA:T", Place("root://h//a.root?authz=zteos64:MDA", "T")),
    ],
)
def test_colons(text, place):
    assert split_tree(text) == place


def test_templates():
    assert fill("o/{parent}_{stem}.root", "mc/7/t.v2.root", ".") == "o/7_t.v2.root"
    assert fill("o/{path}.root", "mc/7/t.root", "mc") == "o/7/t.root"
    assert fill("{path}", "root://host//eos/u/7/t.root?authz=x", "root://host//eos/u") == "7/t"
    with pytest.raises(JobError, match="below the sample's `base`"):
        fill("{path}", "../t.root", ".")
    with pytest.raises(JobError, match="did you mean 'stem'"):
        fill("{steam}", "t.root", ".")


def test_a_name_that_is_not_utf8_is_refused(here):
    touch("\udce9.root")
    with pytest.raises(InputError, match="is not UTF-8"):
        found("*.root")
