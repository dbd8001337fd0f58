"""Checks each result, then times twinkern beside its peers. A ratio above 1 means that twinkern is faster.

GPU times have the data on the device. The GPU trials need PyTorch and CuPy, and use cuCIM if it is installed.
`survey --seed N` draws cases at random instead; `survey --help` lists its arguments.
"""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import call_trials
import chosen_trials
import cluster_trials
import direct_trials
import electrostatics_trials
import entropy_trials
import gravity_trials
import large_trials
import planet_trials
import poisson_trials
import pore_trials
import rows_trials
import sharing_trials
import signal_trials
import sparse_trials
import survey.command
import table_trials
import texture_trials
import twinkern as tk
from trials import (
    Experiment,
    Result,
    Trial,
    compiling_pool,
    copy_bandwidth,
    describe,
    judged,
    machine,
    measure,
    quieten_peers,
)

SUITES: dict[str, Callable[[bool], Iterator[Trial | Experiment | Result]]] = {
    "gpu-entropy": entropy_trials.gpu,
    "gpu-entropy-labels": partial(chosen_trials.few_labels, "gpu"),
    "gpu-entropy-whole": partial(texture_trials.whole, "gpu"),
    "gpu-texture": texture_trials.gpu_glcm,
    "gpu-calls": rows_trials.gpu_calls,
    "gpu-small-calls": call_trials.gpu,
    "gpu-poisson": poisson_trials.gpu,
    "gpu-poisson-direct": direct_trials.gpu,
    "gpu-poisson-peers": partial(chosen_trials.poisson, "gpu"),
    "gpu-pores": pore_trials.gpu,
    "gpu-clusters": cluster_trials.gpu,
    "gpu-gravity": gravity_trials.gpu,
    "gpu-gravity-small": partial(chosen_trials.small_systems, "gpu"),
    "gpu-planets": planet_trials.gpu,
    "gpu-rows": lambda with_peers: (
        trial for matrix in rows_trials.MATRICES for trial in rows_trials.gpu_matrix(with_peers, *matrix)
    ),
    "gpu-shapes": chosen_trials.gpu_shapes,
    "gpu-signals": signal_trials.gpu_signals,
    "gpu-sparse": sparse_trials.gpu,
    "gpu-streaming": large_trials.gpu,
    "cpu-entropy": entropy_trials.cpu,
    "cpu-entropy-labels": partial(chosen_trials.few_labels, "cpu"),
    "cpu-entropy-survey": chosen_trials.least_over_scikit_image,
    "cpu-entropy-whole": partial(texture_trials.whole, "cpu"),
    "cpu-texture": texture_trials.glcm,
    "cpu-rows": rows_trials.cpu,
    "cpu-signals": signal_trials.cpu_signals,
    "cpu-sparse": sparse_trials.cpu,
    "cpu-shapes": chosen_trials.cpu_shapes,
    "cpu-small-calls": call_trials.cpu,
    "cpu-poisson": poisson_trials.cpu,
    "cpu-poisson-direct": direct_trials.cpu,
    "cpu-poisson-peers": partial(chosen_trials.poisson, "cpu"),
    "cpu-pores": pore_trials.cpu,
    "cpu-electrostatics": electrostatics_trials.cpu,
    "cpu-gravity": gravity_trials.cpu,
    "cpu-gravity-small": partial(chosen_trials.small_systems, "cpu"),
    "cpu-clusters": cluster_trials.cpu,
    "cpu-planets": planet_trials.cpu,
    "cpu-sharing": sharing_trials.cpu,
    "cpu-files": large_trials.files,
    "cpu-tables": table_trials.cpu,
    "cpu-ranks": large_trials.ranks,
}


def _compile_peers(matrix: tuple[tuple[int, int], str]) -> None:
    import torch

    quieten_peers()
    for trial in rows_trials.gpu_matrix(True, *matrix):
        if "compile" in trial.peers:
            trial.peers["compile"]()
        torch.cuda.empty_cache()


def _results(suite: str, with_peers: bool, match: str, bandwidth: float | None) -> Iterator[Result | str]:
    """A failure is given as its message. One in a trial's set-up ends the suite."""
    try:
        if suite == "gpu-rows" and with_peers and not match:
            with compiling_pool() as pool:
                list(pool.map(_compile_peers, rows_trials.MATRICES))
        for trial in SUITES[suite](with_peers):
            name = trial["name"] if isinstance(trial, dict) else trial.name
            if not re.search(match, name):
                continue
            try:
                if isinstance(trial, Experiment):
                    yield judged(name, *trial.run(), trial.targets)
                else:
                    yield measure(trial, bandwidth) if isinstance(trial, Trial) else trial
            except Exception as error:
                yield f"{name:<44} FAILED: {error}"
    except Exception as error:
        yield f"{suite:<44} FAILED: {error!r}"


def main() -> None:
    quieten_peers()
    if sys.argv[1:2] == ["survey"]:
        sys.exit(survey.command.main(sys.argv[2:]))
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
        ratios = []
        for result in _results(suite, not arguments.quick, arguments.match, bandwidth):
            if isinstance(result, str):
                failures += 1
                print(result, flush=True)
                continue
            results.append({"suite": suite, **result})
            print(describe(results[-1]), flush=True)
            ratios += [ratio for peer, ratio in results[-1]["speedups"].items() if peer == "cuBLAS"]
            if arguments.json:
                arguments.json.write_text(
                    json.dumps({"machine": machine(), "copy": bandwidth, "trials": results}, indent=1)
                )
        if suite == "gpu-rows" and ratios:
            print(f"gemv over cuBLAS, geometric mean: {statistics.geometric_mean(ratios):.3f}x (target 1.1)")
    missed = sum(bool(result["missed"]) for result in results)
    print(f"{len(results)} results checked; {missed} miss a target; {failures} failed")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
