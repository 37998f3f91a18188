"""What the benchmarks share: running commands as users do, and describing the machine."""

import importlib.metadata
import itertools
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# PyTorch's best on glibc. Our commands ask for the same themselves.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
# A pretrained encoder without its shortcuts.
EXACT = {"model.precision": "float32", "model.patch_share": 1}


class Outcome(NamedTuple):
    out: str
    seconds: float
    peak_gigabytes: float


def run_module(module: str, *arguments: object, **environment: str) -> Outcome:
    words, start = [sys.executable, "-m", module, *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(words, stdout=out, stderr=err, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0), err.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(words)} failed:\n{err.read()}")
        return Outcome(out.read(), time.perf_counter() - start, usage.ru_maxrss / 1e6)


def read_log(run: Path) -> list[dict[str, float]]:
    file = run / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def step_milliseconds(log: list[dict[str, float]]) -> list[float]:
    """For each stretch between two log lines, without the first, which holds the compilation."""
    return [1e3 * (b["seconds"] - a["seconds"]) / (b["step"] - a["step"]) for a, b in itertools.pairwise(log[1:])]


def print_machine(*packages: str) -> None:
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", *packages))
    facts = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", facts.read_text()) if facts.exists() else None
    print(f"{os.cpu_count()} cores, {named[1] if named else platform.machine()},", end=" ")
    print(f"Python {platform.python_version()}, {versions}\n")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(cells: Iterable[str]) -> None:
    cells = list(cells)
    print_row(*cells)
    print_row(*["---"] * len(cells))
