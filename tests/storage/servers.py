"""Real XRootD servers. They and their clients share a network that has only loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from support import unavailable

URL, TOKEN = "root://127.0.0.1:1094/", "?authz=zteos64:s3cret"
# Runs command lines and Python statements one after another, to import everything only once.
CLIENT = """
import json, os, sys
from pathlib import Path
from reweightkit.storage import remote, requests
from support import command
requests.PAUSES = (0, 0)
results = []
for step in json.loads(sys.argv[1]):
    if isinstance(step, str):
        exec(step)
    else:
        results.append(command(*step))
print(json.dumps(results))
"""


def url(name):
    return f"{URL}/data/{name}{TOKEN}"


def results(client):
    """The exit code, stdout and stderr of each command line."""
    out, err = client.communicate(timeout=120)
    assert client.returncode == 0, err
    assert "s3cret" not in out + err
    return json.loads(out)


class Network:
    def __init__(self, unshare):
        script = "ip link set lo up && echo up && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen([*unshare, "--net", "sh", "-c", script], **pipes)
        assert self._holder.stdout.readline() == b"up\n"
        self._enter = ["nsenter", f"-t{self._holder.pid}", "-U", "-n", "--preserve-credentials"]
        self._processes = []

    def start(self, line, **options):
        self._processes.append(subprocess.Popen([*self._enter, *line], **options))
        return self._processes[-1]

    def client(self, *steps, **environment):
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(Path.cwd())}
        line = [sys.executable, "-c", CLIENT, json.dumps(steps)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self.start(line, env=os.environ | environment, text=True, **pipes)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        self._holder.communicate()


class Server:
    def __init__(self, network, folder):
        self.client, self._network, self._folder = network.client, network, folder
        self.data = folder / "store" / "data"
        self.data.mkdir(parents=True)
        (folder / "store" / "frozen").mkdir()

    def start(self, settings=""):
        self.process = self.launch("xrootd", settings)
        self.await_log("xrootd", "initialization completed")

    def launch(self, name, settings):
        prefix, folder = os.environ.get("XROOTD_PREFIX"), self._folder
        if not (program := shutil.which(name, path=f"{prefix}/bin" if prefix else None)):
            unavailable("the xrootd server is missing: put it on the PATH or set XROOTD_PREFIX")
        (folder / f"{name}.cfg").write_text(
            f"all.adminpath {folder}/admin\nall.pidpath {folder}/admin\n"
            f"oss.localroot {folder}/store\nall.export /data\nall.export /frozen r/o\n{settings}"
        )
        with (folder / f"{name}.log").open("w") as log:
            line = [program, "-c", folder / f"{name}.cfg", "-I", "v4"]
            return self._network.start(line, stdout=log, stderr=log)

    def await_log(self, name, words, count=1):
        log, deadline = self._folder / f"{name}.log", time.monotonic() + 60
        while log.read_text().count(words) < count:
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def await_reading(self, client, count):
        """Wait until the server has read `count` bytes more than it had."""

        def bytes_read():
            return int(Path(f"/proc/{self.process.pid}/io").read_text().split()[1])

        goal = bytes_read() + count
        while bytes_read() < goal:
            assert client.poll() is None, client.communicate()
            time.sleep(0.005)


CLUSTER = """
all.role {role}
all.manager localhost:3121
cms.delay startup 1 servers 1 lookup 1 qdl 1
cms.space min 1m 1m
"""


def start_cluster(network, folder):
    """A manager at URL; returns its two servers."""
    manager, *servers = (Server(network, folder / name) for name in "mab")
    for k, node in enumerate([manager, *servers]):
        settings = CLUSTER.format(role="server" if k else "manager")
        node.launch("cmsd", settings + ("" if k else "xrd.port 3121\n"))
        node.await_log("cmsd", "phase 1")
        node.process = node.launch("xrootd", f"{settings}xrd.port {1094 + k}\n")
    manager.await_log("cmsd", "logged in", 3)
    manager.await_log("cmsd", "service enabled")
    return servers
