"""Checks each result, then times twinkern beside its peers. A ratio above 1 means that twinkern is faster.

GPU times have the data on the device. The GPU trials need PyTorch and CuPy, and use cuCIM if it is installed.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import entropy_trials
import gravity_trials
import large_trials
import poisson_trials
import rows_trials
import twinkern as tk
from trials import Result, Trial, copy_bandwidth, describe, measure

SUITES: dict[str, Callable[[bool], Iterator[Trial | Result]]] = {
    "gpu-entropy": entropy_trials.gpu,
    "gpu-calls": rows_trials.gpu_calls,
    "gpu-poisson": poisson_trials.gpu,
    "gpu-gravity": gravity_trials.gpu,
    "gpu-rows": lambda with_peers: (
        trial for matrix in rows_trials.MATRICES for trial in rows_trials.gpu_matrix(with_peers, *matrix)
    ),
    "gpu-streaming": large_trials.gpu,
    "cpu-entropy": entropy_trials.cpu,
    "cpu-rows": rows_trials.cpu,
    "cpu-poisson": poisson_trials.cpu,
    "cpu-gravity": gravity_trials.cpu,
    "cpu-files": large_trials.files,
    "cpu-ranks": large_trials.ranks,
}


def _compile_peers(matrix: tuple[tuple[int, int], str]) -> None:
    import torch

    warnings.simplefilter("ignore")
    for trial in rows_trials.gpu_matrix(True, *matrix):
        if "compile" in trial.peers:
            trial.peers["compile"]()
        torch.cuda.empty_cache()


def compile_peers() -> None:
    """Fills torch.compile's cache on all cores, which one process would take minutes to do."""
    workers = max(1, min(os.cpu_count() or 1, tk.hardware().gpu_bytes // (5 << 30)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_compile_peers, rows_trials.MATRICES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"any of {', '.join(SUITES)}, or their start; all by default",
    )
    parser.add_argument("--match", default="", metavar="PATTERN", help="only the trials whose names match")
    parser.add_argument("--quick", action="store_true", help="leave out the peers that take long")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Bad rank filter performance|.*is experimental")

    found = tk.hardware()
    suites = [
        name
        for name in SUITES
        if name.startswith(tuple(arguments.suites or [""])) and (found.gpu or name.startswith("cpu"))
    ]
    if not suites:
        parser.error("no such suite can run here")
    bandwidth = copy_bandwidth() if any(name.startswith("gpu") for name in suites) else None
    print(
        f"cpu: {found.threads} threads, {found.instruction_sets[-1]}; gpu: {found.gpu or 'none'}"
        + (f", copies at {bandwidth:.0f} GB/s" if bandwidth else "")
    )
    results: list[Result] = []
    failures = 0
    for suite in suites:
        if suite == "gpu-rows" and not arguments.quick and not arguments.match:
            compile_peers()
        ratios = []
        for trial in SUITES[suite](not arguments.quick):
            name = trial.name if isinstance(trial, Trial) else trial["name"]
            if not re.search(arguments.match, name):
                continue
            try:
                results.append(measure(trial, bandwidth) if isinstance(trial, Trial) else trial)
            except Exception as error:
                failures += 1
                print(f"{name:<44} FAILED: {error}", flush=True)
                continue
            print(describe(results[-1]), flush=True)
            ratios += [ratio for peer, ratio in results[-1]["speedups"].items() if peer == "cuBLAS"]
            if arguments.json:
                arguments.json.write_text(
                    json.dumps({"gpu": found.gpu, "copy": bandwidth, "trials": results}, indent=1)
                )
        if suite == "gpu-rows" and ratios:
            print(f"gemv over cuBLAS, geometric mean: {statistics.geometric_mean(ratios):.3f}x (target 1.1)")
    missed = sum(bool(result["missed"]) for result in results)
    print(f"{len(results)} results checked; {missed} miss a target; {failures} failed")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
