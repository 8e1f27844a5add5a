"""root:// files on a real server. It and its clients share a network that has only loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from reweightkit.errors import without_tokens
from reweightkit.storage import remote
from reweightkit.storage.staging import provenance_at
from support import command, read_tree, unavailable, write_tree

URL, TOKEN = "root://127.0.0.1:1094/", "?authz=Bearer%20s3cret"
CONFIGURATION = """
all.adminpath {folder}/admin
all.pidpath {folder}/admin
oss.localroot {folder}/store
all.export /data
all.export /frozen r/o
"""
# Runs command lines and Python statements one after another, to import everything only once.
CLIENT = """
import json, os, sys
from pathlib import Path
from reweightkit.storage import remote
from support import command
remote.PAUSES = (0, 0)
results = []
for step in json.loads(sys.argv[1]):
    if isinstance(step, str):
        exec(step)
    else:
        results.append(command(*step))
print(json.dumps(results))
"""


class Server:
    def __init__(self, unshare, folder):
        prefix = os.environ.get("XROOTD_PREFIX")
        self._program = shutil.which("xrootd", path=f"{prefix}/bin" if prefix else None)
        if not self._program:
            unavailable("the xrootd server is missing: put it on the PATH or set XROOTD_PREFIX")
        self._folder, self.process = folder, None
        self.data = folder / "store" / "data"
        self.data.mkdir(parents=True)
        (folder / "store" / "frozen").mkdir()
        script = "ip link set lo up && echo up && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._network = subprocess.Popen([*unshare, "--net", "sh", "-c", script], **pipes)
        assert self._network.stdout.readline() == b"up\n"
        self._enter = ["nsenter", f"-t{self._network.pid}", "-U", "-n", "--preserve-credentials"]

    def start(self, settings=""):
        text = CONFIGURATION.format(folder=self._folder) + settings
        (self._folder / "xrootd.cfg").write_text(text)
        log = self._folder / "xrootd.log"
        with log.open("w") as output:
            line = [*self._enter, self._program, "-c", self._folder / "xrootd.cfg", "-I", "v4"]
            self.process = subprocess.Popen(line, stdout=output, stderr=output)
        while "initialization completed" not in log.read_text():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.01)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self):
        self.kill()
        self._network.communicate()

    def await_reading(self, client, count):
        """Wait until the server has read `count` bytes more than it had."""

        def bytes_read():
            return int(Path(f"/proc/{self.process.pid}/io").read_text().split()[1])

        goal = bytes_read() + count
        while bytes_read() < goal:
            assert client.poll() is None, client.communicate()
            time.sleep(0.005)

    def client(self, *steps, **environment):
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(Path.cwd())}
        line = [*self._enter, sys.executable, "-c", CLIENT, json.dumps(steps)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(line, env=os.environ | environment, text=True, **pipes)


def results(client):
    """The exit code, stdout and stderr of each command line."""
    out, err = client.communicate(timeout=120)
    assert client.returncode == 0, err
    assert "s3cret" not in out + err
    return json.loads(out)


@pytest.fixture
def server(unshare, files, tmp_path_factory):
    server = Server(unshare, tmp_path_factory.mktemp("x"))
    for name in ("mc.root", "data.root", "big.root", "model.json"):
        shutil.copy(name, server.data)
    yield server
    server.close()


def url(name):
    return f"{URL}/data/{name}{TOKEN}"


def local_weights(*inputs):
    assert command("apply", "model.json", *inputs, "-o", "local.root").code == 0
    return read_tree("local.root")["rw"]


def leftovers(folder):
    return [path.name for path in folder.rglob(".*")]


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("root://host//a.root?authz=secret&x=1", "root://host//a.root"),
        ("root://host//a.root?&authz=secret", "root://host//a.root"),
        ("roots://me:secret@host:1094//a.root", "roots://me@host:1094//a.root"),
        ("root://host//run?/year=2018/a?.root?t=secret", "root://host//run?/year=2018/a?.root"),
        ("local?name=1.root", "local?name=1.root"),
    ],
)
def test_redact(location, shown):
    assert remote.redact(location) == without_tokens(location) == shown


def test_a_missing_client_names_the_extra(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "XRootD", None)
    done = command("apply", "model.json", url("mc.root"), "-o", "out.root")
    assert done.code == 2
    assert "`xrootd` extra" in done.err


def test_reading_globbing_and_uploading(server):
    parts = [server.data / f"job_{number}" / "out.root" for number in (1, 2, 10)]
    for number, path in enumerate(parts):
        write_tree(path, {"x": np.linspace(-1, number, 100)})
    (server.data / "job_log").write_text("a file among the folders")
    job = {"original": {"files": url("mc.root"), "friends": url("new/rw.root"), "weight": "rw"}}
    job |= {"target": url("data.root"), "features": "x", "method": "bins"}
    job["output"] = {"model": url("second.json"), "report": url("report.json")}
    Path("train.yaml").write_text(json.dumps(job))
    to_friend = ["apply", url("model.json"), url("mc.root") + ":events", "-o", url("new/rw.root")]
    server.start()
    done = results(
        server.client(
            to_friend,
            to_friend,  # our own output is replaced
            [*to_friend, "--skip-existing", "--json"],
            ["apply", "model.json", url("job_*/ou?.root"), "-o", "globbed.root"],
            [
                "apply",
                "model.json",
                url("big.root"),
                "-o",
                url("{stem}_copy.root"),
                "--set=output.mode=copy",
            ],
            ["train-reweighter", "train.yaml", "-v"],
            ["apply", "model.json", url("**/job_*/**/out.root"), "-o", "deep.root"],
        )
    )
    assert [code for code, _, _ in done] == [0] * 7, done
    assert json.loads(done[2][1])["skipped"] == [f"{URL}/data/new/rw.root"]
    np.testing.assert_array_equal(
        read_tree(server.data / "new/rw.root")["rw"], local_weights("mc.root")
    )
    for name in ("globbed.root", "deep.root"):
        np.testing.assert_array_equal(read_tree(name)["rw"], local_weights(*parts))
    copy = read_tree(server.data / "big_copy.root")
    np.testing.assert_array_equal(copy["rw"], local_weights("big.root"))
    np.testing.assert_array_equal(copy["x"], read_tree("big.root")["x"])
    assert not leftovers(server.data) + leftovers(Path.cwd())

    records = [provenance_at(str(server.data / name)) for name in ("new/rw.root", "big_copy.root")]
    texts = [(server.data / name).read_text() for name in ("second.json", "report.json")]
    assert "s3cret" not in "".join(texts + [record.model_dump_json() for record in records])


def test_what_a_retry_cannot_cure(server):
    (server.data / "text.root").write_text("no ROOT file")
    server.start()
    cases = {
        (url("absent.root"), "out.root"): (3, "absent.root"),
        (url("absent/*.root"), "out.root"): (3, "no file matches"),
        (url("text.root"), "out.root"): (3, "not a ROOT file"),
        (url("mc.root"), url("data.root")): (2, "--force"),
        (url("mc.root"), f"{URL}/data/mc.root"): (2, "is an input"),
        (url("mc.root"), "root://127.0.0.1//data/./mc.root"): (2, "is an input"),
        (url("mc.root"), f"{URL}/frozen/out.root"): (2, "cannot write"),
    }
    done = results(server.client(*(["apply", "model.json", i, "-o", o] for i, o in cases)))
    for (code, _, err), (expected, message) in zip(done, cases.values(), strict=True):
        assert (code, message in err, "trying again" in err) == (expected, True, False), err
    assert (server.data / "mc.root").read_bytes() == Path("mc.root").read_bytes()


def test_an_upload_is_compared_with_the_checksum_of_the_server(server):
    server.start("xrootd.chksum adler32")
    before = set(server.data.iterdir())
    no_reading_back = "remote.RemoteFile = None"
    spoil = "send = remote._send; remote._send = lambda path, url: send(path, url) + 1"
    good, bad = (["apply", "model.json", "mc.root", "-o", url(n)] for n in ("a.root", "b.root"))
    (first, _, _), (second, _, err) = results(server.client(no_reading_back, good, spoil, bad))
    assert (first, second) == (0, 4)
    assert "arrived damaged (tried 3 times)" in err
    assert set(server.data.iterdir()) == before | {server.data / "a.root"}


SLOW = "xrootd.fslib throttle default\nthrottle.throttle data 4m interval 50\n"


@pytest.mark.parametrize(("mode", "fate"), [("friend", signal.SIGKILL), ("copy", signal.SIGSTOP)])
def test_a_server_that_dies_or_hangs_in_mid_read_gives_exit_4_and_no_output(server, mode, fate):
    server.start(SLOW)
    line = ["apply", "model.json", url("big.root"), "-o", "out/o.root", f"--set=output.mode={mode}"]
    client = server.client(line, XRD_REQUESTTIMEOUT="2", XRD_CONNECTIONWINDOW="1")
    server.await_reading(client, 1_000_000)
    server.process.send_signal(fate)
    ((code, _, err),) = results(client)
    assert code == 4, err
    assert f"cannot read {URL}/data/big.root" in err
    assert not list(Path().glob("out/*"))


def test_a_read_survives_a_restart_of_the_server(server):
    server.start(SLOW)
    steps = "remote.PAUSES = (1, 4)", ["apply", "model.json", url("big.root"), "-o", "o.root"]
    client = server.client(*steps)
    server.await_reading(client, 1_000_000)
    server.kill()
    server.start()
    ((code, _, err),) = results(client)
    assert code == 0, err
    np.testing.assert_array_equal(read_tree("o.root")["rw"], local_weights("big.root"))
