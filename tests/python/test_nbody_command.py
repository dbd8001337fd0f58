import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import imageio.v3
import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.files import particles

RUNS = [
    ["--dt", 0.0107],
    ["--dt", 0.0107, "--method", "tree"],
    ["--softening", 0.05, "--method", "tree"],
    ["--integrator", "hermite"],
    ["--integrator", "radau"],
]


def assert_same_state(first, second):
    a, b = particles.read(Path(first)), particles.read(Path(second))
    assert (a.time, a.clock) == (b.time, b.clock)
    assert_array_equal([a.positions, a.velocities], [b.positions, b.velocities])


@pytest.mark.parametrize("options", RUNS, ids=str)
def test_snapshots_pictures_and_resuming_change_no_bit(command, device, options):
    command("model", "plummer", "-n", 30, "-o", "in.txt")
    line = ["nbody", "in.txt", "--until", 0.7, *options, "-o"]
    steps = command(*line, "whole.h5", "--json", "--device", "cpu").json["steps"]
    command(*line, "out.h5", "--every", steps // 3, "--plot", "out.png", "--resume", "--verify")
    assert_same_state("out.h5", "whole.h5")
    assert tk.Simulation.load("out_00002.h5").steps == steps // 3 * 2
    Path("out_00001.h5").replace("out.h5")
    summary = command(*line, "out.h5", "--resume", "--json", "--device", device).json
    assert 0 < summary["resumed_at"] < 0.7
    assert_same_state("out.h5", "whole.h5")
    assert "other input or options" in command(*line, "out.h5", "--resume", "--G", 2, code=2).err


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_run_that_is_stopped_resumes(command, sent):
    command("model", "plummer", "-n", 100, "-o", "in.h5")
    line = ["nbody", "in.h5", "--device", "cpu", "--threads", "1", "-o"]
    endless = [sys.executable, "-m", "twinkern", *line, "out.txt", "--until", "1e9", "--every", "5000"]
    # What a shell starts in the background ignores SIGINT, and so would its children.
    with subprocess.Popen(
        ["env", "--default-signal=INT", *endless], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            while not Path("out.checkpoint.h5").exists() and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(sent)
            message = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, "--resume" in message) == (
        (-9, False) if sent is signal.SIGKILL else (130, True)
    )
    assert not Path("out.txt").exists()
    until = tk.Simulation.load("out.checkpoint.h5").time + 0.1
    assert command(*line, "out.txt", "--until", until, "--resume", "--json").json["resumed_at"] > 0
    command(*line, "whole.txt", "--until", until)
    assert Path("out.txt").read_text() == Path("whole.txt").read_text()


def test_the_galaxy_collision_takes_g_from_its_units(command, data, device):
    line = [
        "nbody",
        data / "particles/galaxy_collision_IC.hdf5",
        "-o",
        "end.h5",
        "--method",
        "tree",
        "--dt",
        1e-3,
    ]
    assert "give --softening" in command(*line, "--steps", 5, code=2).err
    summary = command(*line, "--steps", 5, "--softening", 0.4, "--device", device, "--json").json
    assert summary["G"] == pytest.approx(43022, rel=1e-4)
    assert (summary["softening"], summary["integrator"]) == (0.4, "leapfrog")
    assert 0 < summary["energy_error"] < 1e-3
    with h5py.File("end.h5") as end, h5py.File(line[1]) as start:
        assert_array_equal(end["PartType2/ParticleIDs"], start["PartType2/ParticleIDs"])
        assert end["Header"].attrs["UnitMass_in_g"] == 1.989e43


def test_tipsy_files_of_either_byte_order(data):
    king = particles.read(data / "particles/king_soft.tipsy")
    assert king.options["softening"] == pytest.approx(0.20421657)
    assert king.masses.astype(float) @ (king.velocities**2).sum(axis=1) / 2 == pytest.approx(
        32.65580, abs=1e-4
    )
    assert particles.read(data / "particles/model3_child_compact.tipsy").labels.counts == [
        0,
        20000,
        0,
        0,
        2000,
        0,
    ]


def test_a_tipsy_file_that_is_cut_short(command):
    header = np.array([(0.0, [10**9, 3, 0, 10**9, 0, 0])], ">f8,(6,)>u4")
    Path("in.tipsy").write_bytes(header.tobytes() + bytes(36))
    assert (
        "counts 1000000000 bodies" in command("nbody", "in.tipsy", "-o", "out.txt", "--until", 1, code=2).err
    )


def test_masses_from_the_table_and_absent_types(tmp_path):
    with h5py.File(tmp_path / "in.hdf5", "w") as file:
        file.create_group("Header").attrs.update(MassTable=[0, 0, 0.5, 0, 0, 0], Time=2.5)
        for kind in (2, 4):
            file[f"PartType{kind}/Coordinates"] = file[f"PartType{kind}/Velocities"] = np.eye(3) * kind
        file["PartType4/Masses"] = [1.0, 2, 3]
    bodies = particles.read(tmp_path / "in.hdf5")
    assert (bodies.masses.tolist(), bodies.time, bodies.options) == ([0.5, 0.5, 0.5, 1, 2, 3], 2.5, {})


@pytest.mark.parametrize(
    ("comment", "G"),
    [
        ("G = 2.5e-4", 2.5e-4),
        ("AU and days; G = 3, until t = 9", 3),
        ("G = M = 1", 1),
        ("G = 4 pi^2", None),
        ("G = 2,5", None),
        ("in kpc", None),
    ],
)
def test_g_in_a_comment(tmp_path, comment, G):
    (tmp_path / "in.txt").write_text(f"# {comment}\n1 0 0 0 0 0 0\n1 1 0 0 0 0 0\n")
    assert particles.read(tmp_path / "in.txt").options == {"G": G}


def test_columns_by_option(command):
    Path("in.txt").write_text("0.5 1 2 3 4 5 6 7\n0.25 9 9 9 9 9 9 9\n")
    line = ["nbody", "in.txt", "-o", "out.txt", "--steps", 0]
    assert "use --columns" in command(*line, code=2).err
    command(*line, "--columns", "m,radius,vx,vy,vz,x,y,z")
    assert np.loadtxt("out.txt")[0].tolist() == [0.5, 5, 6, 7, 2, 3, 4]


def test_the_pythagorean_file(command, data):
    summary = command("nbody", data / "particles/pyth.mpv", "-o", "end.txt", "--until", 10, "--json").json
    assert (summary["integrator"], summary["G"], summary["softening"]) == ("radau", 1, 0)
    assert_allclose(np.loadtxt("end.txt")[0, :3], [3, 0.77848041, 0.14139230], atol=1e-8)


def test_an_animation(command):
    command("model", "discs", "-n", 3100, "-o", "in.h5")
    summary = command(
        "nbody", "in.h5", "-o", "out.h5", "--dt", 0.05, "--steps", 4, "--plot", "out.gif", "--json"
    ).json
    assert summary["softening"] == 0.05
    assert len(imageio.v3.imread("out.gif", index=None)) == 5


def test_a_table_with_velocities_first_a_stray_comma_and_units(command, data):
    line = ["nbody", data / "particles/ss2063.txt", "-o", "out.npy", "--steps", 0]
    assert "give --G" in command(*line, code=2).err
    command(*line, "--G", 0.85)
    assert np.load("out.npy")[0].tolist() == [
        1047.517,
        0.005717,
        -0.00538,
        -2.13e-5,
        0.007893,
        0.01189,
        0.0002064,
    ]


@pytest.mark.parametrize("options", [[], ["--every", 8], ["--integrator", "hermite"]], ids=str)
def test_a_run_that_ended_on_a_short_step_resumes_without_it(command, options):
    command("model", "plummer", "-n", 20, "-o", "in.h5")
    line = ["nbody", "in.h5", "--dt", 0.03, "--softening", 0.05, *options, "--json", "--until"]
    command(*line, 1, "-o", "unbroken.npy")
    command(*line, 0.7, "-o", "out.h5")
    summary = command(*line, 1, "-o", "out.h5", "--resume").json
    assert_array_equal(particles.read(Path("out.h5")).positions, np.load("unbroken.npy")[:, 1:4])
    assert summary.get("resumed_at", 0) == pytest.approx(0.48 if "--every" in options else 0)


@pytest.mark.parametrize("name", ["mid.txt", "mid.csv", "mid.npy"])
def test_a_table_keeps_g_the_softening_and_the_time(command, name):
    command("model", "discs", "-n", 30, "-o", "in.txt")
    command("nbody", "in.txt", "-o", name, "--G", 3e-5, "--until", 0.1)
    summary = command("nbody", name, "-o", "out.txt", "--steps", 0, "--json").json
    assert (summary["G"], summary["softening"], summary["time"]) == (3e-5, 0.05, 0.1)


ROWS = "1 2 3 4 5 6 7\n2 3 4 5 6 7 8\n"


@pytest.mark.parametrize(
    ("heading", "G"),
    [
        ("# masses in grams", None),
        ("# Units: astronomical", None),
        ("# lengths in parsecs", None),
        ("# mass_kg x_m y_m z_m vx_ms vy_ms vz_ms", None),
        ("m x y z vx vy vz\ng cm cm cm cm/s cm/s cm/s", None),
        ("# G: 6.674e-11", 6.674e-11),
        ("# in N-body units", 1),
    ],
)
def test_units_in_a_heading_are_noticed(tmp_path, heading, G):
    (tmp_path / "in.txt").write_text(f"{heading}\n{ROWS}")
    assert particles.read(tmp_path / "in.txt").options.get("G", 1) == G


@pytest.mark.parametrize(
    "heading", ["# columns: x y z vx vy vz m", "# x y z vx vy vz m\n# t=0", "Title\n# x y z vx vy vz mass"]
)
def test_an_order_of_columns_in_a_comment_is_kept_to(tmp_path, heading):
    (tmp_path / "in.txt").write_text(f"{heading}\n{ROWS}")
    assert particles.read(tmp_path / "in.txt").masses.tolist() == [7, 8]


def test_edits_to_a_checkpoint_count_and_its_types_are_kept(tmp_path):
    simulation = tk.Simulation(*tk.plummer_sphere(5))
    simulation.run(until=0.1)
    simulation.save(path := tmp_path / "state.h5")
    with h5py.File(path, "r+") as file:
        file["PartType1/Velocities"][0] = [5, 0, 0]
        file.move("PartType1", "PartType4")
    tk.Simulation.load(path).save(path)
    assert tk.Simulation.load(path).velocities[0].tolist() == [5, 0, 0]
    assert particles.read(path).labels.counts == [0, 0, 0, 0, 5, 0]
