"""Gadget's binary snapshots, snapshots in several files, and NEMO's text."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal
from twinkern.files import particles

# Two gas particles with masses of their own, and four of type 2 with theirs in the header.
POSITIONS, VELOCITIES = np.random.default_rng(0).normal(size=(2, 6, 3)).astype("float32")
MASSES, TYPES = np.array([0.5, 0.25, 2, 2, 2, 2]), np.array([0, 0, 2, 2, 2, 2])
TABLE = [0, 0, 2, 0, 0, 0]


def write_binary(name, rows, files, order="<", real="f4", labelled=False):
    counts = np.bincount(TYPES[rows], minlength=6)
    header = struct.pack(
        f"{order}6I6d2d2i6I2i", *counts, *TABLE, 1.5, 0, 0, 0, *np.bincount(TYPES, minlength=6), 0, files
    )
    blocks = {
        b"HEAD": header.ljust(256, b"\0"),
        b"POS ": POSITIONS[rows].astype(order + real).tobytes(),
        b"VEL ": VELOCITIES[rows].astype(order + real).tobytes(),
        b"ID  ": (10 + np.array(rows)).astype(order + "u4").tobytes(),
        b"MASS": MASSES[rows][TYPES[rows] == 0].astype(order + real).tobytes(),
    }
    with Path(name).open("wb") as file:
        for label, block in blocks.items():
            for record in (
                [*[label + struct.pack(f"{order}I", len(block) + 8)] * labelled, block] if block else ()
            ):
                file.write((size := struct.pack(f"{order}I", len(record))) + record + size)


def write_hdf5(name, rows, files):
    with h5py.File(name, "w") as file:
        counts = np.bincount(TYPES[rows], minlength=6)
        file.create_group("Header").attrs.update(
            NumPart_ThisFile=counts, MassTable=TABLE, Time=1.5, NumFilesPerSnapshot=files
        )
        for kind in set(TYPES[rows]):
            own = [row for row in rows if TYPES[row] == kind]
            columns = {"Coordinates": POSITIONS, "Velocities": VELOCITIES, "ParticleIDs": 10 + np.arange(6)}
            for column, values in (columns if kind else columns | {"Masses": MASSES}).items():
                file[f"PartType{kind}/{column}"] = values[own]


def check(bodies):
    for found, expected in zip(
        (bodies.positions, bodies.velocities, bodies.masses), (POSITIONS, VELOCITIES, MASSES), strict=True
    ):
        assert_array_equal(found, expected)
    assert (bodies.time, bodies.labels.counts, list(bodies.labels.ids)) == (
        1.5,
        [2, 0, 4, 0, 0, 0],
        [*range(10, 16)],
    )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("real", ["f4", "f8"])
@pytest.mark.parametrize("labelled", [False, True])
def test_binary_snapshots(tmp_path, order, real, labelled):
    write_binary(path := tmp_path / "snap.gadget", [*range(6)], 1, order, real, labelled)
    check(particles.read(path))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="MASS is missing or cut short"):
        particles.read(path)


@pytest.mark.parametrize(
    ("write", "name", "options"),
    [(write_binary, "snap_000.{}", ["--format", "gadget"]), (write_hdf5, "snap_000.{}.hdf5", [])],
)
def test_snapshots_in_several_files(command, write, name, options):
    for number, rows in enumerate(([0, 2], [3, 4], [1, 5])):
        write(name.format(number), rows, 3)
    line = ["nbody", name.format(1), "-o", "out.h5", "--steps", 0, *options]
    command(*line)
    check(particles.read(Path("out.h5")))
    Path(name.format(2)).unlink()
    assert "one of 3 files" in command(*line, code=2).err


def test_the_gas_sphere_is_what_pynbody_reads(data):
    pynbody = pytest.importorskip("pynbody")
    path = data / "particles/gassphere_littleendian.gadget2"
    found, expected = particles.read(path), pynbody.load(str(path))
    assert len(found.masses) == 1472
    for values, name in ((found.positions, "pos"), (found.velocities, "vel"), (found.masses, "mass")):
        assert_array_equal(values.astype("float32"), np.asarray(expected[name]))


def test_the_iau_25_body_problem_has_its_energy(data):
    bodies = particles.read(data / "particles/iau25.data")
    assert tk.Simulation(bodies.positions, bodies.velocities, bodies.masses).energy() == pytest.approx(
        -0.2000000006, abs=1e-10
    )
