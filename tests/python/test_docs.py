import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pytest
from twinkern.cases import fractions, integers
from twinkern.files.data import CHANNEL, TIME, Data
from twinkern.files.outputs import Output

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^(?:mpirun .*)?twinkern .*", re.MULTILINE)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def pages_with(language, pattern=""):
    found = [page for page in PAGES if any(re.search(pattern, block) for block in blocks(page, language))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def _extras(request):
    if "large-data" in request.node.name and not all(map(find_spec, ["distributed", "mpi4py", "zarr"])):
        pytest.skip("needs the extras")


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "python"):
        exec(example, {})


def write_inputs(text):
    """The files that the examples take for granted."""
    signals = Data(fractions((50, 2)), (TIME, CHANNEL), sample_rate=100)
    inputs = {
        "t1.nii.gz": Data(integers((14, 15, 16), 99).astype("i2")),
        "t2.nii.gz": Data(fractions((14, 15, 16))),
        "volume.zarr": Data(fractions((14, 15, 16))),
        "velocity.npy": Data(fractions((14, 15, 16, 3))),
        "charge.npy": Data(fractions((20, 20))),
        "matrix.mtx": signals,
        "x.txt": Data(np.ones(2)),
        "eeg.wav": signals,
    }
    for name, data in inputs.items():
        if name in text:
            Output(Path(name)).save(data)
    integers((50, 32), 99).astype("i2").tofile("samples.eeg")
    Path("eeg.csv").write_text("time,left,right\n0,1.5,2\n1,2.5,7\n")
    with h5py.File("recordings.h5", "w") as file:
        file["night/eeg"] = signals.values
    shutil.copytree(ROOT / "examples", "examples")


@pages_with("sh", COMMAND)
def test_commands_run(page, command):
    text = "".join(blocks(page, "sh"))
    write_inputs(text)
    for line in COMMAND.findall(text):
        if line.startswith("mpirun"):
            line = line.replace("mpirun", "mpirun --allow-run-as-root --oversubscribe")
            subprocess.run(line.replace("twinkern", f"{sys.executable} -m twinkern").split(), check=True)
        elif "--scheduler" in line:
            from distributed import LocalCluster

            with LocalCluster(n_workers=1, dashboard_address=None) as cluster:
                command(*re.sub(r"tcp://\S+", cluster.scheduler_address, line).split()[1:])
        else:
            command(*line.split()[1:])
        if output := re.search(r" -o ([^\s:]+)", line):
            assert os.path.exists(output[1])


@pages_with("toml")
def test_problem_files_are_solved(page, command):
    for problem in blocks(page, "toml"):
        Path("problem.toml").write_text(problem)
        assert command("poisson", "problem.toml", "-o", "out.npy", "--json").json["error_estimate"] < 1e-3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
        if heading:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE
            )
            assert heading in [each.lower().replace(" ", "-") for each in headings]
