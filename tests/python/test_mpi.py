import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import twinkern as tk

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and find_spec("mpi4py")), reason="needs mpirun and mpi4py"
)


def mpirun(ranks, *arguments):
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
    return subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_any_number_of_ranks_gives_the_same_bits(command, device, ranks):
    command("model", "plummer", "-n", 3000, "-o", "in.npy")
    bodies = np.load("in.npy")
    bodies[::5, 0] = 0
    np.save("in.npy", bodies)
    line = [
        "nbody",
        "in.npy",
        "--dt",
        0.01,
        "--steps",
        3,
        "--softening",
        0.01,
        "--precision",
        "float32",
        "--json",
        "-o",
    ]
    alone = command(*line, "alone.txt", "--device", "cpu").json
    run = mpirun(ranks, "-m", "twinkern", *line, "shared.txt", "--device", device, "--every", 2)
    assert run.returncode == 0, run.stderr
    summary = json.loads(run.stdout)
    assert (summary["energy"], summary.get("ranks", 1), summary["device"]) == (alone["energy"], ranks, device)
    assert Path("shared.txt").read_text() == Path("alone.txt").read_text()


@pytest.mark.parametrize(("ranks", "how"), [(2, ["--dt", 0.01]), (3, [])])
def test_ranks_share_the_tree_with_the_same_bits(command, device, ranks, how):
    """The forces in a softened line cancel, so that leaves walk again."""
    positions, velocities, masses = tk.plummer_sphere(3000)
    masses[::5] = 0
    np.save("in.npy", np.column_stack([masses, positions * [1, 0, 0], 0 * velocities]))
    line = ["nbody", "in.npy", "--until", 0.1, "--method", "tree", "--softening", 0.05, *how, "-o"]
    command(*line, "alone.txt", "--device", "cpu")
    run = mpirun(ranks, "-m", "twinkern", *line, "shared.txt", "--device", device, "--every", 3)
    assert run.returncode == 0, run.stderr
    assert Path("shared.txt").read_text() == Path("alone.txt").read_text()


_UNEQUAL_RANKS = """
import sys, numpy as np, twinkern as tk
from mpi4py import MPI

class Counting:
    rank, size, sums = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, 0

    def Allreduce(self, *arguments):
        self.sums += 1
        MPI.COMM_WORLD.Allreduce(*arguments)

comm, (positions, _, masses) = Counting(), tk.plummer_sphere(15000)
with tk.settings(instruction_set=tk.hardware().instruction_sets[0 if comm.rank == 1 else -1]):
    found = tk.gravity(positions, masses, comm=comm, threads=1, device=sys.argv[1] if comm.rank else "cpu")
assert np.array_equal(found, tk.gravity(positions, masses, device="cpu", threads=1))
assert comm.sums > 3 if sys.argv[1] == "cpu" else comm.sums == 2
"""


def test_quick_ranks_take_over_from_a_slow_one_with_the_same_bits(device):
    run = mpirun(3, "-c", _UNEQUAL_RANKS, device)
    assert run.returncode == 0, run.stderr


def test_a_failure_ends_all_ranks(command):
    command("model", "plummer", "-n", 30, "-o", "in.npy")
    run = mpirun(2, "-m", "twinkern", "nbody", "in.npy", "-o", "out.txt", "--until", 1, "--device", "cpu")
    assert (run.returncode, "give dt" in run.stderr) == (2, True)


@pytest.mark.parametrize(("ranks", "how"), [(2, ["--integrator", "wisdom-holman", "--dt", 0.1]), (3, [])])
def test_ranks_share_an_ensemble_with_the_same_bits(command, ranks, how):
    a = np.column_stack([np.ones(13), np.linspace(1.05, 2, 13)])
    positions, velocities, masses = tk.from_elements([1, 1e-3, 1e-3], a, 0.1, M=[0, 1])
    np.save("in.npy", np.concatenate([masses[..., None], positions, velocities], axis=-1))
    line = ["nbody", "in.npy", "--until", 60.05, "--escape", 2.1, "--megno", "--json", *how, "-o"]
    alone = command(*line, "alone.txt").json
    run = mpirun(ranks, "-m", "twinkern", *line, "shared.txt")
    assert run.returncode == 0, run.stderr
    summary = json.loads(run.stdout)
    assert summary["events"] == alone["events"] != []
    assert (summary["megno"], summary["ranks"]) == (alone["megno"], ranks)
    assert Path("shared.txt").read_text() == Path("alone.txt").read_text()
