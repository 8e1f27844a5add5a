import numpy as np
import uproot

from support import command, run_job, write_tree


def test_a_model_and_its_output_are_described(here):
    write_tree("a.root", {"x": np.linspace(0, 1, 999)})
    sample = {"files": "a.root", "define": {"y": "2 * x"}}
    job = {"original": sample, "target": sample, "features": "y", "method": "bins"}
    run_job("train-reweighter", job | {"output": {"model": "m.json", "file": "o.root"}})

    model = command("inspect", "m.json", "--json").report
    assert (model["features"], model["define"], model["branches"]) == (
        ["y"],
        {"y": "2 * x"},
        ["rw"],
    )
    assert "original: a.root; 999 entries" in command("inspect", "m.json").out

    output = command("inspect", "o.root", "--json").report
    assert output["trees"][0]["branches"] == {"rw": "double", "rw_status": "int32_t"}
    assert output["provenance"]["models"][0]["checksum"] == model["checksum"]
    assert output["provenance"]["inputs"][0]["uuid"] == str(uproot.open("a.root").file.uuid)
    assert "input: a.root (entries 0 to 999)" in command("inspect", "o.root").out
    assert command("inspect", "job.yaml").code == 3


def test_every_public_file_is_described(shared):
    for path in (shared / "data" / "formats").glob("*.root"):
        report = command("inspect", path, "--json").report
        assert report["trees"] or report["other_objects"]
