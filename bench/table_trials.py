"""Reading tables of text, beside numpy.loadtxt."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from large_trials import command
from trials import Result, judged

# The format of a number, the delimiter and the columns.
_TABLES = {
    "8 columns": ("%.6f", ",", 8),
    "8 columns of 17 digits, aligned": ("%24.16e", " ", 8),
    "2,000 columns": ("%.6f", "\t", 2000),
    "1 column": ("%.3f", ",", 1),
    "8 columns with decimal commas": ("%.6f", ";", 8),
}
_LOADTXT = """
import sys, numpy as np
lines = (line.replace(",", ".") for line in open(sys.argv[1])) if sys.argv[2] == ";" else sys.argv[1]
print(np.loadtxt(lines, delimiter=sys.argv[2].strip(" ") or None, ndmin=2).sum(0)[0])
"""


def _write(path: Path, megabytes: int, style: str, delimiter: str, width: int) -> None:
    np.savetxt(path, np.random.default_rng(0).normal(0, 50, (200_000 // width, width)), style, delimiter)
    block = path.read_bytes().replace(b".", b"," if delimiter == ";" else b".")
    path.write_bytes(block * round(megabytes * 1e6 / len(block)))


def _best(work: Any, turns: int) -> tuple[float, Any]:
    """The least wall time, and the result."""
    times = []
    for _ in range(turns):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def cpu(with_peers: bool) -> Iterator[Result]:
    """Each as a whole process that sums the columns, with its start-up in both the time and the memory."""
    for megabytes in (40, 400) if with_peers else (40,):
        for name, (style, delimiter, width) in _TABLES.items():
            with tempfile.TemporaryDirectory() as folder:
                _write(path := Path(folder, "table.csv"), megabytes, style, delimiter, width)
                size, turns = path.stat().st_size, 3 if megabytes < 100 else 1
                line = ["reduce", path, "--op", "sum"]
                peer = [sys.executable, "-c", _LOADTXT, str(path), delimiter]
                theirs, expected = _best(lambda peer=peer: float(subprocess.check_output(peer)), turns)
                ours, summary = _best(lambda line=line: command(*line), turns)
                capped = command(*line, "--max-memory", "200M")
                if not np.allclose([summary["values"][0], capped["values"][0]], expected, rtol=1e-9):
                    raise AssertionError(f"{name}: the sum is {summary['values'][0]}, not {expected}")
            figures = {"s": ours, "x as long": ours / theirs, "bytes a byte": summary["peak"] / size}
            figures["MB under a cap of 200"] = capped["peak"] / 1e6
            limits = {"x as long": 2.0, "bytes a byte": 4.0, "MB under a cap of 200": 200.0}
            yield judged(f"{megabytes} MB in {name}", figures, {}, limits)
