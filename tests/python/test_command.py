import subprocess
import sys
import wave

import imageio.v3
import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import tifffile
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import cluster, fractions, integers, point_charge
from twinkern.cli import app
from twinkern.files import arrays


def assert_is_picture(path):
    assert imageio.v3.imread(path).std() > 10


def test_demo(command, tmp_path):
    lines = command("demo", "-o", "out").out.splitlines()
    device = "gpu" if tk.hardware().gpu else "cpu"
    assert sum(f" {device} " in line and " ok: " in line for line in lines) == 5
    assert lines[0].startswith("No GPU") == (device == "cpu")
    assert_is_picture("out/demo.png")
    potential = np.loadtxt("out/potential.tsv", delimiter="\t")
    assert (potential.ndim, potential.min(), potential.max()) == (2, -1, 1)


def test_the_installed_entry_point():
    done = subprocess.run(
        [sys.executable, "-m", "twinkern", "info"], capture_output=True, text=True, check=True
    )
    assert (tk.hardware().gpu or tk.hardware().why_no_gpu) in done.stdout


@pytest.mark.parametrize("name", [each.callback.__name__ for each in app.registered_commands])
def test_help_has_an_example(command, name):
    assert f"Example: twinkern {name}" in command(name, "--help").out


def test_mutual_information_of_an_mri_pair(command, data, device):
    t1, t2 = (data / f"volumes/mri/avg152{name}.nii.gz" for name in ("T1", "T2"))
    options = ["--window", 13, "--measure", "mi", "--device", device, "--json"]
    summary = command("entropy", t1, t2, "-o", "mi.nii.gz", *options, "--plot", "mi.png").json
    assert summary["device"] == device
    assert summary["bins"].startswith("28 equal from 0.007843138 to 0.7725491, the end ones with the tails")
    assert_is_picture("mi.png")
    command("entropy", t1, t2, "-o", "mi.nii.gz", *options, "--bins", "distinct")
    result = nibabel.load("mi.nii.gz")
    assert result.dataobj[45, 54, 45] == pytest.approx(3.170347, abs=2e-6)
    assert_array_equal(result.affine, nibabel.load(t1).affine)


@pytest.mark.parametrize("name", ["office_velocity.npy", "carotid_velocity.npy.gz"])
def test_entropy_of_a_flow_field(command, data, device, name):
    summary = command(
        "entropy",
        data / "volumes/flow" / name,
        "-o",
        "h.npy",
        "--window",
        5,
        "--vectors",
        "--device",
        device,
        "--json",
    ).json
    assert summary["bins"] == "360 directions"
    found = np.load("h.npy")
    assert found.ndim == 3
    if name.endswith(".npy"):
        labels = tk.direction_bins(np.load(data / "volumes/flow" / name))
        assert np.isnan(labels).sum() == 239
        assert_array_equal(found, tk.local_entropy(labels, 5, bins="distinct"))


def test_a_nifti_series_is_taken_frame_by_frame(command, data):
    source = data / "volumes/nifti/functional.nii"
    command("entropy", source, "-o", "h.nii", "--window", 3, "--bins", 32)
    assert_array_equal(
        nibabel.load("h.nii").dataobj,
        tk.local_entropy(nibabel.load(source).get_fdata(), (3, 3, 3, 1), bins=32),
    )


def test_dc_removal_of_a_recording(command, data, device):
    source = data / "signals/SC4001E0-PSG.wav"
    command(
        "detrend",
        source,
        "-o",
        "centred.wav",
        "--type",
        "constant",
        "--device",
        device,
        "--verify",
        "--plot",
        "dc.png",
    )
    rate, centred = scipy.io.wavfile.read("centred.wav")
    samples = scipy.io.wavfile.read(source)[1]
    assert rate == 1
    assert_allclose(centred * 2**15, samples - samples.mean(axis=0), rtol=1e-7)
    assert_is_picture("dc.png")
    assert float(
        command("reduce", source, "--op", "mean", "--device", device).out.split()[0]
    ) == pytest.approx(39.44815094, rel=1e-7)


def test_a_matrix_market_file_times_a_vector(command, data, device):
    np.savetxt("x.txt", np.ones(479))
    command(
        "gemv",
        data / "matrices/west0479.mtx",
        "x.txt",
        "-o",
        "y.txt",
        "--device",
        device,
        "--verify",
        "--plot",
        "y.png",
    )
    assert np.loadtxt("y.txt").sum() == pytest.approx(-1750540.0749, rel=1e-10)
    assert_is_picture("y.png")


def test_the_point_charge(command, device):
    np.save("f.npy", point_charge())
    summary = command(
        "poisson",
        "f.npy",
        "-o",
        "u.tsv",
        "--spacing",
        1 / 65,
        "--method",
        "jacobi",
        "--device",
        device,
        "--verify",
        "--plot",
        "u.png",
        "--json",
    ).json
    assert_array_equal(
        np.loadtxt("u.tsv", delimiter="\t"), tk.poisson(point_charge(), 1 / 65, method="jacobi").potential
    )
    assert ("no GPU, so instruction sets and thread counts" in summary["verified"]) == (not tk.hardware().gpu)
    assert_is_picture("u.png")


def test_a_star_cluster_evolves(command, data, device):
    options = ["--dt", 0.001, "--steps", 100, "--softening", 0.01, "--device", device, "--json"]
    summary = command(
        "nbody", data / "particles/nbabel_input1k.txt", "-o", "end.txt", *options, "--plot", "end.png"
    ).json
    assert summary["device"] == device
    assert summary["initial_energy"] == pytest.approx(-0.25, abs=1e-3)
    assert 0 < summary["energy_error"] < 1e-5
    assert np.loadtxt("end.txt").shape == (1024, 7)
    assert_is_picture("end.png")


@pytest.mark.parametrize("between", ["half.txt", "half.csv", "half.npy", "half.h5"])
def test_a_run_continues_from_its_output_with_the_same_bits(command, tmp_path, between):
    positions, velocities, masses = cluster(9, np.float64)
    np.savetxt("in.txt", np.column_stack([velocities, positions, masses]), header="vx vy vz x y z mass")
    options = ["--dt", 0.01, "--softening", 0.1, "--steps"]
    command("nbody", "in.txt", "-o", "whole.txt", *options, 10, "--verify")
    command("nbody", "in.txt", "-o", between, *options, 5)
    command("nbody", between, "-o", "halves.txt", *options, 5)
    assert (tmp_path / "halves.txt").read_text() == (tmp_path / "whole.txt").read_text()
    assert_array_equal(np.loadtxt("whole.txt")[:, 0], masses)


@pytest.mark.parametrize(
    "header", ["x [m],y [m],z [m],vx [m/s],vy [m/s],vz [m/s],mass [kg]", "# x y z vx vy vz m (SI)"]
)
def test_columns_with_units_are_found_by_name_and_need_g(command, tmp_path, header):
    rows = "1,0,0,0,0,0,5\n2,1,0,0,0,1,6\n"
    (tmp_path / "in.csv").write_text(f"{header}\n{rows if ',' in header else rows.replace(',', ' ')}")
    line = ["nbody", "in.csv", "-o", "out.txt", "--dt", 1, "--steps", 0]
    assert "give --G" in command(*line, code=2).err
    command(*line, "--G", 6.67e-11)
    assert_array_equal(np.loadtxt("out.txt")[:, :2], [[5, 1], [6, 2]])
    (tmp_path / "in.csv").write_text(f"a,b,c,d,e,f,g\n{rows}")
    assert "no column named m" in command(*line, code=2).err


def test_wav_samples_keep_their_units_and_their_number(command, tmp_path):
    with wave.open("deep.wav", "wb") as file:
        file.setparams((1, 3, 8000, 0, "NONE", ""))
        file.writeframes(
            b"".join(sample.to_bytes(3, "little", signed=True) for sample in (100, -400, 900, 200))
        )
    assert float(command("reduce", "deep.wav", "--op", "mean").out) == 200
    (tmp_path / "cut.wav").write_bytes((tmp_path / "deep.wav").read_bytes()[:-6])
    assert "cannot read cut.wav" in command("reduce", "cut.wav", "--op", "mean", code=2).err


@pytest.mark.parametrize("name", ["out.tif", "out.Nii", "out.nii.gz", "out.npy.gz", "out.mtx"])
@pytest.mark.parametrize("shape", [(5,), (3, 5)])
def test_small_results_can_be_written_in_any_format(command, tmp_path, name, shape):
    np.save("in.npy", np.ones(shape, np.float16))
    command("reduce", "in.npy", "--op", "max", "-o", name)
    assert_array_equal(arrays.read((tmp_path / name).rename(tmp_path / name.lower())).values, 1)


def test_grey_bands_are_read_neither_as_colour_nor_as_depth(command):
    planes = integers((6, 9, 9), 99).astype(np.uint16)
    tifffile.imwrite("planes.tif", planes, photometric="minisblack", planarconfig="separate")
    command("entropy", "planes.tif", "-o", "h.npy", "--window", 3)
    assert_array_equal(np.load("h.npy"), tk.local_entropy(planes, (1, 3, 3)))


def test_colour_is_not_read_as_depth(command):
    grey = integers((9, 11), 256).astype(np.uint8)
    imageio.v3.imwrite("photo.PNG", np.dstack([grey] * 3), extension=".png")
    tifffile.imwrite("photo.tif", np.dstack([grey] * 3))
    for name in ("photo.PNG", "photo.tif"):
        assert "luminance" in command("entropy", name, "-o", "h.tif", "--window", 3).out
        assert_array_equal(tifffile.imread("h.tif"), tk.local_entropy(grey, 3))


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("entropy a.npy b.npy -o out.npy --window 3", 2, "a is 6x7 but b is 6x8"),
        ("entropy a.npy -o out.npy --window 0", 2, "--window is 0"),
        ("entropy a.npy -o out.npy --window -3", 2, "--window is -3"),
        ("entropy a.npy -o out.npy --window wide", 2, "--window is 'wide'"),
        ("entropy a.npy -o out.npy --window 3 --measure mi", 2, "takes two inputs"),
        ("entropy here.nii there.nii -o out.nii --window 3", 2, "different grids"),
        ("entropy cut.nii.gz -o out.npy --window 3", 2, "cannot read cut.nii.gz"),
        ("entropy here.nii -o out.csv --window 3 --plot out.png", 2, "holds two"),
        ("entropy a.npy -o out.npy", 2, "--window"),
        ("reduce absent.npy --op sum", 2, "cannot read absent.npy: No such file"),
        ("reduce pickle.npy --op sum", 2, "cannot read pickle.npy"),
        ("reduce a.xyz --op sum", 2, "must be one of .npy"),
        ("reduce a.npy --op sum --axis 2", 2, "axis is 2"),
        ("reduce vast.mtx --op sum", 5, "cannot read vast.mtx"),
        ("detrend a.npy -o a.npy", 2, "it is an input"),
        ("detrend a.npy -o nowhere/out.npy", 2, "folder does not exist"),
        ("detrend a.npy -o out.wav", 2, "needs a sample rate"),
        ("gemv a.npy b.npy -o out.npy", 2, "x must have 7 elements"),
        ("poisson a.npy -o out.tsv --spacing 0", 2, "spacing is 0"),
        ("poisson a.npy -o out.tsv --method multigrid --max-iterations 1", 3, "raise --max-iterations"),
        ("nbody lost.txt -o out.txt --dt 1 --steps 1", 2, "positions[1] holds nan"),
        ("nbody a.npy -o out.txt --dt 1", 2, "--steps or --until"),
        ("nbody b.npy -o out.txt --dt 1 --steps 1", 2, "a row must be m x y z"),
        pytest.param(
            "reduce a.npy --op sum -o out.npy --device gpu",
            5,
            "no GPU",
            marks=pytest.mark.skipif(bool(tk.hardware().gpu), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(command, tmp_path, line, code, words):
    np.save("a.npy", fractions((6, 7)))
    np.save("b.npy", fractions((6, 8)))
    np.save("pickle.npy", np.array([{}]))
    for name, scale in (("here.nii", 1), ("there.nii", 2), ("cut.nii.gz", 1)):
        nibabel.Nifti1Image(fractions((9, 9, 9)), np.diag([scale, 1, 1, 1])).to_filename(name)
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / "cut.nii.gz").read_bytes()[:900])
    (tmp_path / "vast.mtx").write_text(
        "%%MatrixMarket matrix coordinate real general\n9000000 9000000 1\n1 1 1\n"
    )
    (tmp_path / "lost.txt").write_text("1 0 0 0 0 0 0\n1 nan 0 0 0 0 0\n")
    np.save("out.npy", np.ones(3))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    failure = command(*line.split(), code=code)
    assert words in failure.err
    assert failure.err.count("\n") == 1
    assert failure.out == ""
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
