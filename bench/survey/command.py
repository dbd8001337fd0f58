"""Draws cases of each job at random, checks each result, and times it beside the best peer that is installed.

A ratio is that peer's time over twinkern's, so one under 1 is a loss. A seed draws the same cases anywhere.
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import shlex
import statistics
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import wait
from dataclasses import asdict, dataclass
from pathlib import Path

import twinkern as tk
from trials import compiling_pool, is_present, machine, quieten_peers

from .case import Case, Device, Outcome, first_line, peers_limited_to, run
from .draw import Draw, PinError
from .entropy import Entropy
from .gemv import Gemv
from .gravity import Gravity
from .poisson import Poisson
from .rows import Rows

JOBS: dict[str, type[Case]] = {
    "entropy": Entropy,
    "rows": Rows,
    "gemv": Gemv,
    "poisson": Poisson,
    "gravity": Gravity,
}


@dataclass
class Entry:
    job: str
    number: int
    case: Case
    outcome: Outcome | None = None
    failure: str | None = None

    @property
    def name(self) -> str:
        return f"{self.case.device}-{self.job}-{self.number}"

    def __str__(self) -> str:
        if self.outcome is None:
            return f"{'FAILED':>8}  {self.name:<16} {self.case}: {self.failure}"
        ours = f"{self.name:<16} {self.case}: {self.outcome.milliseconds:.3g} ms"
        if not self.outcome.peers:
            return f"{'no peer':>8}  {ours}"
        best = self.outcome.best_peer
        return f"{self.outcome.ratio:>8.3g}  {ours}, {best} {self.outcome.peers[best]:.3g}"


def drawn(seed: int, wanted: list[tuple[Device, str, int]], pins: Mapping[str, str]) -> list[Entry]:
    """The cases with these devices, jobs and numbers, except those that the pins rule out."""
    entries, names, refusal = [], set(), None
    for device, job, number in wanted:
        draw = Draw(f"{seed}/{device}/{job}/{number}", pins)
        try:
            case = JOBS[job].drawn(draw, device)
        except PinError as error:
            refusal = error
            continue
        names |= draw.names
        if pins.keys() <= draw.names:
            entries.append(Entry(job, number, case))
    if not entries:
        raise refusal or PinError(
            f"no case chooses {' and '.join(pins)}; these do: {', '.join(sorted(names))}"
        )
    return entries


def _compile(case: Case) -> None:
    quieten_peers()
    # Whatever fails here fails again, and is reported, when the case is run.
    with contextlib.suppress(Exception), peers_limited_to(case):
        for peer in case.contest().peers:
            if peer.compiles and all(map(is_present, peer.needs)):
                with contextlib.suppress(Exception):
                    peer.prepare()()
    _free_memory(case)


def _free_memory(case: Case) -> None:
    if case.device == "gpu":
        import torch

        torch.cuda.empty_cache()
        if is_present("cupy"):
            import cupy

            cupy.get_default_memory_pool().free_all_blocks()


def _compile_ahead(cases: list[Case], seconds: float) -> None:
    if len(cases) < 8 or tk.hardware().threads < 4 or not is_present("torch"):
        return
    print(f"Compiling the peers of {len(cases)} cases", flush=True)
    with compiling_pool() as pool:
        wait([pool.submit(_compile, case) for case in cases], None if seconds == math.inf else seconds)
        for worker in multiprocessing.active_children():  # One compilation can outlast the whole budget.
            worker.terminate()


def summary(entries: list[Entry]) -> list[str]:
    """For each device and job, the geometric mean, the ten worst cases, and whatever was not compared."""
    lines = []
    for device, job in sorted({(entry.case.device, entry.job) for entry in entries}):
        group = [entry for entry in entries if (entry.case.device, entry.job) == (device, job)]
        outcomes = [entry.outcome for entry in group if entry.outcome]
        ratios = {entry.name: entry.outcome.ratio for entry in group if entry.outcome and entry.outcome.peers}
        heading = f"{device} {job}: {len(ratios)} of {len(group)} cases compared"
        if ratios:
            losses = sum(ratio < 1 for ratio in ratios.values())
            heading += f", geometric mean {statistics.geometric_mean(ratios.values()):.3g}, {losses} lost"
        worst = sorted(
            (entry for entry in group if entry.name in ratios), key=lambda entry: ratios[entry.name]
        )
        lines += [
            "",
            heading,
            *map(str, worst[:10]),
            *(str(entry) for entry in group if entry.name not in ratios),
        ]
        absent = Counter(f"{peer} ({why})" for outcome in outcomes for peer, why in outcome.absent.items())
        lines += [f"  absent from {count}: {peer}" for peer, count in absent.items()]
        lines += [
            f"  dropped from {entry.name}: {peer}: {why}"
            for entry in group
            if entry.outcome
            for peer, why in entry.outcome.dropped.items()
        ]
    return lines


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev bench survey", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, required=True)
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB", help=f"of {', '.join(JOBS)}")
    add("--devices", nargs="+", choices=("cpu", "gpu"), help="by default, those that are here")
    add("--cases", type=int, default=40, metavar="N", help="for each job and device (40)")
    add("--seconds", type=float, default=math.inf, help="start no case after this long")
    add(
        "--only",
        nargs="+",
        default=[],
        metavar="CASE",
        help="run these, such as gpu-rows-17, and show each peer",
    )
    add(
        "--pin",
        nargs="+",
        default=[],
        metavar="NAME=VALUE",
        help="such as dtype=float32,float64 or size=4e6:1e8",
    )
    add("--quick", action="store_true", help="leave out the peers that take seconds to compile")
    add("--list", action="store_true", help="print the cases and run none")
    add("--json", type=Path, metavar="FILE", help="also write the cases and all times there")
    return parser


def _chosen(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Entry]:
    no_gpu = tk.hardware().why_no_gpu or (None if is_present("torch") else "PyTorch is not installed")
    if arguments.cases < 1:
        parser.error(f"--cases is {arguments.cases}; use 1 or more")
    devices = arguments.devices or (["cpu"] if no_gpu else ["gpu", "cpu"])
    # Jobs take turns, so that a run cut short by --seconds has as many cases of each.
    wanted = [
        (device, job, n) for n in range(arguments.cases) for device in devices for job in arguments.jobs
    ]
    if arguments.only:
        wanted = []
        for name in arguments.only:
            device, job, number = (*name.split("-", 2), "", "")[:3]
            if device not in ("cpu", "gpu") or job not in JOBS or not number.isdecimal():
                parser.error(f"--only has {name}; use names such as gpu-rows-17")
            wanted.append((device, job, int(number)))
    if no_gpu and not arguments.list:
        if any(device == "gpu" for device, _, _ in wanted):
            parser.error(f"the GPU's cases cannot run here: {no_gpu}")
        if not (arguments.devices or arguments.only):
            print(f"The GPU's cases are left out: {no_gpu}")
    try:
        return drawn(arguments.seed, wanted, dict(pin.partition("=")[::2] for pin in arguments.pin))
    except PinError as error:
        parser.error(f"--pin: {error}")


def main(words: list[str]) -> int:
    """Returns the exit status: 1 if a case failed."""
    parser = _parser()
    arguments = parser.parse_args(words)
    entries = _chosen(parser, arguments)
    if arguments.list:
        print("\n".join(f"{entry.name:<16} {entry.case}" for entry in entries))
        return 0

    deadline, found = time.monotonic() + arguments.seconds, tk.hardware()
    print(f"cpu: {found.threads} threads, {found.instruction_sets[-1]}; gpu: {found.gpu or 'none'}")
    if not arguments.quick:
        _compile_ahead(
            [entry.case for entry in entries if entry.case.has_compiled_peers], arguments.seconds / 3
        )
    done: list[Entry] = []
    for entry in entries:
        if time.monotonic() > deadline:
            print(f"Out of time after {len(done)} of {len(entries)} cases")
            break
        try:
            entry.outcome = run(entry.case, arguments.quick)
        except Exception as error:
            entry.failure = first_line(error)
        _free_memory(entry.case)
        done.append(entry)
        print(entry, flush=True)
        if arguments.only and entry.outcome:
            print(
                *(f"{'':>10}{peer}: {taken:.4g} ms" for peer, taken in entry.outcome.peers.items()), sep="\n"
            )
        if arguments.json:
            cases = [{"name": each.name, "text": str(each.case), **asdict(each)} for each in done]
            record = {
                "seed": arguments.seed,
                "pins": arguments.pin,
                "quick": arguments.quick,
                "machine": machine(),
                "cases": cases,
            }
            arguments.json.write_text(json.dumps(record, indent=1))
    pins = f" --pin {shlex.join(arguments.pin)}" if arguments.pin else ""
    print(
        *summary(done),
        f"\nTo run one again: {parser.prog} --seed {arguments.seed}{pins} --only CASE",
        sep="\n",
    )
    return int(any(entry.failure for entry in done))
