import csv
import gzip
import re
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import scipy.sparse
import tifffile
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import fractions, integers
from twinkern.files import arrays


def read(name):
    return arrays.read(Path(name)).values


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("volumes/mri/avg152T1.nii.gz", 247291.5048),
        ("volumes/mri/avg152T2.nii.gz", 155701.6955),
        ("volumes/mri/mt1.nii.gz", 1950247),
        ("volumes/mri/mt0_reg_slicereg_goldstandard.nii.gz", 2292965.014),
        ("volumes/mri/mt1_seg.nii.gz", 520),
        ("volumes/nifti/anatomical.nii", 284166082),
        ("volumes/nifti/functional.nii", 77913290.36),
        ("volumes/nifti/example_nifti2.nii.gz", 6926802),
        ("volumes/nifti/resampled_anat_moved.nii", 7749957.099),
        ("volumes/nifti/standard.nii.gz", 7650),
        ("volumes/nifti/minimal.hdr", 1290240),
        ("volumes/nifti/minimal.img", 1290240),
        ("volumes/nifti/minimal.nii.gz", 1290240),
        ("volumes/nifti/zstat1.nii.gz", 11648.37202),
        ("volumes/tiff/cancer_cell_migration_crop.tif", 6998463282),
        ("volumes/image2d/camera.png", 33832495),
        ("matrices/494_bus.mtx", 2198.655747),
        ("matrices/west0479.mtx", -1750540.0749),
        ("matrices/lp_e226.mtx", -3157.91056),
        ("matrices/young1c.mtx", 19562.67152876 - 6076.984j),
        ("matrices/can24_pattern_symmetric_coordinate_24.mtx", 160),
        ("matrices/gear_integer_general_coordinate_100.mtx", 200),
        ("matrices/hilbert_real_symmetric_array_10.mtx", 13.3754280635),
        ("matrices/random_real_general_array_10_20.mtx", 91.2004616354),
        ("matrices/random_real_general_array_100.mtx", -9691.31850764),
    ],
)
def test_real_files_have_their_published_sums(data, name, total):
    assert np.nansum(read(data / name), dtype=complex) == pytest.approx(total, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "options", "mean"),
    [
        ("test.eeg", "--dtype int16 --shape -1,32 --axis 0", 0.23278481012658228),
        ("test01_00s.dat", "--dtype <i2 --shape 4000x4 --axis 0", 114 / 4000),
        ("SC4001E0-PSG.wav", "", 39.44815094339623),
        ("OpenBCI_GUI-v6-first-8s.txt", "--columns 2-9", 64361.31005),
        ("nist/Michelso.dat", "", 299.8524),
    ],
)
def test_real_recordings_have_their_published_means(command, data, name, options, mean):
    summary = command("reduce", data / "signals" / name, "--op", "mean", "--json", *options.split()).json
    assert summary["values"][0] == pytest.approx(mean, rel=1e-7)


def test_another_format_gets_the_list_of_those_that_are_read(command, data):
    for line in (["reduce", "--op", "sum"], ["nbody", "--until", 1, "-o", "out.txt"]):
        assert re.search(r"must be one of .*\.h5", command(*line, data / "signals/XLINE00.DT1", code=2).err)


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.H5", "a.h5:/deep/name", "a.npy.gz", "a.zarr"])
def test_a_result_reads_back(command, name):
    if name.endswith(".zarr"):
        pytest.importorskip("zarr")
    np.save("in.npy", x := fractions((3, 4, 5)))
    for _ in range(2):
        command("detrend", "in.npy", "-o", name)
    assert_array_equal(read(name), tk.detrend(x))


def test_several_arrays_are_listed_and_one_is_chosen(command):
    held = {"first": np.eye(3), "second": np.arange(4.0)}
    np.savez("in.npz", **held)
    scipy.io.savemat("in.mat", held | {"title": "text"}, oned_as="column")
    with h5py.File("in.h5", "w") as file:
        file.update(held | {"title": "text"})
    for name in ("in.npz", "in.mat", "in.h5"):
        assert (
            f"holds first, second; choose one, as in {name}:first"
            in command("reduce", name, "--op", "sum", code=2).err
        )
        assert "no array 'third'" in command("reduce", f"{name}:third", "--op", "sum", code=2).err
        assert command("reduce", f"{name}:second", "--op", "sum", "--json").json["values"] == 6
    assert "it is an input" in command("detrend", "in.h5:/first", "-o", "in.h5:/third", code=2).err
    command("detrend", "in.npz:first", "-o", "in.h5:/third")
    assert_array_equal(read("in.h5:/second"), held["second"])


def test_matlab_files_of_version_7_3_and_sparse_matrices(tmp_path):
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["a"] = np.rec.fromarrays([fractions((3, 4)).T, np.ones((4, 3))], names="real,imag")
        file.create_dataset("title", data=np.uint16([[104], [105]])).attrs["MATLAB_class"] = np.bytes_("char")
    with (tmp_path / "new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_array_equal(read(tmp_path / "new.mat"), fractions((3, 4)) + 1j)
    scipy.io.savemat(tmp_path / "sparse.mat", {"a": scipy.sparse.eye(3, format="csc")})
    assert_array_equal(read(tmp_path / "sparse.mat"), np.eye(3))


@pytest.mark.parametrize("compression", ["lzw", "zlib", "packbits", "zstd"])
def test_compressed_tiff_stacks(tmp_path, compression):
    pytest.importorskip("imagecodecs")
    tifffile.imwrite(
        tmp_path / "in.tif", volume := integers((5, 20, 30), 900).astype("u2"), compression=compression
    )
    assert_array_equal(read(tmp_path / "in.tif"), volume)


@pytest.mark.parametrize("name", ["in.Nii", "in.Nii.gz", "in.Img"])
def test_a_nifti_file_is_not_taken_for_its_namesake_in_lower_case(tmp_path, name):
    for value in (1, 2):
        nibabel.save(nibabel.Nifti1Image(np.full((2, 3, 4), value, "f4"), np.eye(4)), tmp_path / name.lower())
        if value == 1:
            (tmp_path / name.lower()).rename(tmp_path / name)
    assert_array_equal(read(tmp_path / name), np.ones((2, 3, 4)))


def test_headers_that_claim_too_much_are_refused(command):
    with Path("in.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**4)}
        )
    Path("in.npy.gz").write_bytes(gzip.compress(Path("in.npy").read_bytes()))
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 500))
    header["vox_offset"] = 352
    Path("in.nii").write_bytes(header.binaryblock + bytes(99))
    Path("in.mtx").write_text("%%MatrixMarket matrix coordinate real general\n9 9 2000000000\n1 1 1\n")
    for name in ("in.npy", "in.npy.gz", "in.nii", "in.mtx"):
        assert "more than the file holds" in command("reduce", name, "--op", "sum", code=2).err
    Path("in.raw").write_bytes(bytes(10))
    assert (
        "holds 10 bytes"
        in command("reduce", "in.raw", "--op", "sum", "--dtype", "f4", "--shape", -1, code=2).err
    )
    np.savez("in.npz", a=np.array([{}]))
    assert "pickled" in command("reduce", "in.npz", "--op", "sum", code=2).err


def test_columns_that_are_left_out_and_the_sample_rate_carry_over(command):
    Path("in.csv").write_text("% Sample Rate = 250 Hz\nt;left;right;note\n0,10;1;5;=1+1\n0,20;3;9;b\n")
    command("detrend", "in.csv", "-o", "out.csv", "--type", "constant", "--columns", "left,3")
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == [
        ["% Sample Rate = 250 Hz"],
        ["t", "left", "right", "note"],
        ["0.10", "-1.0", "-2.0", "'=1+1"],
        ["0.20", "1.0", "2.0", "b"],
    ]
    assert "or any of t, left" in command("reduce", "in.csv", "--op", "sum", "--columns", "Left", code=2).err
    command("detrend", "in.csv", "-o", "out.wav", "--type", "constant")
    command("detrend", "out.wav", "-o", "again.wav", "--columns", 2)
    rate, samples = scipy.io.wavfile.read("again.wav")
    assert rate == 250
    assert_allclose(samples, [[-1, 0], [1, 0]], atol=1e-15)


def test_hdf5_outputs_harm_no_other_array(command):
    np.save("in.npy", np.arange(10.0))
    with h5py.File("results.h5", "w") as file:
        file["earlier"] = np.ones(3)
    with h5py.File("links.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("results.h5", "earlier")
    command("reduce", "in.npy", "--op", "mean", "-o", "results.h5:/mean")
    assert "it holds earlier" in command("detrend", "in.npy", "-o", "results.h5", code=2).err
    assert "it is an input" in command("detrend", "links.h5", "-o", "results.h5:/earlier", code=2).err
    assert (read("results.h5:/mean"), read("results.h5:/earlier").tolist()) == (4.5, [1, 1, 1])


def test_an_output_keeps_its_permissions(command):
    np.save("in.npy", np.arange(10.0))
    Path("out.npy").touch(0o600)
    command("detrend", "in.npy", "-o", "out.npy")
    assert Path("out.npy").stat().st_mode & 0o777 == 0o600
    Path("out.npy").chmod(0o400)
    assert "read-only" in command("detrend", "in.npy", "-o", "out.npy", code=2).err


def test_a_virtual_dataset_needs_its_sources(tmp_path):
    layout = h5py.VirtualLayout((3,), float)
    layout[:] = h5py.VirtualSource("part.h5", "a", (3,))
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        file.create_virtual_dataset("a", layout)
    with pytest.raises(ValueError, match=r"part\.h5, which is missing"):
        read(tmp_path / "whole.h5")
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["a"] = [1.0, 2, 3]
    assert_array_equal(read(tmp_path / "whole.h5"), [1, 2, 3])


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {"compression": "zlib"}, {"metadata": None}], ids=str
)
def test_a_tiff_stack_that_is_cut_short_is_refused(tmp_path, options):
    tifffile.imwrite(
        path := tmp_path / "in.tif", volume := integers((20, 32, 40), 900).astype("u2"), **options
    )
    assert_array_equal(read(path), volume)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    with pytest.raises(ValueError, match="cannot read"):
        read(path)


def test_tiff_channels_thumbnails_and_colour_spaces(tmp_path):
    stack, path = integers((5, 3, 8, 9), 200).astype("u1"), tmp_path / "in.tif"
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZCYX"})
    assert_array_equal(read(path), stack)
    tifffile.imwrite(path, stack[0], imagej=True, metadata={"axes": "CYX"})
    assert_array_equal(read(path), stack[0])
    with tifffile.TiffWriter(path) as file:
        file.write(stack[:, 0])
        file.write(stack[0, 0, ::2, ::2], subfiletype=1)
    assert_array_equal(read(path), stack[:, 0])
    tifffile.imwrite(path, stack[0].T, photometric="cielab")
    with pytest.raises(ValueError, match="CIELAB"):
        read(path)


def test_a_colour_png_keeps_16_bits(tmp_path):
    grey = integers((8, 9), 256).astype("u2")
    (tmp_path / "in.png").write_bytes(pytest.importorskip("imagecodecs").png_encode(np.dstack([grey] * 3)))
    assert_array_equal(read(tmp_path / "in.png"), grey)


def test_time_and_the_sample_rate_go_from_an_array_to_wav_to_text(command):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("eeg", data=fractions((3, 100))).attrs["sample_rate"] = 250
    command("detrend", "in.h5", "-o", "out.wav")
    assert_array_equal(read("out.wav"), tk.detrend(fractions((3, 100))).T)
    command("detrend", "out.wav", "-o", "out.csv")
    assert (arrays.read(Path("out.csv")).sample_rate, read("out.csv").shape) == (250, (100, 3))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("general\n1 2\n1,5\n2\n", "holds ','"),
        ("general\n1 1\n2.5D+02\n", "holds 'D'"),
        ("symmetric\n3 3\n1\n2\n3\n", "fewer than the 6"),
    ],
)
def test_matrices_that_scipy_would_misread_are_refused(tmp_path, body, words):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix array real {body}")
    with pytest.raises(ValueError, match=words):
        read(tmp_path / "a.mtx")
