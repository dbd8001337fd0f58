import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal
from twinkern.cases import fractions, integers
from twinkern.files import arrays
from twinkern.files.data import Data
from twinkern.files.outputs import Output
from twinkern.files.requests import Raw, Request

SHAPE = (70, 90, 110)
RAW = ["--dtype", "float32", "--shape", ",".join(map(str, SHAPE))]


def save(name, values):
    if name.endswith(".zarr"):
        pytest.importorskip("zarr")
    Output(Path(name)).save(Data(values))


def load(name, like):
    return arrays.read(Path(name), Request(raw=Raw(like.dtype.name, like.shape))).values


@pytest.mark.parametrize("suffix", [".npy", ".raw", ".h5", ".zarr"])
def test_each_command_in_pieces(command, device, suffix):
    x, weights = fractions(SHAPE), fractions(SHAPE[1:2])
    save(f"in{suffix}", x)
    np.save("x.npy", weights)
    for line, expected in (
        (["entropy", "--window", 5, "--border", "wrap"], tk.local_entropy(x, 5, border="wrap")),
        (["detrend", "--axis", 0], tk.detrend(x, 0)),
        (["reduce", "--op", "std", "--axis", 1], tk.std(x, 1)),
        (["gemv", "x.npy", "--transpose"], tk.gemv(x.swapaxes(1, 2), weights)),
    ):
        options = ["-o", f"out{suffix}", "--max-memory", "4M", "--device", device, "--plot", "out.png", *RAW]
        assert "in pieces" in command(line[0], f"in{suffix}", *line[1:], *options).out
        assert_array_equal(load(f"out{suffix}", expected), expected)
    assert sorted(os.listdir()) == sorted([f"in{suffix}", f"out{suffix}", "out.png", "x.npy"])


def test_a_long_recording_in_fortran_order_and_big_endian(command):
    x = integers((3, 400_001), 3000).astype(">i2", order="F")
    np.save("in.npy", x)
    command("detrend", "in.npy", "-o", "out.npy", "--max-memory", "4M", "--verify")
    assert_array_equal(np.load("out.npy"), tk.detrend(x))
    assert (
        command("reduce", "in.npy", "--op", "sum", "--max-memory", "4M", "--json").json["values"]
        == x.sum(1).tolist()
    )
    assert (
        "raise --max-memory"
        in command("detrend", "in.npy", "-o", "out.tif", "--max-memory", "4M", code=5).err
    )


def test_vectors_in_pieces(command):
    np.save("in.npy", vectors := fractions((300, 400, 2)))
    summary = command(
        "entropy", "in.npy", "-o", "out.h5", "--window", 3, "--vectors", "--max-memory", "4M", "--json"
    ).json
    expected = tk.local_entropy(tk.direction_bins(vectors), 3, bins="distinct")
    assert_array_equal(load("out.h5", expected), expected)
    assert summary["mean"] == pytest.approx(expected.mean(dtype=float))


@pytest.mark.parametrize(
    ("job", "output"),
    [
        ("detrend in.npy --max-memory 4M --device cpu", "out.npy"),
        ("detrend in.npy --max-memory 4M --device cpu", "out.h5"),
        ("detrend in.npy --max-memory 4M --device cpu", "out.zarr"),
        ("detrend in.npy --device cpu", "out.zarr"),
        ("detrend in.npy --device cpu", "out.h5"),
        ("model plummer -n 50000", "out.h5"),
    ],
)
def test_a_full_disk_leaves_the_old_output(tmp_path, job, output):
    if output == "out.zarr":
        pytest.importorskip("zarr")
    np.save(tmp_path / "in.npy", fractions(SHAPE))
    (tmp_path / output).write_text("an earlier result")
    line = [sys.executable, "-B", "-m", "twinkern", *job.split(), "-o", output, "--overwrite"]
    run = subprocess.run(["prlimit", "--fsize=1000000", *line], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, f"cannot write {output}" in run.stderr) == (2, True), run.stderr
    assert sorted(os.listdir(tmp_path)) == ["in.npy", output]
    assert (tmp_path / output).read_text() == "an earlier result"


def test_no_chunk_is_written_after_one_has_failed(tmp_path):
    pytest.importorskip("zarr")
    np.save(tmp_path / "in.npy", np.random.default_rng(0).random((3000, 2000)))
    line = [sys.executable, "-B", "-m", "twinkern", "detrend", "in.npy", "--device", "cpu", "-o", "out.zarr"]
    run = subprocess.run(["prlimit", "--fsize=1000000", *line], cwd=tmp_path, capture_output=True, text=True)
    assert run.stderr == "twinkern: cannot write out.zarr: File too large\n"
    assert os.listdir(tmp_path) == ["in.npy"]


def test_a_kill_leaves_nothing_that_looks_complete(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("volume", (400, 500, 500), "u1", chunks=(50, 50, 50))
    line = [
        sys.executable,
        "-m",
        "twinkern",
        "entropy",
        "in.h5",
        "-o",
        "out.npy",
        "--window",
        "9",
        "--max-memory",
        "20M",
    ]
    with subprocess.Popen([*line, "--device", "cpu", "--threads", "1"], cwd=tmp_path) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob(".*/*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL
    assert list(tmp_path.rglob("*.npy")) == []
    with pytest.raises(ValueError, match=r"pickled|magic"):
        np.load(next(tmp_path.glob(".*/*")))


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [("zarr", "zarr", ["-o", "out.zarr"]), ("distributed", "dask", ["--scheduler", "unused"])],
)
def test_a_missing_extra_is_named(command, monkeypatch, module, extra, arguments):
    np.save("in.npy", np.ones(3))
    monkeypatch.setitem(sys.modules, module, None)
    assert (
        f"pip install 'twinkern[{extra}]'"
        in command("reduce", "in.npy", "--op", "sum", *arguments, code=2).err
    )


def test_a_damaged_chunk_is_blamed_on_the_input(command):
    with h5py.File("in.h5", "w") as file:
        place = (
            file.create_dataset("a", data=fractions(SHAPE), compression="gzip")
            .id.get_chunk_info(9)
            .byte_offset
        )
    with Path("in.h5").open("r+b") as file:
        file.seek(place)
        file.write(bytes(50))
    assert (
        "cannot read in.h5" in command("detrend", "in.h5", "-o", "out.npy", "--max-memory", "4M", code=2).err
    )


@pytest.mark.parametrize("name", ["in.h5", "in.zarr"])
def test_chunks_that_would_pass_the_cap_are_refused(command, name):
    x = integers((3000, 1000), 100).astype("i4")
    if name == "in.zarr":
        pytest.importorskip("zarr").create_array(name, data=x, chunks=x.shape)
    else:
        with h5py.File(name, "w") as file:
            file.create_dataset("a", data=x, chunks=x.shape, compression="lzf")
    line = ["reduce", name, "--op", "sum", "--json", "--max-memory"]
    assert "raise --max-memory to 48 MB" in command(*line, "47M", code=5).err
    assert command(*line, "48M").json["values"] == x.sum(1).tolist()
