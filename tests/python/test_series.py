"""Numbered snapshots belong to one run and have no gaps, wherever a signal lands."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import twinkern as tk
from twinkern.cli.cluster import under_mpi
from twinkern.files import snapshots

LINE = ["nbody", "in.h5", "-o", "out.h5", "--dt", "0.001", "--softening", "0.05", "--device", "cpu"]


def series():
    """The step of each snapshot, by its number."""
    return {int(path.stem[4:]): snapshots.read_progress(path)[1] for path in Path().glob("out_*.h5")}


def whole(count, every):
    return {number: number * every for number in range(1, count + 1)}


def assert_resumes_whole(command, every):
    steps = (max(series(), default=0) + 2) * every
    command(*LINE, "--every", every, "--resume", "--steps", steps)
    assert series() == whole(steps // every, every)
    start = tk.Simulation.load("in.h5")
    unbroken = tk.Simulation(start.positions, start.velocities, start.masses, softening=0.05)
    unbroken.run(steps, 0.001)
    assert np.array_equal(tk.Simulation.load("out.h5").positions, unbroken.positions)


@pytest.fixture
def command(command):
    command("model", "plummer", "-n", 300, "-o", "in.h5")
    return command


def wait_for_progress(process):
    count, deadline = len(os.listdir()), time.monotonic() + 120
    while len(os.listdir()) < count + 3:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_signals_at_random_moments(command):
    moments = random.Random(0)
    line = [sys.executable, "-m", "twinkern", *LINE, "--threads", "1", "--every", "10", "--resume"]
    for sent in [signal.SIGTERM] * 6 + [signal.SIGKILL] * 2:
        with subprocess.Popen([*line, "--steps", str(10**9)], stderr=subprocess.DEVNULL) as process:
            try:
                wait_for_progress(process)
                for _ in range(2):
                    time.sleep(moments.uniform(0, 0.01))
                    process.send_signal(sent)
                assert process.wait(60) in (130, -sent)
            finally:
                process.kill()
        assert series() == whole(len(series()), 10)
        if sent is signal.SIGTERM:
            assert tk.Simulation.load("out.h5").steps // 10 == len(series())
    assert_resumes_whole(command, 10)


@pytest.mark.skipif(not (shutil.which("mpirun") and find_spec("mpi4py")), reason="needs mpirun and mpi4py")
@pytest.mark.parametrize(("count", "every"), [(300, 50), (2000, 3)], ids=["apart", "shared sums"])
def test_a_signal_to_any_ranks_stops_and_saves_all(command, count, every):
    command("model", "plummer", "-n", count, "-o", "in.h5")
    moments = random.Random(0)
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", "sh", "-c"]
    rank = f'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec {sys.executable} -m twinkern "$@"'
    line = [*launcher, rank, "sh", *LINE, "--every", str(every), "--resume", "--steps", str(10**9)]
    for name in ("pid0", "pid1"):
        Path(name).touch()
    for ranks in ([0], [1], [0, 1], [1, 0]):
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
            try:
                wait_for_progress(process)
                time.sleep(moments.uniform(0, 0.03))
                for pid in [int(Path(f"pid{each}").read_text()) for each in ranks]:
                    os.kill(pid, signal.SIGTERM)
                message = process.communicate(timeout=60)[1]
            finally:
                process.terminate()
        assert (process.returncode, "add --resume" in message) == (130, True), message
        assert series() == whole(tk.Simulation.load("out.h5").steps // every, every)
    assert_resumes_whole(command, every)


@pytest.mark.parametrize(
    "options",
    [
        "--every 3 --steps 9 --resume",
        "--every 3 --steps 9",
        "--every 2 --steps 4",
        "--every 2 --steps 6 --G 2",
    ],
)
def test_two_runs_are_never_mixed(command, options):
    for _ in range(2):
        command(*LINE, "--every", 2, "--steps", 6)
    assert "--overwrite" in command(*LINE, *options.split(), code=2).err
    assert series() == whole(3, 2)
    command(*LINE, *options.split(), "--overwrite")
    every, steps = int(options.split()[1]), int(options.split()[3])
    assert series() == whole(steps // every, every)


def test_resuming_leaves_no_gap_behind_the_checkpoint(command):
    command(*LINE, "--steps", 5)
    assert "would have a gap" in command(*LINE, "--steps", 9, "--every", 2, "--resume", code=2).err
    command(*LINE, "--steps", 4, "--every", 2)
    command(*LINE, "--steps", 7, "--resume")
    assert_resumes_whole(command, 2)


def test_snapshots_may_be_moved_away(command):
    command(*LINE, "--steps", 4, "--every", 2)
    for path in Path().glob("out_*"):
        path.unlink()
    assert command(*LINE, "--steps", 6, "--every", 2, "--resume", "--json").json["resumed_at"] == 0.004


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "4"}, True),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, False),
        ({"SLURM_STEP_NUM_TASKS": "4"}, False),
        ({"PMI_SIZE": "2"}, True),
    ],
)
def test_launchers_are_recognised(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    assert under_mpi() == expected
