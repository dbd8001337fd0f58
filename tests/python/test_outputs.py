"""No output loses what a file held, and each reads back as it was written."""

import errno
import fcntl
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import twinkern as tk
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies
from numpy.testing import assert_array_equal
from PIL import Image
from twinkern.cases import fractions
from twinkern.files import arrays, atomic, particles
from twinkern.files.data import CHANNEL, TIME, Axis, Data
from twinkern.files.outputs import Output
from twinkern.files.snapshots import Snapshot

TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
DETREND, MODEL = "detrend in.npy", "model plummer -n 5"


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def hdf5_of(name, **datasets):
    with h5py.File(name, "w") as file:
        file.update(datasets)


def xarray_store(name):
    import xarray

    xarray.Dataset({"a": ("x", [1.0]), "b": ("x", [2.0])}).to_zarr(name, consolidated=False)


def two_arrays(name):
    with open(name, "wb") as file:
        np.save(file, [1])
        np.save(file, [2])


def two_series(name):
    with tifffile.TiffWriter(name) as file:
        file.write(np.ones((3, 3)))
        file.write(np.ones((5, 5)))


def array_with_a_readme(name):
    Output(Path(name)).save(Data(np.ones(3)))
    Path(name, "README").write_text("mine")


def snapshot_with_more(name):
    tk.Simulation(*tk.plummer_sphere(3)).save(name)
    with h5py.File(name, "r+") as file:
        file["PartType1/Ages"] = [1, 2, 3]


@pytest.mark.parametrize(
    ("job", "name", "make"),
    [
        (DETREND, "store.zarr", xarray_store),
        (DETREND, "store.zarr", array_with_a_readme),
        (DETREND, "lab.h5", lambda name: hdf5_of(name, other=[1])),
        (DETREND, "lab.h5", lambda name: hdf5_of(name, data=np.zeros(2, "f4,i4"))),
        (DETREND, "lab.h5", lambda name: hdf5_of(name, data=[1], title="text")),
        (DETREND, "lab.h5:/title", lambda name: hdf5_of("lab.h5", title="text")),
        (MODEL, "lab.h5", lambda name: hdf5_of(name, data=[1])),
        (MODEL, "lab.h5", lambda name: hdf5_of(name, **{"PartType1/Coordinates": np.eye(3)})),
        (MODEL, "lab.h5", snapshot_with_more),
        ("nbody in.txt --steps 1", "lab.h5", lambda name: hdf5_of(name, other=[1])),
        (DETREND, "ws.mat", lambda name: scipy.io.savemat(name, {"data": [1], "title": "text"})),
        (DETREND, "ws.npz", lambda name: np.savez(name, a=[1])),
        (DETREND, "two.npy", two_arrays),
        (DETREND, "two.tif", two_series),
        (DETREND, "notes.txt", lambda name: Path(name).write_text("Dear diary\nI counted\n3\n")),
        *(
            (DETREND, f"letter{end}", lambda name: Path(name).write_text("Dear all"))
            for end in (".npy", ".h5", ".csv", ".nii", ".mtx")
        ),
    ],
)
def test_more_than_an_earlier_result_is_replaced_only_on_insisting(command, job, name, make):
    if "zarr" in name:
        pytest.importorskip("zarr")
    np.save("in.npy", fractions((3, 9)))
    command("model", "plummer", "-n", 3, "-o", "in.txt")
    make(name)
    before = contents()
    failure = command(*job.split(), "-o", name, code=2).err
    assert ("--overwrite" in failure, failure.count("\n"), contents()) == (True, 1, before)
    command(*job.split(), "-o", name, "--overwrite")
    assert contents() != before
    command(*job.split(), "-o", name)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.svg", "a.pdf"])
def test_a_plot_replaces_only_a_plot(command, name):
    np.save("in.npy", np.eye(3))
    Image.new("RGB", (3, 3)).save(name, {"svg": "png"}.get(name[2:]))
    line = ["detrend", "in.npy", "-o", "out.npy", "--plot", name]
    assert "--overwrite" in command(*line, code=2).err
    command(*line, "--overwrite")
    command(*line)


def test_the_library_and_checkpoints_keep_to_the_same_rule(command):
    hdf5_of("out.checkpoint.h5", other=[1])
    simulation = tk.Simulation(*tk.plummer_sphere(3))
    simulation.save("in.h5")
    assert "it holds other" in command("nbody", "in.h5", "-o", "out.txt", "--steps", 1, code=2).err
    with pytest.raises(ValueError, match="it holds other"):
        simulation.save("out.checkpoint.h5")
    simulation.save("out.checkpoint.h5", overwrite=True)
    assert len(tk.Simulation.load("out.checkpoint.h5").masses) == 3


_WITH_ROOM_FOR = """
import os, resource, sys
import numpy as np
from pathlib import Path
from twinkern.files.data import Data
from twinkern.files.outputs import Output

def written():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

for extension in sys.argv[1:]:
    path, values = Path("out" + extension), np.random.default_rng(0).random((8, 100))
    Output(path).save(Data(values, sample_rate=100))
    before = written()
    size = max(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
    for room in (size - 30, size - 1000, size // 3):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
        try:
            Output(path).save(Data(values[::-1], sample_rate=100))
        except (OSError, ValueError) as error:
            assert str(error).startswith(f"cannot write {path}"), error
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        assert written() == before, (extension, room)
"""


def test_a_disk_that_fills_at_the_very_end_leaves_the_old_file(tmp_path):
    pytest.importorskip("zarr")
    assert resource.getrlimit(resource.RLIMIT_FSIZE)[1] == -1
    subprocess.run(
        [sys.executable, "-B", "-c", _WITH_ROOM_FOR, *arrays.WRITERS.keys() - {".vts"}],
        cwd=tmp_path,
        check=True,
    )


def test_a_failed_flush_leaves_both_old_files(command, monkeypatch):
    np.save("in.npy", np.eye(3))
    line = ["detrend", "in.npy", "-o", "out.npy", "--plot", "out.png"]
    command(*line)
    before, calls = contents(), []

    def fail_on_the_second(descriptor):
        if calls:
            raise OSError(errno.EIO, "Input/output error")
        calls.append(descriptor)

    monkeypatch.setattr(os, "fsync", fail_on_the_second)
    assert "cannot write out.png: Input/output" in command(*line, "--axis", 0, code=2).err
    assert contents() == before


def test_a_second_writer_loses_no_array(tmp_path):
    first, second, third = (Output(tmp_path / f"r.h5:/{name}") for name in "abc")
    with first:
        first.prepare(Data(np.ones(1)))
        second.save(Data(np.ones(2)))
        with pytest.raises(ValueError, match="another program has written it"):
            atomic.publish(first)
    third.save(Data(np.ones(3)))
    with h5py.File(tmp_path / "r.h5") as file:
        assert list(file) == ["b", "c"]
    with (tmp_path / "r.h5").open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # As HDF5 does for a file that is open for writing.
        with pytest.raises(ValueError, match="another program is writing it"):
            first.save(Data(np.ones(1)))


def test_links_and_modes(command):
    np.save("in.npy", np.eye(3))
    Path("link.csv").symlink_to("target")
    command("detrend", "in.npy", "-o", "link.csv")
    assert (Path("link.csv").is_symlink(), np.loadtxt("target", delimiter=",").shape) == (True, (3, 3))
    Path("loop.npy").symlink_to("loop.npy")
    assert "symbolic links" in command("detrend", "in.npy", "-o", "loop.npy", code=2).err
    assert "symbolic links" in command("detrend", "loop.npy", "-o", "out.npy", code=2).err
    os.mkfifo("pipe.npy")
    assert "not a regular file" in command("detrend", "in.npy", "-o", "pipe.npy", "--overwrite", code=2).err
    pytest.importorskip("zarr")
    Path("out.zarr").mkdir(0o700)
    for _ in range(2):
        command("detrend", "in.npy", "-o", "out.zarr")
        assert Path("out.zarr").stat().st_mode & 0o777 == 0o700


def test_a_name_does_not_lead_through_a_link_into_another_file(command):
    np.save("in.npy", np.eye(3))
    hdf5_of("other.h5", kept=[1])
    hdf5_of("out.h5", link=h5py.ExternalLink(os.path.abspath("other.h5"), "/"))
    before = contents()
    assert "is a link" in command("detrend", "in.npy", "-o", "out.h5:/link/kept", code=2).err
    assert contents() == before


def test_a_product_in_float16_keeps_its_fractions(command):
    np.save("a.npy", np.float16([[0.5, 0.25], [1, 0.625]]))
    np.save("x.npy", np.float16([1, 1]))
    command("gemv", "a.npy", "x.npy", "-o", "y.mtx")
    assert scipy.io.mmread("y.mtx").ravel().tolist() == [0.75, 1.625]


MEANINGS = {
    1: [{"axes": (TIME,), "sample_rate": 250.0}, {"axes": (Axis("x", "space", 0.1, "m", 3.0),), "unit": "V"}],
    2: [
        {"axes": (TIME, CHANNEL), "sample_rate": 250.0},
        {"axes": (CHANNEL, TIME), "sample_rate": 250.0},
        {"axes": (Axis("y", "space", 0.2, "µm"), Axis("x", "space", 0.3, "µm")), "convention": "imagej"},
    ],
    3: [
        {
            "axes": (Axis("t", "time", 2.0, "s"), *(Axis(each, "space", 0.2, "µm") for each in "yx")),
            "convention": "ome",
        },
        {"axes": (Axis.named("y"), Axis.named("x"), Axis("s", "channel"))},
        {
            "axes": tuple(Axis(each, "space", 2.0, "mm") for each in "xyz"),
            "affine": np.diag([-2.0, 2, 2, 1]).tolist(),
        },
    ],
}
CANNOT_HOLD = "this format holds|cannot hold|cannot be|WAV file"


@st.composite
def results(draw):
    shapes = strategies.array_shapes(
        min_dims=0, max_dims=4, min_side=draw(st.sampled_from([1, 2, 0])), max_side=5
    )
    values = draw(strategies.arrays(st.sampled_from(TYPES), shapes))
    return Data(values, **draw(st.sampled_from([*MEANINGS.get(values.ndim, []), {}])))


# A .vts file needs a curved grid, which test_grid_formats.py has.
@pytest.mark.parametrize("extension", [each for each in arrays.WRITERS if each != ".vts"])
@settings(max_examples=80, phases=[Phase.generate])
@given(data=results())
@example(data=Data(np.ones((3, 2, 1)), (Axis.named("y"), Axis.named("x"), Axis("s", "channel"))))
def test_whatever_is_written_reads_back(tmp_path, extension, data):
    if extension == ".zarr":
        pytest.importorskip("zarr")
    path, values = tmp_path / f"out{extension}", data.values
    try:
        Output(path).save(data)  # Replaces the last example's file, which must count as a result.
    except ValueError as error:
        if re.search(CANNOT_HOLD, str(error)):
            return
        raise
    if extension in arrays.RAW:
        assert path.read_bytes() == values.tobytes()
        return
    found = arrays.read(path)
    if extension in (".edf", ".bdf"):
        signals = np.moveaxis(values, data.signal_axis, 0).astype(float).reshape(found.values.shape)
        # The header has about six digits for each end of a channel's range.
        step = np.ptp(signals, axis=0) / 2**15 + 1e-4 * (1 + abs(signals).max(axis=0))
        assert (abs(found.values - signals) <= step).all()
        assert found.rate == data.rate
        return
    if extension == ".wav":
        assert_array_equal(found.values.squeeze(), np.moveaxis(values, data.signal_axis, 0).squeeze())
        assert (found.sample_rate, found.signal_axis) == (data.sample_rate, 0)
        return
    # A table has two axes, and any type that holds the values will do.
    shape = (*values.shape, 1, 1)[:2] if extension in arrays.TEXT else values.shape
    assert found.values.shape in (shape, shape or (1,))
    exact = object if values.dtype.kind in "iu" else complex
    assert_array_equal(found.values.astype(exact).ravel(), values.astype(exact).ravel())
    if data.axes:
        assert (found.axes[: values.ndim], found.rate, found.unit) == (data.axes, data.rate, data.unit)
        assert data.affine in (None, found.affine)


@pytest.mark.parametrize("extension", particles.WRITERS)
@settings(max_examples=25)
@given(
    count=st.integers(0, 4),
    dtype=st.sampled_from(["f4", "f8"]),
    time=st.floats(-1e30, 1e30),
    G=st.sampled_from([1.0, 6.6743e-11, 43022.0]),
    softening=st.sampled_from([0.0, 1e-5, "each"]),
)
def test_bodies_read_back(tmp_path, extension, count, dtype, time, G, softening):
    positions, velocities = fractions((2, count, 3), dtype)
    softening = (
        np.arange(1.0, count + 1) / 7
        if softening == "each" and count > 1
        else 0.5
        if softening == "each"
        else softening
    )
    bodies = Snapshot(positions, velocities, np.arange(count) + 1.0, time, {"G": G, "softening": softening})
    Output(path := tmp_path / f"out{extension}", writers=particles.WRITERS).save(bodies)
    found = particles.read(path)
    for name in ("positions", "velocities", "masses"):
        assert_array_equal(getattr(found, name), getattr(bodies, name), strict=name != "masses")
    assert (found.time, found.options.get("G", 1)) == (time, G)
    assert_array_equal(found.options.get("softening", 0), softening)
