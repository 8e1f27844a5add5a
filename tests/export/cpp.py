"""Compile and run C++ on columns of events."""

import shutil
import subprocess
from pathlib import Path

import awkward as ak
import numpy as np

from support import unavailable

WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wtrigraphs -Werror"
TYPES = {"bool": "bool", "float32": "float", "float64": "double"}


def compiler(*arguments):
    if not shutil.which("g++"):
        unavailable("g++ is missing")
    line = ["g++", "-std=c++17", *WARNINGS.split(), *arguments]
    return subprocess.run(line, capture_output=True, text=True)


def run(source, *flags):
    """Return the lines that the program prints."""
    Path("main.cpp").write_text(source)
    built = compiler("main.cpp", "-o", "main", "-pthread", *flags)
    assert built.returncode == 0, built.stderr[:5000]
    done = subprocess.run(["./main"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def _literal(value):
    if isinstance(value, list):
        return "{" + ", ".join(map(_literal, value)) + "}"
    if isinstance(value, float):
        return value.hex().replace("nan", "NAN").replace("inf", "INFINITY")
    return str(value).lower() + "u" * (value >= 2**63)


def declare(name, column):
    """A C++ array with an element for each event; a list is a std::vector."""
    dtype = ak.to_numpy(ak.ravel(column)).dtype.name
    element = TYPES.get(dtype, f"std::{dtype}_t")
    for _ in range(column.ndim - 1):
        element = f"std::vector<{element}>"
    return f"const {element} {name}[] = {_literal(column.tolist())};\n"


PRINTING = """
#include <cstdio>
#include <stdexcept>
#include <vector>
void show(double x) { std::printf("%.17g ", x); }
template <class T>
void show(const std::vector<T>& many) { for (const T& x : many) show(x); }
#define PRINT(events, value) \\
  for (int i = 0; i < events; ++i) \\
    try { show(value); } catch (const std::domain_error&) { std::printf("refused "); } \\
  std::puts("");
"""


def numbers(line):
    return np.array(line.split(), float)
