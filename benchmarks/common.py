"""What the benchmarks share: the public data, timing and tables."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
SHARED = REPO.parent / "shared"
DATA = SHARED / "data"


def arguments(description):
    """A parser with the options of every benchmark."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small version")
    parser.add_argument("--threads", type=int, default=1, help="for us and the peers alike")
    return parser


def best_time(function, repeats=3, clock=time.perf_counter):
    """The shortest of several runs, in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def table(header, rows):
    """Print a Markdown table, each row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)


# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(command, repeats=1, codes=(0,), **environment):
    """Run a whole process. Return its shortest time in seconds, and its peak memory in MB."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    runs = []
    for _ in range(repeats):
        done = subprocess.run(launch, capture_output=True, text=True, env=environment, check=True)
        code, seconds, kilobytes = done.stdout.split()
        if int(code) not in codes:
            raise RuntimeError(f"{command} ended with {code}:\n{done.stderr}")
        runs.append((float(seconds), int(kilobytes) // 1024))
    return min(runs)
